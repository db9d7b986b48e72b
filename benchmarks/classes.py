"""The default classifier on three public sets, and the histology paper's comparison."""

import json
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import medquorum
from benchmarks import resnet_peer
from benchmarks.study import MEDQUORUM, RUNS, Study, seconds_of, timed, written
from medquorum.datasets.catalogue import Entry, catalogue
from medquorum.datasets.options import Choices

_SHOWN = ("balanced_accuracy", "auc", "calibration_error")
PAPER_RECIPES = ["mvit-bilstm", "vgg16", "resnet50", "cnn", "lstm"]


def _model(name: str, folder: Path, sides: dict[str, str], *options: str) -> Path:
    model = RUNS / f"{name}.mqm"
    if not model.exists():
        shutil.rmtree(RUNS / "home" / "cache", ignore_errors=True)
        split = written(RUNS / f"{name}.csv", sides)
        seconds = timed(MEDQUORUM, "train", folder, "--split", split, "-o", model, *options)
        model.with_suffix(".seconds").write_text(f"{seconds:.1f}")
    return model


def _figures(scores: dict) -> dict[str, str]:
    return {name: "{mean:.3f} ({low:.3f} to {high:.3f})".format(**scores[name]) for name in _SHOWN}


def _held_out(model: Path) -> dict[str, object]:
    held_out = medquorum.describe(model).card.held_out.model_dump()
    colour = _figures(held_out["colour_baseline"])
    return {"seconds": seconds_of(model), **_figures(held_out["scores"]), "colour only": colour}


def _side(entry: Entry) -> str:
    return "test" if zlib.crc32(entry.facts.patient.encode()) % 10 < 3 else "train"


def idc_model(study: Study) -> Path:
    folder = study.root / "histology" / "idc"
    return _model("idc", folder, {entry.name: _side(entry) for entry in catalogue(folder).entries})


def idc(study: Study) -> dict[str, object]:
    """Three tenths of the patients are the test side. Three sites share the others out."""
    folder = study.root / "histology" / "idc"
    entries = catalogue(folder).entries
    lots = {entry.name: zlib.crc32(entry.facts.patient.encode()) for entry in entries}
    sides = {entry.name: _side(entry) for entry in entries}
    pooled = idc_model(study)

    members = []
    for site in range(3):
        members.append(RUNS / f"idc-site{site}.mqm")
        own = {n: side for n, side in sides.items() if side == "test" or lots[n] // 10 % 3 == site}
        if not members[-1].exists():
            medquorum.train(folder, members[-1], split=written(RUNS / "idc-site.csv", own), steps=1)
    panel = medquorum.evaluate(folder, members, split=RUNS / "idc.csv")

    train, test = ([e for e in entries if sides[e.name] == side] for side in ("train", "test"))
    record = RUNS / "resnet-peer.json"
    if not record.exists():
        shares = resnet_peer.fine_tuned(train, test, "idc")
        record.write_text(json.dumps(dict(zip((e.name for e in test), shares, strict=True))))
    peer = np.array([json.loads(record.read_text())[entry.name] for entry in test])
    truth = [entry.facts.label == "idc" for entry in test]
    return {
        "pooled": _held_out(pooled),
        "panel": _figures(panel.scores),
        "members": [round(each.scores["balanced_accuracy"]["mean"], 3) for each in panel.members],
        "ResNet-50, 20 minutes": {
            "balanced_accuracy": round(balanced_accuracy_score(truth, peer > 0.5), 3),
            "auc": round(roc_auc_score(truth, peer), 3),
        },
    }


def bus_bra(study: Study) -> dict[str, object]:
    folder = study.data / "bus-bra"
    entries = catalogue(folder, Choices(label_column="Pathology")).entries
    sides = {entry.name: "test" if entry.cell("Fold") == "4" else "train" for entry in entries}
    options = ("--task", "classify", "--label-column", "Pathology")
    default = _model("bus-bra", folder, sides, *options)
    tuning = ("--recipe", "cnn", "--set", "pretrained=mobilenetv3_large_100.ra_in1k")
    tuning += ("--set", "size=160", "--set", "rate=0.0006", "--minutes", "2.5")
    tuned = _model("bus-bra-tuned", folder, sides, *options, *tuning)
    reading = {"split": RUNS / "bus-bra.csv", "label_column": "Pathology"}
    return {
        "default": _held_out(default),
        "fine-tuned": _held_out(tuned),
        "both": _figures(medquorum.evaluate(folder, [default, tuned], **reading).scores),
    }


def breakhis(study: Study) -> dict[str, object]:
    """Two rounds of five folds by patient."""
    folder = study.root / "histology" / "breakhis-100x"
    rounds = [
        medquorum.compare(folder, "quick", RUNS / f"breakhis{seed}", seed=seed) for seed in (0, 1)
    ]
    return {f"round {seed}": each.table() for seed, each in enumerate(rounds)}


def paper(study: Study) -> dict[str, object]:
    """BREAKHIS names another folder, such as the full 400× set, and MINUTES each run's budget.

    The sweeps are of the paper's method or, with SWEEP=all, of its baselines too. Their runs get
    a third of the time.
    """
    folder = Path(os.environ.get("BREAKHIS") or study.root / "histology" / "breakhis-100x")
    swept = PAPER_RECIPES if os.environ.get("SWEEP") == "all" else PAPER_RECIPES[:1]
    parts = {
        "methods": {"recipes": PAPER_RECIPES, "share": 75},
        "shares": {"recipes": swept, "sweep": "share=35,45,55,65,75,85"},
        "activations": {
            "recipes": swept,
            "sweep": "activation=linear,relu,tanh,sigmoid,softmax",
            "share": 75,
        },
    }
    return {
        f"{part}, split by {by}": medquorum.compare(
            folder,
            output=RUNS / f"paper-{part}-by-{by}",
            minutes=float(os.environ.get("MINUTES", 2)) / (3 if "sweep" in arguments else 1),
            folds=1,
            patient_from=patients,
            **arguments,
        ).table()
        for part, arguments in parts.items()
        for by, patients in (("image", "none"), ("patient", None))
    }
