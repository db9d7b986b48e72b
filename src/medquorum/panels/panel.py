"""Members that vote. One model is a panel of one."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike
from medquorum.base.machine import cores, in_parallel
from medquorum.datasets.label_map import GivenMap, LabelMap, label_key
from medquorum.metrics.lesions import measure
from medquorum.metrics.lungs import measure_lungs
from medquorum.models.looks import unlike
from medquorum.models.model import Model, load_model
from medquorum.models.opinion import Opinion
from medquorum.panels import agreement
from medquorum.panels.alignment import align
from medquorum.panels.folder import member_files
from medquorum.panels.fusion import DEFAULT, find_fusion, fused, presence
from medquorum.panels.lung_checks import lung_doubts
from medquorum.panels.verdict import Verdict
from medquorum.scans.finding import read
from medquorum.scans.grid import Array
from medquorum.scans.intensities import AIR, HOUNSFIELD
from medquorum.scans.mesh import Mesh, mesh_of
from medquorum.scans.overlay import outlined
from medquorum.scans.resizing import resized
from medquorum.scans.scan import Mask, Scan
from medquorum.scans.sides import SIDES
from medquorum.scans.views import View


@dataclass(frozen=True, eq=False)
class Result:
    """A panel's answer for one scan. `probability` is that of there being anything to outline.

    `unlike` says how the scan differs from every member's training images, if it plainly does.
    """

    scan: Scan
    mask: Mask
    labels: Sequence[str]
    probability: float
    opinions: Sequence[Opinion]
    of_lungs: bool = False
    unlike: str | None = None

    @cached_property
    def agreement(self) -> float:
        """From 0 to 1: on the outline where there is one, and else on there being nothing."""
        found = [self.labels.index(name) for name in self.labels_found()]
        if not found and all(opinion.tiled for opinion in self.opinions):
            # The highest of so many probabilities is never as near to 0 as a gate's.
            return 1 - self.probability
        if not found:
            return agreement.on_normal(self.probability)
        # Under another fusion, an outline can be drawn against the members that know normal scans.
        return (
            agreement.on_outlines(self._shares[n] for n in found)
            if self.probability >= 0.5
            else 0.0
        )

    @cached_property
    def doubts(self) -> list[str]:
        """Why someone should look at this result."""
        found = [f"It is unlike the training images: {self.unlike}."] if self.unlike else []
        if self.agreement < agreement.REVIEW_BELOW:
            found.append(
                "The outline is in doubt: agreement is low."
                if self.labels_found() or self.of_lungs
                else "Nothing was outlined, but there may be a lesion."
            )
        if self.of_lungs:
            lacking = [name for opinion in self.opinions for name in opinion.missing]
            missing = [name for name in SIDES if 2 * lacking.count(name) >= len(self.opinions)]
            found += lung_doubts(self.scan, self.mask, missing)
        return [*found, *self.scan.doubts]

    @property
    def message(self) -> str:
        empty = ["No lung was found."] if self.of_lungs and not self._found else []
        return " ".join([*empty, *self.doubts])

    @property
    def status(self) -> str:
        return "review" if self.doubts else "ok"

    @cached_property
    def measurements(self) -> Mapping[str, float | str | None]:
        if self.of_lungs:
            return measure_lungs(self.scan, self.mask, self.labels)
        return measure(self.mask)

    def mesh(self) -> Mesh:
        """A volume's labels as closed surfaces."""
        if not self.scan.is_volume:
            raise MedquorumError("Only a volume has a surface. Use the mask or the overlay.")
        return mesh_of(self.mask)

    def cutout(self) -> Array:
        """The scan's pixels within the outline, and air or black elsewhere."""
        pixels = self.scan.pixels
        outside = AIR if self.scan.units == HOUNSFIELD and pixels.dtype.kind != "u" else 0
        return np.where(self.mask.labels[..., None], pixels, pixels.dtype.type(outside))

    def labels_found(self) -> list[str]:
        return list(self._found)

    def agreement_map(self) -> Array:
        """On the scan's grid."""
        grid = self.opinions[0].scan.grid
        if self.scan.is_volume:
            shape = tuple(grid.upright_sizes()[0])
            return grid.upright.undo(agreement.agreement_map(self._shares, shape))
        return self.scan.framed(agreement.agreement_map(self._shares, grid.shape), 255)

    def agreement_picture(self) -> Array:
        """The map in the places that `overlay` shows."""
        if not self.scan.is_volume:
            return self.agreement_map()
        shares = np.array([self.view.through(each, resized) for each in self._shares])
        return agreement.agreement_map(shares, shares.shape[1:])

    def overlay(self) -> Array:
        """The outline on the picture, or on three planes through the volume."""
        return outlined(self.view.picture, self.view.cut(self.mask.labels))

    @cached_property
    def view(self) -> View:
        return View(self.scan, self.mask.labels)

    @cached_property
    def _found(self) -> list[str]:
        return [name for n, name in enumerate(self.labels, 1) if (self.mask.labels == n).any()]

    @cached_property
    def _shares(self) -> Array:
        return agreement.vote_shares(self.opinions)


class Panel:
    def __init__(
        self, members: Iterable[Model], fusion: str = DEFAULT, label_map: LabelMap | None = None
    ) -> None:
        # A second copy of a file is not a second opinion.
        unique: dict[str, Model] = {}
        for member in members:
            unique.setdefault(member.id, member)
        self.members = list(unique.values())
        self.label_map = label_map or LabelMap()
        self._alignment = align(self.members, self.label_map)
        self.labels = self._alignment.labels
        self.task, self.fusion = self.members[0].card.task, fusion
        self.of_lungs = any(member.card.of_lungs for member in self.members)
        self._fuse = find_fusion(fusion)

    @cached_property
    def id(self) -> str:
        """Changes whenever the panel's answers could."""
        renames = self._alignment.renames
        parts = [self.fusion, *sorted(f"{each}{renames[each] or ''}" for each in renames)]
        order = [] if all(m.card.labels == self.labels for m in self.members) else self.labels
        return hashlib.sha256(" ".join(parts + order).encode()).hexdigest()

    @property
    def sequences(self) -> list[str] | None:
        """The sequences that make up a scan, by name where known. None if each file is a scan."""
        card = self.members[0].card
        several = card.slices and card.slices.sequences > 1
        return card.sequences if several or card.sequences else None

    @property
    def positive(self) -> str | None:
        """The class that the members' sensitivity is about."""
        renames = self._alignment.renames
        own = (
            renames[m.id].get(m.card.positive or "", m.card.positive or "") for m in self.members
        )
        keys = set(map(label_key, own))
        named = [label for label in self.labels if label_key(label) in keys]
        if len(named) > 1:
            raise MedquorumError(
                f"The members disagree on the positive class: {' or '.join(named)}. "
                "Train them with the same --positive."
            )
        return named[0] if named else None

    def renamed(self, names: Sequence[str]) -> "Panel":
        """With a new name for each label, which may merge or drop some."""
        renames = {
            f"{member.name}:{member.card.labels[number]}": name
            for member, groups in zip(self.members, self._alignment.groups, strict=True)
            for name, group in zip(names, groups, strict=True)
            for number in group
        }
        return Panel(self.members, self.fusion, LabelMap({**self.label_map.renames, **renames}))

    def predict(self, scan: Scan | Array | PathLike, *, force: bool = False) -> Result | Verdict:
        """Outline or classify a scan, a grey or RGB array, or a file.

        A picture that is plainly unlike the training images is refused, unless it is `force`d.
        """
        if not isinstance(scan, Scan):
            scan = (
                read(scan)
                if isinstance(scan, str | os.PathLike)
                else Scan.from_array(np.asarray(scan))
            )
        return (self.classify if self.task == "classify" else self.outline)(scan, force=force)

    def outline(self, scan: Scan, *, force: bool = False) -> Result:
        opinions, how = self._opinions(scan, force)
        return replace(self.vote(scan, opinions), unlike=how)

    def classify(self, scan: Scan, *, force: bool = False, one_view: bool = False) -> Verdict:
        opinions, how = self._opinions(scan, force, one_view)
        return Verdict(scan, self.labels, opinions, self.fusion, how)

    def _opinions(
        self, scan: Scan, force: bool, one_view: bool = False
    ) -> tuple[list[Opinion], str | None]:
        seen = scan.imaged()
        members = zip(self.members, self._alignment.groups, strict=True)
        opinions = [
            member.opinion(seen, one_view=one_view).regrouped(groups) for member, groups in members
        ]
        how = unlike(seen, [member.card.looks for member in self.members])
        if how and not force:
            raise MedquorumError(
                f"{scan.source or 'The picture'} is unlike the training images: {how}. "
                "If it is the right kind of picture, use --crop or --force."
            )
        return opinions, how

    def vote(self, scan: Scan, opinions: Sequence[Opinion]) -> Result:
        """Fuse the opinions of some or all of the members on one scan."""
        mask = Mask(scan.framed(fused(self._fuse, opinions)), scan.grid)
        there = presence(opinions)
        if there is None:
            there = np.mean([[label.max() for label in o.outline] for o in opinions], axis=0)
        return Result(scan, mask, self.labels, float(there.max()), opinions, self.of_lungs)


Models = Panel | PathLike | Iterable[PathLike]


def load(
    models: Models,
    fusion: str | None = None,
    *,
    threads: int | None = None,
    label_map: GivenMap = None,
) -> Panel:
    """Check and load model files and panel folders. `threads` is for each call to `predict`."""
    renames = LabelMap.of(label_map) if label_map else None
    if isinstance(models, Panel):
        return Panel(models.members, fusion or models.fusion, renames or models.label_map)
    members = in_parallel(lambda file: load_model(file, threads or cores()), member_files(models))
    return Panel(members, fusion or DEFAULT, renames)
