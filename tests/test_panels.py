import json

import numpy as np
import pytest
from helpers import cli, dark_box, darkness, graph, write_model

import medquorum
from medquorum import MedquorumError
from medquorum.models.steps import Network, Prepare, Recognise, Witness

# Three bands, so that members with different levels outline one, two or all three.
BANDS = np.full((64, 64), 255, np.uint8)
BANDS[:16], BANDS[16:32], BANDS[32:48] = 0, 100, 170


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    return [
        write_model(folder / f"m{n}.mqm", darkness(level))
        for n, level in enumerate((0.2, 0.5, 0.8))
    ]


def rows_outlined(models, fusion=None):
    return medquorum.load(models, fusion).predict(BANDS).mask.labels.sum() / 64


@pytest.mark.parametrize("fusion", ["majority", "mean", "quorum"])
def test_two_of_three_carry_a_pixel(members, fusion):
    assert rows_outlined(members, fusion) == 32


def test_a_tied_vote_goes_to_background(members):
    assert rows_outlined([members[0], members[2]], "majority") == 16


def test_a_second_copy_of_a_member_has_no_vote(members):
    assert rows_outlined([members[0], members[2], members[2]], "majority") == 16


def test_members_that_never_saw_a_normal_scan_cannot_outvote_one_that_did(members, tmp_path):
    doubter = write_model(tmp_path / "doubter.mqm", darkness(0.5, presence=-5), say=1)
    assert rows_outlined([*members[1:], doubter], "majority") == 32
    assert rows_outlined([*members[1:], doubter]) == 0


def test_a_clear_lesion_to_the_others_overturns_only_a_close_call(tmp_path):
    steps = [
        Prepare(size=64, channels=1),
        Network(graph="network.onnx"),
        Witness(faint=5, typical=10),
    ]
    witness = write_model(tmp_path / "witness.mqm", darkness(presence=10), steps=steps)
    unsure, sure = (
        write_model(tmp_path / f"{n}.mqm", darkness(presence=n), say=1) for n in (-1, -5)
    )
    assert [rows_outlined(panel) for panel in ([unsure], [unsure, witness], [sure, witness])] == [
        0,
        32,
        0,
    ]


def test_a_member_counts_for_more_on_scans_like_its_own(members, tmp_path):
    def at_home_on(pictures):
        prepare = Prepare(size=64, channels=1)
        look = Recognise.of(prepare.pixels(medquorum.Scan.from_array(each)) for each in pictures)
        return write_model(
            tmp_path / "m.mqm", darkness(0.2), steps=[prepare, look, Network(graph="network.onnx")]
        )

    assert rows_outlined([*members[1:], at_home_on([BANDS] * 5)]) == 16
    assert rows_outlined([*members[1:], at_home_on([dark_box()] * 5)]) == 32


def test_members_of_different_sizes_fuse_on_the_scans_grid(members, tmp_path):
    larger = write_model(tmp_path / "larger.mqm", size=128)
    picture = dark_box((300, 500), np.s_[100:200, 150:350])
    result = medquorum.load([members[1], larger]).predict(picture)
    assert (result.mask.labels == (picture < 128)).mean() > 0.99


def test_disagreement_asks_for_review_and_shows_where(members):
    assert medquorum.load(members).predict(dark_box()).status == "ok"
    result = medquorum.load([members[0], members[2]]).predict(BANDS)
    assert result.status == "review"
    assert result.agreement_map()[[8, 24, 56], 30].tolist() == pytest.approx([255, 0, 255], abs=3)


@pytest.mark.parametrize(
    ("fields", "reason"), [({"labels": ["cyst"]}, "labels"), ({"task": "count"}, "task")]
)
def test_members_about_different_things_do_not_vote_together(members, tmp_path, fields, reason):
    odd = write_model(tmp_path / "odd.mqm", **fields)
    with pytest.raises(MedquorumError, match=reason):
        medquorum.load([members[0], odd])
    with pytest.raises(MedquorumError, match=reason):
        medquorum.panel_add(tmp_path / "panel", [members[0], odd])
    assert not (tmp_path / "panel").exists()


def test_adding_and_removing_lose_nothing(members, tmp_path):
    panel = tmp_path / "panel"
    namesake = write_model(tmp_path / "m0.mqm", darkness(0.5))
    assert cli("panel", "add", panel, members[0], namesake, members[0]).returncode == 0
    assert len(json.loads(cli("panel", "list", panel, "--json").stdout)["members"]) == 2
    assert cli("panel", "remove", panel, "m0").returncode == 0
    assert rows_outlined(panel) == 32
    assert (panel / "removed" / "m0.mqm").read_bytes() == members[0].read_bytes()


def test_one_broken_file_does_not_hide_the_members(members, tmp_path):
    medquorum.panel_add(tmp_path, members[0])
    (tmp_path / "broken.mqm").write_text("x")
    listing = cli("panel", "list", tmp_path)
    assert (listing.returncode, "m0" in listing.stdout, "broken.mqm" in listing.stderr) == (
        1,
        True,
        True,
    )


def two_labels(path, labels):
    """The first label is what is black, and the second what is white."""
    body = """
        half = Constant <value = float {0.9}> ()
        tenth = Constant <value = float {0.1}> ()
        black = Less(x, tenth)
        white = Greater(x, half)
        both = Concat <axis = 1> (black, white)
        outline = Cast <to = 1> (both)
    """
    return write_model(path, graph(body, "float[N,2,H,W] outline"), labels=labels)


def test_members_with_unnamed_labels_vote_together_only_with_a_map(tmp_path):
    named = two_labels(tmp_path / "south.mqm", ["Liver", "tumour"])
    unnamed = two_labels(tmp_path / "north.mqm", ["1", "2"])
    assert medquorum.load(unnamed).labels == ["1", "2"]
    with pytest.raises(MedquorumError, match="--label-map north:1=NAME"):
        medquorum.load([unnamed, two_labels(tmp_path / "west.mqm", ["1", "3"])])

    def outlined(label_map):
        panel = medquorum.load([named, unnamed], "majority", label_map=label_map)
        return panel.predict(BANDS).mask.labels[[8, 56], 0].tolist()

    assert outlined("north:1=liver,north:2=tumour") == [1, 2]
    assert outlined("north:2=liver,north:1=tumour") == [1, 1]
    assert outlined("1=organ,2=organ,liver=organ,tumour=organ") == [1, 1]
    assert outlined({1: "ignore", "liver": "ignore", 2: "tumour"}) == [0, 1]


def test_a_panel_folder_keeps_its_label_map(tmp_path):
    files = two_labels(tmp_path / "a.mqm", ["x", "y"]), two_labels(tmp_path / "b.mqm", ["1", "2"])
    panel = tmp_path / "panel"
    assert cli("panel", "add", panel, *files).returncode == 2
    assert cli("panel", "add", panel, *files, "--label-map", "b:1=x,b:2=y").returncode == 0
    (panel / "b.mqm").rename(panel / "renamed.mqm")
    assert medquorum.load(panel).predict(BANDS).labels_found() == ["x", "y"]
