"""What the membership test finds, and what differential privacy costs."""

from pathlib import Path

import medquorum
from benchmarks.accuracy import figures, rows_of
from benchmarks.study import RUNS, Study, seconds_of


def _audited(data: Path, model: Path, split: Path) -> dict[str, str]:
    audit = medquorum.audit(data, model, split=split)
    return {
        name: f"{own.mean:.3f} ({own.low:.3f} to {own.high:.3f})"
        for name, own in (("auc", audit.auc), ("hit rate", audit.hit_rate))
    } | {"cases": f"{audit.members} and {audit.others}"}


def audits(study: Study) -> dict[str, object]:
    """The overfitted model is that of `few-cases`: five minutes on 30 pictures."""
    found = {
        site: _audited(study.folder(site), study.model(site), study.split(site))
        for site in ("busi0", "logiq5")
    }
    overfitted = _audited(study.folder("breast"), RUNS / "few-alone.mqm", RUNS / "few.csv")
    # The same sides for a model that saw neither: what the test says when nothing leaks.
    return found | {
        "overfitted": overfitted,
        "never saw them": _audited(
            study.folder("busi0"), study.model("logiq5"), study.split("busi0")
        ),
    }


def cost(study: Study) -> dict[str, object]:
    runs = {
        "logiq5, epsilon 8": ("logiq5", "--epsilon", 8),
        "logiq5, epsilon 2": ("logiq5", "--epsilon", 2),
        "busi0, epsilon 8": ("busi0", "--epsilon", 8),
        "logiq5, epsilon 2, from busi0": ("logiq5", "--epsilon", 2, "--from", study.model("busi0")),
    }
    found = {
        "logiq5, busi0's model as it is": figures(rows_of(study, "logiq5", [study.model("busi0")]))
    }
    for name, (site, *options) in runs.items():
        model = study.stepped("private-" + "-".join(name.replace(",", "").split()), site, *options)
        found[name] = figures(rows_of(study, site, [model])) | {
            "unit": medquorum.describe(model).card.privacy.unit,
            "seconds": seconds_of(model),
            "audit": _audited(study.folder(site), model, study.split(site)),
        }
    return found
