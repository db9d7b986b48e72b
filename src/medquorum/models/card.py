"""The card: what a model is for, how to run it, and how it came to be."""

from typing import Annotated, Literal, TypeVar

from pydantic import Field, StringConstraints

from medquorum.models.looks import Looks
from medquorum.models.part import Part
from medquorum.models.steps import Lungs, Slices, Step
from medquorum.scans.drawings.drawing import MAX_LABELS

# A stranger's text reaches terminals, so it holds no control characters but line breaks and tabs.
Name = Annotated[str, StringConstraints(max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]+$")]
Text = Annotated[
    str, StringConstraints(max_length=4000, pattern=r"^[^\x00-\x08\x0b-\x1f\x7f-\x9f]*$")
]
ModelId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]

# In place of a recipe.
IMPORTED = "imported"

Kind = TypeVar("Kind")


class Count(Part):
    cases: int
    normal: int
    patients: int | None = None


class Score(Part):
    mean: float
    low: float | None
    high: float | None
    n: int


class HeldOut(Part):
    """Scores on the site's test cases."""

    scores: dict[Name, Score]
    colour_baseline: dict[Name, Score] | None = None
    distance_unit: Literal["mm", "px"] | None = None
    split_by: Literal["patient", "picture"]
    overlap: Literal["none", "unknown"]

    def fault(self) -> str | None:
        """In words, if the scores show that the model does not do its job."""
        for metric, name, least in (("dice", "a Dice", 0.3), ("auc", "an AUC", 0.55)):
            if (score := self.scores.get(metric)) and score.mean < least:
                return f"has {name} of only {score.mean:.2f}"
        rates = (self.scores.get(name) for name in ("sensitivity", "specificity"))
        return "gives one class for all" if any(r and not r.mean for r in rates) else None


class CurvePoint(Part):
    step: int
    loss: float
    accuracy: float
    validation_loss: float | None = None
    validation_accuracy: float | None = None
    validation_dice: float | None = None


class Run(Part):
    """What was run. `minutes` is the budget, where time rather than steps ended the run."""

    recipe: Name
    seed: int | None = None
    steps: int
    epochs: float | None = None
    batch: int
    minutes: float | None = None
    encoder: Name | None = None
    encoder_sha256: ModelId | None = None
    head: Name | None = None
    settings: dict[Name, Text] = Field(default_factory=dict)
    versions: dict[Name, Name] = Field(default_factory=dict)
    curves: list[CurvePoint] = Field(default_factory=list)


class Cost(Part):
    seconds: float
    peak_memory_mb: int
    device: Name
    precision: Name
    threads: int


class Audit(Part):
    """How well a model's answers tell the cases that it learnt from others of the same site.

    `hit_rate` is the share of its own that is found at a rate of `false_positives`.
    """

    auc: Score
    hit_rate: Score
    members: int
    others: int

    @property
    def false_positives(self) -> float:
        """1%, unless there were too few others to set so strict a threshold by."""
        return max(0.01, 1 / (self.others + 1))


class Privacy(Part):
    """Each step took each `unit` with the chance `sampling`, and added `noise` times the clip."""

    epsilon: float
    delta: float
    unit: Literal["image", "patient"]
    noise: float
    sampling: float


class Card(Part):
    """Every field that is derived from data is optional.

    A classifier's `labels` are its classes, and `picture_mm` is the width that its pictures showed.
    `ancestors` are all that it learnt from, at any remove. Its weights began with `origin`.
    """

    task: Name
    modality: Name | None = None
    units: Name | None = None
    sequences: list[Name] = Field(default_factory=list, max_length=16)
    looks: Looks | None = None
    labels: list[Name] = Field(min_length=1, max_length=MAX_LABELS)
    positive: Name | None = None
    sensitivity: float | None = None
    picture_mm: float | None = Field(default=None, gt=0)
    steps: list[Step] = Field(min_length=1, max_length=8)
    ancestors: list[ModelId] = Field(default_factory=list)
    origin: ModelId | None = None
    teachers: list[ModelId] = Field(default_factory=list)
    averaged: list[ModelId] = Field(default_factory=list)
    public_sets: list[Name] = Field(default_factory=list)
    counts: dict[Literal["train", "validation", "test"], Count] | None = None
    held_out: HeldOut | None = None
    against_teachers: dict[Name, Score] | None = None
    audit: Audit | None = None
    privacy: Privacy | None = None
    run: Run | None = None
    cost: Cost | None = None
    credits: list[Text] = Field(default_factory=list)

    def step(self, kind: type[Kind]) -> Kind | None:
        return next((step for step in self.steps if isinstance(step, kind)), None)

    @property
    def trained_on(self) -> Count | None:
        return (self.counts or {}).get("train")

    @property
    def slices(self) -> Slices | None:
        """How volumes are cut, if the model is for volumes."""
        return self.step(Slices)

    @property
    def of_lungs(self) -> bool:
        return self.step(Lungs) is not None


def printable(text: str) -> str:
    """Text as a card can hold it."""
    return "".join(each for each in text if each.isprintable() or each in "\n\t")[:4000].strip()


def as_name(text: str) -> str:
    return " ".join(printable(text).split())[:200]
