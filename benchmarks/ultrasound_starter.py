"""The recipe of the breast-ultrasound starter. It leaves BrEaST out, to be scored there."""

from pathlib import Path

from benchmarks.accuracy import figures, members, rows_of
from benchmarks.collaboration import at_each_site
from benchmarks.study import RUNS, Study, made, written
from medquorum.datasets.dataset import open_dataset


def data_of(study: Study) -> tuple[Path, Path]:
    """A folder and its split. BUS-BRA brings all four of its scanners."""
    sides = {f"busi/{name}": side for name, side in study.sides("busi0").items()}
    for case in open_dataset(study.folder("logiq7")).cases:
        sides[f"bus-bra/{case.name}"] = "test" if case.entry.cell("Fold") == "4" else "train"
    return study.pool()[0], written(RUNS / "starter.csv", sides)


def teachers(study: Study) -> list[Path]:
    folder, split = data_of(study)
    large = made(
        "thorough", "train", folder, "--split", split, "--recipe", "thorough", "--steps", 1500
    )
    return [large, study.pooled_model(), *members(study, 0)]


def pupil(study: Study) -> Path:
    folder, split = data_of(study)
    options = ["--split", split, "--from", study.pooled_model(), "--steps", 3200]
    return made("starter", "merge", *teachers(study), "--images", folder, *options)


def scores(study: Study) -> dict[str, object]:
    return {
        "the starter": at_each_site(study, [Path("breast-ultrasound")]),
        "its teachers on BrEaST": figures(rows_of(study, "breast", teachers(study))),
    }
