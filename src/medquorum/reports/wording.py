"""How scores are named and written, in the report and in the terminal alike."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from medquorum.base.errors import Problem
from medquorum.metrics.statistics import RATES, TOLERANCE_MM
from medquorum.models.card import Audit

SPLIT_BY_PICTURE = (
    "Split by picture: one patient's pictures may be on both sides. To prevent that, add a table "
    "with the columns image and patient, or use --patient-from."
)

_SLIGHT_LEAK = 0.65

_TITLES = {
    "dice": "Dice",
    "iou": "IoU",
    "accuracy": "Accuracy",
    "auc": "AUC",
    "sensitivity": "Sensitivity",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "pixel_accuracy": "Pixel accuracy",
    "specificity": "Specificity",
    "balanced_accuracy": "Balanced accuracy",
    "npv": "NPV",
    "fpr": "FPR",
    "fnr": "FNR",
    "fdr": "FDR",
    "calibration_error": "Calibration error",
    "mae": "MAE",
    "mcc": "MCC",
    "hausdorff": "Hausdorff ({unit})",
    "hd95": "HD95 ({unit})",
    "surface_dice": f"Surface Dice ({TOLERANCE_MM} mm)",
    "lesions_missed": "Lesions missed",
    "dismissed": "Lesion cases called normal",
    "false_alarms": "False alarms",
}


def in_brief(problems: Iterable[Problem], most: int = 4) -> list[str]:
    """The first few messages of each kind."""
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem.message)
    lines = []
    for kind, messages in kinds.items():
        lines += messages[:most]
        if len(messages) > most:
            lines.append(
                f"{len(messages) - most:,} more of the kind '{kind}' are listed by --json."
            )
    return lines


def headline(scores: Mapping[str, object]) -> list[str]:
    third = "lesions_missed" if "lesions_missed" in scores else "surface_dice"
    outlines = ("dice", "hd95", third, "false_alarms")
    classes = ("balanced_accuracy", "auc", "sensitivity", "specificity")
    return [
        metric for metric in (classes if "accuracy" in scores else outlines) if metric in scores
    ]


def headline_of(several: Iterable[Mapping[str, object]]) -> list[str]:
    return headline({metric: None for scores in several for metric in scores})


def title(metric: str, unit: str | None) -> str:
    return _TITLES[metric].format(unit=unit) if metric in _TITLES else metric.capitalize()


def in_order(scores: Mapping[str, object]) -> list[str]:
    return [metric for metric in {**_TITLES, **scores} if metric in scores]


def value(metric: str, number: float, signed: bool = False) -> str:
    form = ".1%" if metric in RATES else ".1f" if metric in ("hausdorff", "hd95") else ".3f"
    return format(number, f"+z{form}" if signed else form)


def interval(metric: str, estimate: Mapping[str, Any], signed: bool = False) -> str:
    if estimate["low"] is None or estimate["high"] is None:
        return "no interval"
    ends = (value(metric, estimate[end], signed) for end in ("low", "high"))
    return (" to " if signed else "–").join(ends)


def score_table(
    lines: Sequence[tuple[str, Mapping[str, Any]]], unit: str | None, signed: Collection[str] = ()
) -> list[list[str]]:
    """The main scores under a header. The lines that `signed` names hold differences."""

    def cell(metric: str, name: str, scores: Mapping[str, Any]) -> str:
        if not (estimate := scores.get(metric)):
            return ""
        mean = value(metric, estimate["mean"], name in signed)
        return f"{mean} ({interval(metric, estimate, name in signed)})"

    metrics = headline_of(scores for _, scores in lines)
    header = ["", *(title(metric, unit) for metric in metrics)]
    return [header, *([name, *(cell(m, name, own) for m in metrics)] for name, own in lines)]


def leak_in_words(audit: Audit) -> str:
    auc, hits = audit.auc, audit.hit_rate
    if (auc.low or 0) <= 0.5:
        found = "This test could not tell the training cases from others"
        if (auc.high or 1) > _SLIGHT_LEAK + 0.05:
            found += ", though it had too few cases to rule out a leak"
    else:
        # By what the test shows at the least.
        low = auc.low or 0
        leak = "slightly" if low < _SLIGHT_LEAK else "clearly" if low < 0.8 else "badly"
        found = (
            f"The model {leak} gives its training cases away. Of two labelled scans, one of which "
            f"it learnt, someone who holds it picks that one {auc.mean:.0%} of the time, where "
            "guessing gives 50%"
        )
        if (hits.low or 0) > audit.false_positives:
            found += f". They can name {hits.mean:.0%} of the training cases with few mistakes"
    return f"{found}. A stronger attack may find more, so no model is anonymous."
