"""Each scan's drawings: files by their names, COCO by its list, DICOM by its references."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from medquorum.base.errors import Problem
from medquorum.base.text import listed
from medquorum.datasets.descriptions import Documents
from medquorum.datasets.layouts import Layout, common_start, match
from medquorum.datasets.name_index import NameIndex
from medquorum.scans.drawings.drawing import Drawing, Renamed, Structure
from medquorum.scans.drawings.pictures import MaskPictures
from medquorum.scans.drawings.polygons import LabelMe
from medquorum.scans.drawings.volumes import LabelVolume
from medquorum.scans.names import is_picture, is_volume_file, whole_of
from medquorum.scans.source import FileSource, Source

if TYPE_CHECKING:
    from medquorum.scans.dicom.header import Header


@dataclass
class Pairs:
    """Drawings by the name of their scan, with a key for every scan."""

    drawings: dict[str, list[Drawing]]
    problems: list[Problem] = field(default_factory=list)


def pair(
    root: Path, sources: Mapping[str, Source], documents: Documents, dicom: Sequence["Header"]
) -> Pairs:
    labelme = {file.relative_to(root).as_posix() for file in documents.labelme}
    certain = {name for name, source in sources.items() if not isinstance(source, FileSource)}
    layout = match([*sources, *sorted(labelme)], scans=certain, masks=labelme)
    drawings = named_drawings(root, layout)
    for name, own in drawings.items():
        if description := documents.describing(sources[name].path):
            own[:] = [Renamed(each.files, each, description.labels) for each in own]
    pairs = Pairs(drawings)
    for mask in layout.orphans:
        message = f"Mask {root / mask} has no image. Add or remove it."
        pairs.problems.append(Problem(mask, "mask without image", message))
    for mask, fits in layout.ambiguous.items():
        message = f"Mask {root / mask} fits {listed(fits)}. Name it after one of them."
        pairs.problems.append(Problem(mask, "ambiguous mask", message))

    # A mask file is usually these, exported, so with both the file counts.
    bare = {name for name, own in drawings.items() if not own}
    _add_coco(root, documents, pairs, bare)
    if dicom:
        _add_dicom({name: sources[name] for name in drawings}, dicom, pairs, bare)
    return pairs


def named_drawings(root: Path, layout: Layout, *, checked: bool = True) -> dict[str, list[Drawing]]:
    """The drawings in the files that a layout gives to each scan."""
    structures = _structure_names(layout)
    frames: Counter[str] = Counter(whole_of(name) for name in layout.masks_of)
    drawings: dict[str, list[Drawing]] = {}
    for scan, masks in layout.masks_of.items():
        files = [root / mask for mask in masks]
        pictures = tuple(filter(is_picture, files))
        own = drawings[scan] = [MaskPictures(pictures, checked)] if pictures else []
        frame = (
            int(scan.rpartition("#frame")[2]) - 1
            if "#frame" in scan[len(whole_of(scan)) :]
            else None
        )
        for mask, file in zip(masks, files, strict=True):
            if is_volume_file(file):
                loop = () if frame is None else (frame, frames[whole_of(scan)])
                volume = LabelVolume((file,), *loop)
                name = structures.get(mask)
                own.append(volume if name is None else Structure((file,), volume, name))
        own += [] if own else [LabelMe((file,)) for file in files]
    return drawings


def _structure_names(layout: Layout) -> dict[str, str]:
    """Only a scan's several files show what in their names is a structure, and not a person."""
    names: dict[str, str] = {}
    for masks in layout.masks_of.values():
        words = {
            m: re.split(r"[ _.-]+", layout.structures[m]) for m in masks if m in layout.structures
        }
        if len(words) > 1:
            shared = common_start(own[:-1] for own in words.values())
            names |= {mask: "_".join(own[shared:]) or "1" for mask, own in words.items()}
    known = set(names.values())
    return {mask: name for mask, name in layout.structures.items() if name in known} | names


def _add_coco(root: Path, documents: Documents, pairs: Pairs, bare: set[str]) -> None:
    index = NameIndex(pairs.drawings) if documents.coco else NameIndex(())
    for file, pictures in documents.coco.items():
        folder = file.parent.relative_to(root).as_posix()
        lost = []
        for picture, drawing in pictures.items():
            scans = index.find(picture)
            if len(scans) > 1:
                scans = [scan for scan in scans if _is_near(scan, folder, file.stem)]
            if len(scans) != 1:
                lost.append(picture)
            elif scans[0] in bare:
                pairs.drawings[scans[0]].append(drawing)
        if lost:
            message = f"{file} names pictures that are missing or not unique: {listed(lost, 3)}."
            pairs.problems.append(Problem(str(file), "mask without image", message))


def _is_near(scan: str, folder: str, document: str) -> bool:
    """train/1.jpg belongs to train/coco.json, and to instances_train.json."""
    above = scan.split("/")[:-1]
    return scan.startswith(f"{folder}/") or bool(above and above[-1] in document)


def _add_dicom(
    sources: Mapping[str, Source], headers: Sequence["Header"], pairs: Pairs, bare: set[str]
) -> None:
    from medquorum.scans.dicom.images import slices_of
    from medquorum.scans.dicom.structures import Segmentation, StructureSet

    slices = {name: found[0] for name, source in sources.items() if (found := slices_of(source))}
    surely: dict[str, list[str]] = defaultdict(list)
    by_space: dict[str, list[str]] = defaultdict(list)
    for name, (image, _) in slices.items():
        surely[image.series if sources[name].is_volume else image.instance].append(name)
        if sources[name].is_volume:
            by_space[image.space].append(name)
    for header in headers:
        references = sorted(filter(None, header.refers_to))
        owners = [name for uid in references for name in surely.get(uid, [])]
        if not owners:
            owners = [name for uid in references for name in by_space.get(uid, [])]
            if len(owners) > 1:
                message = (
                    f"{header.file} fits {listed(owners)}. Keep the series that it was drawn on."
                )
                pairs.problems.append(Problem(str(header.file), "ambiguous mask", message))
                continue
        if not owners:
            message = (
                f"{header.file} was drawn on a series that is not here. Add that, or remove it."
            )
            pairs.problems.append(Problem(str(header.file), "mask without image", message))
        # A structure set is chosen from by name, so it does not clash with mask files.
        for name in bare.intersection(owners) if header.modality == "SEG" else set(owners):
            image, number = slices[name]
            pairs.drawings[name].append(
                Segmentation((header.file,), header, (image.instance, number + 1))
                if header.modality == "SEG"
                else StructureSet((header.file,))
            )
