import json
import shutil
import socket
import subprocess
import time
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from helpers import COMMAND, case, cli, python, save

import medquorum
from medquorum import MedquorumError
from medquorum.datasets.phantoms import Scanner, write_site
from medquorum.models.runtime import Graph
from medquorum.training import export, hardware
from medquorum.training.recipes import RECIPES


def graph_of(model):
    with zipfile.ZipFile(model) as archive:
        return archive.read("network.onnx")


@pytest.fixture
def tiny(tmp_path):
    return write_site(tmp_path / "tiny", 16, Scanner(), seed=5)


def test_the_default_recipe_learns_and_the_card_says_how(trained):
    card = medquorum.describe(trained).card
    assert card.held_out.scores["dice"].mean > 0.8
    assert card.held_out.scores["false_alarms"].mean < 0.4
    assert (card.held_out.split_by, card.held_out.distance_unit) == ("patient", "mm")
    assert sum(count.cases for count in card.counts.values()) == 80
    assert sum(count.normal for count in card.counts.values()) == 20
    assert (card.modality, card.labels, card.run.steps) == ("US", ["lesion"], 150)
    assert card.run.curves[-1].loss < card.run.curves[0].loss
    assert "Phantoms" in card.credits


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_exports_agrees_with_torch_and_gives_its_weights_back(name):
    recipe = RECIPES[name]
    network = recipe.network(1, 2, None)
    pictures = np.random.default_rng(0).random((2, 1, 64, 64), np.float32)
    loss = recipe.loss(
        outputs := network(torch.from_numpy(pictures)), outputs["outline"].detach().sigmoid()
    )
    loss.backward()
    recipe.optimiser(network).step()
    graph = export.export(network, pictures)

    again = recipe.network(1, 2, None).eval()
    again.load_state_dict(export.weights_in(graph), strict=False)
    expected = again(torch.from_numpy(pictures))["outline"].sigmoid().detach()
    assert np.allclose(Graph(graph, 1)(pictures)["outline"], expected, atol=1e-4)
    assert len(graph) < 2.2 * sum(weight.numel() for weight in network.parameters())


def test_an_export_that_differs_from_torch_is_stopped():
    class Unfaithful(torch.nn.Module):
        def forward(self, pictures):
            return {"outline": pictures + float(torch.onnx.is_in_onnx_export())}

    with pytest.raises(MedquorumError, match="torch's answers"):
        export.export(Unfaithful(), np.zeros((2, 1, 8, 8), np.float32))


@pytest.mark.slow
def test_the_papers_recipe(tiny, tmp_path, small_batches):
    model = medquorum.train(tiny, tmp_path / "unet.mqm", recipe="unet", steps=1)
    weights = onnx.load_from_string(graph_of(model)).graph.initializer
    assert sum(np.prod(weight.dims) for weight in weights) == 31_030_593
    assert (model.card.steps[0].size, model.card.steps[0].channels) == (128, 1)


def test_the_papers_recipe_says_first_how_long_its_50_epochs_take(site, tmp_path, small_batches):
    class StopWhenTold(medquorum.Progress):
        def say(self, message):
            if "will take about" in message:
                raise InterruptedError(message)

    with pytest.raises(InterruptedError, match=r"^1,49\d steps"):
        medquorum.train(site, tmp_path / "unet.mqm", recipe="unet", progress=StopWhenTold())


@pytest.mark.slow
def test_steps_and_seed_repeat_a_run_even_if_it_is_killed(tiny, tmp_path, new_home):
    home = new_home()
    whole = medquorum.train(tiny, tmp_path / "whole.mqm", steps=10, seed=3)
    assert not list(home.glob("runs/*"))

    arguments = ["train", tiny, "-o", tmp_path / "killed.mqm", "--steps", "10", "--seed", "3"]
    eager = (
        "import medquorum.training.checkpoint as c; c._EVERY_SECONDS = 0; import medquorum.__main__"
    )
    with subprocess.Popen([COMMAND[0], "-c", eager, *arguments]) as run:
        while not list(home.glob("runs/*.pt")) and run.poll() is None:
            time.sleep(0.02)
        run.kill()
    assert not (tmp_path / "killed.mqm").exists()
    assert "Resuming at step" in cli(*arguments).stderr
    assert graph_of(tmp_path / "killed.mqm") == graph_of(whole)


@pytest.mark.slow
def test_another_seed_is_another_run(tiny, tmp_path):
    one, other = (medquorum.train(tiny, tmp_path / f"{n}.mqm", epochs=1, seed=n) for n in (1, 2))
    assert graph_of(one) != graph_of(other)
    assert one.card.run.steps == 1


def test_a_model_that_is_replaced_is_kept(tiny, tmp_path):
    (tmp_path / "m.mqm").write_text("the only copy")
    assert (
        medquorum.train(tiny, tmp_path / "m.mqm", steps=1, credits="North").card.credits[0]
        == "North"
    )
    assert (tmp_path / "removed/m.mqm").read_text() == "the only copy"


def test_from_continues_and_names_its_ancestor(trained, tiny, tmp_path):
    child = medquorum.train(tiny, tmp_path / "child.mqm", start_from=trained, steps=2)
    assert child.card.held_out.scores["dice"].mean > 0.7
    assert child.card.ancestors == [trained.id]
    assert "Phantoms" in child.card.credits


@pytest.mark.slow
def test_colour_and_labels_that_keep_to_one_side(tmp_path, small_input):
    random = np.random.default_rng(0)
    for number in range(24):
        labels = np.zeros((96, 96), np.uint8)
        for label, left in ((10, 8), (20, 56)):
            top = random.integers(10, 50)
            labels[top : top + 34, left : left + 30] = label
        picture = random.integers(60, size=(96, 96, 3), dtype=np.uint8)
        picture[..., 0] += np.uint8(150) * (labels == 10)
        picture[..., 2] += np.uint8(150) * (labels == 20)
        save(tmp_path / f"data/images/{number}.png", picture)
        save(tmp_path / f"data/masks/{number}.png", labels)
    model = medquorum.train(tmp_path / "data", tmp_path / "two.mqm", steps=70)
    assert model.card.labels == ["10", "20"]
    assert (model.card.steps[0].channels, model.card.steps[2].second_view) == (3, "shift")
    assert min(model.card.held_out.scores[f"dice {n}"].mean for n in (10, 20)) > 0.7


@pytest.mark.slow
def test_a_label_that_is_not_there_is_not_outlined(tmp_path, small_input):
    for number in range(60):
        picture, mask = case(number)
        label = 1 + number % 2
        save(
            tmp_path / f"data/{number}.png",
            np.where(mask, 255 * (label - 1), picture).astype(np.uint8),
        )
        save(tmp_path / f"data/{number}_mask.png", mask // 255 * label)
    scores = medquorum.train(tmp_path / "data", tmp_path / "m.mqm", steps=100).card.held_out.scores
    assert scores["dice"].mean > 0.7
    assert scores["dice 1"].n + scores["dice 2"].n == scores["dice"].n


@pytest.mark.slow
def test_bfloat16_trains_too(tiny, tmp_path, monkeypatch):
    chosen = replace(hardware.choose_hardware("cpu"), numbers=torch.bfloat16)
    monkeypatch.setattr("medquorum.workflows.train.choose_hardware", lambda device: chosen)
    card = medquorum.train(tiny, tmp_path / "half.mqm", steps=1).card
    assert card.cost.precision == "bfloat16"
    assert 0 < card.run.curves[0].loss < 5


def test_no_path_name_or_patient_reaches_the_file(tmp_path):
    folder = tmp_path / "Ward-Zebra"
    rows = ["file,patient,clinic"]
    for number in range(12):
        save(folder / f"Quokka{number}.png", case(number)[0])
        save(folder / f"Quokka{number}_mask.png", case(number)[1])
        rows.append(f"Quokka{number},MRN-4711{number},Narwhal")
    (folder / "Ocelot.csv").write_text("\n".join(rows))
    model = medquorum.train(folder, tmp_path / "Pangolin.mqm", steps=1, where={"clinic": "Narwhal"})
    data = model.path.read_bytes().lower()
    private = ["zebra", "quokka", "mrn-4711", "narwhal", "ocelot", "pangolin", "site-packages"]
    private += [str(tmp_path.parent), "pyramid.py", "medquorum/training", "medquorum.training"]
    assert [word for word in private if word.lower().encode() in data] == []


@pytest.mark.slow
def test_an_unreadable_picture_is_named_and_the_rest_train(tiny, tmp_path):
    (tiny / "images/scan001.png").write_bytes(b"")
    done = cli("train", tiny, "-o", tmp_path / "m.mqm", "--minutes", 0.01, "--json")
    assert done.returncode == 1
    assert done.stderr.count("scan001.png") == 1
    assert "budget was too short" in done.stderr
    assert sum(c["cases"] for c in json.loads(done.stdout)["card"]["counts"].values()) == 15


def emptied(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def with_a_misfit(folder):
    save(folder / "masks/scan002.png", np.zeros((50, 60), np.uint8))


def with_three_cases(folder):
    for file in folder.glob("*/*.png"):
        if file.stem > "scan002":
            file.unlink()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (emptied, "holds no"),
        (with_a_misfit, r"scan002.png is 60×50, but its image .* is 240×200"),
        (with_three_cases, "too few cases"),
        (lambda folder: shutil.rmtree(folder / "masks"), "no scans with masks"),
    ],
)
def test_a_folder_that_cannot_be_trained_on(tiny, tmp_path, spoil, message):
    spoil(tiny)
    with pytest.raises(MedquorumError, match=message):
        medquorum.train(tiny, tmp_path / "panel" / "m.mqm", steps=1)
    assert not (tmp_path / "panel").exists()


@pytest.mark.slow
def test_with_no_network_the_encoder_can_come_from_a_file(trained, tiny, tmp_path):
    code = "from medquorum.cli import main; main()"
    arguments = ["train", tiny, "-o", tmp_path / "m.mqm", "--steps", 1]
    # A port of our own on which nothing listens stands for the missing network.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cut_off = {
            "HF_HOME": str(tmp_path / "hub"),
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
        }
        refused = python(code, *arguments, **cut_off)
        assert refused.returncode == 2
        assert "--encoder FILE" in refused.stderr.splitlines()[-1]
        file = RECIPES["quick"].encoder._download(medquorum.Progress())
        assert python(code, *arguments, "--encoder", file, **cut_off).returncode == 0


def test_another_file_is_not_taken_for_the_encoder(tiny, tmp_path):
    with pytest.raises(MedquorumError, match="is not the encoder"):
        medquorum.train(tiny, tmp_path / "m.mqm", encoder=tiny / "cases.csv")
