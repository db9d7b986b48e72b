"""A DICOM folder to a mask, whole process: against lungmask, and as the series grows."""

import sys
import tempfile
import zipfile
from pathlib import Path
from statistics import median

import numpy as np
import pydicom

from benchmarks.lungs import lung1, resliced
from benchmarks.study import MEDQUORUM, Study, timed_with_memory

# Its own command, with random weights, and without the clean-up whose cost depends on them.
_LUNGMASK = ("-m", "lungmask", "--cpu", "--nopostprocess", "--noprogress", "--modelpath")


def lung_speed(study: Study) -> dict[str, object]:
    import torch
    from lungmask.resunet import UNet

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with zipfile.ZipFile(study.root / "lung" / "lung1-002.zip") as archive:
            archive.extractall(scratch / "series")
        (folder,) = (scratch / "series").iterdir()
        for file in folder.iterdir():
            if pydicom.dcmread(file, stop_before_pixels=True).Modality != "CT":
                file.unlink()
        network = UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True)
        torch.save(network.state_dict(), weights := scratch / "random.pth")
        peer = timed_with_memory(sys.executable, *_LUNGMASK, weights, folder, scratch / "m.nii.gz")
        found = {
            "lungmask": {"seconds": round(peer[0], 1), "MB": peer[1]},
            "111 slices": _ours(folder, 5),
            "111 slices, from the zip": _ours(study.root / "lung" / "lung1-002.zip", 5),
        }
        thin = resliced(lung1(study)[0], 300)
        for copies in (1, 5):
            series = _written(scratch / str(copies), next(folder.iterdir()), thin, copies)
            found[f"{300 * copies} slices"] = _ours(series, 3)
    return found | {"ratio": round(peer[0] / found["111 slices"]["seconds"], 1)}


def _ours(series: Path, rounds: int) -> dict[str, float]:
    runs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as out:
            runs.append(timed_with_memory(MEDQUORUM, "predict", series, "-m", "lung-ct", "-o", out))
    return {"seconds": round(median(s for s, _ in runs), 2), "MB": max(mb for _, mb in runs)}


def _written(folder: Path, template: Path, scan, copies: int) -> Path:
    """The chest several times, one above the other, so that the work grows with the slices."""
    tags = pydicom.dcmread(template)
    tags.RescaleIntercept, tags.RescaleSlope = 0, 1
    folder.mkdir()
    for number, plane in enumerate([*scan.pixels[..., 0]] * copies):
        tags.set_pixel_data(np.ascontiguousarray(plane, np.int16), "MONOCHROME2", 16)
        tags.ImagePositionPatient = [0, 0, round(number * scan.grid.spacing[0], 3)]
        tags.save_as(folder / f"{number}.dcm")
    return folder
