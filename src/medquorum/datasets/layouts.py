"""Which files in a folder are scans, and which are their masks."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from medquorum.scans.names import is_picture_name, stem_of, whole_of

_MASK_WORDS = "masks?|labels?|d?segs?|segmentations?|annotations?|gts?|ground[ _-]?truths?"
_MASK_FOLDER = re.compile(rf"(.*[ _-])?({_MASK_WORDS}|ground|segmentationclass)(tr|ts|[ _-].*)?")
_IMAGE_WORDS = "(?:jpeg)?images?|imaging|imgs?|scans?|pictures?|originals?|volumes?|dicoms?"
_IMAGE_FOLDER = re.compile(rf"(.*[ _-])?({_IMAGE_WORDS})(tr|ts|[ _-].*)?")
_MASK_SUFFIX = re.compile(rf"(.+?)[ _.-]({_MASK_WORDS}|tumou?r|lesion|other)([ _-]?\(?\d+\)?)?")
_MASK_PREFIX = re.compile(rf"({_MASK_WORDS})[ _.-](.+)")
_MASK_WORD = re.compile(rf"(^|[ _.-])({_MASK_WORDS})(?=$|[ _.\d-])")
_CERTAINLY_MASK = re.compile(r"(^|[ _.-])mask($|[ _.\d-])")
_VERSION = re.compile(r"(^|[ _.-])(final|corrected|edited|approved|old|new|v\d+)(?=$|[ _.-])")
_NAME_PREFIX = re.compile(r"^[^\W\d_]+[ _.-]")
_IMAGE_SUFFIX = re.compile(rf"[ _.-]({_IMAGE_WORDS}|ct|mri?|t[12]w|flair|0000)$")
_BIDS_LABEL = re.compile(r"_(label|desc)-[a-z0-9]+")

Key = tuple[tuple[str, ...], str]


@dataclass
class Layout:
    """Scans with their mask files, and the masks that fit no scan or several.

    `structures` holds what a mask may be named after, where it is not named after its scan.
    """

    masks_of: dict[str, list[str]] = field(default_factory=dict)
    orphans: list[str] = field(default_factory=list)
    ambiguous: dict[str, list[str]] = field(default_factory=dict)
    structures: dict[str, str] = field(default_factory=dict)


class _File(NamedTuple):
    name: str
    folders: tuple[str, ...]
    place: tuple[str, ...]
    stem: str
    shared: int = 0

    @classmethod
    def of(cls, name: str, shared: int = 0) -> "_File":
        *folders, last = name.casefold().split("/")
        return cls(name, tuple(folders), _place(folders), stem_of(last), shared)


def common_start(names: Iterable[Sequence[str]]) -> int:
    """How many parts all of them begin with."""
    return sum(1 for _ in takewhile(lambda level: len(set(level)) == 1, zip(*names, strict=False)))


def _files(names: Collection[str]) -> Iterator[_File]:
    """A folder such as "Lung segmentation" that holds everything is not one of masks."""
    folders = {name.casefold().rpartition("/")[0] for name in names}
    shared = common_start(folder.split("/") if folder else () for folder in folders)
    return (_File.of(name, shared) for name in names)


def scans_among(
    names: Collection[str], *, scans: Collection[str] = (), masks: Collection[str] = ()
) -> Iterator[str]:
    """The names that are not those of masks. Those in `scans` and `masks` are known to be such."""

    def outside() -> Iterator[_File]:
        return (
            file
            for file in _files(names)
            if file.name in scans or not (file.name in masks or _in_mask_folder(file))
        )

    # Only what a mask could be named after is held, which in a folder of scans is nothing.
    keys = {(file.place, stem) for file in outside() for stem in _owner_stems(file)}
    if keys:
        keys = {key for file in outside() if (key := (file.place, file.stem)) in keys}
    return (file.name for file in outside() if file.name in scans or not _named_as_mask(file, keys))


def match(
    names: Sequence[str], *, scans: Collection[str] = (), masks: Collection[str] = ()
) -> Layout:
    """Pair scans and masks by their paths. Those in `scans` and `masks` are known to be such."""
    files, wanted = list(_files(names)), set(scans_among(names, scans=scans, masks=masks))
    found = [file for file in files if file.name in wanted]
    layout = Layout({file.name: [] for file in found})
    owners_of = _Owners(found)
    others = [file for file in files if file.name not in layout.masks_of]
    by_name = [owners_of.by_name(mask) for mask in others]
    drawn = {owner for owners in by_name for owner in owners}
    paired_folders = {file.folders for file in found}
    paired_folders |= {mask.folders for mask, own in zip(others, by_name, strict=True) if own}
    for mask, owners in zip(others, by_name, strict=True):
        if not owners and mask.name not in masks and (owners := owners_of.by_folder(mask)):
            layout.structures[mask.name] = _structure(mask)
        if not owners and mask.folders not in paired_folders and mask.name not in masks:
            owners = [owner for owner in owners_of.anywhere(mask) if owner not in drawn]
        # One mask volume serves all the frames of a loop.
        if len({whole_of(owner) if "#frame" in owner else owner for owner in owners}) == 1:
            for owner in owners:
                layout.masks_of[owner].append(mask.name)
        elif owners:
            layout.ambiguous[mask.name] = owners
        else:
            layout.orphans.append(mask.name)
    return layout


def drawn_or_drawing(names: Sequence[str]) -> set[str]:
    """The masks among these, and the scans that have a mask of exactly their own name."""
    files = list(_files(names))
    masks = [file for file in files if _in_mask_folder(file) or _named_as_mask(file, set())]
    keys = {(mask.place, stem) for mask in masks for stem in (mask.stem, *_owner_stems(mask))}
    return {file.name for file in files if (file.place, file.stem) in keys}


class _Owners:
    def __init__(self, scans: Sequence[_File]) -> None:
        self._indexes: list[dict[Key, list[str]]] = [defaultdict(list) for _ in range(4)]
        self._within: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        exact, bare, unprefixed, containers = self._indexes
        for scan in scans:
            exact[scan.place, scan.stem].append(scan.name)
            for stem in {scan.stem, _IMAGE_SUFFIX.sub("", scan.stem)}:
                self._by_stem[stem].append(scan.name)
            bare[scan.place, _IMAGE_SUFFIX.sub("", scan.stem)].append(scan.name)
            # This one pairs mask_0001 with bus_0001.
            unprefixed[scan.place, _NAME_PREFIX.sub("", scan.stem)].append(scan.name)
            if not is_picture_name(scan.name):
                for key in _containers(scan):
                    containers[key].append(scan.name)
            for depth in range(len(scan.folders) + 1):
                self._within[scan.folders[:depth]].append(scan.name)

    def by_name(self, mask: _File) -> list[str]:
        keys = [(mask.place, stem) for stem in (mask.stem, *_owner_stems(mask))]
        return next((index[key] for index in self._indexes for key in keys if key in index), [])

    def anywhere(self, mask: _File) -> list[str]:
        """For a folder of masks whose name has nothing in common with that of the scans."""
        stems = (mask.stem, *_owner_stems(mask))
        return next(filter(None, map(self._by_stem.get, stems)), [])

    def by_folder(self, mask: _File) -> list[str]:
        """A patient's folder may hold `image` and `mask`, or a folder with a mask per structure."""
        if any(len(self._by_stem.get(stem, ())) == 1 for stem in _owner_stems(mask)):
            # It is named after a scan that lies elsewhere.
            return []
        folders = mask.folders
        if folders and _is_mask_folder(folders[-1]) and not _place(folders[-1:]):
            folders = folders[:-1]
        owners = self._within.get(folders, [])
        if not is_picture_name(mask.name):
            return owners if folders or len(owners) == 1 else []
        vague = not _structure(mask).strip("0123456789") or len(folders) < len(mask.folders)
        return owners if vague and folders and len(owners) == 1 else []


def _containers(scan: _File) -> Iterator[Key]:
    """A mask may be named after a loop's file, or after a folder above a volume."""
    if "#frame" in scan.name:
        yield scan.place, _File.of(whole_of(scan.name)).stem
    elif "#" in scan.name:
        scan = _File.of(f"{whole_of(scan.name)}/series")
    for depth, folder in enumerate(scan.folders):
        yield _place(scan.folders[:depth]), stem_of(folder)


def _structure(mask: _File) -> str:
    stem = mask.stem
    for folder in mask.folders:
        stem = re.sub(rf"^{re.escape(folder)}[ _.-]", "", stem)
    return _VERSION.sub("", _MASK_WORD.sub("", stem)).strip(" _.-")


def _in_mask_folder(file: _File) -> bool:
    """The innermost folder that speaks of images or masks decides."""
    for depth, name in reversed(list(enumerate(file.folders))):
        if _is_mask_folder(name) and (depth >= file.shared or not without_role(name)):
            return True
        if _IMAGE_FOLDER.fullmatch(stem_of(name)):
            return False
    return False


def _is_mask_folder(name: str) -> bool:
    # "images_with_masks" holds both.
    return bool(_MASK_FOLDER.fullmatch(stem_of(name))) and not re.search(
        r"[ _-](with|and)[ _-]", name
    )


@lru_cache(maxsize=4096)
def without_role(folder: str) -> str:
    """A folder's name less the words that only tell images from masks."""
    name = stem_of(folder)
    role = _MASK_FOLDER.fullmatch(name.lower()) or _IMAGE_FOLDER.fullmatch(name.lower())
    return f"{role[1] or ''}{role[3] or ''}".strip(" _-") if role else name


def _place(folders: Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(None, map(without_role, folders)))


def _owner_stems(file: _File) -> list[str]:
    suffixed, prefixed = _MASK_SUFFIX.fullmatch(file.stem), _MASK_PREFIX.fullmatch(file.stem)
    stems = [suffixed[1], _BIDS_LABEL.sub("", suffixed[1])] if suffixed else []
    return stems + ([prefixed[2]] if prefixed else [])


def _named_as_mask(file: _File, scans: set[Key]) -> bool:
    """ "x_tumor" is a mask only beside an "x": by itself it may well be a scan of a tumour."""
    certain = _CERTAINLY_MASK if is_picture_name(file.name) else _MASK_WORD
    if certain.search(file.stem) and (_owner_stems(file) or certain is _MASK_WORD):
        return True
    if re.fullmatch(rf"({_MASK_WORDS})\d*", file.stem):
        return True
    return any((file.place, stem) in scans for stem in _owner_stems(file))
