"""The three peers on ultrasound: their environments, and their models after so many minutes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.environments import environment, version_in
from benchmarks.study import RUNS, Study, timed
from benchmarks.tables import precisions
from benchmarks.unets.pictures import shrunk
from medquorum.datasets.dataset import open_dataset
from medquorum.scans.pictures import write_png

SITE = "busi0"
MINUTES = (1, 5, 20)
KEPT = RUNS / "peers"
_SHARED = ("opencv-python-headless", "onnx", "onnxruntime")
# What medquorum's training asks of glibc for itself.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


@dataclass(frozen=True)
class Peer:
    """Without a schedule, the longest run passes through the shorter ones."""

    title: str
    module: str
    packages: tuple[str, ...]
    scheduled: bool
    precision: str = "float32"

    @cached_property
    def python(self) -> Path:
        return environment(self.module, *self.packages, *_SHARED)

    @property
    def folder(self) -> Path:
        return KEPT / f"{self.module}-{self.precision}"

    def steps(self, study: Study, minutes: int) -> int:
        """As many as fit, at the pace of a timed trial on all the cores."""
        pace = self.folder / "pace.seconds"
        if not pace.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            self._train(study, pace)
        return round(60 * minutes / float(pace.read_text()))

    def in_each_precision(self) -> list["Peer"]:
        return [replace(self, precision=each) for each in precisions()]

    def quickest(self, study: Study) -> "Peer":
        """In the precision that gives it the most steps on this CPU."""
        return max(self.in_each_precision(), key=lambda each: each.steps(study, max(MINUTES)))

    def model(self, study: Study, minutes: int) -> Path:
        model = self.folder / str(self.steps(study, minutes))
        if not model.exists():
            stops = [minutes] if self.scheduled else MINUTES
            self._train(study, self.folder, *(self.steps(study, each) for each in stops))
        return model

    def exported(self, study: Study, minutes: int) -> Path:
        model = self.model(study, minutes)
        if not (model / "model.onnx").exists():
            timed(*self.prediction(model, "onnx"))
        return model

    def prediction(self, model: Path, way: str, *places: Path) -> list[object]:
        """The command that predicts a folder of pictures into another."""
        return [self.python, "-m", "benchmarks.unets.predict", self.module, way, model, *places]

    def _train(self, study: Study, *arguments: object) -> None:
        command = [self.python, "-m", "benchmarks.unets.train", self.module, self.precision]
        timed(*command, _cases(study), *arguments, **_ALLOCATOR)


PEERS = (
    Peer("nnU-Net", "nnunet", ("nnunetv2",), scheduled=True),
    Peer("MONAI", "monai_unet", ("monai", "pillow"), scheduled=False),
    Peer("smp", "smp_unet", ("segmentation-models-pytorch", "albumentations"), scheduled=True),
)


def versions() -> dict[str, str]:
    return {peer.packages[0]: version_in(peer.python, peer.packages[0]) for peer in PEERS}


def _cases(study: Study) -> Path:
    """The site's training cases, shrunk."""
    folder = KEPT / "raw" / "Dataset001_Ultrasound"
    if not folder.exists():
        dataset, sides = open_dataset(study.folder(SITE)), study.sides(SITE)
        partial = folder.with_name("partial")
        for number, case in enumerate(c for c in dataset.cases if sides[c.name] == "train"):
            scan, mask = dataset.load(case)
            lesion = shrunk((mask.labels > 0).astype(np.float32)) > 0.5
            write_png(partial / "imagesTr" / f"{number}_0000.png", shrunk(scan.pixels[..., 0]))
            write_png(partial / "labelsTr" / f"{number}.png", lesion.astype(np.uint8))
        partial.rename(folder)
    return folder
