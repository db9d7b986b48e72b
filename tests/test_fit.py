import json
import shutil

import numpy as np
import pytest
from helpers import cli, dark_box, darkness, graph, save, write_model

import medquorum
from medquorum import MedquorumError, RefusedModelError
from medquorum.models.steps import Classify, Prepare


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    """Dark boxes anywhere on a light ground. Every fourth picture is normal, with a faint one."""
    folder, random = tmp_path_factory.mktemp("boxes"), np.random.default_rng(0)
    for number in range(48):
        top, left = random.integers(40, size=2)
        picture = random.integers(200, 240, (64, 64), dtype=np.uint8)
        mask = np.zeros_like(picture)
        picture[top : top + 20, left : left + 20] = 10 if number % 4 else 90
        mask[top : top + 20, left : left + 20] = 255 * bool(number % 4)
        save(folder / f"{number}.png", picture)
        save(folder / f"{number}_mask.png", mask)
    return folder


def backwards(level):
    """It outlines what is light."""
    body = f"""
        level = Constant <value = float {{{level}}}> ()
        light = Greater(x, level)
        outline = Cast <to = 1> (light)
    """
    return graph(body)


def test_members_with_wrong_labels_end_up_with_no_say(boxes, tmp_path):
    write_model(tmp_path / "good.mqm", darkness(0.2))
    for number, level in enumerate((0.5, 0.6)):
        write_model(tmp_path / f"wrong{number}.mqm", backwards(level))
    before = medquorum.load(tmp_path)
    assert medquorum.evaluate(boxes, before).scores["dice"]["mean"] < 0.1

    done = cli("panel", "fit", boxes, "-m", tmp_path, "--json")
    fitting = json.loads(done.stdout)
    assert [member["weight"] for member in fitting["members"]] == [1, 0, 0]
    assert fitting["members"][1]["adds"]["high"] < 0
    after = medquorum.evaluate(boxes, tmp_path)
    assert after.scores["dice"]["mean"] > 0.95
    assert after.left_out_as_used == fitting["cases"] and "wrong0 has no vote" in after.notes[0]
    assert medquorum.load(tmp_path).id != before.id

    write_model(tmp_path / "late.mqm", darkness(0.25))
    grown = medquorum.load(tmp_path)
    assert len(grown.members) == 2 and "Run it again" in grown.notes[-1]
    (tmp_path / "fit.json").write_text("[]")
    with pytest.raises(MedquorumError, match="json is damaged"):
        medquorum.load(tmp_path)


def test_a_gate_that_turns_down_every_lesion_is_moved(boxes, tmp_path):
    write_model(tmp_path / "shy.mqm", darkness(0.2, presence=-3), say=1)
    assert not medquorum.load(tmp_path).predict(dark_box()).mask.labels.any()
    assert medquorum.panel_fit(tmp_path, boxes).thresholds.lean == 4
    assert medquorum.load(tmp_path).predict(dark_box()).mask.labels.any()


def test_nothing_is_stored_if_no_member_is_of_use(boxes, tmp_path):
    write_model(tmp_path / "wrong.mqm", backwards(0.5))
    with pytest.raises(MedquorumError, match="better than chance"):
        medquorum.panel_fit(tmp_path, boxes)
    assert not (tmp_path / "fit.json").exists()


def test_a_model_votes_once_and_gives_way_to_a_successor_that_is_of_use(boxes, tmp_path):
    def voters():
        return [member.name for member in medquorum.load(tmp_path).members]

    parent = medquorum.describe(write_model(tmp_path / "a.mqm", darkness(0.2))).id
    write_model(tmp_path / "b.mqm", darkness(0.2), credits=["The same, signed anew"])
    assert voters() == ["a"]
    write_model(tmp_path / "child.mqm", backwards(0.5), ancestors=[parent])
    assert voters() == ["child"]
    medquorum.panel_fit(tmp_path, boxes)
    assert voters() == ["a"]


def test_removing_a_signer_takes_their_votes_and_says_so(tmp_path, new_home):
    new_home("there")
    theirs, key = write_model(tmp_path / "panel/theirs.mqm", darkness(0.3)), medquorum.own_key()
    new_home("here")
    write_model(tmp_path / "panel/ours.mqm")
    with pytest.raises(RefusedModelError, match="unknown"):
        medquorum.load(tmp_path / "panel")
    medquorum.trust(key, "North")
    assert len(medquorum.load(tmp_path / "panel").members) == 2
    medquorum.distrust("North")
    scan = save(tmp_path / "scan.png", dark_box())
    done = cli("predict", scan, "-m", tmp_path / "panel", "-o", tmp_path / "out")
    assert done.returncode == 0 and "theirs has no vote" in done.stderr and "North" in done.stderr
    with pytest.raises(RefusedModelError, match="no longer trust"):
        medquorum.load(theirs)


def by_shade(path, gain, level):
    """The second class is for pictures lighter than `level`, or darker if `gain` is below 0."""
    body = f"""
        level = Constant <value = float {{{level}}}> ()
        gains = Constant <value = float[1,2,1,1] {{0.0, {gain}}}> ()
        mean = GlobalAveragePool(x)
        above = Sub(mean, level)
        evidence = Mul(above, gains)
        scores = Flatten(evidence)
    """
    network = graph(body, "float[N,2] scores, float[N,2,1,1] evidence")
    even = [0.5, 0.5]
    last = Classify(graph="network.onnx", sharpness=1, priors=even, cutoffs=even)
    steps = [Prepare(size=32, channels=1), last]
    return write_model(path, network, task="classify", labels=["benign", "malignant"], steps=steps)


def test_classifiers_are_weighed_and_their_cut_off_is_set(tmp_path):
    random, data, panel = np.random.default_rng(0), tmp_path / "data", tmp_path / "panel"
    for number in range(90):
        name, shade = ("malignant", 130) if number % 2 else ("benign", 80)
        save(data / name / f"{number}.png", random.integers(shade, shade + 40, (32, 32), np.uint8))
    good = by_shade(panel / "too-keen.mqm", 8.0, 0.3)
    wrong = by_shade(panel / "wrong.mqm", -30.0, 0.5)
    fitting = medquorum.panel_fit(panel, data)
    assert [member.weight for member in fitting.members] == [1, 0]
    evaluation = medquorum.evaluate(data, panel, tmp_path / "out", against=good, share=True)
    assert evaluation.scores["balanced_accuracy"]["mean"] == 1
    assert evaluation.against.differences["balanced_accuracy"]["mean"] == 0.5
    assert evaluation.against.differences["auc"]["mean"] == 0
    assert medquorum.report(tmp_path / "out").overall.scores["sensitivity"]["mean"] == 1
    shutil.copy(wrong, panel / "again.mqm")
    assert len(medquorum.load(panel).members) == 1
