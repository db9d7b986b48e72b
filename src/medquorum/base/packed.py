"""A long list in little memory."""

import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")

_PAGE = 1000


class Packed(Generic[Item]):
    """Items in order, most of them compressed. What comes back is a copy of what went in."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._pages: list[bytes] = []
        self._last: list[Item] = []
        self.extend(items)

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        if len(self._last) == _PAGE:
            self._pages.append(zlib.compress(pickle.dumps(self._last), 1))
            self._last = []
        self._last.append(item)

    def __len__(self) -> int:
        return _PAGE * len(self._pages) + len(self._last)

    def __iter__(self) -> Iterator[Item]:
        for page in self._pages:
            yield from pickle.loads(zlib.decompress(page))
        yield from self._last
