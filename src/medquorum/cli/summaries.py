"""Cards and evaluations as lines of text."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from medquorum.base.text import counted, duration
from medquorum.cli.output import table
from medquorum.models.card import Audit, Card, HeldOut
from medquorum.models.model import ModelInfo
from medquorum.reports import wording
from medquorum.reports.evaluation import Evaluation

if TYPE_CHECKING:
    from medquorum.reports.study import Study
    from medquorum.workflows.fit import Fitting

_BARS = "▁▂▃▄▅▆▇█"


def score_lines(
    columns: Sequence[tuple[str, Mapping[str, Any]]], unit: str | None, signed: Collection[str] = ()
) -> list[str]:
    return table(wording.score_table(columns, unit, signed))


def held_out_lines(given: HeldOut | None, title: str = "Held out") -> list[str]:
    if not given:
        return ["No held-out scores: no test case was new to it and its ancestors."]
    held_out = given.model_dump()
    caveat = "; overlap unknown" if held_out["overlap"] == "unknown" else ""
    heading = f"{title} (split by {held_out['split_by']}{caveat})"
    columns = {heading: held_out["scores"], "Colour only": held_out["colour_baseline"]}
    return score_lines([(n, own) for n, own in columns.items() if own], held_out["distance_unit"])


def likeness_lines(card: Card) -> list[str]:
    if not card.against_teachers:
        return []
    scores = {name: each.model_dump() for name, each in card.against_teachers.items()}
    scores.pop("hd95", None)
    return score_lines([("Against its teachers' answers", scores)], None)


def audit_lines(audit: Audit) -> list[str]:
    auc, hits = audit.auc.model_dump(), audit.hit_rate.model_dump()
    few = " A rate at 1% needs 100 others." * (audit.others < 100)
    return [
        f"Membership test on {counted(audit.members, 'training case')} and {audit.others} others: "
        f"AUC {auc['mean']:.3f} ({wording.interval('auc', auc)}); "
        f"at {audit.false_positives:.0%} false positives, "
        f"{hits['mean']:.1%} ({wording.interval('dismissed', hits)}) are found.{few}",
        wording.leak_in_words(audit),
    ]


def privacy_lines(card: Card) -> list[str]:
    if private := card.privacy:
        return [
            f"Differentially private for each {private.unit} of its own training, with epsilon "
            f"{private.epsilon:g} and delta {private.delta:g}. "
            "The card holds no scores, counts or curves."
        ]
    return audit_lines(card.audit) if card.audit else []


def fitting_lines(fitting: "Fitting") -> list[str]:
    rows = [["Member", "Weight", "Alone", "Adds", ""]]
    for each in fitting.members:
        gain = each.adds and f"{each.adds['mean']:+z.3f} ({wording.interval('', each.adds, True)})"
        note = f"No vote: {each.note}." if each.note else ""
        rows.append([each.name, f"{each.weight:.2f}", f"{each.alone:.3f}", gain or "", note])
    own = fitting.thresholds
    changes = [
        *[f"the log-odds of a lesion move by {own.lean:+g}"] * bool(own.lean),
        *[f"outlines are cut at {own.cut:g}"] * (own.cut != 0.5),
        *(
            f"the cut-off of {name} is {times:.2g} times as high"
            for name, times in own.cutoffs.items()
        ),
    ]
    return [
        f"Fitted on {counted(fitting.cases, 'case')}. Scores are {fitting.measure}.",
        "",
        *table(rows),
        "",
        f"Thresholds: {'; '.join(changes) or 'unchanged, as no other was clearly better'}.",
        f"On these same cases the panel goes from {fitting.before:.3f} to {fitting.after:.3f}.",
    ]


def study_lines(study: "Study") -> list[str]:
    lines = list(study.caveats)
    for title, own in study.tables().items():
        signed = [each.name for each in own if own is study.differences]
        columns = [(each.name, each.scores) for each in own]
        lines += ["", title, *score_lines(columns, study.distance_unit, signed)]
    return [*lines, "", study.methods, ""]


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
        *(("Teacher", each) for each in card.teachers),
        *(("Averaged", each) for each in card.averaged),
        *(
            ("Ancestor", each)
            for each in card.ancestors
            if each not in card.teachers + card.averaged
        ),
        *([("Has seen", ", ".join(card.public_sets))] if card.public_sets else []),
    ]
    for side, count in (card.counts or {}).items():
        patients = f", {counted(count.patients, 'patient')}" if count.patients else ""
        normal = f", {count.normal} normal" if card.task == "segment" else ""
        rows.append((side.title(), f"{counted(count.cases, 'case')}{normal}{patients}"))
    if run := card.run:
        facts = [
            f"recipe {run.recipe}",
            run.steps and f"{run.steps} steps",
            run.epochs and f"{run.epochs} epochs",
            run.head,
            run.seed is not None and f"seed {run.seed}",
            *(f"{name} {value}" for name, value in run.settings.items()),
        ]
        rows.append(("Run", ", ".join(str(each) for each in facts if each)))
        if dice := [p.validation_dice for p in run.curves if p.validation_dice is not None]:
            bars = "".join(_BARS[int(7.99 * min(max(each, 0), 1))] for each in dice)
            rows.append(("Curve", f"validation Dice {dice[0]:.2f} {bars} {dice[-1]:.2f}"))
    if cost := card.cost:
        machine = f"{cost.device}, {counted(cost.threads, 'thread')}, {cost.precision}"
        rows.append(("Cost", f"{duration(cost.seconds)}, {cost.peak_memory_mb} MB ({machine})"))
    rows += [("Credit", " ".join(credit.split())) for credit in card.credits]
    scores = held_out_lines(card.held_out) if card.held_out else []
    return [*table(rows), "", *scores, *likeness_lines(card), *privacy_lines(card)]


def _input_of(card: Card) -> str:
    if card.slices is None:
        return "pictures"
    units = f" in {card.units}" if card.units else ""
    sequences = f" ({', '.join(card.sequences)})" if card.sequences else ""
    return (
        f"volumes{units}{sequences}, as {card.slices.plane} slices at {card.slices.spacing:.2g} mm"
    )


def member_lines(members: Sequence[ModelInfo], votes: Sequence[float | str]) -> list[str]:
    rows: list[list[object]] = [
        ["Member", "Id", "Signer", "Recipe", "Cases", "Normal", "Own score", "Vote"]
    ]
    for member, vote in zip(members, votes, strict=True):
        card = member.card
        count = card.trained_on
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
                f"none: {vote}" if isinstance(vote, str) else f"{vote:.2f}",
            ]
        )
    return table(rows) if members else ["The panel has no members."]


def evaluation_lines(evaluation: Evaluation) -> list[str]:
    normal = f" ({evaluation.normal_cases} normal)" if evaluation.task == "segment" else ""
    lines = [f"Scored {counted(evaluation.cases, 'case')}{normal}."]
    if evaluation.left_out_as_used:
        used = counted(evaluation.left_out_as_used, "case")
        lines.append(f"Left out {used} that a member or the panel's fit used.")
    lines += [f"Sensitivity is about {evaluation.positive}."] * bool(evaluation.positive)
    lines += evaluation.caveats()
    columns, signed, verdict = evaluation.columns(), [], []
    if against := evaluation.against:
        signed, verdict = ["Difference"], [against.verdict()]
        columns += [(f"Rival: {against.name}", against.scores), (signed[0], against.differences)]
    columns += [(f"{each.name} ({each.cases})", each.scores) for each in evaluation.subgroups]
    return [*lines, "", *score_lines(columns, evaluation.distance_unit, signed), "", *verdict]
