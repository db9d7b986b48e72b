"""What a user can say about a folder that its files do not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

from medquorum.base.errors import MedquorumError
from medquorum.datasets.label_map import GivenMap, LabelMap
from medquorum.scans.crop import Crop
from medquorum.scans.finding import Reading
from medquorum.scans.scan import check_pixel_size


class Options(TypedDict, total=False):
    """The keywords that `inspect`, `train` and `evaluate` share."""

    task: str | None
    pixel_size: float | None
    labels: str | Sequence[str] | None
    label_map: GivenMap
    label_column: str | None
    patient_from: str | None
    sequences: str | Sequence[str] | None
    undrawn: str | None
    crop: str | Mapping[str, object] | None
    modality: str | None


@dataclass(frozen=True)
class Choices:
    """The options, checked."""

    labels: tuple[str, ...] = ()
    label_map: LabelMap = field(default_factory=LabelMap)
    label_column: str | None = None
    patient_from: str | None = None
    sequences: tuple[str, ...] = ()
    undrawn: str | None = None
    reading: Reading = field(default_factory=Reading)
    task: str | None = None
    model_labels: tuple[str, ...] = ()

    @property
    def model_classes(self) -> tuple[str, ...]:
        return self.model_labels if self.task == "classify" else ()

    def for_model(self, task: str, labels: Sequence[str], sequences: Sequence[str]) -> "Choices":
        """What the user has not chosen is as the model has it."""
        if self.task not in (None, task):
            raise MedquorumError(f"The model's task is {task}. Leave out --task.")
        return replace(
            self,
            task=task,
            model_labels=tuple(labels),
            sequences=self.sequences or tuple(sequences),
        )

    @classmethod
    def of(cls, options: Options) -> "Choices":
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        undrawn = (options.get("undrawn") or "").lower().replace("unlabeled", "unlabelled")
        if undrawn not in ("", "empty", "unlabelled"):
            raise MedquorumError(f"--undrawn takes empty or unlabelled, not {undrawn!r}.")
        if options.get("task") not in (None, "segment", "classify"):
            raise MedquorumError(f"--task takes segment or classify, not {options['task']!r}.")
        check_pixel_size(options.get("pixel_size"))
        return cls(
            names_in(options.get("labels")),
            LabelMap.of(options.get("label_map")),
            options.get("label_column"),
            options.get("patient_from"),
            names_in(options.get("sequences")),
            undrawn or None,
            Reading(
                options.get("pixel_size"), Crop.of(options.get("crop")), options.get("modality")
            ),
            options.get("task"),
        )


def names_in(given: str | Sequence[str] | None) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else given or []
    return tuple(name.strip() for text in texts for name in str(text).split(",") if name.strip())
