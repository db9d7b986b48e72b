"""Writing files whole or not at all, and finding them."""

import csv
import errno
import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from medquorum.base.errors import MedquorumError

PathLike = str | os.PathLike[str]

_LONGEST_NAME = 180
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class WriteError(MedquorumError):
    """The destination cannot take a file, so carrying on would fail the same way."""


@contextmanager
def replacing(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded."""
    # Random, since machines that share a disk may give their processes the same numbers.
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(0o600 if private else 0o666, exist_ok=False)
        try:
            yield partial
            if durable:
                flush([partial])
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = "the disk is full" if full else error.strerror or error
        fix = "Free some space and run this again" if full else "Choose another place"
        raise WriteError(f"Cannot write {path}: {cause}. {fix}.") from error


def write_bytes(path: Path, data: bytes, *, private: bool = False, durable: bool = True) -> None:
    # Appended to the empty file, since ext4 sends a truncated one to the disk as it is closed.
    with replacing(path, private=private, durable=durable) as partial, partial.open("ab") as stream:
        stream.write(data)


def flush(files: Iterable[Path]) -> None:
    """Wait until a power cut could no longer take them."""
    for file in files:
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())


def flush_names(folders: Iterable[Path]) -> None:
    """The same for the names of new files. Windows cannot open a folder, and journals them."""
    for folder in folders if os.name == "posix" else ():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_writable(path: Path) -> None:
    """Fail before long work rather than after it, and leave nothing behind."""
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise WriteError(
            f"Cannot write {path}: {nearest} is not a writable folder. Choose another."
        )


def is_filled(path: Path) -> bool:
    """Whether it exists, and is not a file of no bytes."""
    try:
        return path.stat().st_size > 0 or path.is_dir()
    except (FileNotFoundError, NotADirectoryError):
        return False


def unused(path: Path) -> Path:
    """The path itself or, if that is taken, the first free one with a number."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not each.exists())


def write_json(path: Path, document: object) -> None:
    write_bytes(path, json.dumps(document, indent=2, allow_nan=False).encode() + b"\n")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a table in which no text can act as a spreadsheet formula."""
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        writer = csv.writer(stream)
        writer.writerow(columns)
        writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


@contextmanager
def database(path: Path, schema: str, version: int) -> Iterator[sqlite3.Connection]:
    """Open a versioned SQLite file, and commit if the block succeeds.

    The schema runs on an older file too, to which it adds what is missing.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as connection, connection:
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > version:
                raise MedquorumError(f"{path} is from a newer medquorum. Upgrade to use it.")
            if found < version:
                connection.executescript(
                    f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {version}; COMMIT;"
                )
            yield connection
    except sqlite3.DatabaseError as error:
        raise WriteError(f"Cannot use {path}: {error}. Check the disk's space.") from error


def walk(folder: Path) -> Iterator[Path]:
    """Every visible file under a folder in natural order, entering each linked folder once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(is_visible, folders), key=natural_order)
        for name in sorted(filter(is_visible, names), key=natural_order):
            yield Path(parent, name)


def safe_name(text: str) -> str:
    """As one level of a path, or empty. The end of a long name is kept, as it says the format."""
    name = re.sub(r'[\x00-\x1f\x7f-\x9f:*?"|<>/\\]', "_", text).encode(errors="replace")
    return name[-_LONGEST_NAME:].decode(errors="ignore").strip().rstrip(". ")


def is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name != "__MACOSX"


def natural_order(name: str) -> str:
    """A sort key that puts "scan 2" before "scan 10"."""
    parts = re.split(r"(\d+)", name.casefold())
    parts[1::2] = [number.zfill(20) for number in parts[1::2]]
    # One string sorts as the list would, in a quarter of the memory.
    return "\0".join([*parts, name])


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]


def stamp(paths: Iterable[Path]) -> str:
    """Changes whenever one of the files does, and costs no reading."""
    hashed = hashlib.sha256()
    for path in paths:
        hashed.update(os.fsencode(path.absolute()))
        # Whoever reads the file reports why it cannot be.
        with suppress(OSError):
            state = _state(path)
            hashed.update(f"|{state.st_size}|{state.st_mtime_ns}|{state.st_ctime_ns}|".encode())
    return hashed.hexdigest()[:32]


def _state(path: Path) -> os.stat_result:
    """A file within an archive changes when the archive does."""
    try:
        return path.stat()
    except OSError:
        return next((each for each in path.parents if each.is_file()), path).stat()
