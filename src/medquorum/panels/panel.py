"""Members that vote. One model is a panel of one."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medquorum.base.files import PathLike
from medquorum.base.machine import cores, in_parallel
from medquorum.metrics.lesions import measure
from medquorum.models.model import Model, load_model
from medquorum.models.steps import Opinion
from medquorum.panels import agreement
from medquorum.panels.folder import check_together, member_files
from medquorum.panels.fusion import DEFAULT, find_fusion, presence
from medquorum.scans.overlay import outlined
from medquorum.scans.pictures import read
from medquorum.scans.scan import Array, Mask, Scan


@dataclass(frozen=True, eq=False)
class Result:
    """A panel's answer for one scan. `probability` is that of there being anything to outline."""

    scan: Scan
    mask: Mask
    labels: Sequence[str]
    probability: float
    opinions: Sequence[Opinion]

    @cached_property
    def agreement(self) -> float:
        """From 0 to 1: on the outline where there is one, and else on there being nothing."""
        found = [self.labels.index(name) for name in self.labels_found()]
        if not found:
            return agreement.on_normal(self.probability)
        # Under another fusion, an outline can be drawn against the members that know normal scans.
        return agreement.on_outlines(self._shares[found]) if self.probability >= 0.5 else 0.0

    @property
    def status(self) -> str:
        return "review" if self.agreement < agreement.REVIEW_BELOW else "ok"

    @cached_property
    def measurements(self) -> dict[str, float | None]:
        return measure(self.mask)

    def labels_found(self) -> list[str]:
        return [name for n, name in enumerate(self.labels, 1) if (self.mask.labels == n).any()]

    def agreement_map(self) -> Array:
        return agreement.agreement_map(self._shares, self.mask.grid.shape)

    def overlay(self) -> Array:
        return outlined(self.scan.as_8bit(3), self.mask.labels)

    @cached_property
    def _shares(self) -> Array:
        return agreement.vote_shares(self.opinions)


class Panel:
    def __init__(self, members: Iterable[Model], fusion: str = DEFAULT) -> None:
        # A second copy of a file is not a second opinion.
        unique: dict[str, Model] = {}
        for member in members:
            unique.setdefault(member.id, member)
        self.members = list(unique.values())
        check_together([(member.path, member.card) for member in self.members])
        self.labels = self.members[0].card.labels
        self.fusion = fusion
        self._fuse = find_fusion(fusion)

    @cached_property
    def id(self) -> str:
        """Changes whenever the panel's answers could."""
        parts = [self.fusion, *sorted(member.id for member in self.members)]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def predict(self, scan: Scan | Array | PathLike) -> Result:
        """Outline a scan, a grey or RGB array, or a picture file."""
        if not isinstance(scan, Scan):
            scan = (
                read(scan)
                if isinstance(scan, str | os.PathLike)
                else Scan.from_array(np.asarray(scan))
            )
        return self.vote([member.opinion(scan) for member in self.members])

    def vote(self, opinions: Sequence[Opinion]) -> Result:
        """Fuse the opinions of some or all of the members on one scan."""
        scan = opinions[0].scan
        mask = Mask(self._fuse(opinions, scan.grid.shape), scan.grid)
        there = presence(opinions)
        if there is None:
            there = np.mean([opinion.outline.max(axis=(1, 2)) for opinion in opinions], axis=0)
        return Result(scan, mask, self.labels, float(there.max()), opinions)


Models = Panel | PathLike | Iterable[PathLike]


def load(models: Models, fusion: str | None = None, *, threads: int | None = None) -> Panel:
    """Check and load model files and panel folders. `threads` is for each call to `predict`."""
    if isinstance(models, Panel):
        return Panel(models.members, fusion or models.fusion)
    members = in_parallel(lambda file: load_model(file, threads or cores()), member_files(models))
    return Panel(members, fusion or DEFAULT)
