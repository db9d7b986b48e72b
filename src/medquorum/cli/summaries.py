"""Cards and evaluations as lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any

from medquorum.base.text import counted, duration
from medquorum.cli.output import table
from medquorum.models.card import Card
from medquorum.models.model import ModelInfo
from medquorum.reports import wording
from medquorum.reports.evaluation import Evaluation

_BARS = "▁▂▃▄▅▆▇█"


def score_lines(columns: Sequence[tuple[str, Mapping[str, Any]]], unit: str | None) -> list[str]:
    def cell(metric: str, scores: Mapping[str, Any]) -> str:
        if not (estimate := scores.get(metric)):
            return ""
        return f"{wording.value(metric, estimate['mean'])} ({wording.interval(metric, estimate)})"

    metrics = wording.headline(columns[0][1])
    header = ["", *(wording.title(metric, unit) for metric in metrics)]
    return table(
        [header, *([name, *(cell(m, scores) for m in metrics)] for name, scores in columns)]
    )


def held_out_lines(card: Card) -> list[str]:
    if not card.held_out:
        return ["No held-out scores: no test case was new to it and its ancestors."]
    held_out = card.held_out.model_dump()
    caveat = "; overlap unknown" if held_out["overlap"] == "unknown" else ""
    heading = f"Held out (split by {held_out['split_by']}{caveat})"
    columns = {heading: held_out["scores"], "Colour only": held_out["colour_baseline"]}
    return score_lines([(n, own) for n, own in columns.items() if own], held_out["distance_unit"])


def model_lines(info: ModelInfo) -> list[str]:
    card = info.card
    target = (
        f", with the threshold set for {card.sensitivity:.0%} of it" if card.sensitivity else ""
    )
    rows = [
        ("Model", info.id),
        (
            "Signer",
            f"{info.signer} ({info.trusted_as or 'NOT TRUSTED: the card is only its claim'})",
        ),
        ("Task", card.task),
        ("Modality", card.modality or "not stated"),
        ("Takes", _input_of(card)),
        ("Labels", ", ".join(card.labels)),
        *([("Positive", card.positive + target)] if card.positive else []),
        ("Steps", " > ".join(step.step for step in card.steps)),
        *(("Ancestor", ancestor) for ancestor in card.ancestors),
    ]
    for side, count in (card.counts or {}).items():
        patients = f", {counted(count.patients, 'patient')}" if count.patients else ""
        normal = f", {count.normal} normal" if card.task == "segment" else ""
        rows.append((side.title(), f"{counted(count.cases, 'case')}{normal}{patients}"))
    if run := card.run:
        length = (
            f"{run.steps} steps ({run.epochs} epochs)" if run.steps else run.head or "a linear head"
        )
        rows.append(
            (
                "Run",
                f"recipe {run.recipe}, {length}, seed {run.seed}",
            )
        )
        if dice := [p.validation_dice for p in run.curves if p.validation_dice is not None]:
            bars = "".join(_BARS[int(7.99 * min(max(each, 0), 1))] for each in dice)
            rows.append(("Curve", f"validation Dice {dice[0]:.2f} {bars} {dice[-1]:.2f}"))
    if cost := card.cost:
        machine = f"{cost.device}, {counted(cost.threads, 'thread')}, {cost.precision}"
        rows.append(("Cost", f"{duration(cost.seconds)}, {cost.peak_memory_mb} MB ({machine})"))
    rows += [("Credit", " ".join(credit.split())) for credit in card.credits]
    return [*table(rows), "", *held_out_lines(card)]


def _input_of(card: Card) -> str:
    if card.slices is None:
        return "pictures"
    units = f" in {card.units}" if card.units else ""
    sequences = f" ({', '.join(card.sequences)})" if card.sequences else ""
    return (
        f"volumes{units}{sequences}, as {card.slices.plane} slices at {card.slices.spacing:.2g} mm"
    )


def member_lines(members: Sequence[ModelInfo]) -> list[str]:
    rows: list[list[object]] = [
        ["Member", "Id", "Signer", "Recipe", "Cases", "Normal", "Own score"]
    ]
    for member in members:
        card = member.card
        count = (card.counts or {}).get("train")
        scores = card.held_out.scores if card.held_out else {}
        dice = scores.get("dice") or scores.get("balanced_accuracy")
        rows.append(
            [
                member.path.stem,
                member.id[:12],
                member.trusted_as or "NOT TRUSTED",
                card.run.recipe if card.run else "",
                *((count.cases, count.normal) if count else ("", "")),
                f"{dice.mean:.3f}" if dice else "",
            ]
        )
    return table(rows) if members else ["The panel has no members."]


def evaluation_lines(evaluation: Evaluation) -> list[str]:
    normal = f" ({evaluation.normal_cases} normal)" if evaluation.task == "segment" else ""
    lines = [f"Scored {counted(evaluation.cases, 'case')}{normal}."]
    if evaluation.left_out_as_used:
        lines.append(f"Left out {counted(evaluation.left_out_as_used, 'case')} that a member used.")
    lines += [f"Sensitivity is about {evaluation.positive}."] * bool(evaluation.positive)
    lines += evaluation.caveats()
    return [*lines, "", *score_lines(evaluation.columns(), evaluation.distance_unit), ""]
