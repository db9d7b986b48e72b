"""Reading a CT series and its contours, and how `inspect` grows with a folder."""

import os
import tempfile
import time
import zipfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import pydicom

import medquorum
from benchmarks.study import MEDQUORUM, Study, timed, timed_with_memory
from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.options import Choices
from medquorum.datasets.phantoms import Scanner, write_site
from medquorum.metrics.overlap import overlap_scores


def series(study: Study) -> dict[str, object]:
    from monai.transforms import LoadImage

    export = study.root / "lung" / "lung1-002.zip"
    with tempfile.TemporaryDirectory() as scratch:
        with zipfile.ZipFile(export) as archive:
            archive.extractall(scratch)
        (folder,) = Path(scratch).iterdir()
        # MONAI would stumble over the plan and the structure set.
        for file in folder.iterdir():
            if pydicom.dcmread(file, stop_before_pixels=True).Modality != "CT":
                file.unlink()
        readers: dict[str, Callable[[Path], object]] = {
            "medquorum": medquorum.read,
            "medquorum, from the zip": lambda _: medquorum.read(export),
            "MONAI with pydicom": LoadImage(reader="PydicomReader"),
        }
        if find_spec("itk"):
            readers["MONAI with ITK"] = LoadImage(reader="ITKReader")
        rounds = [[_seconds(read, folder) for read in readers.values()] for _ in range(8)]
    times = {name: round(median(own), 3) for name, *own in zip(readers, *rounds[1:], strict=True)}

    dataset = open_dataset(export, choices=Choices(labels=("Lung R", "Lung L")))
    labels = dataset.load(dataset.cases[0])[1].labels
    reference = medquorum.read(export.with_name("lung1-002-lungs.nii.gz")).pixels[..., 0]
    dice = [round(overlap_scores(reference == n, labels == n)["dice"], 4) for n in (1, 2)]
    return {"seconds": times, "Dice of the right and left lung": dice}


def _seconds(read: Callable[[Path], object], folder: Path) -> float:
    began = time.perf_counter()
    read(folder)
    return time.perf_counter() - began


def inspection(study: Study) -> dict[str, object]:
    """Whole processes, on phantoms with masks and a table, each size with an empty cache."""
    found = {}
    for count in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_site(Path(scratch, "data"), count, Scanner(), seed=0)
            os.sync()
            home = str(Path(scratch, "home"))
            seconds, peak = timed_with_memory(MEDQUORUM, "inspect", folder, MEDQUORUM_HOME=home)
            again = timed(MEDQUORUM, "inspect", folder, MEDQUORUM_HOME=home)
        found[count] = {"seconds": round(seconds, 1), "MB": peak, "again": round(again, 1)}
    return {str(count): own for count, own in found.items()}
