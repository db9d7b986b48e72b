"""Files that medquorum wrote, which must never pass for a user's masks or tables."""

from collections.abc import Sequence
from pathlib import Path

JOURNAL = ".medquorum.sqlite"
VIEWS = (".overlay.png", ".agreement.png")
MASK = ".mask.png"


def without_own(files: Sequence[Path]) -> list[Path]:
    """A predicted mask is known by the views beside it, so a corrected copy elsewhere counts."""
    present = set(files)

    def is_own(file: Path) -> bool:
        name = file.name
        if name.endswith(MASK):
            views = (file.with_name(name.removesuffix(MASK) + view) for view in VIEWS)
            return not present.isdisjoint(views)
        if name.startswith("results") and file.suffix == ".csv":
            return file.with_name(JOURNAL).exists()
        if name in ("report.csv", "report-cases.csv"):
            return file.with_name("report.json") in present
        return name.endswith(VIEWS)

    return [file for file in files if not is_own(file)]
