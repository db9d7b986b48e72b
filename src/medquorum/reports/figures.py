"""Charts as data URIs, so that a report is one offline file."""

import io
from collections.abc import Mapping, Sequence

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from medquorum.metrics.statistics import Estimate
from medquorum.models.card import CurvePoint
from medquorum.reports.page import data_uri
from medquorum.scans.overlay import COLOURS

_INK = "#0b6aa2"


def growth_chart(names: Sequence[str], scores: Sequence[Mapping[str, Estimate]]) -> str:
    """The main scores as each member joins."""
    titles = {"dice": "Dice", "false_alarms": "False alarms"}
    if "dice" not in scores[0] and "accuracy" in scores[0]:
        titles = {"accuracy": "Accuracy", "auc": "AUC"}
    metrics = [metric for metric in titles if metric in scores[0]]
    figure, charts = side_by_side([titles[metric] for metric in metrics])
    places = range(len(names))
    for metric, chart in zip(metrics, charts, strict=True):
        estimates = [each[metric] for each in scores]
        chart.plot(places, [each["mean"] for each in estimates], "o-", color=_INK)
        for place, each in enumerate(estimates):
            if each["low"] is not None and each["high"] is not None:
                chart.vlines(place, each["low"], each["high"], color=_INK, alpha=0.35, linewidth=5)
        labels = [names[0], *(f"+ {name}" for name in names[1:])]
        chart.set_xticks(places, labels, rotation=45 if len(names) > 4 else 0, parse_math=False)
        chart.margins(x=0.2)
        if metric == "false_alarms":
            chart.yaxis.set_major_formatter(PercentFormatter(1))
    return as_svg(figure)


def forest_chart(
    titles: Mapping[str, str], lines: Sequence[tuple[str, Mapping[str, Estimate]]]
) -> str:
    """Each line's estimates with their intervals. The last line is that of all together."""
    figure, charts = side_by_side(list(titles.values()), 0.9 + 0.32 * len(lines))
    for metric, chart in zip(titles, charts, strict=True):
        for place, (_, scores) in enumerate(lines):
            if each := scores.get(metric):
                last = place == len(lines) - 1
                chart.plot(each["mean"], place, "D" if last else "o", color=_INK)
                if each["low"] is not None and each["high"] is not None:
                    chart.hlines(
                        place, each["low"], each["high"], color=_INK, alpha=0.35, linewidth=5
                    )
        chart.set_yticks(range(len(lines)), [name for name, _ in lines], parse_math=False)
        chart.set_ylim(len(lines) - 0.5, -0.5)
        if metric == "false_alarms":
            chart.xaxis.set_major_formatter(PercentFormatter(1))
    return as_svg(figure)


def curves_chart(curves: Mapping[str, Sequence[CurvePoint]]) -> str:
    known = {"validation_dice": "Validation Dice", "validation_accuracy": "Validation accuracy"}
    drawn = {
        name for own in curves.values() for p in own for name in p.model_dump(exclude_none=True)
    }
    fields = dict([("loss", "Training loss"), *[e for e in known.items() if e[0] in drawn][:1]])
    figure, charts = side_by_side(list(fields.values()))
    for field, chart in zip(fields, charts, strict=True):
        for points in curves.values():
            chart.plot([p.step for p in points], [getattr(p, field) for p in points], ".-")
        chart.set_xlabel("Step")
    legend = charts[0].legend(charts[0].lines, list(curves), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return as_svg(figure)


def side_by_side(titles: Sequence[str], height: float = 2.9) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4.8 * len(titles), height), layout="constrained")
    charts = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for chart, title in zip(charts, titles, strict=True):
        chart.set_title(title, loc="left", fontsize=11)
        chart.set_prop_cycle(color=["#{:02x}{:02x}{:02x}".format(*each) for each in COLOURS])
        chart.spines[["top", "right"]].set_visible(False)
        chart.grid(axis="y", alpha=0.25)
    return figure, charts


def as_svg(figure: Figure) -> str:
    stream = io.BytesIO()
    # Without a salt, its ids are random.
    with rc_context({"svg.hashsalt": "medquorum"}):
        figure.savefig(stream, format="svg", metadata={"Date": None})
    return data_uri("image/svg+xml", stream.getvalue())
