import json
import os
import shutil
import subprocess

import cv2
import pytest
from helpers import case, cli, darkness, save, write_model

import medquorum
from medquorum import MedquorumError
from medquorum.datasets.phantoms import Scanner, write_site


def test_used_cases_are_left_out_and_the_rest_give_the_cards_score(trained, site):
    evaluation = medquorum.evaluate(site, trained)
    assert evaluation.cases == trained.card.counts["test"].cases
    assert evaluation.cases + evaluation.left_out_as_used == 80
    assert evaluation.overlap == "none"
    assert evaluation.scores["dice"] == pytest.approx(
        trained.card.held_out.scores["dice"].model_dump()
    )


def test_altered_copies_in_another_folder_are_left_out_too(trained, site, tmp_path):
    for file in site.glob("*/*.png"):
        altered = cv2.resize(cv2.imread(str(file), 0)[6:, 8:], (300, 250))
        suffix = ".jpg" if file.parent.name == "images" else ".png"
        save(tmp_path / file.parent.name / f"x{file.stem}{suffix}", altered)
    assert medquorum.evaluate(tmp_path, trained).cases == trained.card.counts["test"].cases


def test_an_ancestors_cases_are_left_out(trained, site, tmp_path):
    other = write_site(tmp_path / "other", 16, Scanner(), seed=9)
    child = medquorum.train(other, tmp_path / "child.mqm", start_from=trained, steps=1)
    assert medquorum.evaluate(site, child).cases == trained.card.counts["test"].cases


def test_without_a_record_the_overlap_is_unknown(trained, site, new_home, tmp_path):
    key = medquorum.own_key()
    new_home()
    medquorum.trust(key, "them")
    evaluation = medquorum.evaluate(site, trained, tmp_path / "report")
    assert (evaluation.overlap, evaluation.cases) == ("unknown", 80)
    assert "Overlap unknown" in (tmp_path / "report/report.html").read_text()


def test_saved_predictions_score_as_the_model_does(trained, outside, tmp_path):
    medquorum.predict(outside, trained, tmp_path)
    saved = medquorum.evaluate(outside, predictions=tmp_path)
    assert saved.scores == medquorum.evaluate(outside, trained).scores
    (tmp_path / "images/scan001.mask.png").unlink()
    assert [p.file for p in medquorum.evaluate(outside, predictions=tmp_path).problems] == [
        "images/scan001.png"
    ]


def test_the_report_in_a_browser(trained, tmp_path):
    name = "<img src=x onerror=document.write(6*7)>"
    for number in range(6):
        for suffix, pixels in zip(("", "_mask"), case(number, lesion=number > 0), strict=True):
            save(tmp_path / "data" / f"{name}{number}{suffix}.png", pixels)
    other = write_model(tmp_path / "$x^$.mqm", darkness(0.2))
    report = tmp_path / "report"
    done = cli(
        "evaluate", tmp_path / "data", "-m", trained.path, "-m", other, "-o", report, "--json"
    )
    assert json.loads(done.stdout) == json.loads((report / "report.json").read_text())
    assert len((report / "report-cases.csv").read_text().splitlines()) == 7

    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'browser'}"] + ["--no-sandbox"] * (os.geteuid() == 0)
    page = subprocess.run(
        [browser, *flags, (report / "report.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    for heading in ("The panel as members are added", "Worst cases", "Best cases", "$x^$"):
        assert heading in page
    assert "&lt;img src=x" in page
    assert page.count(' src="') == page.count(' src="data:') > 10


def test_a_report_does_not_replace_the_users_own_file(trained, outside, tmp_path):
    (tmp_path / "report.csv").write_text("mine")
    with pytest.raises(MedquorumError, match="another output folder"):
        medquorum.evaluate(outside, trained, tmp_path)


def test_results_written_into_the_dataset_do_not_change_it(outside, tmp_path):
    data = shutil.copytree(outside, tmp_path / "data")
    model = write_model(tmp_path / "poor.mqm", darkness(0.3))
    before = medquorum.evaluate(data, model, data / "report")
    medquorum.predict(data, model, data)
    assert medquorum.evaluate(data, model) == before


def test_patient_ids_from_another_folder_are_pointed_out(trained, outside, tmp_path):
    assert medquorum.evaluate(outside, trained).caveats() == []
    table = shutil.copytree(outside, tmp_path / "data") / "cases.csv"
    table.write_text(table.read_text().replace("P101-", "P100-"))
    evaluation = medquorum.evaluate(table.parent, trained)
    assert (evaluation.cases, evaluation.left_out_as_used) == (24, 0)
    assert "in another folder" in evaluation.caveats()[0]
