"""Merging, fitting, starting from a model, large panels, and the ultrasound starter."""

import shutil
from pathlib import Path
from statistics import median

import numpy as np
import onnx

import medquorum
from benchmarks.accuracy import OTHER_SITES, figures, members, rows_of
from benchmarks.study import (
    MEDQUORUM,
    RUNS,
    Study,
    made,
    seconds_of,
    timed,
    timed_with_memory,
    written,
)
from medquorum.datasets.dataset import open_dataset
from medquorum.models.model import GRAPH, open_weights
from medquorum.scans.pictures import write_png
from medquorum.scans.resizing import resized_labels
from medquorum.workflows.cards import signed

SITES = ("busi0", *OTHER_SITES)


def at_each_site(study: Study, models: list[Path]) -> dict[str, object]:
    return {site: figures(rows_of(study, site, models)) for site in SITES}


def merged(study: Study) -> dict[str, object]:
    panel, (pool, split) = members(study, 0), study.pool()
    local = ["--images", study.folder("logiq5"), "--split", study.split("logiq5")]
    contenders = {
        "panel": panel,
        "merged on the three sites' images": [
            made("merged", "merge", *panel, "--images", pool, "--split", split, "--steps", 2000)
        ],
        "merged on Logiq 5's alone": [
            made("merged-logiq5", "merge", *panel, *local, "--steps", 700)
        ],
    }
    return {name: at_each_site(study, models) for name, models in contenders.items()}


def merged_cost(study: Study) -> dict[str, float]:
    """Seconds for BrEaST's pictures, whole process."""
    contenders = {"one member": members(study, 0)[:1], "panel": members(study, 0)}
    contenders["merged"] = [RUNS / "merged.mqm"]
    return {
        name: round(median(_predicted(study, models)[0] for _ in range(3)), 2)
        for name, models in contenders.items()
    }


def _predicted(study: Study, models: list[Path], pictures: str = "") -> tuple[float, int]:
    shutil.rmtree(output := RUNS / "predicted", ignore_errors=True)
    chosen = [part for model in models for part in ("-m", model)]
    folder = study.folder("breast")
    inputs = sorted(folder.rglob(pictures))[:1] if pictures else [folder]
    return timed_with_memory(MEDQUORUM, "predict", *inputs, *chosen, "-o", output)


def bad_member(study: Study) -> dict[str, object]:
    """The fourth member learns BUSI's pictures with each other's masks."""
    folder = RUNS / "shuffled"
    if not folder.exists():
        dataset, sides = open_dataset(study.folder("busi")), study.sides("busi0")
        cases = [case for case in dataset.cases if sides[case.name] == "train"]
        for number, other in enumerate(np.random.default_rng(0).permutation(len(cases))):
            scan, mask = cases[number].entry.scan(), dataset.load(cases[other])[1]
            write_png(folder / f"{number}.png", scan.as_8bit(1))
            write_png(
                folder / f"{number}_mask.png", 255 * resized_labels(mask.labels, scan.grid.shape)
            )
    good, bad = members(study, 0), made("shuffled", "train", folder, "--steps", 600)

    found = {}
    for site in SITES:
        shutil.rmtree(panel := RUNS / "fitted", ignore_errors=True)
        medquorum.panel_add(panel, [*good, bad])
        # The members learnt from all of a site's training side, so half of its test side fits.
        cases = open_dataset(study.folder(site)).cases
        sides = study.sides(site)
        tested = [case for case in cases if sides.get(case.name) == "test"]
        groups = list(dict.fromkeys(case.group for case in tested))
        halves = {c.name: "train" if groups.index(c.group) % 2 else "test" for c in tested}
        split = written(RUNS / "halves.csv", halves)

        def scored(models: object, site: str = site, split: Path = split) -> dict[str, str]:
            return figures(medquorum.evaluate(study.folder(site), models, split=split).rows)

        before = scored(panel)
        fitting = medquorum.panel_fit(panel, study.folder(site), split=split)
        found[site] = {
            "the three": scored(good),
            "with the fourth": before,
            "fitted": scored(panel),
            "weights": {each.name: each.weight for each in fitting.members},
            "cases, thresholds": [fitting.cases, repr(fitting.thresholds)],
        }
    return found


def few_cases(study: Study) -> dict[str, object]:
    """BrEaST with 30 of its odd cases, from the merged model, which never saw it."""
    cases = open_dataset(study.folder("breast")).cases
    odd = [case.name for case in cases if int(case.entry.cell("CaseID")) % 2]
    sides = study.sides("breast") | dict.fromkeys(odd[:: len(odd) // 30][:30], "train")
    options = ["train", study.folder("breast"), "--split", written(RUNS / "few.csv", sides)]
    models = {
        "not trained there": RUNS / "merged.mqm",
        "one minute from it": made(
            "few-from", *options, "--from", RUNS / "merged.mqm", "--minutes", 1
        ),
        "five minutes without": made("few-alone", *options, "--minutes", 5),
    }
    return {
        name: {site: figures(rows_of(study, site, [model])) for site in ("breast", "busi0")}
        | {"seconds": seconds_of(model)}
        for name, model in models.items()
    }


def many_members(study: Study) -> dict[str, object]:
    """Copies of three members with one weight changed cost what any other members would."""
    files = []
    for number in range(30):
        member = open_weights(members(study, 0)[number % 3])
        graph = onnx.load_model_from_string(member.graph)
        bias = next(each for each in graph.graph.initializer if each.name.endswith("outline.bias"))
        moved = onnx.numpy_helper.to_array(bias) + np.float32(number / 1000)
        bias.CopyFrom(onnx.numpy_helper.from_array(moved, bias.name))
        files.append(RUNS / "many" / f"{number}.mqm")
        files[-1].parent.mkdir(exist_ok=True)
        files[-1].write_bytes(signed(member.card, {GRAPH: graph.SerializeToString()}))
    shutil.rmtree(RUNS / "home" / "cache" / "vetted-1", ignore_errors=True)
    shutil.rmtree(RUNS / "many-panel", ignore_errors=True)
    found: dict[str, object] = {
        "seconds to add 30": round(timed(MEDQUORUM, "panel", "add", RUNS / "many-panel", *files), 1)
    }
    for count in (1, 3, 10, 30):
        found[f"{count}: seconds and MB"] = {
            "one picture": _predicted(study, files[:count], "case001.*"),
            "256 pictures": _predicted(study, files[:count]),
        }
    return found | {"merged": merged_cost(study)}
