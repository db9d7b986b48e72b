"""What `evaluate` scores: a panel with its members, or a folder of masks made elsewhere."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike, walk
from medquorum.base.progress import Progress
from medquorum.datasets.catalogue import Where
from medquorum.datasets.checks import examine, stop_on_worst
from medquorum.datasets.dataset import Case, Dataset, open_dataset
from medquorum.datasets.label_map import DROPPED, label_key
from medquorum.datasets.layouts import Layout, match
from medquorum.datasets.lungs import with_sides
from medquorum.datasets.options import Choices, Options
from medquorum.datasets.own_files import CUTOUTS, JOURNAL, VIEWS
from medquorum.datasets.pairing import named_drawings
from medquorum.datasets.splits import AUTOMATIC
from medquorum.panels.panel import Panel
from medquorum.scans.drawings.drawing import Drawing, painted
from medquorum.scans.names import is_picture, is_volume_file
from medquorum.scans.scan import Mask, Scan
from medquorum.scans.sides import SIDES
from medquorum.workflows.journal import open_journal

# Only to training: a panel refuses the scans that it is not for, and can be scored on one class.
_HARMLESS = ("mixed scans", "too few classes")


@dataclass(frozen=True)
class Answers:
    """One case's masks: the answer itself, each member's, and the vote of the first 1, 2, ..."""

    mask: Mask
    members: list[Mask]
    growth: list[Mask]
    agreement: float | None = None
    status: str | None = None
    unlike: bool = False


class Contender(Protocol):
    @property
    def of_lungs(self) -> bool: ...

    def answers(self, case: Case, scan: Scan) -> Answers: ...


def labelled_for(
    panel: Panel,
    data: Path,
    where: Where,
    split: PathLike | None,
    options: Options,
    progress: Progress,
) -> Dataset:
    """A folder of labelled cases, read as the panel needs it."""
    choices = Choices.of(options).for_model(panel.task, panel.labels, panel.sequences or ())
    dataset = open_dataset(data, where, choices, progress)
    check_scorable(dataset, split)
    return dataset


def check_scorable(dataset: Dataset, split: PathLike | None) -> None:
    problems = examine(dataset, split or AUTOMATIC)
    stop_on_worst(dataset, [each for each in problems if each.kind not in _HARMLESS])


def matched(dataset: Dataset, panel: Panel) -> tuple[Dataset, Panel]:
    """With the same labels. Lungs that were drawn as one are scored as one."""
    if panel.of_lungs and dataset.labels and len(panel.labels) == 2:
        if len(dataset.labels.names) == 1:
            key = label_key(dataset.labels.names[0])
            alone = [name if label_key(name) == key else DROPPED for name in panel.labels]
            panel = panel.renamed(alone if alone != [DROPPED] * 2 else ["lungs"] * 2)
        elif panel.labels == SIDES:
            dataset = with_sides(dataset)
    return dataset.for_labels(panel.labels), panel


@dataclass(frozen=True)
class Voting:
    panel: Panel

    @property
    def of_lungs(self) -> bool:
        return self.panel.of_lungs

    def answers(self, case: Case, scan: Scan) -> Answers:
        # Leaving out the strangest cases would flatter the scores.
        result = self.panel.outline(scan, force=True)
        opinions = self.panel.unfitted(result)
        members = growth = [result.mask]
        if len(opinions) > 1:
            members = [each.mask for each in self.panel.each_alone(result)]
            between = [
                self.panel.vote(scan, opinions[:count]).mask for count in range(2, len(opinions))
            ]
            growth = [members[0], *between, result.mask]
        return Answers(
            result.mask, members, growth, result.agreement, result.status, bool(result.unlike)
        )


def holds_classes(predictions: Path) -> bool:
    """Whether it is a table, or a folder that `predict` wrote with a classifier."""
    if not (predictions / JOURNAL).exists():
        return predictions.is_file()
    with open_journal(predictions) as journal:
        return not any(row["mask"] for row in journal.rows())


class MaskFolder:
    """Masks named after their scans, in the dataset's sub-folders or all in one.

    `dataset` is the one given, with its labels matched to a lung model's if that made the masks.
    """

    def __init__(self, folder: Path, cases: list[Case], dataset: Dataset) -> None:
        self._folder = folder
        if not folder.is_dir():
            raise MedquorumError(f"There is no folder of masks at {folder}. Check the name.")
        # What `predict` meant by each number, for the masks that it wrote.
        self._predicted: dict[Path, list[str]] = {}
        if (folder / JOURNAL).exists():
            with open_journal(folder) as journal:
                rows = (row for row in journal.rows() if row["mask"])
                self._predicted = {folder / row["mask"]: row.get("labels", []) for row in rows}
        self.of_lungs = SIDES in self._predicted.values()
        two = len(dataset.outlined_labels().names) == 2
        self.dataset = with_sides(dataset) if two and self.of_lungs else dataset
        found = (f for f in walk(folder) if is_picture(f) or is_volume_file(f))
        masks = [
            f.relative_to(folder).as_posix()
            for f in found
            if not f.name.endswith((*VIEWS, *CUTOUTS))
        ]
        self._drawings = self._paired({case.name: case.name for case in cases}, masks)
        flat = {PurePosixPath(case.name).name: case.name for case in cases}
        if not self._drawings and len(flat) == len(cases):
            self._drawings = self._paired(flat, masks)
        if not self._drawings:
            raise MedquorumError(
                f"{folder} holds no mask for a scan such as {cases[0].name}. Name each "
                "NAME.mask.png, NAME.png or NAME.nii.gz after its scan."
            )

    def _paired(self, cases: dict[str, str], masks: list[str]) -> dict[str, list[Drawing]]:
        placed = {f"masks/{mask}": mask for mask in masks}
        layout = match([*cases, *placed], scans=cases, masks=placed)
        files = {cases[scan]: [placed[m] for m in own] for scan, own in layout.masks_of.items()}
        drawings = named_drawings(self._folder, Layout(files), checked=False)
        return {name: own for name, own in drawings.items() if own}

    def answers(self, case: Case, scan: Scan) -> Answers:
        if case.name not in self._drawings:
            raise MedquorumError(f"{self._folder} has no mask for {case.name}. Predict it too.")
        drawings = self._drawings[case.name]
        regions = [region for drawing in drawings for region in drawing.regions(scan)]
        found = {name for name, _ in regions}
        numbers = self._numbers(case, drawings[0].files[0], found)
        if stray := found - numbers.keys():
            raise MedquorumError(
                f"{drawings[0].files[0]} holds the value {min(stray)}, which is no label here."
            )
        return Answers(Mask(painted(scan, regions, numbers.__getitem__), scan.grid), [], [])

    def _numbers(self, case: Case, file: Path, found: set[str]) -> dict[str, int]:
        """The dataset's label for each value in a mask."""
        labels, predicted = self.dataset.outlined_labels(), self._predicted.get(file, [])
        if (
            predicted == SIDES
            and len(labels.names) == 1
            and label_key(labels.names[0]) not in map(label_key, SIDES)
        ):
            return {"1": 1, "2": 1}
        if len(predicted) > 1:
            places = {label_key(name): n for n, name in enumerate(labels.names, 1)}
            own = [places.get(label_key(name), labels.number_of(name)) for name in predicted]
            if any(own):
                return {str(value): number for value, number in enumerate(own, 1)}
        named = {value: labels.number_of(name) for value, name in case.entry.value_names.items()}
        numbers = labels.numbers | named
        if len(labels.names) == 1 and len(found) <= 1 and (predicted or not named):
            return numbers | {"1": 1, "255": 1}
        if not predicted and found <= numbers.keys():
            return numbers
        return {str(number): number for number in range(1, len(labels.names) + 1)}
