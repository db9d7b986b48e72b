"""How long work tells its caller where it is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

Item = TypeVar("Item")


class Progress:
    """Silent. Subclass it and pass it as `progress=` to show messages or a bar."""

    def say(self, message: str) -> None:
        """A line worth keeping on the screen."""

    def update(self, stage: str, fraction: float, seconds_left: float | None = None) -> None:
        """The share of the current stage that is done."""

    def found(self, kind: Literal["curves", "ranking"], rows: Sequence[Mapping[str, Any]]) -> None:
        """The points of a training curve so far, or the rows of a search's table."""

    def over(self, stage: str, items: Iterable[Item], total: int) -> Iterator[Item]:
        """The items, each reported as done once the caller has dealt with it."""
        for done, item in enumerate(items, 1):
            yield item
            self.update(stage, done / total)


SILENT = Progress()
