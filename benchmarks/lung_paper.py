"""Souza et al., reproduced: the gate's table, Mask R-CNN with each refinement, and two pictures."""

import json
import os
import time
from dataclasses import asdict

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import f1_score

import medquorum
from benchmarks.lungs import STEPS, both, dice, lctsc, lung1, trained_without
from benchmarks.study import RUNS, Study
from medquorum import Panel, Scan
from medquorum.metrics.ranking import rank
from medquorum.metrics.scoring import score_slices
from medquorum.models.borders.regions import parzen_rounds
from medquorum.scans.scan import windowed
from medquorum.training.lungs.refinements import REFINEMENTS, refinement
from medquorum.training.lungs.stacks import WINDOW

_SHOWN = ("pixel_accuracy", "recall", "mcc", "dice", "iou", "hausdorff")


def lung_paper(study: Study) -> dict[str, object]:
    """RCNN_MINUTES is the budget for gate and Mask R-CNN, and EXTRACTORS the gate's networks."""
    dataset = lctsc(study)
    case = dataset.cases[0]
    model = trained_without(
        study,
        case,
        "maskrcnn-parzen",
        minutes=float(os.environ.get("RCNN_MINUTES", 12)),
        settings={"extractors": os.environ.get("EXTRACTORS", "paper")},
    )
    methods = {
        f"Mask R-CNN, {name}": _refined(model, name) for name in REFINEMENTS if name != "density"
    }
    methods["threshold"] = medquorum.load(trained_without(study, case, "threshold"))
    methods["default"] = medquorum.load(trained_without(study, case, "lungs", steps=STEPS))
    own, outside = dataset.load(case), lung1(study)
    scans = [(own[0], own[1].labels), outside]

    table, dices = {}, {}
    for name, panel in methods.items():
        began = time.perf_counter()
        masks = [panel.predict(scan).mask for scan, _ in scans]
        seconds = (time.perf_counter() - began) / sum(len(scan.pixels) for scan, _ in scans)
        slices = [
            each.values
            for mask, (_, truth) in zip(masks, scans, strict=True)
            for each in score_slices(both(truth, mask), both(mask.labels, mask), ["lung"]).values()
            if "dice" in each.values
        ]
        dices[name] = [each["dice"] for each in slices]
        table[name] = {
            **{metric: round(np.mean([each[metric] for each in slices]), 4) for metric in _SHOWN},
            "dice by scan": [
                dice(truth, m.labels) for m, (_, truth) in zip(masks, scans, strict=True)
            ],
            "seconds a slice": round(seconds, 4),
        }

    plain = methods["Mask R-CNN, none"]
    results = [plain.predict(scan) for scan, _ in scans]
    present = [scan.grid.upright.apply(truth).any(axis=(1, 2)) for scan, truth in scans]
    passed = [result.opinions[0].wanted for result in results]
    _draw(outside[0], results[1].mask.labels)
    return {
        "gate": json.loads(model.with_suffix(".ranking").read_text()),
        "gate's F1 on the two scans": round(f1_score(np.hstack(present), np.hstack(passed)), 4),
        "Mask R-CNN's steps": plain.members[0].card.run.steps,
        "per slice": table,
        "ranking": asdict(rank(dices)),
    }


def _refined(model: os.PathLike, method: str) -> Panel:
    panel = medquorum.load(model)
    (member,) = panel.members
    steps = [*member.card.steps[:-1], *refinement(method)]
    member.card = member.card.model_copy(update={"steps": steps})
    return panel


def _draw(scan: Scan, labels: np.ndarray) -> None:
    index = int(np.count_nonzero(labels, axis=(1, 2)).argmax())
    values = windowed(scan.pixels[index, ..., 0], *WINDOW) / np.float32(255)
    (step,) = refinement("parzen")
    sites = (step.site(values, labels[index] == n, scan.grid.spacing[2]) for n in (1, 2))
    lungs = [list(parzen_rounds(site)) for site in sites]
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    for chart, rounds in zip(
        figure.subplots(1, 4), (0, 2, 5, max(map(len, lungs)) - 1), strict=True
    ):
        chart.imshow(values, cmap="gray")
        chart.contour(
            sum(own[min(rounds, len(own) - 1)] for own in lungs),
            [0.5],
            colors="#e69f00",
            linewidths=0.8,
        )
        chart.set_title(f"Round {rounds}" if rounds else "The seed")
        chart.set_axis_off()
    figure.savefig(RUNS / "lung-paper-seed.png", dpi=130)

    figure = Figure(figsize=(8, 6), layout="constrained")
    chart, heights = figure.add_subplot(projection="3d"), 255 * values[::3, ::3]
    chart.plot_surface(
        *np.indices(heights.shape) * 3, heights, cmap="viridis", rcount=171, ccount=171
    )
    chart.view_init(68, -10)
    chart.set(xlabel="Row", ylabel="Column", zlabel="Grey level")
    figure.savefig(RUNS / "lung-paper-height.png", dpi=130)
