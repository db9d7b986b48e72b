"""Working together by files: merging, going on from a model, and the study's results."""

import json
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
from helpers import DATA, ROOT, darkness, needs_data, write_model

import medquorum
from medquorum import MedquorumError
from medquorum.cli import app
from medquorum.datasets.phantoms import Scanner, write_site
from medquorum.metrics.statistics import combined, mean_of
from medquorum.models.model import open_weights
from medquorum.models.steps import Gate
from medquorum.training.export import weights_in


def test_the_manuals_study_runs_in_three_homes(
    tmp_path, new_home, monkeypatch, capsys, small_input
):
    exchange = tmp_path / "exchange"
    exchange.mkdir()
    for seed, name in enumerate(("north", "south", "west")):
        scanner = Scanner((96, 96), normal_share=0.4 * (name == "north"))
        (write_site(tmp_path / name / "scans", 54, scanner, seed) / "cases.csv").unlink()
        (tmp_path / name / "exchange").symlink_to(exchange)

    page = (ROOT / "docs/study.md").read_text()
    for name, line in re.findall(r"^(\w+)\$ (.*)$", page, re.MULTILINE):
        new_home(f"{name}-home")
        monkeypatch.chdir(tmp_path / name)
        steps = 50 if "-o exchange/start" in line else 4
        line = re.sub(r"\$\(cat (\S+)\)", lambda m: (tmp_path / m[1]).read_text().strip(), line)
        line, _, target = line.replace("--minutes 3", f"--steps {steps}").partition(" > ")
        words = shlex.split(line)
        if words[0] == "cp":
            shutil.copy(*words[1:])
            continue
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as ended:
            app.run()
        printed = capsys.readouterr()
        assert not ended.value.code, (line, printed.err)
        if target:
            (tmp_path / target).write_text(printed.out)

    study = json.loads((tmp_path / "north/study/report.json").read_text())
    assert [site["name"] for site in study["sites"]] == ["North", "South", "West"]
    assert study["overall"]["cases"] == sum(site["cases"] for site in study["sites"]) < 36
    assert study["overall"]["scores"]["dice"]["mean"] > 0.5

    new_home("south-home")
    members = [open_weights(file) for file in sorted((exchange / "round1").iterdir())]
    average = open_weights(exchange / "round1.mqm")
    cases = [member.card.counts["train"].cases for member in members]
    for name in ("outline.bias", "merge.0.0.1.running_mean"):
        own = [weights_in(member.graph)[name].numpy() for member in members]
        assert np.ptp(own, axis=0).max() > 0
        assert weights_in(average.graph)[name].numpy() == pytest.approx(np.average(own, 0, cases))
    # South has no normal scans, and keeps what North knew of them.
    assert (
        members[1].card.step(Gate).say == open_weights(exchange / "start.mqm").card.step(Gate).say
    )
    merged = medquorum.describe(tmp_path / "south/merged.mqm").card
    assert merged.teachers and set(merged.teachers) <= {member.id for member in members}
    assert merged.against_teachers["dice"].mean > 0.6


def test_a_pupil_learns_from_any_network_and_carries_its_credits(site, tmp_path):
    unlabelled = shutil.copytree(site / "images", tmp_path / "scans")
    shutil.copy(site / "cases.csv", unlabelled)
    teachers = [
        write_model(tmp_path / f"{n}.mqm", darkness(level), credits=[f"Site {n}"])
        for n, level in enumerate((0.16, 0.2))
    ]
    pupil = medquorum.merge(teachers, tmp_path / "one.mqm", images=unlabelled, steps=2)
    assert pupil.card.teachers == [medquorum.describe(each).id for each in teachers]
    assert {"Site 0", "Site 1"} <= set(pupil.card.credits)
    assert pupil.card.held_out is None
    assert medquorum.evaluate(site, pupil).left_out_as_used == pupil.card.counts["train"].cases
    assert [member.name for member in medquorum.load([*teachers, pupil]).members] == ["one"]


def test_only_models_from_one_start_are_averaged(tmp_path):
    one, other = (write_model(tmp_path / f"{n}.mqm", darkness(n / 5)) for n in (1, 2))
    with pytest.raises(MedquorumError, match="share no starting point"):
        medquorum.merge([one, other], tmp_path / "mean.mqm", average=True)
    with pytest.raises(MedquorumError, match="either --images"):
        medquorum.merge([one, other], tmp_path / "mean.mqm")
    with pytest.raises(MedquorumError, match="another name"):
        medquorum.merge([one, other], one, average=True)
    assert not (tmp_path / "mean.mqm").exists()


@pytest.fixture(scope="module")
def tabled(tmp_path_factory):
    folder = write_site(
        tmp_path_factory.mktemp("secret-ward"), 48, Scanner((64, 64), normal_share=0.15), seed=5
    )
    scanners = ["old"] * 20 + ["NEW"] * 8 + ["new "] * 7 + ["loan"] * 11 + ["rare"] * 2
    rows = [f"scan{n:03}.png;mrn{n}77;{scanner};{30 + n}" for n, scanner in enumerate(scanners)]
    (folder / "cases.csv").write_text("\n".join(["image;patient;Scanner;Age", *rows]))
    return folder


def test_differences_and_subgroups_are_those_of_the_cases(tabled, tmp_path):
    good, poor = (write_model(tmp_path / f"{n}.mqm", darkness(n)) for n in (0.18, 0.6))
    medquorum.predict(tabled / "images", poor, tmp_path / "masks")
    theirs = medquorum.evaluate(tabled, poor)
    for rival in (poor, tmp_path / "masks"):
        ours = medquorum.evaluate(tabled, good, against=rival, by=["scanner", "age"])
        pairs = [(a, b) for a, b in zip(ours.rows, theirs.rows, strict=True) if "dice" in a]
        gap = ours.against.differences["dice"]
        assert gap["mean"] == pytest.approx(np.mean([a["dice"] - b["dice"] for a, b in pairs]))
        assert gap["low"] > 0 and ours.against.verdict().startswith("Better")
    sizes = {each.value: each.cases for each in ours.subgroups}
    assert sizes["NEW"] == 15 and sizes["40 to under 50"] == 10 and len(sizes) == 9
    old = next(each for each in ours.subgroups if each.value == "old").scores["dice"]["mean"]
    assert old == pytest.approx(np.mean([row["dice"] for row in ours.rows[:20] if "dice" in row]))
    with pytest.raises(MedquorumError, match="Its columns are"):
        medquorum.evaluate(tabled, good, by="ward")


def test_a_summary_names_nothing_and_cannot_be_changed(tabled, tmp_path, new_home):
    new_home("there")
    model = write_model(tmp_path / "dr-private.mqm", darkness(0.18))
    medquorum.evaluate(tabled, model, tmp_path / "out", by="scanner", share=True)
    file, key = tmp_path / "out/summary.json", medquorum.own_key()
    text = file.read_text()
    assert not re.search("scan0|mrn|secret-ward|dr-private|rare|loan", text)
    shared = json.loads(text)["summary"]
    assert [each["value"] for each in shared["subgroups"]] == ["NEW", "old"]
    # Each has too few normal cases, which together are enough.
    assert "false_alarms" in shared["scores"]
    assert not any("false_alarms" in each["scores"] for each in shared["subgroups"])

    new_home("here")
    with pytest.raises(MedquorumError, match="not trusted"):
        medquorum.report(file)
    medquorum.trust(key, "<b>=There")
    file.write_text(text.replace("\n", "\r\n"))
    assert medquorum.report(file, tmp_path / "study").sites[0].cases == 48
    assert "<b>=There" not in (tmp_path / "study/report.html").read_text()
    with pytest.raises(MedquorumError, match="count twice"):
        medquorum.report([file, file])
    file.write_text(text.replace('"cases": 48', '"cases": 480'))
    with pytest.raises(MedquorumError, match="changed after signing"):
        medquorum.report(file)


def test_sites_combine_as_their_pooled_cases_would():
    random = np.random.default_rng(0)
    sites = [random.beta(8, 2, size).tolist() for size in (40, 150, 90)]
    estimates = [mean_of(own, range(len(own))) for own in sites]
    pooled = mean_of([value for own in sites for value in own], range(280))
    assert combined(estimates, [40, 150, 90]) == pytest.approx(pooled, abs=0.002)


@needs_data
def test_the_ultrasound_starter_knows_its_pictures_at_their_published_size():
    evaluation = medquorum.evaluate(DATA / "formats/ultrasound-png", "breast-ultrasound")
    assert (evaluation.left_out_as_used, evaluation.cases, evaluation.overlap) == (3, 2, "none")
    assert "BUSI, BUS-BRA" in evaluation.caveats()[0]
    assert medquorum.describe("breast-ultrasound").path.stat().st_size < 8e6
