"""A part's figures as Markdown, between `<!-- PART -->` and `<!-- /PART -->` in the docs."""

import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from textwrap import fill

from medquorum.base.machine import cores
from medquorum.training.hardware import choose_hardware

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"

Row = dict[str, object]


def publish(part: str, figures: Mapping[str, object]) -> None:
    """Text becomes a paragraph, and a list of rows a table. A part with no markers is left out."""
    before, opening, rest = PAGE.read_text("utf-8").partition(f"<!-- {part} -->")
    if opening:
        blocks = [fill(f, 120) if isinstance(f, str) else _table(f) for f in figures.values()]
        after = rest[rest.index(f"<!-- /{part} -->") :]
        PAGE.write_text("\n\n".join([before + opening, *blocks, after]), "utf-8")


def _table(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
    head, *body = ("| " + " | ".join(cells) + " |" for cells in lines)
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def named(tool: str, way: str) -> str:
    return tool + {"bfloat16": " in bfloat16", "onnx": " in ONNX Runtime"}.get(way, "")


def in_seconds(seconds: float) -> str:
    return f"{seconds:.{1 if seconds >= 10 else 2}f} s"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def precisions() -> tuple[str, ...]:
    """Those that this CPU runs at speed."""
    return tuple(dict.fromkeys(["float32", choose_hardware("cpu").precision]))


def measured_with(others: Mapping[str, str]) -> str:
    """The hardware, our versions, and those of other packages."""
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    versions = {name: version(name) for name in ("medquorum", "torch", "onnxruntime")} | {**others}
    return (
        f"Measured on {cores()} cores of {named[1] if named else platform.machine()}, "
        f"{'with' if 'bfloat16' in precisions() else 'without'} bfloat16. {platform.system()}, "
        f"Python {platform.python_version()}, "
        f"{', '.join(f'{name} {number}' for name, number in versions.items())}."
    )
