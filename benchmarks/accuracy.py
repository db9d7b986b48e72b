"""Dice and false alarms of each site alone, of their panel, and of a model on pooled data."""

from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import medquorum
from benchmarks.study import FOLDS, SCANNERS, Study, seconds_of
from medquorum.metrics.statistics import Estimate, mean_of, rate_of

OTHER_SITES = (*SCANNERS, "breast")


def rows_of(study: Study, site: str, models: list[Path], fusion: str | None = None) -> list[dict]:
    return medquorum.evaluate(
        study.folder(site), models, split=study.split(site), fusion=fusion
    ).rows


def estimates(rows: list[dict]) -> dict[str, Estimate]:
    found = {}
    for metric, estimator in (("dice", mean_of), ("dismissed", rate_of), ("false_alarms", rate_of)):
        if own := [row for row in rows if metric in row]:
            found[metric] = estimator([row[metric] for row in own], [row["group"] for row in own])
    return found


def figures(rows: list[dict]) -> dict[str, str]:
    shown = "{mean:.3f} ({low:.3f} to {high:.3f}, n={n})"
    return {metric: shown.format(**estimate) for metric, estimate in estimates(rows).items()}


def failure_detection(rows: list[dict]) -> dict[str, object]:
    lesions = [row for row in rows if "dice" in row]
    failed = np.array([row["dice"] < 0.5 for row in lesions])
    agreement = np.array([row["agreement"] for row in lesions])
    review = np.array([row["status"] == "review" for row in lesions])
    drawn = np.array([not row["dismissed"] for row in lesions])
    return {
        "failed": f"{failed.sum()} of {len(failed)}",
        "auc": round(roc_auc_score(failed, -agreement), 3),
        "auc where an outline was drawn": round(roc_auc_score(failed[drawn], -agreement[drawn]), 3),
        "failed and reviewed": round(review[failed].mean(), 3),
        "good but reviewed": round(review[~failed].mean(), 3),
    }


def sites(study: Study) -> dict[str, object]:
    models = {site: study.model(site) for site in ("busi0", *SCANNERS, "busi1", "busi2")}
    rows = {site: rows_of(study, site, [model]) for site, model in models.items()}
    busi = [row for fold in FOLDS for row in rows[f"busi{fold}"]]
    cards = {site: medquorum.describe(model).card for site, model in models.items()}
    return {
        "busi": figures(busi),
        "busi, less the design fifth": figures(
            [r for r in busi if not study.guided_design(r["scan"])]
        ),
        **{site: figures(rows[site]) for site in SCANNERS},
        **{
            f"{s} on breast": figures(rows_of(study, "breast", [models[s]]))
            for s in ("busi0", *SCANNERS)
        },
        "agreement": failure_detection([row for own in rows.values() for row in own]),
        "seconds, steps, MB": {
            site: [seconds_of(models[site]), card.run.steps, card.cost.peak_memory_mb]
            for site, card in cards.items()
        },
    }


def members(study: Study, fold: int) -> list[Path]:
    return [study.model(site) for site in (f"busi{fold}", *SCANNERS)]


def panel(study: Study) -> dict[str, object]:
    found: dict[str, object] = {}
    for fusion in ("quorum", "majority", "mean"):
        rows = {
            "busi": [
                r for n in FOLDS for r in rows_of(study, f"busi{n}", members(study, n), fusion)
            ]
        }
        rows |= {site: rows_of(study, site, members(study, 0), fusion) for site in OTHER_SITES}
        found[fusion] = {site: figures(own) for site, own in rows.items()}
        if fusion == "quorum":
            found["agreement"] = failure_detection([row for own in rows.values() for row in own])
    return found


def pooled(study: Study) -> dict[str, object]:
    contenders = {"panel": members(study, 0), "pooled": [study.pooled_model()]}
    return {
        site: {name: figures(rows_of(study, site, models)) for name, models in contenders.items()}
        for site in ("busi0", *OTHER_SITES)
    }
