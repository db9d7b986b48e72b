"""Zip archives as folders: `study.zip/a/1.dcm` is a path like any other, read in place."""

import io
import lzma
import re
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.files import is_visible, natural_order, stamp

MAX_FILES = 200_000
MAX_BYTES = 100 * 10**9
MAX_RATIO = 200
MAX_DEPTH = 2
MAX_INNER_BYTES = 400 * 10**6

# Empty masks shrink a thousandfold, so small archives are not held to the ratio.
_HARMLESS_BYTES = 100 * 10**6
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)
_opening = threading.RLock()


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


def members(archive: Path, depth: int = 1) -> list[Path]:
    """The visible files in an archive and in the archives within it."""
    if depth > MAX_DEPTH:
        raise MedquorumError(f"{archive} lies over {MAX_DEPTH} archives deep. Unpack it first.")
    found = []
    for name in sorted(_index(archive)[1], key=natural_order):
        if all(map(is_visible, name.split("/"))):
            path = archive / name
            found += members(path, depth + 1) if is_zip(path) else [path]
    return found


@contextmanager
def open_file(path: Path) -> Iterator[IO[bytes]]:
    """A file on disk or in an archive."""
    packed = _packed(path)
    try:
        if packed:
            with _opening:
                stream = packed[0].open(packed[1])
        else:
            stream = path.open("rb")
        with stream:
            yield stream
    except OSError as error:
        raise unreadable(path, error) from error
    except _DAMAGE as error:
        raise unreadable(path, error) from error


def read_file(path: Path, most: int = -1) -> bytes:
    with open_file(path) as stream:
        return stream.read(most)


def size_of(path: Path) -> int:
    packed = _packed(path)
    return packed[1].file_size if packed else path.stat().st_size


def is_packed(path: Path) -> bool:
    return _packed(path) is not None


def exists(path: Path) -> bool:
    """Whether a path, or the archive that it leads into, is on disk."""
    return path.exists() or any(is_zip(each) and each.is_file() for each in path.parents)


def unreadable(path: Path, error: Exception) -> MedquorumError:
    cause = getattr(error, "strerror", None) or explain(error)[:200]
    return MedquorumError(f"{path} cannot be read ({cause}). Copy or export it again.")


def _packed(path: Path) -> tuple[zipfile.ZipFile, zipfile.ZipInfo] | None:
    if ".zip" not in str(path).lower() or path.exists():
        return None
    for archive in filter(is_zip, path.parents):
        opened, entries = _index(archive)
        if entry := entries.get(path.relative_to(archive).as_posix()):
            return opened, entry
    return None


def _index(archive: Path) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    with _opening:
        return _read_index(archive, stamp([archive]))


@lru_cache(maxsize=8)
def _read_index(archive: Path, version: str) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    def refusal(reason: str) -> MedquorumError:
        return MedquorumError(f"{archive} {reason}. If you trust it, unpack it first.")

    try:
        size, inner = size_of(archive), is_packed(archive)
        if inner and size > MAX_INNER_BYTES:
            raise refusal(f"is an archive of over {MAX_INNER_BYTES // 10**6} MB within another")
        opened = zipfile.ZipFile(io.BytesIO(read_file(archive)) if inner else archive)
    except (OSError, ValueError, *_DAMAGE) as error:
        raise unreadable(archive, error) from error
    files = [entry for entry in opened.infolist() if not entry.filename.endswith(("/", "\\"))]
    if len(files) > MAX_FILES:
        raise refusal(f"holds over {MAX_FILES:,} files")
    unpacked = sum(entry.file_size for entry in files)
    if unpacked > min(MAX_BYTES, max(_HARMLESS_BYTES, MAX_RATIO * size)):
        raise refusal(f"would unpack to {unpacked // 10**6:,} MB, more than scans do")
    entries = {}
    for entry in files:
        name = entry.filename.replace("\\", "/")
        if re.match(r"/|[A-Za-z]:", name) or ".." in name.split("/"):
            raise refusal(f"has a path that leaves the archive, {name[:80]!r}")
        if entry.flag_bits & 1:
            raise refusal("needs a password")
        entries[Path(name).as_posix()] = entry
    return opened, entries
