"""Several sites' summaries as one results table, with a paragraph of methods."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from medquorum.base.files import write_csv, write_json
from medquorum.base.text import counted, listed
from medquorum.datasets.own_files import REPORT
from medquorum.metrics.statistics import RATES, Estimate, combined, wilson
from medquorum.models.card import Score
from medquorum.reports import wording
from medquorum.reports.evaluation import Scores
from medquorum.reports.page import write_page
from medquorum.reports.summary import Summary

OVERALL = "Overall"

# The rest, such as precision, depend on how common each class is at a site.
_CLASS_METRICS = ("accuracy", "balanced_accuracy", "auc", "sensitivity", "specificity")


@dataclass(frozen=True)
class Line:
    name: str
    cases: int
    scores: Scores


@dataclass(frozen=True)
class Study:
    """`differences` are the scored answers' less their rivals'."""

    sites: list[Line]
    overall: Line
    differences: list[Line]
    subgroups: list[Line]
    distance_unit: str | None
    methods: str
    caveats: list[str]

    def tables(self) -> dict[str, list[Line]]:
        found = {
            "Results": [*self.sites, self.overall],
            "Paired differences": self.differences,
            "Subgroups": self.subgroups,
        }
        return {title: lines for title, lines in found.items() if lines}


def study_of(sites: Mapping[str, Summary]) -> Study:
    summaries = list(sites.values())
    units = {each.distance_unit for each in summaries}
    unlike = ("hausdorff", "hd95") if len(units) > 1 else ()

    def line(
        name: str, parts: Sequence[tuple[Summary, int, Mapping[str, Score]]], paired: bool = False
    ) -> Line:
        """Of one site, or of several together. `paired` scores are differences."""
        scores = {}
        for metric in wording.in_order({metric: None for *_, own in parts for metric in own}):
            having = [(site, own[metric]) for site, _, own in parts if metric in own]
            if len(parts) == 1:
                scores[metric] = _estimate(having[0][1])
            elif metric not in unlike and (
                summaries[0].task == "segment" or metric in _CLASS_METRICS
            ):
                scores[metric] = _together(metric, having, paired)
        return Line(name, sum(cases for _, cases, _ in parts), scores)

    def table(scores_of: Callable[[Summary], Mapping[str, Score]], paired: bool) -> list[Line]:
        parts = {n: (own, own.cases, scores_of(own)) for n, own in sites.items() if scores_of(own)}
        lines = [line(name, [part]) for name, part in parts.items()]
        return [*lines, line(OVERALL, list(parts.values()), paired)] if parts else []

    grouped = defaultdict(list)
    for site in summaries:
        for each in site.subgroups:
            grouped[each.column.casefold(), each.value.casefold()].append((site, each))
    subgroups = [
        line(
            f"{own[0][1].column}: {own[0][1].value} ({counted(len(own), 'site')})",
            [(s, e.cases, e.scores) for s, e in own],
        )
        for own in grouped.values()
    ]
    *per_site, overall = table(lambda each: each.scores, paired=False)
    return Study(
        per_site,
        overall,
        table(lambda each: each.differences, paired=True),
        subgroups,
        units.pop() if len(units) == 1 else "each site's unit",
        " ".join(_methods(summaries)),
        list(_caveats(sites)),
    )


def _estimate(score: Score) -> Estimate:
    return Estimate(mean=score.mean, low=score.low, high=score.high, n=score.n)


def _together(metric: str, having: Sequence[tuple[Summary, Score]], paired: bool) -> Estimate:
    sizes = [max(1, score.n) for _, score in having]
    together = combined([_estimate(score) for _, score in having], sizes)
    one_sided = ("sensitivity", "specificity") if having[0][0].positive else ()
    if paired or metric not in (*RATES, "accuracy", *one_sided):
        return together
    draws = sum(n * site.draws / site.cases for n, (site, _) in zip(sizes, having, strict=True))
    return wilson(together["mean"], draws, together["n"])


def _methods(sites: Sequence[Summary]) -> Iterator[str]:
    first, panels = sites[0], {frozenset(each.models) for each in sites}
    if len(panels) > 1:
        subject = "Each site's own choice of models"
    elif not first.models:
        subject = "Answers made by other software"
    else:
        vote = f" fused by {listed(sorted({str(each.fusion) for each in sites}))} vote"
        several = len(first.models) > 1
        subject = f"A panel of {len(first.models)} models{vote}" if several else "One model"
        subject += f" (SHA-256 {listed((each[:12] for each in first.models), 30)})"
    by_patient = all(each.split_by == "patient" for each in sites)
    patients = (
        f" from {counted(sum(each.draws for each in sites), 'patient')}" if by_patient else ""
    )
    yield (
        f"{subject} {'were' if subject.startswith('Answers') else 'was'} evaluated on "
        f"{counted(sum(each.cases for each in sites), 'case')}{patients} in "
        f"{counted(len(sites), 'cohort')}, with medquorum "
        f"{listed(sorted({each.version for each in sites}))}."
    )
    yield "Each site scored its own cases and shared only signed summary statistics."
    if fitted := sum(each.fitted for each in sites):
        yield f"In {counted(fitted, 'cohort')}, weights and thresholds were first fitted locally."
    if unknown := sum(each.overlap == "unknown" for each in sites):
        yield (
            "Cases that a site knew to have been used for training, thresholds or fitting were "
            f"excluded; in {counted(unknown, 'cohort')}, overlap with the training cases of "
            "models made elsewhere could not be checked."
        )
    else:
        yield "Cases used for training, thresholds or fitting, and copies of them, were excluded."
    if first.task == "segment":
        yield (
            "Dice and distances were computed at each scan's own resolution and averaged over the "
            "cases with a reference outline; a missed case scored Dice 0. A false alarm was one of "
            f"the {counted(sum(each.normal_cases for each in sites), 'normal case')} with more "
            "than 0.1% of a picture or slice outlined."
        )
    else:
        about = f"are about {first.positive}" if first.positive else "are means over the classes"
        yield f"Scores are per image, and sensitivity and specificity {about}."
    unit = "patients" if by_patient else "patients where known, and otherwise distinct pictures"
    rates = ", or Wilson's method for rates of misses and false alarms" * (first.task == "segment")
    yield f"Each site's 95% intervals came from a bootstrap over {unit}{rates}."
    yield (
        "Overall figures are means of the sites' figures weighted by their cases, with sites as "
        "fixed strata: Wilson intervals for proportions, and otherwise the sites' interval "
        "widths combined in quadrature. They describe these sites, and not a new one."
    )
    if any(each.differences for each in sites):
        rivals = {each[:12] for site in sites for each in site.rival or []}
        named = f"SHA-256 {listed(sorted(rivals), 30)}" if rivals else "other software"
        yield f"Differences from the comparator ({named}) were paired by case, and resampled alike."


def _caveats(sites: Mapping[str, Summary]) -> Iterator[str]:
    def where(holds: Callable[[Summary], object]) -> str:
        return listed(name for name, own in sites.items() if holds(own))

    if len({frozenset(each.models) for each in sites.values()}) > 1:
        yield "The sites scored different models, so the overall figures are of no one model."
    if len({frozenset(e.rival) for e in sites.values() if e.rival is not None}) > 1:
        yield "The sites compared against different models, such as each its own."
    if names := where(lambda each: each.overlap == "unknown"):
        yield f"Overlap unknown at {names}: no record there says what other sites' models used."
    if names := where(lambda each: each.split_by == "picture"):
        yield f"Patients are unknown at {names}, so the intervals may be too narrow."
    if names := where(lambda each: each.not_scored):
        yield f"Some inputs could not be scored at {names}. Their own reports list them."
    if seen := dict.fromkeys(name for each in sites.values() for name in each.public_sets):
        yield f"The models have seen the public sets {listed(seen)}."


def write_study(folder: Path, study: Study) -> None:
    from medquorum.reports import figures

    page, document, table = (folder / name for name in REPORT[:3])
    lines = [*study.sites, study.overall]
    metrics = [
        m for m in wording.headline(study.overall.scores) if m not in ("hd95", "lesions_missed")
    ]
    titles = {metric: wording.title(metric, None) for metric in metrics[:2]}
    chart = (
        figures.forest_chart(titles, [(each.name, each.scores) for each in lines])
        if titles
        else None
    )
    write_page(page, "study.html", study=study, wording=wording, chart=chart)
    write_json(document, asdict(study))
    rows = (
        {"table": title, "row": each.name, "cases": each.cases, "metric": metric, **estimate}
        for title, own in study.tables().items()
        for each in own
        for metric, estimate in each.scores.items()
    )
    write_csv(table, ["table", "row", "cases", "metric", "mean", "low", "high", "n"], rows)
