"""Training pixels: in memory while they fit, and beyond that in files that are mapped into it."""

import mmap
import tempfile
import threading
from dataclasses import replace
from typing import IO, Self

import numpy as np

from medquorum.base.errors import explain
from medquorum.base.files import WriteError
from medquorum.base.home import home
from medquorum.base.machine import available_memory
from medquorum.models.opinion import Planes
from medquorum.scans.grid import Array

_SHARE_OF_MEMORY = 0.25
# A process may have only so many mappings, so many arrays share one.
_FILE_BYTES, _ALIGNMENT = 1 << 30, 64


class Shelf:
    """The files have no names, so the system deletes them however the run ends."""

    def __init__(self) -> None:
        self._room = _SHARE_OF_MEMORY * available_memory()
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        """What was kept stays readable."""
        if self._file:
            self._file.close()

    def kept(self, array: Array) -> Array:
        with self._lock:
            self._room -= array.nbytes
            if self._room >= 0:
                return array
            try:
                return self._written(np.ascontiguousarray(array))
            except OSError as error:
                raise WriteError(
                    f"The cases do not fit in memory, and {home() / 'cache'} cannot take them: "
                    f"{explain(error)} Set MEDQUORUM_HOME to a folder on a larger disk."
                ) from error

    def planes(self, planes: Planes) -> Planes:
        return replace(planes, pixels=self.kept(planes.pixels))

    def _written(self, array: Array) -> Array:
        if not self._file or self._file.tell() + array.nbytes > len(self._mapped):
            self.__exit__()
            (folder := home() / "cache").mkdir(exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            self._file.truncate(max(_FILE_BYTES, array.nbytes))
            self._mapped: mmap.mmap = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        start = self._file.tell()
        # Not through the mapping, where a full disk would kill the process.
        self._file.write(array.data)
        self._file.flush()
        self._file.seek(-array.nbytes % _ALIGNMENT, 1)
        return np.ndarray(array.shape, array.dtype, self._mapped, start)
