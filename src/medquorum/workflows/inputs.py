"""The scans that a batch works through, each with a name for its outputs that no other has."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.datasets.catalogue import catalogue
from medquorum.scans.masks import looks_like_mask


@dataclass(frozen=True)
class Input:
    path: Path
    name: str
    pixel_size: float | None


def find_inputs(paths: Sequence[Path], output: Path, pixel_size: float | None) -> list[Input]:
    """Files as given, and folders' scans without their masks. Sub-folders are mirrored."""
    if not any(path.exists() for path in paths):
        raise MedquorumError(
            f"{paths[0] if paths else 'The input'} does not exist. Check the name."
        )
    sizes: dict[Path, tuple[Path, float | None]] = {}
    for path in paths:
        found = _scans_in(path, output, not pixel_size) if path.is_dir() else {path: None}
        for file, size in found.items():
            sizes.setdefault(_absolute(file), (file, pixel_size or size))

    folders = [_absolute(p if p.is_dir() else p.parent) for p in paths if p.exists()]
    one_drive = len({folder.anchor for folder in folders}) == 1
    top = Path(os.path.commonpath(folders)) if one_drive else None
    relative = [
        file.relative_to(top if top and file.is_relative_to(top) else file.anchor) for file in sizes
    ]
    return [
        Input(file, name, size)
        for (file, size), name in zip(sizes.values(), _unique_names(relative), strict=True)
    ]


def _scans_in(folder: Path, output: Path, use_tables: bool) -> dict[Path, float | None]:
    listing = catalogue(folder, skip=output, use_tables=use_tables)
    sizes = {entry.path: entry.facts.pixel_size for entry in listing.entries}
    # A name such as p1_lesion.png suggests a mask, but only the pixels can say so.
    others = [file for file in listing.pictures if file not in sizes]
    masks = set(compress(others, in_parallel(looks_like_mask, others)))
    if len(masks) == len(listing.pictures):
        raise MedquorumError(f"{folder} holds only masks. Give the folder of scans.")
    return {file: sizes.get(file) for file in listing.pictures if file not in masks}


def _absolute(path: Path) -> Path:
    # Not resolved: a folder of links is named by the links.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _unique_names(paths: Sequence[Path]) -> list[str]:
    """Unique even on a disk that ignores letter case."""
    stems = [(path.parent / path.stem).as_posix() for path in paths]
    shared = Counter(stem.casefold() for stem in stems)
    taken: set[str] = set()
    names = []
    for path, stem in zip(paths, stems, strict=True):
        name = stem if shared[stem.casefold()] == 1 else path.as_posix()
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        names.append(name)
    return names
