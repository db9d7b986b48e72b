"""What every way of training is given, and what it gives back."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import peak_memory_mb
from medquorum.base.progress import Progress
from medquorum.datasets.dataset import Case, Dataset
from medquorum.datasets.splits import Split
from medquorum.models import runtime
from medquorum.models.card import Cost, Privacy, Run
from medquorum.models.looks import Looks
from medquorum.models.model import Weighted
from medquorum.models.steps import Step
from medquorum.training.hardware import Hardware


def setting(default: object) -> Any:
    """A recipe's field that `--set` may change."""
    return field(default=default, metadata={"setting": True})


def check_budget(seed: int, **budgets: float | None) -> None:
    given = {name: value for name, value in budgets.items() if value is not None}
    if len(given) > 1:
        raise MedquorumError(f"Give only one of {' and '.join(f'--{name}' for name in given)}.")
    for name, value in given.items():
        if not 0 < value < math.inf:
            raise MedquorumError(f"--{name} must be above 0, not {value}.")
    if not 0 <= seed < 2**32:
        raise MedquorumError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")


@dataclass(frozen=True)
class Job:
    """`started` is a `time.monotonic()` reading. `positive` is a place in the dataset's classes."""

    dataset: Dataset
    split: Split
    hardware: Hardware
    progress: Progress
    parent: Weighted | None
    encoder: Path | None
    seed: int
    started: float
    minutes: float | None
    steps: int | None
    epochs: int | None = None
    settings: dict[str, str] = field(default_factory=dict)
    positive: int | None = None
    sensitivity: float | None = None
    audited: list[Case] = field(default_factory=list)

    @property
    def scored(self) -> list[Case]:
        """The cases that the model will run on after training, which the budget covers."""
        return self.split.test + self.audited

    def passes(self, each: Callable[[Case], int]) -> int:
        return sum(map(each, self.scored))

    def cost(self, trained: "Trained") -> Cost:
        return Cost(
            seconds=round(trained.earlier_seconds + time.monotonic() - self.started, 1),
            peak_memory_mb=peak_memory_mb(),
            device=self.hardware.device.type,
            precision=self.hardware.precision,
            threads=self.hardware.threads,
        )

    def run(self, **fields: Any) -> Run:
        versions = {name: version(name) for name in ("medquorum", "torch", "timm")}
        # Its package has another name where it is built for a GPU.
        versions["onnxruntime"] = runtime.VERSION
        return Run(seed=self.seed, settings=self.settings, versions=versions, **fields)


@dataclass(frozen=True)
class Trained:
    """`finish` is called once the model file is safe. `ranking` holds a search's table.

    `watched_only` says that the validation cases did not change the weights.
    """

    graphs: dict[str, bytes]
    steps: list[Step]
    looks: Looks | None
    run: Run
    credits: list[str]
    earlier_seconds: float = 0.0
    finish: Callable[[], None] = lambda: None
    ranking: list[dict[str, Any]] = field(default_factory=list)
    watched_only: bool = False
    privacy: Privacy | None = None
