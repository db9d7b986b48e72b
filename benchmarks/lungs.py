"""The default for lungs on scans that it never saw, as they are and made harder."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

import medquorum
from benchmarks.study import RUNS, Study, written
from medquorum import Mask, Scan
from medquorum.datasets.dataset import Case, open_dataset
from medquorum.metrics.overlap import overlap_scores
from medquorum.metrics.scoring import score_case
from medquorum.scans.grid import Grid
from medquorum.scans.resizing import restacked

# About three minutes on two cores.
STEPS = 2400


def lctsc(study: Study):
    return open_dataset(study.root / "lung" / "lctsc")


def trained_without(study: Study, left_out: Case, recipe: str, **options) -> Path:
    dataset = lctsc(study)
    model = RUNS / f"{recipe}-{Path(left_out.name).name.split('.')[0]}.mqm"
    if not model.exists():
        sides = {c.name: "test" if c.name == left_out.name else "train" for c in dataset.cases}
        with tempfile.TemporaryDirectory() as scratch:
            split = written(Path(scratch, "split.csv"), sides)
            done = medquorum.train(dataset.root, model, recipe=recipe, split=split, **options)
        model.with_suffix(".ranking").write_text(json.dumps(done.ranking))
    return model


def lung1(study: Study) -> tuple[Scan, np.ndarray]:
    """lung1-002 and its reference, both upright."""
    scan = medquorum.read(study.root / "lung" / "lung1-002.zip")
    reference = medquorum.read(study.root / "lung" / "lung1-002-lungs.nii.gz")
    voxels, labels = (each.grid.upright.apply(each.pixels).copy() for each in (scan, reference))
    grid = Grid(voxels.shape[:3], tuple(scan.grid.upright_sizes()[1]))
    return replace(scan, pixels=voxels, grid=grid), labels[..., 0]


def both(labels: np.ndarray, like: Mask) -> Mask:
    return Mask((labels > 0).astype(np.uint8), like.grid)


def dice(truth: np.ndarray, found: np.ndarray) -> float:
    return round(overlap_scores(truth > 0, found > 0)["dice"], 4)


def left_out(study: Study) -> dict[str, object]:
    """Each LCTSC scan, by models trained on the other five."""
    dataset, found, slices = lctsc(study), {}, []
    abdomen = medquorum.read(study.root / "lung" / "abdomen-no-lung.nii.gz")
    for case in dataset.cases:
        scan, truth = dataset.load(case)
        model = trained_without(study, case, "lungs", steps=STEPS)
        panel, baseline = map(medquorum.load, (model, trained_without(study, case, "threshold")))
        masks = (truth, panel.predict(scan).mask)
        slices.append([scan.grid.upright.apply(each.labels).any(axis=(1, 2)) for each in masks])
        scores = score_case(truth, both(masks[1].labels, truth), ["lung"], in_mm=True).values
        found[case.name] = {
            **{name: round(scores[name], 4) for name in ("dice", "hd95", "surface_dice")},
            "threshold": dice(truth.labels, baseline.predict(scan).mask.labels),
            "abdomen, ml": panel.predict(abdomen).measurements["volume_ml"],
        }
    means = {
        name: round(np.mean([own[name] for own in found.values()]), 4) for name in found[case.name]
    }
    return found | {"mean": means, "F1 of slices with lung": round(f1_score(*np.hstack(slices)), 4)}


def starter(study: Study) -> dict[str, object]:
    """The starter and the threshold on lung1-002."""
    panel, (scan, truth) = medquorum.load("lung-ct"), lung1(study)
    baseline = medquorum.load(trained_without(study, lctsc(study).cases[0], "threshold"))
    found = {}
    for name, changed, labels in _harder(scan, truth):
        result = panel.predict(changed)
        found[name] = {
            "dice": dice(labels, result.mask.labels),
            "right and left": [dice(labels == n, result.mask.labels == n) for n in (1, 2)],
            "threshold": dice(labels, baseline.predict(changed).mask.labels),
            "status": result.status,
        }
    abdomen = panel.predict(study.root / "lung" / "abdomen-no-lung.nii.gz")
    return found | {"abdomen, ml": abdomen.measurements["volume_ml"]}


def resliced(scan: Scan, count: int) -> Scan:
    spacing = (scan.grid.spacing[0] * len(scan.pixels) / count, *scan.grid.spacing[1:])
    pixels = restacked(scan.pixels, count)
    return replace(scan, pixels=pixels, grid=Grid(pixels.shape[:3], spacing))


def _harder(scan: Scan, truth: np.ndarray) -> Iterator[tuple[str, Scan, np.ndarray]]:
    voxels, inside = scan.pixels, (truth > 0)[..., None]

    def having(pixels: np.ndarray) -> Scan:
        return replace(
            scan, pixels=pixels.astype(np.int16), grid=Grid(pixels.shape[:3], scan.grid.spacing)
        )

    yield "as it is", scan, truth
    for shift in (-150, 150):
        yield f"lungs {shift:+} HU", having((voxels + np.int16(shift) * inside).clip(-1024)), truth
    noise = np.random.default_rng(0).standard_normal(voxels.shape, np.float32)
    yield "noise of 100 HU", having(voxels + 100 * noise), truth
    for millimetres in (1, 6):
        count = round(len(truth) * scan.grid.spacing[0] / millimetres)
        right, left = (restacked((truth == n).astype(np.float32), count) for n in (1, 2))
        labels = (right + left >= 0.5) * (1 + (left > right)).astype(np.uint8)
        yield f"{millimetres} mm slices", resliced(scan, count), labels
    # With true tags a prone scan is turned upright, and gives the very same mask.
    turned = np.array([0, 2, 1], np.uint8)[truth[:, ::-1, ::-1]]
    yield "prone, with tags that say supine", having(voxels[:, ::-1, ::-1]), turned
    field = np.s_[:, 150:370, 150:370]
    yield "a field of 215 mm", having(voxels[field]), truth[field]
    middle = [len(truth) // 2]
    yield "one slice", having(voxels[middle]), truth[middle]
