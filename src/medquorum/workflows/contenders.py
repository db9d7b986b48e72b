"""What `evaluate` scores: a panel with its members, or a folder of masks made elsewhere."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

from medquorum.base.errors import MedquorumError
from medquorum.base.files import walk
from medquorum.datasets.dataset import Case, labelled
from medquorum.datasets.layouts import match
from medquorum.datasets.own_files import VIEWS
from medquorum.panels.panel import Panel
from medquorum.scans.masks import WHITE, codes_in, read_codes
from medquorum.scans.pictures import is_picture
from medquorum.scans.scan import Mask, Scan


@dataclass(frozen=True)
class Answers:
    """One case's masks: the answer itself, each member's, and the vote of the first 1, 2, ..."""

    mask: Mask
    members: list[Mask]
    growth: list[Mask]
    agreement: float | None = None
    status: str | None = None


class Contender(Protocol):
    def answers(self, case: Case, scan: Scan) -> Answers: ...


@dataclass(frozen=True)
class Voting:
    panel: Panel

    def answers(self, case: Case, scan: Scan) -> Answers:
        result = self.panel.predict(scan)
        opinions = result.opinions
        members = growth = [result.mask]
        if len(opinions) > 1:
            members = [self.panel.vote([opinion]).mask for opinion in opinions]
            between = [self.panel.vote(opinions[:count]).mask for count in range(2, len(opinions))]
            growth = [members[0], *between, result.mask]
        return Answers(result.mask, members, growth, result.agreement, result.status)


class MaskFolder:
    """Masks named after their scans, in the dataset's sub-folders or all in one."""

    def __init__(self, folder: Path, cases: list[Case], label_codes: dict[str, set[int]]) -> None:
        self._folder, self._label_codes = folder, label_codes
        if not folder.is_dir():
            raise MedquorumError(f"There is no folder of masks at {folder}. Check the name.")
        pictures = (f for f in walk(folder) if is_picture(f) and not f.name.endswith(VIEWS))
        files = [file.relative_to(folder).as_posix() for file in pictures]
        masks = [PurePosixPath("masks", file) for file in files]
        scans = [PurePosixPath(case.name) for case in cases]
        self._files = {str(scan): own for scan, own in match(scans + masks).masks_of.items() if own}
        if not self._files and max(Counter(scan.name for scan in scans).values()) == 1:
            flat = match([PurePosixPath(scan.name) for scan in scans] + masks).masks_of
            self._files = {str(s): own for s in scans if (own := flat.get(PurePosixPath(s.name)))}
        if not self._files:
            raise MedquorumError(
                f"{folder} holds no mask for a scan such as {cases[0].name}. Name each "
                "NAME.mask.png or NAME.png after its scan."
            )

    def answers(self, case: Case, scan: Scan) -> Answers:
        if case.name not in self._files:
            raise MedquorumError(f"{self._folder} has no mask for {case.name}. Predict it too.")
        files = [self._folder / file.relative_to("masks") for file in self._files[case.name]]
        codes = read_codes(files, scan.grid, case.name)
        found = codes_in(codes)
        own = self._label_codes
        if len(own) == 1:
            own = {name: {1, WHITE} | values for name, values in own.items()}
        elif not found <= set().union(*own.values()):
            # `predict` numbers the labels from 1, whatever values the dataset's masks use.
            own = {name: {number} for number, name in enumerate(own, 1)}
        if stray := found - set().union(*own.values()):
            raise MedquorumError(
                f"{files[0]} holds the value {min(stray)}, which is no label here."
            )
        return Answers(Mask(labelled(codes, own), scan.grid), [], [])
