"""Every command and every Python and HTTP call, on a small input and on a large one."""

import os
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import httpx

import medquorum
from benchmarks.pacs import chest, saved_series
from benchmarks.study import MEDQUORUM, Study, timed
from benchmarks.tables import in_seconds, measured_with, precisions
from tests.serving import Service, within

PICTURES, LUNGS = "breast-ultrasound", "lung-ct"
DICOM = ("--format", "seg,rtstruct,sr,overlay")

# The command as it runs on a CPU that lacks bfloat16.
_IN_FLOAT32 = """
import os
from medquorum.base.machine import ONE_THREAD_EACH
os.environ.update(ONE_THREAD_EACH)
import torch
from medquorum.cli import main
torch.cpu._is_avx512_bf16_supported = lambda: False
main()
"""

Times = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Inputs:
    folder: Path
    data: Path
    picture: Path
    series: Path


def every_call(study: Study) -> dict[str, object]:
    columns = {}
    for name, sizes in {"Small": (40, 400, 28), "Large": (800, 4000, 444)}.items():
        with tempfile.TemporaryDirectory() as scratch:
            given = _inputs(study, Path(scratch), *sizes)
            columns[name] = dict([*_commands(given), *_python(given), *_http(given)])
    rows = [
        {"Call": call} | {name: _shown(own[call]) for name, own in columns.items()}
        for call in columns["Small"]
    ]
    return {"method": measured_with({}), "table": rows}


def _shown(seconds: float) -> str:
    return in_seconds(seconds) if seconds >= 0.1 else f"{1000 * seconds:.0f} ms"


def _inputs(study: Study, folder: Path, cases: int, side: int, slices: int) -> Inputs:
    source, data = study.folder("logiq7"), folder / "data"
    images = sorted(source.glob("Images/*"))[-cases:]
    masks = [source / "Masks" / f"{each.stem.replace('bus', 'mask')}.png" for each in images]
    for file in (*images, *masks):
        (data / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, data / file.parent.name)
    picture = cv2.resize(cv2.imread(str(images[0]), 0), (side, side * 3 // 4))
    cv2.imwrite(str(folder / "picture.png"), picture)
    saved_series(folder / "ct", chest(study, "P", slices))
    os.sync()
    return Inputs(folder, data, folder / "picture.png", folder / "ct")


def _commands(given: Inputs) -> Times:
    """In this order, so that each finds what the last left, as a user's would."""
    data, at = given.data, given.folder.joinpath
    model, panel, network = at("a.mqm"), at("panel"), at("network.onnx")
    few = ("--steps", 10)

    def run(*arguments: object) -> float:
        return timed(MEDQUORUM, *arguments, MEDQUORUM_HOME=str(at("home")))

    def training(title: str, *arguments: object, out: Path) -> Times:
        yield title, run(*arguments, "-o", out)
        if "bfloat16" in precisions():
            command = (sys.executable, "-c", _IN_FLOAT32, *arguments, "-o", at("float32", out.name))
            yield f"{title}, without bfloat16", timed(*command, MEDQUORUM_HOME=str(at("home")))

    yield "`--help`", run("--help")
    yield "`trust key`", run("trust", "key")
    yield "`token add`", run("token", "add", "a")
    yield "`inspect`", run("inspect", data)
    yield from training("`train`, 60 steps", "train", data, "--steps", 60, out=model)
    further = ("train", data, "--from", model, *few)
    yield from training("`train --from`, 10 steps", *further, out=at("b.mqm"))
    yield "`model show`", run("model", "show", model)
    yield "`model audit`", run("model", "audit", model, data)
    zipfile.ZipFile(model).extract(network.name, given.folder)
    sample = ("--sample", data, "--size", "160x160", "--force")
    yield "`model import`", run("model", "import", network, "-o", at("c.mqm"), *sample)
    yield "`panel add`", run("panel", "add", panel, model, at("c.mqm"))
    yield "`panel list`", run("panel", "list", panel)
    yield "`panel fit`", run("panel", "fit", panel, data)
    yield "`evaluate --share`", run("evaluate", data, "-m", model, "-o", at("scores"), "--share")
    yield "`report`", run("report", at("scores/summary.json"), "-o", at("report"))
    folds = ("--recipe", "quick", "--folds", 2, *few)
    yield from training("`compare`, 2 folds of 10 steps", "compare", data, *folds, out=at("folds"))
    taught = ("merge", model, "--images", data, *few)
    yield from training("`merge --images`, 10 steps", *taught, out=at("d.mqm"))
    run("train", data, "-o", at("f.mqm"), "--from", model, "--steps", 1)
    siblings = (at("b.mqm"), at("f.mqm"))
    yield "`merge --average`", run("merge", *siblings, "--average", "-o", at("e.mqm"))
    for name, source, options in (
        ("the folder", data, ("-m", PICTURES, "--force", "-o", at("out"))),
        ("the folder again", data, ("-m", PICTURES, "--force", "-o", at("out"))),
        ("the picture", given.picture, ("-m", PICTURES, "--force", "-o", at("one"))),
        ("the CT", given.series, ("-m", LUNGS, "-o", at("lungs"))),
        ("the CT, as DICOM too", given.series, ("-m", LUNGS, "-o", at("dicom"), *DICOM)),
    ):
        yield f"`predict` {name}", run("predict", source, *options)


def _clocked(work: Callable[[], object]) -> float:
    """The second time, as in a program that is running."""
    work()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _python(given: Inputs) -> Times:
    for name, model, source in (("picture", PICTURES, given.picture), ("CT", LUNGS, given.series)):
        panel, scan = medquorum.load(model), medquorum.read(source)
        result = panel.outline(scan, force=True)
        calls: dict[str, Callable[[], object]] = {
            "load": lambda model=model: medquorum.load(model),
            "read": lambda source=source: medquorum.read(source),
            "Panel.predict": lambda p=panel, scan=scan: p.predict(scan, force=True).measurements,
            "overlay": result.overlay,
            "agreement_map": result.agreement_map,
            "cutout": result.cutout,
            **({"mesh": result.mesh} if scan.is_volume else {}),
        }
        yield from ((f"Python `{call}`, {name}", _clocked(work)) for call, work in calls.items())


def _http(given: Inputs) -> Times:
    began = time.perf_counter()
    service = Service(given.folder / "service")
    try:
        service.api.get("health")
        yield "`serve`, until it answers", time.perf_counter() - began
        yield from _requests(service, given)
    finally:
        service.kill()


def _requests(service: Service, given: Inputs) -> Times:
    def sent(path: str, files: dict[str, bytes], **query: object) -> dict[str, object]:
        answer = service.send(path, files, **query).raise_for_status()
        return service.ended(answer) if answer.status_code == 202 else answer.json()

    def asked(method: str, path: str, **body: object) -> Callable[[], httpx.Response]:
        return lambda: service.api.request(method, path, **body).raise_for_status()

    data = within(given.data)
    yield "POST `datasets`, until inspected", _clocked(lambda: sent("datasets", data))
    for name, panel, files in (
        ("picture", PICTURES, {"a.png": given.picture.read_bytes()}),
        ("CT", LUNGS, within(given.series)),
    ):
        seconds = _clocked(lambda f=files, p=panel: sent("predictions", f, panel=p, force=True))
        yield f"POST `predictions`, {name}", seconds
        listed = service.api.get("results", params={"search": panel}).json()["results"]
        path = f"results/{listed[0]['id']}"
        result = service.api.get(path).json()
        yield f"GET a plane, {name}", _clocked(asked("GET", f"{path}/planes/pixels/0"))
        for file in result["files"]:
            yield f"GET `{file}`, {name}", _clocked(asked("GET", f"{path}/files/{file}"))
        _, rows, columns = result["viewing"]["shape"]
        cleared = {"planes": [{"plane": 0, "runs": [[0, rows * columns]]}]}
        yield (
            f"PUT a correction, {name}",
            _clocked(asked("PUT", f"{path}/acceptance", json=cleared)),
        )
    paths = service.api.get("openapi.json").json()["paths"]
    lists = [p.split("/")[-1] for p, own in paths.items() if "get" in own and "{" not in p]
    slowest = max(_clocked(asked("GET", each)) for each in lists if each != "pacs")
    yield "GET the slowest list", slowest
