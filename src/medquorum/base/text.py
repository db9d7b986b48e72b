"""Short forms of long things: phrases, lists and samples."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listed(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def plain_value(value: Any) -> object:
    """For `json.dumps`: a dataclass, a part of a card or a path."""
    if dataclasses.is_dataclass(value):
        return value.document() if hasattr(value, "document") else vars(value)
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def some(items: Sequence[Item], most: int) -> list[Item]:
    """An even sample."""
    return list(items[:: math.ceil(len(items) / most) or 1])
