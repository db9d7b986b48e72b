import json
import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from helpers import COMMAND, case, cli, dark_box, darkness, needs, python, save, write_model
from makers import chest, series, slices, structure_set, zipped
from PIL import Image
from serving import Service

import medquorum
from medquorum import MedquorumError, RefusedModelError
from medquorum.base import machine
from medquorum.base.packed import Packed
from medquorum.cli.options import with_ray_address
from medquorum.datasets.phantoms import Scanner, write_site
from medquorum.models import runtime
from medquorum.scans.pictures import write_png
from medquorum.training import hardware, shelf
from medquorum.training.muon import Muon
from medquorum.training.shards import Shards
from medquorum.workflows.spreading import locally, spreading

STARTER = "breast-ultrasound"

DRIVER = """
import sys, threading, medquorum

class Telling(medquorum.Progress):
    def update(self, stage, fraction, seconds_left=None):
        print("done", fraction, flush=True)
        if fraction >= 0.7:
            threading.Event().wait()

medquorum.predict("in", sys.argv[1], "out", ray=sys.argv[2], progress=Telling())
"""


class Said(medquorum.Progress):
    def __init__(self):
        self.lines, self.scored = [], 0

    def say(self, message):
        self.lines.append(message)

    def update(self, stage, fraction, seconds_left=None):
        self.scored += stage == "Scoring"


@pytest.fixture(scope="module")
def token():
    """Or Ray would write one into the user's home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
        yield


@pytest.fixture(scope="module")
def cluster(token):
    """A head that does no work and two workers, none of which has our keys or records."""
    from ray.cluster_utils import Cluster

    from medquorum.workflows.ray_link import kept_home

    alert = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
    with kept_home(), tempfile.TemporaryDirectory() as scratch:
        # kept_home puts the environment back.
        os.environ["RAY_TMPDIR"] = scratch
        nodes = Cluster()
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("MEDQUORUM_HOME", f"{scratch}/home")
                nodes.add_node(num_cpus=0, _system_config=alert, wait=False)
                for _ in range(2):
                    nodes.add_node(num_cpus=1, wait=False)
            nodes.wait_for_nodes()
            yield nodes
        finally:
            nodes.shutdown()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "dark.mqm")


def contents(folder):
    return {f.name: f.read_bytes() for f in folder.iterdir() if not f.name.startswith(".")}


def test_a_cluster_gives_a_local_runs_results_through_the_loss_of_a_worker_and_the_driver(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    pictures = [case(seed)[0] for seed in range(8)]
    for number in range(160):
        save(tmp_path / f"in/{number}.bmp", np.roll(pictures[number % 8], number // 8, axis=1))
    (tmp_path / "in/150.bmp").write_text("not a picture")
    local = medquorum.predict("in", STARTER, "local")

    command = [sys.executable, "-c", DRIVER, STARTER, cluster.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as driver:
        watchdog = threading.Timer(200, driver.kill)
        watchdog.start()
        told = (float(line.split()[1]) for line in driver.stdout if line.startswith("done"))
        next(told)
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        assert any(fraction >= 0.7 for fraction in told)
        driver.kill()
        watchdog.cancel()

    done = cli("predict", "in", "-m", STARTER, "-o", "out", "--ray", cluster.address, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["rows"]) == (1, local.rows), done.stderr
    assert 0 < found["resumed"] <= 0.7 * 160
    assert contents(tmp_path / "out") == contents(tmp_path / "local")


@pytest.mark.slow
def test_evaluate_and_compare_on_a_cluster(cluster, model, outside, chests, tmp_path):
    voxels, labels = chest()
    images = slices(voxels)
    series(tmp_path / "ct", [*images, structure_set(images, {"Lungs": labels > 0})])
    dicom = zipped(tmp_path / "ct.zip", tmp_path / "ct")
    for data, models in ((outside, [model, STARTER]), (dicom, "lung-ct")):
        local = medquorum.evaluate(data, models)
        spread = medquorum.evaluate(data, models, ray=cluster.address)
        assert (spread.rows, spread.members) == (local.rows, local.members)
    masks = medquorum.predict(outside, model, tmp_path / "masks").table.parent
    spread = medquorum.evaluate(outside, predictions=masks, ray=cluster.address)
    assert spread.rows == medquorum.evaluate(outside, predictions=masks).rows
    batch = medquorum.predict(dicom, "lung-ct", tmp_path / "lungs", ray=cluster.address)
    assert batch.rows == medquorum.predict(dicom, "lung-ct", tmp_path / "lungs-here").rows

    local, spread = (
        medquorum.compare(chests, "threshold", tmp_path / name, folds=2, ray=ray)
        for name, ray in (("here", None), ("there", cluster.address))
    )
    assert [row["dice"] for row in spread.rows] == [row["dice"] for row in local.rows]
    assert len(spread.rows) == 2


@pytest.mark.slow
def test_a_worker_loads_a_panel_once_and_must_share_the_disk(cluster, model, tmp_path):
    panel = medquorum.load(model)

    def loaded(item):
        panel.mark = getattr(panel, "mark", None) or os.urandom(8)
        return os.getpid(), panel.mark

    with spreading(cluster.address, [tmp_path]) as spread:
        marks = set(spread(loaded, range(12), 12, "large"))
    assert len(marks) == len(dict(marks)) <= 2
    only_here = Path(f"/proc/self/task/{os.getpid()}")
    with (
        pytest.raises(MedquorumError, match=f"cannot see {only_here}. With --ray"),
        spreading(cluster.address, [only_here]) as spread,
    ):
        list(spread(loaded, [0], 1, "small"))


@pytest.mark.slow
@needs("strace")
def test_a_ray_of_our_own_keeps_to_loopback_and_is_not_left_running(token, model, tmp_path):
    scan, log = save(tmp_path / "scan.png", dark_box()), tmp_path / "calls"
    trace = ["strace", "-f", "--seccomp-bpf", "-o", log, "-e", "trace=bind,connect,sendto,execve"]
    settings = {name: own for name, own in os.environ.items() if "OSX_CLUSTER" not in name}
    # strace waits for every process that the command started.
    subprocess.run(
        [*trace, *COMMAND, "predict", "--ray", scan, "-m", model, "-o", tmp_path / "out"],
        check=True,
        timeout=200,
        env=settings,
    )
    calls = log.read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(.*?)"', calls))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "raylet" in calls and (tmp_path / "out/scan.mask.png").exists()


def test_ray_is_imported_only_when_asked_for_and_its_mistakes_are_named(model, tmp_path):
    scan = save(tmp_path / "scan.png", dark_box())
    code = """
import sys, medquorum
medquorum.predict(*sys.argv[1:])
print("ray" in sys.modules)
sys.modules["ray"] = None
medquorum.predict(*sys.argv[1:], ray=True)
"""
    done = python(code, scan, model, tmp_path / "out")
    assert done.stdout.strip() == "False" and "pip install 'medquorum[ray]'" in done.stderr
    with pytest.raises(MedquorumError, match="HOST:PORT"):
        medquorum.predict(scan, model, tmp_path / "other", ray="head")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(MedquorumError, match=r"Cannot use Ray at .*Check the address"):
            medquorum.predict(
                scan, model, tmp_path / "other", ray=f"127.0.0.1:{unused.getsockname()[1]}"
            )
    line = ["--ray", str(scan), "--ray", "head:1", "--ray", "-o", "--ray"]
    bare = "--ray=local"
    assert list(with_ray_address(line)) == [bare, str(scan), "--ray", "head:1", bare, "-o", bare]


def test_a_worker_takes_only_the_file_that_was_admitted(tmp_path, new_home):
    panel = medquorum.load(file := write_model(tmp_path / "m.mqm"))
    sent, expected = pickle.dumps(panel), panel.predict(dark_box()).mask.labels
    write_model(file, darkness(0.2))
    new_home()
    assert np.array_equal(pickle.loads(sent).predict(dark_box()).mask.labels, expected)
    with pytest.raises(RefusedModelError, match="replaced while in use"):
        pickle.loads(pickle.dumps(panel))
    with pytest.raises(RefusedModelError):
        pickle.loads(sent.replace(b"lesion", b"lesiom"))


def test_one_input_waiting_for_its_file_leaves_every_core_at_work():
    together = threading.Barrier(machine.cores() + 1, timeout=30)
    places = locally(lambda _: together.wait(), range(together.parties), together.parties, "small")
    assert sorted(places) == list(range(together.parties))


def test_a_long_batch_keeps_its_order_and_resumes(model, tmp_path, monkeypatch):
    monkeypatch.setattr("medquorum.base.packed._PAGE", 4)
    for number in range(21):
        save(tmp_path / f"in/scan{number}.png", dark_box())
    save(tmp_path / "in/scan3_tumor.png", dark_box())
    first = medquorum.predict(tmp_path / "in", model, tmp_path / "out")
    assert [row["mask"] for row in first.rows] == [f"scan{n}.mask.png" for n in range(21)]
    (tmp_path / "out/scan9.mask.png").unlink()
    again = pickle.loads(pickle.dumps(medquorum.predict(tmp_path / "in", model, tmp_path / "out")))
    assert (again.resumed, again.rows) == (20, first.rows)


def test_a_long_list_is_not_held_in_memory():
    tracemalloc.start()
    held = Packed(os.urandom(500) for _ in range(20_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(map(len, held)) == 10**7 > 3 * peak


def test_evaluate_scores_only_the_cases_and_models_that_changed(model, tmp_path):
    data, report = write_site(tmp_path / "data", 6, Scanner(), seed=3), tmp_path / "report"
    rivals = [write_model(tmp_path / f"{level}.mqm", darkness(level)) for level in (0.2, 0.3)]

    def scored(rival):
        found = medquorum.evaluate(data, model, report, against=rival, progress=(said := Said()))
        return said.scored, found

    count, first = scored(rivals[0])
    assert count == 12 and scored(rivals[0]) == (0, first)
    mask = next(f for f in sorted(data.glob("masks/*")) if np.any(Image.open(f)))
    save(mask, np.roll(Image.open(mask), 9, axis=1))
    count, changed = scored(rivals[1])
    assert count == 1 + 6
    assert changed == medquorum.evaluate(data, model, against=rivals[1])
    assert changed.rows != first.rows


@pytest.mark.parametrize("shape", [(5, 1), (1, 7), (30, 41, 1), (30, 41, 3)])
def test_our_pngs_read_back_in_pillow(shape, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)[:, ::-1]
    write_png(tmp_path / "a.png", pixels)
    Image.open(tmp_path / "a.png").verify()
    assert np.array_equal(np.reshape(Image.open(tmp_path / "a.png"), shape), pixels)


def test_what_does_not_fit_in_memory_is_mapped_from_files_without_names(new_home, monkeypatch):
    home = new_home()
    monkeypatch.setattr(shelf, "available_memory", lambda: 4 * 5000)
    monkeypatch.setattr(shelf, "_FILE_BYTES", 8000)
    random = np.random.default_rng(0)
    arrays = [random.random((side, 9), np.float32).T for side in (99, 99, 99, 500, 7)]
    with shelf.Shelf() as own:
        kept = [own.kept(each) for each in arrays]
    assert all(map(np.array_equal, kept, arrays))
    assert [one is other for one, other in zip(kept, arrays, strict=True)] == [True] + [False] * 4
    mapped = [each.path for each in psutil.Process().memory_maps() if str(home) in each.path]
    assert len(mapped) == 3 and not list((home / "cache").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("outside", {}),
        ("outside", {"recipe": "cnn"}),
        ("chests", {"recipe": "quick"}),
        ("chests", {"recipe": "lungs"}),
    ],
)
def test_training_from_disk_gives_the_same_weights(data, options, request, tmp_path, monkeypatch):
    folder = request.getfixturevalue(data)
    if options.get("recipe") == "cnn":
        for number, file in enumerate(sorted(folder.glob("images/*"))):
            (place := tmp_path / "classes" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, place)
        folder = tmp_path / "classes"
    held = medquorum.train(folder, tmp_path / "held.mqm", steps=3, **options)
    asked = []
    monkeypatch.setattr(shelf, "available_memory", lambda: asked.append(1) or 0)
    mapped = medquorum.train(folder, tmp_path / "mapped.mqm", steps=3, **options)
    assert asked and medquorum.describe(mapped).substance == medquorum.describe(held).substance


def test_float16_learns_and_passes_over_the_steps_that_overflow():
    half = replace(hardware.choose_hardware("cpu"), numbers=torch.float16)
    with hardware.tuned(half, 0):
        network, inputs = torch.nn.Linear(4, 2), torch.randn(8, 4)
        optimiser = Muon([network.weight], [network.bias])
        for group in optimiser.param_groups:
            group["lr"] = 0.05

        def work(own, shard, chosen):
            with half.autocast():
                found = own(inputs[list(chosen)])
            assert found.dtype == torch.float16
            return 100 * (found.float() - inputs[list(chosen), :2]).square().mean(), 0.0

        losses = []
        with Shards(network, half) as shards:
            for _ in range(60):
                losses.append(shards.backward(work, range(8))[0])
                shards.descend(optimiser)
    assert losses[1] == losses[0] and losses[-1] < losses[0] / 10


def test_a_cuda_provider_that_cannot_start_leaves_the_work_to_the_cpu(model, monkeypatch, capfd):
    expected = medquorum.load(model).predict(dark_box()).mask.labels
    monkeypatch.setattr(runtime, "_cuda_is_open", lambda: True)
    with pytest.warns(UserWarning, match="CUDA"):
        panel = medquorum.load(model)
    assert np.array_equal(panel.predict(dark_box()).mask.labels, expected)
    assert not capfd.readouterr().out


@pytest.mark.slow
def test_the_service_sends_its_batches_to_the_cluster(cluster, tmp_path):
    files = [save(tmp_path / f"{number}.png", dark_box()) for number in range(5)]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        jobs = []
        for address in (f"127.0.0.1:{unused.getsockname()[1]}", cluster.address):
            service = Service(tmp_path / "home", "--ray", address)
            try:
                sent = service.send("predictions", files, panel=STARTER, force=True)
                jobs.append(service.ended(sent))
            finally:
                service.kill()
    assert "Cannot use Ray" in jobs[0]["outcome"]["error"]
    assert len(jobs[1]["outcome"]["results"]) == len(service.kept()) == 5
    assert not any(file.stat().st_mode & 0o077 for file in service.kept())


@pytest.mark.slow
def test_a_batch_that_is_given_up_leaves_no_task_running(cluster, tmp_path):
    def work(stays):
        if stays:
            (tmp_path / str(os.getpid())).touch()
            time.sleep(200)

    with spreading(cluster.address, []) as spread:
        next(spread(work, [False, True], 2, "large"))
        deadline = time.monotonic() + 60
        while not (started := list(tmp_path.iterdir())) and time.monotonic() < deadline:
            time.sleep(0.1)
        worker = psutil.Process(int(started[0].name))
    assert not psutil.wait_procs([worker], timeout=60)[1]
