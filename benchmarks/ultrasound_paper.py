"""Aoyon et al., with their U-Net and with our default. MINUTES=full runs their 50 epochs."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean

import cv2
import numpy as np

import medquorum
from benchmarks import ultrasound_figures
from benchmarks.study import RUNS, Study, written
from medquorum.base.machine import in_parallel
from medquorum.datasets.dataset import Case, open_dataset
from medquorum.metrics.overlap import overlap_scores
from medquorum.workflows.measured import measured_training

MINUTES = os.environ.get("MINUTES", "1")
SIZES, TRAIN_SHARE, ALTERED = (100, 300, 380), 0.8, 210
POOLED = ("unet", "attention-unet", "parsenet", "fcn", "quick")
MEASURES = ("pixel_accuracy", "mae", "specificity", "balanced_accuracy")
OUT = RUNS / f"ultrasound-paper-{MINUTES}"

_OPINIONS = {}


def paper(study: Study) -> dict[str, object]:
    sites = _sites(study.busi)
    pooled = {name: side for site in sites for name, side in site.items()}
    dataset = open_dataset(study.folder("busi"))
    trained, held = ([c for c in dataset.cases if pooled[c.name] == s] for s in ("train", "test"))
    # Their test set is training pictures, turned and sharpened.
    random = np.random.default_rng(0)
    altered = [_altered(trained[n], random) for n in random.permutation(len(trained))[:ALTERED]]
    clean = [(scan, mask.labels > 0) for scan, mask in map(dataset.load, held)]

    pools = {recipe: _trained(study, f"{recipe}-pooled", recipe, pooled) for recipe in POOLED}
    votes = {
        recipe: [
            _trained(study, f"{recipe}-{n}", recipe, s) for n, s in zip(SIZES, sites, strict=True)
        ]
        for recipe in ("unet", "quick")
    }
    found: dict[str, object] = {
        f"{recipe}, pooled": cost | _measures([model], "majority", clean)
        for recipe, (model, cost) in pools.items()
    }
    for recipe, runs in votes.items():
        (members, costs), whole = zip(*runs, strict=True), pools[recipe][0]
        as_paper = list(zip(altered, _masks([whole], "majority", altered), strict=True))
        found[f"{recipe}, three sites"] = {
            "seconds, slowest and summed": [f(c["seconds"] for c in costs) for f in (max, sum)],
            "peak_memory_mb": max(each["peak_memory_mb"] for each in costs),
            "energy_wh": sum(each["energy_wh"] or 0 for each in costs),
            "gpu_percent": costs[-1]["gpu_percent"],
            "steps": [each["steps"] for each in costs],
            "as the paper took them": _measures(members, "majority", as_paper),
            **{f"vote of {n}": _measures(members[:n], "majority", clean) for n in (1, 2, 3)},
            "quorum of 3": _measures(members, "quorum", clean),
        }
        ultrasound_figures.draw(OUT / recipe, members, whole, held, clean)
    return found


def _sites(cases: list[Case]) -> list[dict[str, str]]:
    """At random as in the paper, except that copies of a picture stay together."""
    groups: dict[int, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.group, []).append(case)
    order = [list(groups.values())[n] for n in np.random.default_rng(0).permutation(len(groups))]
    sites = []
    for size in SIZES:
        sites.append({})
        for side, until in (("train", TRAIN_SHARE * size), ("test", size)):
            while group := next((g for g in order if len(sites[-1]) + len(g) <= until), None):
                order.remove(group)
                sites[-1] |= {case.name: side for case in group}
    sites[-1] |= {case.name: "train" for group in order for case in group}
    return sites


def _trained(study: Study, name: str, recipe: str, sides: dict[str, str]) -> tuple[Path, dict]:
    model, record = OUT / f"{name}.mqm", OUT / f"{name}.json"
    if not record.exists():
        # The held-out fifth draws the curves, as in the paper. Nothing is chosen by it.
        groups = {case.name: case.group for case in study.busi}
        last = groups[next(name for name in reversed(sides) if sides[name] == "test")]
        sides = {
            n: "validation" if s == "test" and groups[n] != last else s for n, s in sides.items()
        }
        budget = {"epochs": 50} if MINUTES == "full" else {"minutes": float(MINUTES)}
        arguments = {"data": study.folder("busi"), "output": model, "recipe": recipe, **budget}
        with _gpu_use() as percents:
            run = measured_training(arguments | {"split": written(OUT / f"{name}.csv", sides)})
        cost = {key: run[key] for key in ("seconds", "peak_memory_mb", "energy_wh")}
        cost["gpu_percent"] = round(mean(percents)) if percents else None
        record.write_text(json.dumps(cost | {"steps": medquorum.describe(model).card.run.steps}))
    return model, json.loads(record.read_text())


@contextmanager
def _gpu_use() -> Iterator[list[int]]:
    """The first GPU's use each second, once the block has ended. Empty where there is none."""
    percents: list[int] = []
    if not shutil.which("nvidia-smi"):
        yield percents
        return
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0", "--loop=1"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield percents
        finally:
            watcher.terminate()
        percents += [int(line) for line in watcher.stdout if line.strip().isdigit()]


def _altered(case: Case, random: np.random.Generator) -> medquorum.Scan:
    picture = case.entry.scan().as_8bit(1)[..., 0]
    size = picture.shape[::-1]
    turn = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), random.uniform(-30, 30), 1)
    turned, sharpness = cv2.warpAffine(picture, turn, size), random.uniform(0, 2)
    blurred = cv2.GaussianBlur(turned, (0, 0), 1)
    return medquorum.Scan.from_array(cv2.addWeighted(turned, 1 + sharpness, blurred, -sharpness, 0))


def _masks(models: list[Path], fusion: str, scans: list[medquorum.Scan]) -> list[np.ndarray]:
    """The paper's networks are slow, so each is asked only once about a picture."""
    panel = medquorum.load(models, fusion, threads=1)

    def mask(scan: medquorum.Scan) -> np.ndarray:
        for member in panel.members:
            if (member.id, scan) not in _OPINIONS:
                _OPINIONS[member.id, scan] = member.opinion(scan, one_view=True)
        return panel.vote(scan, [_OPINIONS[m.id, scan] for m in panel.members]).mask.labels > 0

    return list(in_parallel(mask, scans))


def _measures(models: list[Path], fusion: str, cases: list[tuple]) -> dict[str, float | None]:
    """Means over the pictures. Those that need an outline are over the references that have one."""
    scans, truths = zip(*cases, strict=True)
    masks = _masks(models, fusion, scans)
    scores = [(t.any(), overlap_scores(t, mask)) for t, mask in zip(truths, masks, strict=True)]
    found = {}
    for name in (*MEASURES, "dice", "iou", "precision", "recall"):
        values = [own[name] for drawn, own in scores if drawn or name in MEASURES[:3]]
        found[name] = round(mean(values), 3) if values else None
    return found
