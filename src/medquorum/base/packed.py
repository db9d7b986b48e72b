"""A long list in little memory."""

import pickle
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import IO, Any, Generic, TypeVar

Item = TypeVar("Item")

_PAGE = 1000


class Packed(Generic[Item]):
    """Items in order. All but the last few wait in a file with no name, and come back as copies."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._ends = [0]
        self._last: list[Item] = []
        self._lock = threading.Lock()
        self.extend(items)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        if len(self._last) == _PAGE:
            with self._lock:
                self._file.seek(self._ends[-1])
                self._file.write(zlib.compress(pickle.dumps(self._last), 1))
                self._ends.append(self._file.tell())
            self._last = []
        self._last.append(item)

    def __len__(self) -> int:
        return _PAGE * (len(self._ends) - 1) + len(self._last)

    def __iter__(self) -> Iterator[Item]:
        for start, end in pairwise(self._ends):
            with self._lock:
                self._file.seek(start)
                page = self._file.read(end - start)
            yield from pickle.loads(zlib.decompress(page))
        yield from self._last

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, (list(self),)
