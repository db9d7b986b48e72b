"""DICOM never says that a series is whole. These are the signs that one is not."""

from collections.abc import Sequence
from dataclasses import replace

from medquorum.scans.dicom.images import DicomVolume
from medquorum.scans.source import Source

BROKE_OFF = "It may lack slices: its transfer broke off, or stalled."
SHARED = "It may lack slices: images with another patient's name or id came under its UIDs."


def lacks(numbers: Sequence[int], received: int, expected: int | None) -> str | None:
    """`numbers` are the images' own, and `expected` is the archive's count of them."""
    if expected and expected > received:
        return f"It lacks slices: {received:,} of the archive's {expected:,} images came."
    if numbers and max(numbers) + (min(numbers) == 0) > received:
        return f"It may lack slices: {received:,} images came, numbered up to {max(numbers):,}."
    return None


def checked(
    source: Source, received: int, expected: int | None, known: str | None = None
) -> Source:
    """With a doubt, perhaps a `known` one, if slices may be missing. The reader finds gaps."""
    if not isinstance(source, DicomVolume):
        return source
    # A volume in one file came whole, whatever its number.
    several = len(source.files) > 1 or len(source.slices) == 1
    numbers = [int(each.header.order[1]) for each in source.slices]
    doubt = lacks(numbers, received, expected) or known
    return replace(source, doubts=(doubt, *source.doubts)) if doubt and several else source
