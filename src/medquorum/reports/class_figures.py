"""Charts of a classifier's answers."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from sklearn.calibration import calibration_curve
from sklearn.manifold import TSNE
from sklearn.metrics import roc_curve

from medquorum.metrics.classes import BINS, Answers
from medquorum.reports.figures import as_svg, side_by_side
from medquorum.scans.grid import Array

_HEIGHT = 3.9


def roc_and_calibration(
    answers: Answers, colour: Answers | None, labels: Sequence[str], positive: int | None
) -> str:
    figure, (roc, calibration) = side_by_side(["ROC", "Calibration"], _HEIGHT)
    names = []
    for label in range(len(labels)) if positive is None else [positive]:
        true, stated = answers.truth == label, answers.probabilities[:, label]
        if true.any() and not true.all():
            roc.plot(*roc_curve(true, stated)[:2])
            calibration.plot(*calibration_curve(true, stated, n_bins=BINS)[::-1], "o-")
            names.append(labels[label])
            if colour and positive is not None:
                roc.plot(*roc_curve(true, colour.probabilities[:, label])[:2])
                names.append("colour only")
    _legend(roc, names)
    for chart in (roc, calibration):
        chart.plot([0, 1], [0, 1], ":", color="grey")
    roc.set(xlabel="False positive rate", ylabel="Sensitivity")
    calibration.set(xlabel="Stated probability", ylabel="Share that were so")
    return as_svg(figure)


def confusion_and_map(
    answers: Answers, features: Array, truth: Array, labels: Sequence[str]
) -> str:
    figure, (matrix, spread) = side_by_side(
        ["Confusion", "t-SNE, by true class" if len(features) else ""], _HEIGHT
    )
    table = answers.confusion()
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    matrix.grid(False)
    for (row, column), count in np.ndenumerate(table if len(labels) <= 12 else table[:0]):
        shade = "white" if shares[row, column] > 0.5 else "black"
        matrix.text(column, row, str(count), ha="center", va="center", color=shade)
    matrix.set_xticks(range(len(labels)), labels, parse_math=False, rotation=45 * (len(labels) > 3))
    matrix.set_yticks(range(len(labels)), labels, parse_math=False)
    matrix.set(xlabel="Answer", ylabel="True class")

    spread.set_axis_off()
    if len(features) > 4 and features.shape[1] > 1 and np.ptp(features, axis=0).any():
        places = TSNE(perplexity=min(30, len(features) / 3), random_state=0).fit_transform(features)
        for label in range(len(labels)):
            spread.plot(*places[truth == label].T, ".", alpha=0.7)
        _legend(spread, labels)
    return as_svg(figure)


def _legend(chart: Axes, names: Sequence[str]) -> None:
    for text in chart.legend(chart.lines, names, frameon=False).get_texts():
        text.set_parse_math(False)
