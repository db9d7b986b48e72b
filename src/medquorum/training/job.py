"""What every way of training is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from medquorum.base.progress import Progress
from medquorum.datasets.dataset import Dataset
from medquorum.datasets.splits import Split
from medquorum.models.card import Card, Run
from medquorum.models.looks import Looks
from medquorum.models.steps import Step
from medquorum.training.hardware import Hardware

GRAPH = "network.onnx"


def setting(default: object) -> Any:
    """A recipe's field that `--set` may change."""
    return field(default=default, metadata={"setting": True})


@dataclass(frozen=True)
class Parent:
    """The model that training starts from."""

    path: Path
    id: str
    card: Card
    graph: bytes


@dataclass(frozen=True)
class Job:
    """`started` is a `time.monotonic()` reading. `positive` is a place in the dataset's classes."""

    dataset: Dataset
    split: Split
    hardware: Hardware
    progress: Progress
    parent: Parent | None
    encoder: Path | None
    seed: int
    started: float
    minutes: float | None
    steps: int | None
    epochs: int | None
    settings: dict[str, str]
    positive: int | None
    sensitivity: float | None

    def run(self, **fields: Any) -> Run:
        versions = {name: version(name) for name in ("medquorum", "torch", "timm", "onnxruntime")}
        return Run(seed=self.seed, settings=self.settings, versions=versions, **fields)


@dataclass(frozen=True)
class Trained:
    """`finish` is called once the model file is safe. `ranking` holds a search's table."""

    graphs: dict[str, bytes]
    steps: list[Step]
    looks: Looks | None
    run: Run
    credits: list[str]
    earlier_seconds: float = 0.0
    finish: Callable[[], None] = lambda: None
    ranking: list[dict[str, Any]] = field(default_factory=list)
