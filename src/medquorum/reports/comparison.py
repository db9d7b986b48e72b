"""A comparison of recipes, and the files that carry it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from medquorum.base.errors import Problem
from medquorum.base.files import write_csv, write_json
from medquorum.datasets.own_files import COMPARISON
from medquorum.metrics.ranking import Ranking
from medquorum.reports import wording
from medquorum.reports.page import write_page


@dataclass(frozen=True)
class Comparison:
    """`rows` has one for each recipe, setting and fold. The recipes are ranked by `metric`."""

    data: str
    task: str
    metric: str
    split_by: str
    energy: str
    rows: list[dict[str, Any]]
    ranking: Ranking | None
    resumed: int
    problems: list[Problem]

    def table(self) -> list[list[str]]:
        """Each recipe's mean and standard deviation over the folds, under a header."""
        metrics = wording.headline_of(self.rows)
        costs = {"seconds": "Seconds", "peak_memory_mb": "Peak MB", "energy_wh": "Energy (Wh)"}
        lines = [
            ["Recipe", "Setting", *(wording.title(m, "px or mm") for m in metrics), *costs.values()]
        ]
        for key in dict.fromkeys((row["recipe"], row["setting"]) for row in self.rows):
            own = [row for row in self.rows if (row["recipe"], row["setting"]) == key]
            values = {n: [r[n] for r in own if r.get(n) is not None] for n in (*metrics, *costs)}
            scores = (_spread(metric, values[metric]) for metric in metrics)
            lines.append(
                [*key, *scores, *(f"{mean(values[n]):.4g}" if values[n] else "" for n in costs)]
            )
        return lines

    def findings(self) -> list[str]:
        lines = [wording.SPLIT_BY_PICTURE] * (self.split_by == "picture")
        if ranking := self.ranking:
            order = sorted(ranking.mean_ranks.items(), key=lambda pair: pair[1])
            ranks = ", ".join(f"{name} {rank:.1f}" for name, rank in order)
            lines.append(f"Mean rank by {wording.title(self.metric, None).lower()}: {ranks}.")
            lines.append(
                f"{ranking.test} test: p = {ranking.p:.2g}. It is lenient, as folds overlap."
            )
            apart = [f"{a} and {b} (p = {p:.2g})" for a, b, p in ranking.pairs if p < 0.05]
            lines += [f"Nemenyi's test tells apart: {', '.join(apart) or 'no pair'}."] * bool(
                ranking.pairs
            )
        return [*lines, f"Energy is {self.energy}."]


def _spread(metric: str, values: list[float]) -> str:
    if len(values) < 2:
        return "".join(wording.value(metric, value) for value in values)
    return f"{wording.value(metric, mean(values))} ± {wording.value(metric, stdev(values))}"


def write_comparison(folder: Path, comparison: Comparison) -> None:
    page, document, table = (folder / name for name in COMPARISON)
    write_page(page, "comparison.html", comparison=comparison)
    write_json(document, asdict(comparison))
    write_csv(table, list({key: None for row in comparison.rows for key in row}), comparison.rows)
