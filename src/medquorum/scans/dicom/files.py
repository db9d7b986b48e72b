"""Opening a DICOM file within limits, and reading its tags."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.tag import BaseTag, Tag

from medquorum.base.errors import MedquorumError
from medquorum.base.zips import open_file, unreadable
from medquorum.scans.names import has_dicom_start

MAX_INFLATED = 300 * 10**6

_DEFLATED = b"1.2.840.10008.1.2.1.99"
_MOST_REMEMBERED = 20_000
_values: dict[tuple[object, ...], Any] = {}
_tag = cache(Tag)


@contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    """pydicom parses lazily and fails in many ways, so all use of a file happens in this block."""
    with open_file(path) as stream:
        try:
            yield stream
        except (MedquorumError, MemoryError):
            raise
        except Exception as error:
            raise unreadable(path, error) from error


def parse(stream: IO[bytes], path: Path, *, pixels: bool = False) -> Dataset:
    start = stream.read(1024)
    if not has_dicom_start(start):
        raise MedquorumError(f"{path} is {'not DICOM' if start else 'empty'}. Export it again.")
    if _DEFLATED in start:
        stream.seek(144 + struct.unpack_from("<I", start, 140)[0])
        _check_inflation(stream, path)
    stream.seek(0)
    return pydicom.dcmread(stream, stop_before_pixels=not pixels, force=True)


def _check_inflation(stream: IO[bytes], path: Path) -> None:
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while chunk := stream.read(1 << 14):
        size += len(inflater.decompress(chunk))
        if size > MAX_INFLATED:
            raise MedquorumError(
                f"{path} inflates to over {MAX_INFLATED // 10**6} MB. Export it uncompressed."
            )


def value(dataset: Dataset, keyword: str, default: Any = None) -> Any:
    """A tag's value. Slices repeat most of their tags, so each is decoded only once."""
    tag: BaseTag = _tag(keyword)
    element = dataset.get_item(tag)
    if element is None:
        return default
    if isinstance(element, RawDataElement) and element.length < 200 and element.value is not None:
        key = (tag, element.value, element.is_little_endian, str(dataset.original_character_set))
        found = _values.get(key)
        if found is None:
            if len(_values) > _MOST_REMEMBERED:
                _values.clear()
            found = _values[key] = dataset[tag].value
    else:
        found = dataset[tag].value
    return default if found is None or found == "" else found


def numbers(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...] | None:
    found = value(dataset, keyword)
    if found is None or isinstance(found, float | int | str) or len(found) != count:
        return None
    return tuple(map(float, found))


def text(dataset: Dataset, keyword: str) -> str:
    return " ".join(str(value(dataset, keyword, "")).split())
