"""A DICOM folder to a mask, whole process: against lungmask, and as the series grows."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import pydicom

from benchmarks.environments import environment, version_in
from benchmarks.lungs import lung1, resliced
from benchmarks.study import MEDQUORUM, Study, timed, timed_with_memory
from benchmarks.tables import Row, in_seconds, measured_with, named, precisions, verdict
from medquorum import Scan


def against_lungmask(study: Study) -> dict[str, object]:
    python = environment("lungmask", "lungmask", "onnx", "onnxruntime")
    peer = [python, "-m", "benchmarks.lungmask_peer"]
    with _series(study) as folder:
        timed(*peer, "onnx", folder.parent)
        seconds, megabytes = _ours(folder, 5)
        rows = [_cost(seconds, megabytes, Tool="medquorum")]
        for way in (*precisions(), "onnx"):
            theirs = timed_with_memory(
                *peer, way, folder.parent, folder, folder.with_name("m.nii.gz")
            )
            faster, share = theirs[0] / seconds, megabytes / theirs[1]
            # The targets are for lungmask as it comes.
            judged = way == "float32"
            rows.append(
                _cost(*theirs, Tool=named("lungmask", way))
                | {
                    "Our speed (target: 50×)": f"{faster:.1f}×"
                    + f": {verdict(faster >= 50)}" * judged,
                    "Our memory (target: half)": f"{share:.0%}"
                    + f": {verdict(share <= 0.5)}" * judged,
                }
            )
    return {"costs": rows, "on": measured_with({"lungmask": version_in(python, "lungmask")})}


def longer(study: Study) -> dict[str, object]:
    rows = [_cost(*_ours(_zipped(study), 3), Series="Those 111 slices, from their zip")]
    thin = resliced(lung1(study)[0], 300)
    with _series(study) as folder:
        for copies, title, gigabytes in (
            (1, "The same in 300 slices", 1),
            (5, "Five of those end to end", 3),
        ):
            series = _written(folder.with_name(str(copies)), next(folder.iterdir()), thin, copies)
            seconds, megabytes = _ours(series, 3)
            target = f"{gigabytes} GB: {verdict(megabytes <= 1000 * gigabytes)}"
            rows.append(_cost(seconds, megabytes, Series=title) | {"Target": target})
    return {"costs": rows}


def _zipped(study: Study) -> Path:
    return study.root / "lung" / "lung1-002.zip"


@contextmanager
def _series(study: Study) -> Iterator[Path]:
    """Only its slices, inside a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        with zipfile.ZipFile(_zipped(study)) as archive:
            archive.extractall(scratch)
        (folder,) = Path(scratch).iterdir()
        for file in folder.iterdir():
            if pydicom.dcmread(file, stop_before_pixels=True).Modality != "CT":
                file.unlink()
        yield folder


def _cost(seconds: float, megabytes: int, **first: str) -> Row:
    return first | {"Time": in_seconds(seconds), "Peak memory": f"{megabytes:,} MB"}


def _ours(series: Path, rounds: int) -> tuple[float, int]:
    runs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as out:
            runs.append(timed_with_memory(MEDQUORUM, "predict", series, "-m", "lung-ct", "-o", out))
    return median(seconds for seconds, _ in runs), max(megabytes for _, megabytes in runs)


def _written(folder: Path, template: Path, scan: Scan, copies: int) -> Path:
    """The chest several times, one above the other, so that the work grows with the slices."""
    tags = pydicom.dcmread(template)
    tags.RescaleIntercept, tags.RescaleSlope = 0, 1
    folder.mkdir()
    for number, plane in enumerate([*scan.pixels[..., 0]] * copies):
        tags.set_pixel_data(np.ascontiguousarray(plane, np.int16), "MONOCHROME2", 16)
        tags.ImagePositionPatient = [0, 0, round(number * scan.grid.spacing[0], 3)]
        tags.save_as(folder / f"{number}.dcm")
    return folder
