"""python -m scripts.ultrasound_starter DATA: build the breast-ultrasound starter, and pin it."""

import os
import sys
from pathlib import Path

from benchmarks.study import RUNS, Study
from benchmarks.ultrasound_starter import data_of, pupil
from medquorum.base.progress import SILENT
from medquorum.datasets import ledger
from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.splits import split_of
from medquorum.models.model import GRAPH, open_weights
from medquorum.workflows import cards
from scripts.shipping import ship

_SETS = {
    "BUSI": "Al-Dhabyani et al. 2020, listed as CC0",
    "BUS-BRA": "Gómez-Flores et al. 2023",
}
_PARTS = (
    "It learnt from two thirds of BUSI and folds 1 to 3 of BUS-BRA, shrunk or recompressed. Its "
    "scores are on the rest of them."
)

os.environ["MEDQUORUM_HOME"] = str(RUNS / "home")
study = Study(Path(sys.argv[1]).resolve())
model = open_weights(pupil(study))
folder, sides = data_of(study)
dataset = open_dataset(folder)
split, graphs = split_of(dataset, sides), {GRAPH: model.graph}
used = ledger.groups_used([model.id, *model.card.ancestors], dataset.cases)
test = [case for case in split.test if case.group not in used]
licence = open_dataset(study.folder("logiq5")).credits
credits = [*(f"{name} ({source})." for name, source in _SETS.items()), _PARTS, *licence]
card = model.card.model_copy(
    update={
        "modality": "US",
        # By the true labels, where a merged model's are by its teachers' answers.
        "counts": {"train": cards.count_of(split.train), "test": cards.count_of(test)},
        "cost": None,
        "public_sets": list(_SETS),
        "credits": cards.inherited([model], credits)["credits"],
        "held_out": cards.held_out(
            cards.unsigned(model.card, graphs), dataset, test, SILENT, known=True
        ),
    }
)
cards.write_model(final := RUNS / "breast-ultrasound.mqm", card, graphs, SILENT, None)
ship(final, "breast-ultrasound", [case for case in dataset.cases if case.group in used])
