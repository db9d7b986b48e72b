"""The ultrasound paper's figures: curves, outlines side by side, and t-SNE."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

import medquorum
from medquorum.base.text import some
from medquorum.datasets.dataset import Case
from medquorum.models.model import open_weights
from medquorum.models.steps import Prepare
from medquorum.training.export import as_input, weights_in
from medquorum.training.recipes import RECIPES

# The layer at the bottom of each network.
_DEEPEST = {"unet": "down.4", "quick": "encoder.6"}


def draw(prefix: Path, members: list[Path], pooled: Path, held: list[Case], clean: list) -> None:
    figures = {
        "curves": _curves(members),
        "outlines": _outlines(members, pooled, some(clean, 6)),
        "t-sne": _features(members, held),
    }
    for name, figure in figures.items():
        figure.savefig(f"{prefix}-{name}.png", dpi=90)


def _grid(rows: int, columns: int, width: float, height: float) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(columns * width, rows * height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _curves(members: list[Path]) -> Figure:
    figure, charts = _grid(2, len(members), 4, 2.8)
    for member, column in zip(members, charts.T, strict=True):
        points = medquorum.describe(member).card.run.curves
        for measure, chart in zip(("accuracy", "loss"), column, strict=True):
            for side, field in (("training", measure), ("validation", f"validation_{measure}")):
                chart.plot(
                    [p.step for p in points], [getattr(p, field) for p in points], ".-", label=side
                )
            chart.set(title=f"{member.stem}: {measure}", xlabel="step")
            chart.legend()
    return figure


def _outlines(members: list[Path], pooled: Path, cases: list) -> Figure:
    panels = {member.stem: [member] for member in members}
    panels |= {"vote of two": members[:2], "vote of three": members, "pooled": [pooled]}
    figure, charts = _grid(len(cases), len(panels), 2.2, 1.9)
    for (name, models), column in zip(panels.items(), charts.T, strict=True):
        panel = medquorum.load(models, "majority")
        column[0].set_title(name)
        for (scan, truth), chart in zip(cases, column, strict=True):
            chart.imshow(scan.as_8bit(3))
            found = panel.predict(scan, force=True).mask.labels
            for mask, colour in ((truth, "#00c891"), (found, "#e69f00")):
                if mask.any():
                    chart.contour(mask, [0.5], colors=colour, linewidths=1)
            chart.set_axis_off()
    return figure


def _features(members: list[Path], cases: list[Case]) -> Figure:
    figure, charts = _grid(1, len(members), 4, 3.6)
    classes = np.array([case.name.split("/")[0] for case in cases])
    for member, chart in zip(members, charts[0], strict=True):
        places = TSNE(random_state=0).fit_transform(_deepest(member, cases))
        for name in np.unique(classes):
            chart.scatter(*places[classes == name].T, s=12, label=name)
        chart.set(title=member.stem, xticks=[], yticks=[])
        chart.legend()
    return figure


@torch.no_grad()
def _deepest(member: Path, cases: list[Case]) -> np.ndarray:
    model, features = open_weights(member), []
    prepare, recipe = model.card.step(Prepare), model.card.run.recipe
    network = RECIPES[recipe].network(prepare.channels, 1, None).eval()
    network.load_state_dict(weights_in(model.graph), strict=False)
    layer = network.get_submodule(_DEEPEST[recipe])
    layer.register_forward_hook(lambda _, __, maps: features.append(maps.mean((2, 3))))
    for case in cases:
        network(torch.from_numpy(as_input([prepare.pixels(case.entry.scan())], prepare)))
    return torch.cat(features).numpy()
