"""The recipe of the breast-ultrasound starter, which first leaves BrEaST out."""

from pathlib import Path

from benchmarks.accuracy import members
from benchmarks.collaboration import at_each_site
from benchmarks.study import RUNS, Study, made, written
from medquorum.datasets.dataset import open_dataset


def sides_of(study: Study, with_breast: bool) -> Path:
    """Every set keeps its reported cases, and BUS-BRA brings all four of its scanners."""
    sides = {f"busi/{name}": side for name, side in study.sides("busi0").items()}
    for case in open_dataset(study.folder("logiq7")).cases:
        sides[f"bus-bra/{case.name}"] = "test" if case.entry.cell("Fold") == "4" else "train"
    if with_breast:
        even = study.sides("breast")
        cases = open_dataset(study.folder("breast")).cases
        sides |= {f"breast/{case.name}": even.get(case.name, "train") for case in cases}
    return written(RUNS / f"starter-{'all' if with_breast else 'without-breast'}.csv", sides)


def teachers(study: Study, with_breast: bool) -> list[Path]:
    def thorough(name: str, with_breast: bool, *options: object) -> Path:
        data = folder_of(study, with_breast)
        return made(name, "train", data, "--split", sides_of(study, with_breast), *options)

    large = thorough("thorough", False, "--recipe", "thorough", "--steps", 1500)
    if with_breast:
        large = thorough("thorough-all", True, "--from", large, "--steps", 500)
    return [large, study.pooled_model(), *members(study, 0)]


def folder_of(study: Study, with_breast: bool) -> Path:
    return study.pool(*["breast"] * with_breast)[0]


def pupil(study: Study, with_breast: bool) -> Path:
    images = ["--images", folder_of(study, with_breast), "--split", sides_of(study, with_breast)]
    if with_breast:
        options = ["starter-all", "--from", pupil(study, False), "--steps", 2000]
    else:
        options = ["starter-without-breast", "--from", study.pooled_model(), "--steps", 3600]
    return made(options[0], "merge", *teachers(study, with_breast), *images, *options[1:])


def left_out(study: Study) -> dict[str, object]:
    return {
        "its panel, without BrEaST": at_each_site(study, teachers(study, False)),
        "without BrEaST": at_each_site(study, [pupil(study, False)]),
    }


def shipped(study: Study) -> dict[str, object]:
    return at_each_site(study, [Path("breast-ultrasound")])
