"""Dice after 1, 5 and 20 minutes of training, beside the peers'."""

import shutil
from pathlib import Path

import medquorum
from benchmarks.accuracy import estimates, rows_of
from benchmarks.peers import KEPT, MINUTES, PEERS, SITE, Peer, versions
from benchmarks.study import Study, seconds_of, timed, trained
from benchmarks.tables import Row, measured_with, named, verdict
from medquorum.metrics.statistics import Estimate, mean_of

SETS = {"BUSI": SITE, "BrEaST": "breast"}
# The scored cases of each set.
Scores = dict[str, list[dict]]


def dice(study: Study) -> dict[str, object]:
    peers = [peer.quickest(study) for peer in PEERS]
    ours, theirs, rows = {}, {minutes: {} for minutes in MINUTES}, []
    for minutes in sorted({*MINUTES, 2}):
        model = our_model(study, minutes)
        ours[minutes] = {name: rows_of(study, site, [model]) for name, site in SETS.items()}
        title = "medquorum" + f", in {seconds_of(model):.0f} s" * (minutes <= 5)
        rows.append(_row(minutes, title, _steps(model), ours[minutes]))
        for peer in peers if minutes in MINUTES else ():
            title = named(peer.title, peer.precision)
            scores = theirs[minutes][title] = peer_scores(study, peer, minutes)
            rows.append(_row(minutes, title, peer.steps(study, minutes), scores))
    targets = [_lead(f"Higher at {each} min", ours[each], theirs[each]) for each in MINUTES]
    targets.append(_lead("Their 20-minute Dice in 2 min", ours[2], theirs[20]))
    paces = [
        {"Steps a minute": peer.title}
        | {each.precision: f"{each.steps(study, 1):,}" for each in peer.in_each_precision()}
        for peer in PEERS
    ]
    return {"paces": paces, "scores": rows, "targets": targets, "on": measured_with(versions())}


def our_model(study: Study, minutes: int) -> Path:
    name = f"{KEPT.name}/medquorum-{minutes}"
    KEPT.mkdir(exist_ok=True)
    if minutes <= 5:
        return trained(name, study.folder(SITE), study.split(SITE), minutes)
    return study.stepped(name, SITE, "--steps", _steps(our_model(study, 5)) * minutes // 5)


def _steps(model: Path) -> int:
    return medquorum.describe(model).card.run.steps


def peer_scores(study: Study, peer: Peer, minutes: int) -> Scores:
    model, scores = peer.model(study, minutes), {}
    for name, site in SETS.items():
        masks = model / site
        if not (masks / "results.csv").exists():
            timed(*peer.prediction(model, peer.precision, _reported(study, site), masks))
        split = study.split(site)
        scores[name] = medquorum.evaluate(study.folder(site), predictions=masks, split=split).rows
    return scores


def _reported(study: Study, site: str) -> Path:
    """A folder of just those pictures."""
    folder = KEPT / "reported" / site
    for name, side in study.sides(site).items():
        if side == "test" and not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(study.folder(site) / name, folder / name)
    return folder


def _row(minutes: int, title: str, steps: int, scores: Scores) -> Row:
    found = {name: estimates(rows) for name, rows in scores.items()}
    return {
        "Minutes": minutes,
        "Tool": title,
        "Steps": f"{steps:,}",
        **{
            name: "{mean:.3f} ({low:.2f}–{high:.2f})".format(**found[name]["dice"]) for name in SETS
        },
        "BUSI false alarms": f"{found['BUSI']['false_alarms']['mean']:.0%}",
    }


def _lead(target: str, ours: Scores, peers: dict[str, Scores]) -> Row:
    row = {"Target": target}
    for name in SETS:
        gaps = {title: _gap(ours[name], scores[name]) for title, scores in peers.items()}
        best, gap = min(gaps.items(), key=lambda each: each[1]["mean"])
        lead = "{mean:+.3f} ({low:+.2f} to {high:+.2f})".format(**gap).replace(
            "-", "\N{MINUS SIGN}"
        )
        row[f"Lead on {name}"] = f"{lead} over {best}: {verdict(gap['mean'] > 0)}"
    return row


def _gap(ours: list[dict], theirs: list[dict]) -> Estimate:
    """Case by case."""
    other = {row["scan"]: row["dice"] for row in theirs if "dice" in row}
    lesions = [row for row in ours if "dice" in row]
    return mean_of([r["dice"] - other[r["scan"]] for r in lesions], [r["group"] for r in lesions])
