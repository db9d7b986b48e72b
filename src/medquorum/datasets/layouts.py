"""Which pictures in a folder are scans, and which are their masks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

_MASK_WORDS = "masks?|labels?|segs?|segmentations?|annotations?|gts?|ground[ _-]?truths?"
_MASK_FOLDER = re.compile(rf"(.*[ _-])?({_MASK_WORDS})(tr|ts|[ _-].*)?")
_IMAGE_FOLDER = re.compile(r"(.*[ _-])?(images?|imgs?|scans?|pictures?|originals?)(tr|ts|[ _-].*)?")
_MASK_SUFFIX = re.compile(rf"(.+?)[ _.-]({_MASK_WORDS}|tumou?r|lesion|other)([ _-]?\(?\d+\)?)?")
_MASK_PREFIX = re.compile(rf"({_MASK_WORDS})[ _.-](.+)")
_CERTAINLY_MASK = re.compile(r"(^|[ _.-])mask($|[ _.\d-])")
_NAME_PREFIX = re.compile(r"^[^\W\d_]+[ _.-]")

Key = tuple[tuple[str, ...], str]


@dataclass
class Layout:
    """Scans with their mask files, and the masks that fit no scan or several."""

    masks_of: dict[PurePosixPath, list[PurePosixPath]] = field(default_factory=dict)
    orphans: list[PurePosixPath] = field(default_factory=list)
    ambiguous: dict[PurePosixPath, list[PurePosixPath]] = field(default_factory=dict)


def match(paths: Sequence[PurePosixPath]) -> Layout:
    """Pair scans and masks by their paths within a dataset folder."""
    outside = [path for path in paths if not _in_mask_folder(path)]
    names = {(_place(path), _stem(path)) for path in outside}
    layout = Layout({path: [] for path in outside if not _named_as_mask(path, names)})

    exact: dict[Key, list[PurePosixPath]] = defaultdict(list)
    unprefixed: dict[Key, list[PurePosixPath]] = defaultdict(list)
    for scan in layout.masks_of:
        exact[_place(scan), _stem(scan)].append(scan)
        unprefixed[_place(scan), _NAME_PREFIX.sub("", _stem(scan))].append(scan)

    for mask in (path for path in paths if path not in layout.masks_of):
        keys = [(_place(mask), stem) for stem in (_stem(mask), *_owner_stems(mask))]
        # The second index pairs mask_0001 with bus_0001.
        found = (index[key] for index in (exact, unprefixed) for key in keys if key in index)
        owners = next(found, [])
        if len(owners) == 1:
            layout.masks_of[owners[0]].append(mask)
        elif owners:
            layout.ambiguous[mask] = owners
        else:
            layout.orphans.append(mask)
    return layout


def _stem(path: PurePosixPath) -> str:
    return path.stem.casefold()


def _in_mask_folder(path: PurePosixPath) -> bool:
    return any(_is_mask_folder(folder.casefold()) for folder in path.parts[:-1])


def _is_mask_folder(name: str) -> bool:
    # "images_with_masks" holds both.
    return bool(_MASK_FOLDER.fullmatch(name)) and not re.search(r"[ _-](with|and)[ _-]", name)


def _place(path: PurePosixPath) -> tuple[str, ...]:
    """The folders above a file, less the words that only tell images from masks."""
    place = []
    for folder in path.parts[:-1]:
        name = folder.casefold()
        role = _MASK_FOLDER.fullmatch(name) or _IMAGE_FOLDER.fullmatch(name)
        rest = f"{role[1] or ''}{role[3] or ''}".strip(" _-") if role else name
        if rest:
            place.append(rest)
    return tuple(place)


def _owner_stems(path: PurePosixPath) -> list[str]:
    suffixed, prefixed = _MASK_SUFFIX.fullmatch(_stem(path)), _MASK_PREFIX.fullmatch(_stem(path))
    return ([suffixed[1]] if suffixed else []) + ([prefixed[2]] if prefixed else [])


def _named_as_mask(path: PurePosixPath, names: set[Key]) -> bool:
    """ "x_tumor" is a mask only beside an "x": by itself it may well be a scan of a tumour."""
    stems = _owner_stems(path)
    if stems and _CERTAINLY_MASK.search(_stem(path)):
        return True
    return any((_place(path), stem) in names for stem in stems)
