"""Members that vote. One model is a panel of one."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike
from medquorum.base.machine import cores
from medquorum.base.progress import SILENT, Progress
from medquorum.datasets.label_map import GivenMap, LabelMap, label_key
from medquorum.models.looks import unlike
from medquorum.models.model import Model, load_model
from medquorum.models.opinion import Opinion
from medquorum.panels.alignment import align
from medquorum.panels.fit import Fit, Thresholds, fitted_weights
from medquorum.panels.fusion import DEFAULT, find_fusion, fused, presence, quorum
from medquorum.panels.membership import admitted, seated
from medquorum.panels.result import Result
from medquorum.panels.verdict import Verdict
from medquorum.scans.finding import read
from medquorum.scans.grid import Array
from medquorum.scans.scan import Mask, Scan
from medquorum.scans.sides import SIDES

_STALE = (
    "The members or labels have changed since panel fit: its thresholds are off, and new "
    "members have a full say. Run it again."
)


class Panel:
    """`members` are those that vote, and `notes` say why any others do not."""

    def __init__(
        self,
        members: Iterable[Model],
        fusion: str = DEFAULT,
        label_map: LabelMap | None = None,
        fits: Sequence[Fit] = (),
        notes: Sequence[str] = (),
    ) -> None:
        fitted = fitted_weights(fits)
        self.members, absent = seated(list(members), fitted)
        self.fits, voters = fits, {member.id for member in self.members}
        # The other fusions are defined by an equal say.
        self.weights = {each: fitted.get(each, 1) if fusion == DEFAULT else 1 for each in voters}
        current = [fit.thresholds for fit in fits if set(fit.voters) == voters]
        self.thresholds = current[0] if current and fusion == DEFAULT else Thresholds()
        self.label_map = label_map or LabelMap()
        self._alignment = align(self.members, self.label_map)
        self.labels = self._alignment.labels
        renamed = self.thresholds.cutoffs.keys() - set(map(label_key, self.labels))
        stale = [_STALE] if fits and (renamed or not current) else []
        self.notes = list(dict.fromkeys([*notes, *absent, *stale]))
        self.task, self.fusion = self.members[0].card.task, fusion
        self.of_lungs = any(member.card.of_lungs for member in self.members)
        self._fuse = find_fusion(fusion)

    @cached_property
    def id(self) -> str:
        """Changes whenever the panel's answers could."""
        renames = self._alignment.renames
        parts = [self.fusion, *sorted(f"{each}{renames[each] or ''}" for each in renames)]
        order = [] if all(m.card.labels == self.labels for m in self.members) else self.labels
        fit = [repr((sorted(self.weights.items()), self.thresholds))] if self.fits else []
        return hashlib.sha256(" ".join(parts + order + fit).encode()).hexdigest()

    @property
    def lineage(self) -> set[str]:
        """The ids under which the ledger has the cases that shaped the answers."""
        return {fit.id for fit in self.fits}.union(*(member.lineage for member in self.members))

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
        # For members that have no vote now, which `panel fit` asks too.
        others = dict(zip(self.labels, names, strict=True))
        label_map = LabelMap({**others, **self.label_map.renames, **renames})
        return Panel(self.members, self.fusion, label_map, self.fits, self.notes)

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
        own, how = self._opinions(scan, force)
        lean, cut = self.thresholds.lean, self.thresholds.cut
        result = self.vote(scan, [opinion.leaning(lean) for opinion in self._aligned(own)], cut)
        sides = None
        if self.of_lungs and len(self.labels) != len(SIDES):
            paired = [o for o, m in zip(own, self.members, strict=True) if m.card.labels == SIDES]
            sides = Mask(fused(self._fuse, paired), scan.grid) if paired else None
        return replace(result, unlike=how, sides=sides)

    def each_alone(self, result: Result) -> list[Result]:
        """What each member made of a result's scan."""
        return [self.vote(result.scan, [each]) for each in self.unfitted(result)]

    def unfitted(self, result: Result) -> list[Opinion]:
        """The fit's thresholds are the whole panel's, and no part's."""
        return [each.leaning(-self.thresholds.lean) for each in result.opinions]

    def classify(self, scan: Scan, *, force: bool = False, one_view: bool = False) -> Verdict:
        own, how = self._opinions(scan, force, one_view)
        adjustment = self.thresholds.factors(self.labels)
        return Verdict(scan, self.labels, self._aligned(own), self.fusion, how, adjustment)

    def _aligned(self, opinions: Sequence[Opinion]) -> list[Opinion]:
        return [
            replace(opinion.regrouped(groups), weight=self.weights[member.id])
            for opinion, member, groups in zip(
                opinions, self.members, self._alignment.groups, strict=True
            )
        ]

    def _opinions(
        self, scan: Scan, force: bool, one_view: bool = False
    ) -> tuple[list[Opinion], str | None]:
        seen = scan.imaged()
        opinions = [member.opinion(seen, one_view=one_view) for member in self.members]
        how = unlike(seen, [member.card.looks for member in self.members])
        if how and not force:
            raise MedquorumError(
                f"{scan.source or 'The picture'} is unlike the training images: {how}. "
                "If it is the right kind of picture, use --crop or --force."
            )
        return opinions, how

    def vote(self, scan: Scan, opinions: Sequence[Opinion], cut: float = 0.5) -> Result:
        """Fuse the opinions of some or all of the members on one scan."""
        fusion = partial(quorum, cut=cut) if self.fusion == DEFAULT else self._fuse
        mask = Mask(scan.framed(fused(fusion, opinions, cut)), scan.grid)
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
    progress: Progress = SILENT,
) -> Panel:
    """Check and load model files and panel folders. `threads` is for each call to `predict`."""
    renames = LabelMap.of(label_map) if label_map else None
    if isinstance(models, Panel):
        fusion, renames = fusion or models.fusion, renames or models.label_map
        panel = Panel(models.members, fusion, renames, models.fits, models.notes)
    else:
        members, fits, notes = admitted(models, lambda file: load_model(file, threads or cores()))
        panel = Panel(members, fusion or DEFAULT, renames, fits, notes)
    for note in panel.notes:
        progress.say(note)
    return panel
