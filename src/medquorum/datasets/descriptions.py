"""The JSON files in a dataset: nnU-Net's and the Decathlon's dataset.json, COCO and LabelMe."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.zips import read_file
from medquorum.scans.drawings.polygons import Coco, coco_drawings, read_json, understanding


@dataclass(frozen=True)
class Description:
    """The names of a dataset's channels, and of its labels by their values."""

    channels: list[str]
    labels: dict[str, str]


@dataclass
class Documents:
    descriptions: dict[Path, Description] = field(default_factory=dict)
    coco: dict[Path, dict[str, Coco]] = field(default_factory=dict)
    labelme: list[Path] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def describing(self, scan: Path) -> Description | None:
        folders = scan.parents[:2] if self.descriptions else ()
        return next(filter(None, map(self.descriptions.get, folders)), None)


def read_documents(files: Iterable[Path], *, drawings: bool = True) -> Documents:
    found = Documents()
    for file in (file for file in files if file.suffix.lower() == ".json"):
        try:
            if file.name.lower() == "dataset.json" and (description := _description(file)):
                found.descriptions[file.parent] = description
            elif drawings:
                _sort_drawing(file, found)
        except MedquorumError as error:
            found.problems.append(Problem(str(file), "unreadable", str(error)))
    return found


def _sort_drawing(file: Path, found: Documents) -> None:
    start = read_file(file, 1 << 16)
    if b'"shapes"' in start:
        found.labelme.append(file)
    elif any(key in start for key in (b'"images"', b'"annotations"', b'"categories"')):
        document = read_json(file)
        if isinstance(document, dict) and {"images", "annotations"} <= document.keys():
            found.coco[file] = coco_drawings(file, document)


def _description(file: Path) -> Description | None:
    document: Any = read_json(file)
    if not isinstance(document, dict) or not isinstance(document.get("labels"), dict):
        return None
    with understanding(file):
        channels = document.get("channel_names") or document.get("modality") or {}
        labels, regions = {}, []
        for key, value in document["labels"].items():
            # The Decathlon maps values to names, and nnU-Net names to a value or a list of them.
            if key.isdigit() and not str(value).isdigit():
                labels[key] = str(value)
            elif len(values := value if isinstance(value, list) else [value]) == 1:
                labels[str(values[0])] = "__ignore__" if key == "ignore" else key
            else:
                regions.append((len(values), key, values))
        # Our labels do not overlap, so a region keeps the values that no smaller one claims.
        for _, key, values in sorted(regions):
            rest = [str(value) for value in values if str(value) not in labels]
            labels |= dict.fromkeys(rest, key if len(rest) == len(values) else f"rest of {key}")
        labels = {value: labels[value] for value in sorted(labels, key=int)}
        return Description([str(channels[key]) for key in sorted(channels, key=int)], labels)
