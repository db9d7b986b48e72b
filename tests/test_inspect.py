import json

import cv2
import numpy as np
import pytest
from helpers import DATA, case, cli, dice, kinds, needs_data, save
from makers import chest, instance, nifti, saved

import medquorum
from medquorum import MedquorumError
from medquorum.models.looks import Looks, unlike


def test_the_command_lists_what_is_wrong_and_draws_a_sheet(tmp_path):
    data = tmp_path / "data"
    for seed in range(9):
        save(data / "benign" / f"{seed}.png", case(seed)[0])
        save(data / "benign" / f"{seed}_mask.png", case(seed)[1] * (seed != 1))
    (data / "benign" / "2_mask.png").unlink()
    save(data / "malignant" / "<b>.png", case(0)[0][5:])
    save(data / "malignant" / "<b>_mask.png", case(0)[1][5:])
    done = cli("inspect", data, "--json", "-o", tmp_path / "sheet")
    found = json.loads(done.stdout)

    assert done.returncode == 1
    assert (found["task"], found["cases"], found["patients"]) == ("segment", 8, None)
    assert found["classes"] == {"benign": 7, "malignant": 1}
    assert found["duplicate_groups"] == [["benign/0.png", "malignant/<b>.png"]]
    assert {problem["kind"] for problem in found["problems"]} == {
        *("missing mask", "empty mask", "copies", "copies under two classes", "class imbalance")
    }
    page = (tmp_path / "sheet" / "inspect.html").read_text()
    assert "<b>.png" not in page and "&lt;b&gt;.png" in page
    assert page.count("image/jpeg") == 10
    assert "split by picture" in cli("inspect", data).stdout


def test_a_sheet_does_not_replace_the_users_page(site, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(MedquorumError, match="not ours"):
        medquorum.inspect(site, tmp_path / "mine.html")
    assert cli("inspect", site).returncode == 0


def with_doppler(picture):
    return cv2.circle(np.dstack([picture] * 3), (90, 90), 9, (230, 30, 20), -1)


def with_text(picture):
    return cv2.putText(picture.copy(), "RT 10:00 + +", (20, 180), 0, 0.5, 255, 1)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (None, lambda picture: picture),
        ("scanner", lambda picture: picture),
        ("picture size", lambda picture: picture[:150]),
        ("colour overlay", with_doppler),
        ("text or calipers", with_text),
    ],
)
def test_what_goes_with_a_class_is_named(tmp_path, kind, change):
    for seed in range(24):
        ill = seed % 2
        picture = change(case(seed)[0]) if ill else case(seed)[0]
        scanner = "AB"[ill if kind == "scanner" else seed // 12]
        colours = "RGB" if picture.ndim == 3 else "MONOCHROME2"
        image = instance(picture, colours, PatientID=str(seed + 1), Manufacturer=scanner)
        saved(tmp_path / ("ill" if ill else "well") / f"{seed}.dcm", image)
    assert kinds(medquorum.inspect(tmp_path)) == ([f"class goes with {kind}"] if kind else [])


def test_training_stops_on_scans_of_two_kinds(tmp_path):
    for name, offset in (("ct", 0), ("mr", 1100)):
        nifti(tmp_path / f"{name}1.nii", chest(offset)[0] + offset)
        nifti(tmp_path / f"{name}1_mask.nii", chest(offset)[1])
    with pytest.raises(MedquorumError, match=r"ct1\.nii is a volume in HU"):
        medquorum.train(tmp_path, tmp_path / "m.mqm")


def test_marks_do_not_change_the_answer(trained):
    panel = medquorum.load(trained)
    for seed in range(8):
        picture, mask = case(seed, lesion=seed % 2 == 0)
        marked = with_text(picture)
        for place in ((70, 60), (130, 70)):
            cv2.drawMarker(marked, place, 255, cv2.MARKER_CROSS, 9)
        plain, found = (panel.predict(each).mask.labels > 0 for each in (picture, marked))
        assert dice(plain, found) > 0.9 if mask.any() else found.any() == plain.any()


def test_crop_hides_a_banner_and_the_mask_keeps_the_whole_frame(trained, tmp_path):
    picture = case(3)[0]
    file = save(tmp_path / "a.png", np.pad(picture, ((50, 0), (0, 60)), constant_values=255))
    panel = medquorum.load(trained)
    found = panel.predict(medquorum.read(file, crop="top=50, right=20%")).mask.labels
    assert np.array_equal(found, np.pad(panel.predict(picture).mask.labels, ((50, 0), (0, 60))))
    for crop, reason in (("50", "such as top=60"), ("top=300", "leaves nothing")):
        with pytest.raises(MedquorumError, match=reason):
            medquorum.read(file, crop=crop)


def test_a_grey_picture_is_unlike_stains_even_if_some_were_pale():
    wide = Looks(low=[0, 0.16, -9, 0, -9], high=[1, 1, 9, 1, 9])
    assert unlike(medquorum.Scan.from_array(case(0)[0]), [wide]) == "it has no colour"


def test_a_picture_of_another_kind_is_refused_unless_forced(trained, tmp_path):
    page = np.full((800, 600), 215, np.uint8)
    for row in range(60, 760, 28):
        cv2.putText(page, "The findings are as they were before.", (30, row), 0, 0.8, 30, 2)
    save(tmp_path / "in" / "page.png", page)
    grey = case(0)[0]
    save(
        tmp_path / "in" / "stain.png",
        np.dstack([255 - grey // 3, 220 - grey // 2, 240 - grey // 4]),
    )
    save(tmp_path / "in" / "tinted.png", (grey[..., None] * [1, 0.8, 0.5]).astype(np.uint8))

    def run(**options):
        return medquorum.predict(tmp_path / "in", trained, tmp_path / "out", **options).rows

    assert [row["status"] == "failed" for row in run()] == [True, True, False]
    assert "unlike the training images: it is in colour" in run()[1]["message"]
    assert [row["status"] for row in run(force=True)[:2]] == ["review", "review"]
    assert run()[0]["status"] == "failed"


@needs_data
def test_the_public_sets_are_understood():
    found = medquorum.inspect(DATA / "histology" / "breakhis-100x")
    assert (found.task, found.cases, found.patients) == ("classify", 422, 23)
    found = medquorum.inspect(DATA / "lung" / "lctsc")
    assert (found.patients, found.problems) == (6, [])
    found = medquorum.inspect(DATA / "formats" / "dicomdir" / "DICOMDIR")
    assert (found.task, found.patients) == (None, 2)
