"""python -m scripts.lung_starter DATA: train the lung-ct starter, and pin it in the package."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import medquorum
from medquorum.base.files import write_csv
from medquorum.cli.output import Terminal
from medquorum.datasets.dataset import open_dataset
from medquorum.scans.nifti import write_nifti
from scripts.shipping import ship

_STEPS = 10_000
_CREDITS = [
    "Trained on six radiotherapy planning CTs of the Lung CT Segmentation Challenge 2017 (Yang et "
    "al. 2017, The Cancer Imaging Archive, CC BY 3.0), shrunk to 256×256, with disease simulated. "
    "Their outlines were parted into right and left by a rule.",
    "Tested for false alarms on one abdominal CT of TotalSegmentator's test data (Apache-2.0).",
]

lung = Path(sys.argv[1], "lung")
with tempfile.TemporaryDirectory() as scratch, Terminal() as progress:
    os.environ["MEDQUORUM_HOME"] = str(Path(scratch, "home"))
    data = Path(scratch, "data")
    for kind in ("images", "masks"):
        (data / kind).mkdir(parents=True)
        for file in (lung / "lctsc" / kind).iterdir():
            shutil.copyfile(file, data / kind / file.name)
    abdomen = shutil.copyfile(lung / "abdomen-no-lung.nii.gz", data / "images" / "abdomen.nii.gz")
    grid = medquorum.read(abdomen).grid
    write_nifti(data / "masks" / abdomen.name, np.zeros(grid.shape, np.uint8), grid)
    cases = open_dataset(data).cases
    sides = ({"image": c.name, "side": "test" if c.normal else "train"} for c in cases)
    write_csv(split := Path(scratch, "split.csv"), ["image", "side"], sides)
    model = medquorum.train(
        data,
        Path(scratch, "lung-ct.mqm"),
        recipe="lungs",
        steps=_STEPS,
        split=split,
        credits=_CREDITS,
        device="cpu",
        progress=progress,
    )
    ship(model, "lung-ct", [case for case in cases if not case.normal])
