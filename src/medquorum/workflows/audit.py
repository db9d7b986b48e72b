"""`model audit`: can someone who holds a model and a labelled scan tell that it was trained on?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted, some
from medquorum.datasets import ledger
from medquorum.datasets.catalogue import Where
from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.datasets.folds import stratum
from medquorum.datasets.options import Options
from medquorum.datasets.splits import split_of
from medquorum.metrics.membership import leakage
from medquorum.metrics.overlap import mean_dice
from medquorum.models.card import Audit
from medquorum.panels.panel import Models, Panel, load
from medquorum.workflows.contenders import labelled_for, matched

_LEAST, _MOST = 5, 2000
_QUICK_PICTURES, _QUICK_VOLUMES = 48, 6


def audit(
    data: PathLike,
    models: Models,
    *,
    where: Where = (),
    split: PathLike | None = None,
    progress: Progress = SILENT,
    **options: Unpack[Options],
) -> Audit:
    """Run a membership-inference test on the folder that a model was trained on.

    With `split`, its training side is taken as what the model learnt. Otherwise the ledger says.
    """
    panel = load(models, threads=1, label_map=options.get("label_map"), progress=progress)
    dataset = labelled_for(panel, Path(data), where, split, options, progress)
    if split:
        sides = split_of(dataset, split)
        inside, outside = sides.train, sides.test
    else:
        learnt = ledger.groups_used(panel.lineage, dataset.everything, learnt=True)
        inside, outside = ([c for c in dataset.cases if (c.group in learnt) == s] for s in (1, 0))
    if not inside:
        raise MedquorumError(
            f"This computer knows of no case in {data} that the model learnt from. Audit it where "
            "it was trained, or say with --split which cases those were."
        )
    if min(len(inside), len(outside)) < _LEAST:
        raise MedquorumError(
            f"{data} has {counted(len(inside), 'case')} that the model learnt from and "
            f"{len(outside)} that it did not. At least {_LEAST} of each are needed."
        )
    return attacked(panel, dataset, some(inside, _MOST), some(outside, _MOST), progress)


def quick_sample(inside: Sequence[Case], outside: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """Few enough cases to audit within a training run, or none if there are too few to tell."""
    if min(len(inside), len(outside)) < _LEAST:
        return [], []
    most = _QUICK_VOLUMES if inside[0].survey.is_volume else _QUICK_PICTURES
    return some(inside, most), some(outside, most)


def attacked(
    panel: Panel,
    dataset: Dataset,
    inside: Sequence[Case],
    outside: Sequence[Case],
    progress: Progress,
) -> Audit:
    """The attack of Yeom et al. 2018: a model is closer to the truth where it has seen it."""
    dataset, panel = matched(dataset, panel)

    def closeness(case: Case) -> float:
        if dataset.classes:
            shares = panel.classify(case.entry.scan(), force=True).shares
            true = int(dataset.class_numbers([case])[0])
            return float(shares[true] / np.delete(shares, true).sum())
        scan, truth = dataset.load(case)
        result = panel.outline(scan, force=True)
        return -result.probability if case.normal else mean_dice(truth.labels, result.mask.labels)

    cases = [*inside, *outside]
    values = np.array(list(progress.over("Auditing", each_case(closeness, cases), len(cases))))
    kinds = [stratum(case) if dataset.classes else str(case.normal) for case in cases]
    is_inside = np.arange(len(cases)) < len(inside)
    auc, hit_rate = leakage(values, is_inside, kinds, [case.group for case in cases])
    return Audit.model_validate(
        {"auc": auc, "hit_rate": hit_rate, "members": len(inside), "others": len(outside)}
    )
