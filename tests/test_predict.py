import csv
import json
import resource

import numpy as np
import pytest
from helpers import case, cli, dark_box, darkness, save, write_model
from PIL import Image

import medquorum
from medquorum import MedquorumError


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "dark.mqm")


def table(folder):
    with (folder / "results.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_a_folder_is_mirrored_and_a_bad_file_fails_alone(model, tmp_path):
    for name in ("a/scan.png", "b/scan.png", "b/scan.jpg", "b/scan_mask.png", "a/.hidden.png"):
        save(tmp_path / "in" / name, dark_box())
    (tmp_path / "in/broken.png").write_text("not a picture")
    done = cli(
        "predict", "in", "-m", model, "-o", "out", "--pixel-size", 0.5, "--json", cwd=tmp_path
    )

    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1 and "broken.png" in done.stderr
    assert len(json.loads(done.stdout)["rows"]) == 4
    rows = table(tmp_path / "out")
    assert [row["mask"] for row in rows] == [
        "",
        "a/scan.mask.png",
        "b/scan.jpg.mask.png",
        "b/scan.png.mask.png",
    ]
    assert float(rows[1]["area_mm2"]) == pytest.approx(48 * 32 / 4, rel=0.03)
    mask = np.asarray(Image.open(tmp_path / "out/a/scan.mask.png"))
    assert (mask == (dark_box() < 128) * 255).mean() > 0.995
    assert Image.open(tmp_path / "out/a/scan.overlay.png").size == (128, 96)


def test_a_second_run_does_only_what_changed(model, tmp_path):
    scans, out = tmp_path / "in", tmp_path / "in" / "out"
    for name in "abc":
        save(scans / f"{name}.png", dark_box())
    assert medquorum.predict(scans, model, out).resumed == 0
    assert medquorum.predict(scans, model, out).resumed == 3

    save(scans / "a.png", np.full((96, 128), 255, np.uint8))
    (out / "b.overlay.png").unlink()
    assert medquorum.predict(scans, model, out).resumed == 1
    assert [row["label"] for row in table(out)] == ["none", "lesion", "lesion"]
    assert (
        medquorum.predict(scans, write_model(tmp_path / "m.mqm", darkness(0.2)), out).resumed == 0
    )


def test_a_file_that_a_power_cut_emptied_is_made_again(model, tmp_path):
    scan, out = save(tmp_path / "scan.png", dark_box()), tmp_path / "out"
    medquorum.predict(scan, model, out)
    (out / "scan.mask.png").write_bytes(b"")
    assert medquorum.predict(scan, model, out).resumed == 0
    assert [Image.open(file).size for file in out.glob("*mask*")] == [(128, 96)]


@pytest.mark.parametrize("change", ["model", "unreadable", "namesake"])
def test_a_mask_that_was_corrected_in_place_is_never_lost(model, tmp_path, change):
    scans, out = tmp_path / "in", tmp_path / "out"
    for name in "ab":
        save(scans / f"{name}.png", dark_box())
    medquorum.predict(scans, model, out)
    corrected = save(out / "a.mask.png", np.eye(96, 128, dtype=np.uint8)).read_bytes()
    assert medquorum.predict(scans, model, out).resumed == 2

    if change == "model":
        model = write_model(tmp_path / "m.mqm", darkness(0.2))
    elif change == "unreadable":
        (scans / "a.png").write_text("not a picture")
    else:
        save(scans / "a.jpg", dark_box())
    done = cli("predict", scans, "-m", model, "-o", out)
    assert "a-edited.mask.png" in done.stderr
    assert [file.read_bytes() for file in out.glob("*edited*")] == [corrected]
    assert "digest" not in table(out)[0]


def test_the_wrong_model_leaves_the_right_ones_results(model, tmp_path):
    scan, out = save(tmp_path / "scan.png", dark_box()), tmp_path / "out"
    medquorum.predict(scan, model, out)
    before = {file: file.read_bytes() for file in out.iterdir()}
    with pytest.raises(MedquorumError, match="another model's results"):
        medquorum.predict(scan, "lung-ct", out)
    assert {file: file.read_bytes() for file in out.iterdir()} == before


def test_an_input_has_one_row_as_its_namesake_comes_and_goes(model, tmp_path):
    scans, out = tmp_path / "in", tmp_path / "out"
    save(scans / "a.jpg", dark_box())
    medquorum.predict(scans, model, out)
    namesake = save(scans / "a.png", dark_box())
    medquorum.predict(scans, model, out)
    assert [row["mask"] for row in table(out)] == ["a.jpg.mask.png", "a.png.mask.png"]

    namesake.unlink()
    assert "1 row from earlier runs" in cli("predict", scans, "-m", model, "-o", out).stderr
    masks = ["a.mask.png", "a.png.mask.png"]
    assert [row["mask"] for row in table(out)] == masks
    assert sorted(file.name for file in out.glob("*.mask.png")) == masks


def test_an_interrupted_batch_resumes(model, tmp_path):
    class Interrupt(medquorum.Progress):
        def update(self, stage, fraction, seconds_left=None):
            if fraction >= 0.5:
                raise KeyboardInterrupt

    for number in range(20):
        save(tmp_path / "in" / f"{number}.png", dark_box())
    with pytest.raises(KeyboardInterrupt):
        medquorum.predict(tmp_path / "in", model, tmp_path / "out", progress=Interrupt())
    assert medquorum.predict(tmp_path / "in", model, tmp_path / "out").resumed == 10
    assert [row["status"] for row in table(tmp_path / "out")] == ["ok"] * 20


def test_files_that_predict_did_not_make_are_never_overwritten(model, tmp_path):
    scan, drawn = save(tmp_path / "scan.png", dark_box()), tmp_path / "scan.mask.png"
    drawn.write_text("the user's own")
    for _ in range(2):
        assert len(medquorum.predict(scan, model, tmp_path).failed) == 1
    assert drawn.read_text() == "the user's own"

    (tmp_path / "other").mkdir()
    (tmp_path / "other/results.csv").write_text("the user's own")
    with pytest.raises(MedquorumError, match="not made by predict"):
        medquorum.predict(scan, model, tmp_path / "other")


def test_a_file_name_cannot_become_a_formula(model, tmp_path):
    save(tmp_path / "=1+1.png", dark_box())
    assert cli("predict", "=1+1.png", "-m", model, "-o", "out", cwd=tmp_path).returncode == 0
    assert table(tmp_path / "out")[0]["input"] == "'=1+1.png"


def test_a_full_disk_gives_one_line_and_no_half_written_file(model, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(500, 500), dtype=np.uint8)
    medquorum.load(model)
    done = cli(
        *("predict", save(tmp_path / "scan.png", noise), "-m", model, "-o", tmp_path / "out"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "the disk is full" in done.stderr
    assert not list((tmp_path / "out").glob("*.partial"))
    assert not (tmp_path / "out/scan.overlay.png").exists()


@pytest.mark.parametrize("name", ["empty", "missing.png"])
def test_nothing_to_predict(model, tmp_path, name):
    (tmp_path / "empty").mkdir()
    done = cli("predict", name, "-m", model, "-o", "out", cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert name in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_scan_that_is_named_like_a_mask_is_predicted(model, tmp_path):
    for seed, name in enumerate(["p1.png", "p1_lesion.png", "for_segmentation/p2.png"]):
        save(tmp_path / "in" / name, case(seed)[0])
    save(tmp_path / "in/p1_tumor.png", case(0)[1])
    assert len(medquorum.predict(tmp_path / "in", model, tmp_path / "out").rows) == 3


def test_a_later_run_keeps_other_pictures_results_and_the_users_edits(model, tmp_path):
    first, second = (save(tmp_path / day / "scan.png", dark_box()) for day in ("mon", "tue"))
    out = tmp_path / "out"
    edited = medquorum.predict(first, model, out).table
    edited.write_text("my notes")
    medquorum.predict(second, model, out)
    assert medquorum.predict(second, model, out).resumed == 1
    assert [row["mask"] for row in table(out)] == ["scan.mask.png", "scan-2.mask.png"]
    assert [file.read_text() for file in out.glob("results-*")] == ["my notes"]
