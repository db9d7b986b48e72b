import itertools
import shutil

import cv2
import nibabel
import numpy as np
import pytest
import SimpleITK
from helpers import case, cli, dice, kinds, save, write_model
from makers import AFFINE, SHAPE, chest, instance, nifti, saved, series, slices, zipped
from scipy import ndimage

import medquorum
from medquorum import Mask, MedquorumError
from medquorum.metrics.scoring import score_case
from medquorum.scans.grid import Grid
from medquorum.scans.scan import UNLABELLED

VOXELS, LABELS = chest(50)
FLIP = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, SHAPE[0] - 1], [0, 0, 0, 1]])


def canonical(file):
    """By nibabel, as slices × rows × columns towards head, back and left."""
    image = nibabel.as_closest_canonical(nibabel.load(file))
    return np.asarray(image.dataobj).T[:, ::-1, ::-1], image.affine


def test_a_volume_model_learns_left_from_right_and_says_what_it_takes(lung_model):
    card = lung_model.card
    assert (card.modality, card.units, card.labels) == ("CT", "HU", ["right", "left"])
    assert (card.held_out.split_by, card.held_out.distance_unit) == ("patient", "mm")
    assert min(card.held_out.scores[f"dice {side}"].mean for side in card.labels) > 0.85


def test_all_48_orientations_and_shuffled_dicom_give_one_mask(lung_model, tmp_path):
    image = nibabel.load(nifti(tmp_path / "plain.nii", VOXELS))
    ways = itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    (tmp_path / "in").mkdir()
    for number, (order, signs) in enumerate(ways):
        turned = image.as_reoriented(np.column_stack([order, signs]))
        turned.to_filename(tmp_path / "in" / f"{number}.nii.gz")
        if number % 7 == 0:
            affine = np.diag([-1, -1, 1, 1]) @ turned.affine
            series(tmp_path / "in" / f"d{number}", slices(np.asarray(turned.dataobj).T, affine))
    rows = medquorum.predict(tmp_path / "in", lung_model, tmp_path / "out").rows
    assert len(rows) == 55

    first, affine = canonical(tmp_path / "out" / rows[0]["mask"])
    assert dice(first == 1, LABELS == 1) > 0.85
    for row in rows:
        mask, own = canonical(tmp_path / "out" / row["mask"])
        assert np.array_equal(mask, first) and np.allclose(own, affine, atol=1e-3)
        assert row["volume_ml"] == pytest.approx(np.count_nonzero(first) * 0.36, rel=1e-3)
        if row["input"].endswith(".nii.gz"):
            written, given = (
                nibabel.load(f) for f in (tmp_path / "out" / row["mask"], row["input"])
            )
            assert written.shape == given.shape and np.allclose(written.affine, given.affine)


@pytest.mark.parametrize("zoom", [(3, 1, 1), (1, 2.5, 2), (0.5, 1, 1)])
def test_other_spacings_give_the_same_anatomy(lung_model, tmp_path, zoom):
    voxels, labels = (
        ndimage.zoom(volume, zoom, order=order, grid_mode=True, mode="nearest")
        for volume, order in ((VOXELS, 1), (LABELS, 0))
    )
    file = nifti(tmp_path / "a.nii", voxels, AFFINE / [*zoom[::-1], 1])
    assert dice(medquorum.load(lung_model).predict(file).mask.labels == 2, labels == 2) > 0.85


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.nii", "A.NII.GZ"])
def test_every_volume_format_is_the_same_scan_also_in_a_zip(tmp_path, name):
    turned = AFFINE @ np.diag([-1, 1, 1, 1])
    reference = nifti(tmp_path / "reference.nii", VOXELS[..., ::-1], turned)
    file = tmp_path / "own" / name
    file.parent.mkdir()
    SimpleITK.WriteImage(SimpleITK.ReadImage(reference), file.with_name(name.lower()))
    file.with_name(name.lower()).rename(file)
    for scan in map(medquorum.read, (file, zipped(tmp_path / "a.zip", file.parent))):
        assert np.array_equal(scan.grid.upright.apply(scan.pixels[..., 0]), VOXELS)
        assert np.allclose(scan.grid.placement.affine, turned[:, [2, 1, 0, 3]], atol=1e-3)
        assert scan.units == "HU"


def test_saved_masks_score_as_the_model_does(lung_model, tmp_path):
    nifti(tmp_path / "data" / "new.nii.gz", VOXELS)
    nifti(tmp_path / "data" / "new_seg.nii.gz", LABELS)
    assert len(medquorum.predict(tmp_path / "data", lung_model, tmp_path / "out").rows) == 1
    names = {"label_map": {1: "right", 2: "left"}}
    direct = medquorum.evaluate(tmp_path / "data", lung_model, tmp_path / "report", **names)
    saved_masks = medquorum.evaluate(tmp_path / "data", predictions=tmp_path / "out", **names)
    assert direct.scores == saved_masks.scores
    left = medquorum.evaluate(
        tmp_path / "data", predictions=tmp_path / "out", labels="left", **names
    )
    assert left.scores["dice"] == direct.scores["dice left"]
    assert (tmp_path / "report" / "report.html").read_text().count("image/jpeg") == 2


def test_scans_that_a_model_is_not_for_are_refused(lung_model, tmp_path):
    picture, trained = case(0)[0], write_model(tmp_path / "site.mqm", modality="US")
    for model, file, reason in [
        (trained, series(tmp_path / "ct", slices(VOXELS)), "is CT, but the model site is for US"),
        (trained, nifti(tmp_path / "ct.nii", VOXELS), "is CT, but"),
        (trained, saved(tmp_path / "x.dcm", instance(picture, Modality="CR")), "is DX, but"),
        (write_model(tmp_path / "m.mqm"), tmp_path / "ct", "is for pictures"),
        (lung_model, save(tmp_path / "shot.png", picture), "in Hounsfield units"),
        (lung_model, series(tmp_path / "mr", slices(VOXELS, Modality="MR")), "is MR, but"),
        (lung_model, nifti(tmp_path / "8bit.nii", (VOXELS // 8 + 140).astype(np.uint8)), "in HU"),
        (lung_model, nifti(tmp_path / "stored.nii", VOXELS + 1100), "in HU"),
    ]:
        with pytest.raises(MedquorumError, match=reason):
            medquorum.load(model).predict(file, force=True)
    told = medquorum.predict(tmp_path / "8bit.nii", lung_model, tmp_path / "out", modality="CT")
    assert told.failed


@pytest.mark.slow
def test_the_papers_recipe_and_further_training_work_on_volumes(
    lung_model, chests, tmp_path, small_batches
):
    names = "1=right,2=left"
    unet = medquorum.train(chests, tmp_path / "u.mqm", recipe="unet", steps=1, label_map=names)
    child = medquorum.train(
        chests, tmp_path / "c.mqm", start_from=lung_model, steps=1, label_map=names
    )
    assert child.card.steps == lung_model.card.steps
    result = medquorum.load([unet, child], "mean").predict(nifti(tmp_path / "a.nii", VOXELS))
    assert dice(result.mask.labels == 1, LABELS == 1) > 0.8
    assert result.agreement_map().shape == SHAPE


@pytest.mark.slow
def test_sequences_on_different_grids_train_and_predict_as_one_scan(tmp_path):
    for seed in range(7):
        voxels, labels = chest(seed)
        folder = tmp_path / "data" / f"BraTS_{seed:03}"
        # Only the second sequence shows the label.
        nifti(
            folder / f"{folder.name}_flair.nii.gz",
            (voxels + 1100 + 860 * (labels > 0)) * np.float32(1 + seed),
        )
        nifti(
            folder / f"{folder.name}_t2.nii.gz",
            (labels == 1)[::-1] * np.float32(seed + 1),
            AFFINE @ FLIP,
        )
        nifti(folder / f"{folder.name}_seg.nii.gz", (labels == 1).astype(np.uint8))
    model = medquorum.train(tmp_path / "data", tmp_path / "m.mqm", steps=50, modality="MRI")
    assert (model.card.sequences, model.card.modality, model.card.units) == (
        ["flair", "t2"],
        "MR",
        None,
    )
    assert model.card.held_out.scores["dice"].mean > 0.8
    assert [row["mask"] for row in medquorum.predict(folder, model, tmp_path / "out").rows] == [
        "BraTS_006.mask.nii.gz"
    ]
    alone = medquorum.predict(folder / "BraTS_006_t2.nii.gz", model, tmp_path / "out")
    assert "is for flair, t2" in alone.failed[0]["message"]
    with pytest.raises(MedquorumError, match="is CT"):
        medquorum.load(model).predict(nifti(tmp_path / "ct.nii", VOXELS))


@pytest.mark.slow
def test_undrawn_slices_stop_training_until_declared_and_are_then_not_learnt(chests, tmp_path):
    shutil.copytree(chests / "images", tmp_path / "data" / "images")
    for seed in range(8):
        labels = np.zeros(SHAPE, np.uint8)
        labels[seed % 3 :: 3] = chest(seed)[1][seed % 3 :: 3] > 0
        nifti(tmp_path / "data" / "masks" / f"c{seed}.nii.gz", labels)
    stopped = cli("train", tmp_path / "data", "-o", tmp_path / "m.mqm")
    assert stopped.returncode == 2 and "--undrawn unlabelled" in stopped.stderr
    assert not kinds(medquorum.inspect(tmp_path / "data", undrawn="empty"))

    model = medquorum.train(tmp_path / "data", tmp_path / "m.mqm", steps=60, undrawn="unlabelled")
    assert model.card.held_out.scores["dice"].mean > 0.8
    found = medquorum.load(model).predict(nifti(tmp_path / "a.nii", VOXELS)).mask.labels
    assert dice(found[4:11] > 0, LABELS[4:11] > 0) > 0.8


def test_unlabelled_slices_count_for_nothing_in_scores():
    grid, lungs = Grid(SHAPE, (10, 6, 6)), (LABELS > 0).astype(np.uint8)
    truth, answer = lungs.copy(), lungs.copy()
    truth[::2], answer[::2] = UNLABELLED, 1
    score = score_case(Mask(truth, grid), Mask(answer, grid), ["lung"], in_mm=True)
    assert (score.values["dice"], score.values["hausdorff"], score.lesions) == (1, 0, 2)


@pytest.mark.slow
def test_lesions_that_shrinking_would_lose_are_learnt_in_tiles(tmp_path):
    for seed in range(12):
        random, mask = np.random.default_rng(seed), np.zeros((480, 640), np.uint8)
        for centre in random.integers(20, (620, 460), (5, 2)).tolist():
            cv2.circle(mask, centre, 5, 255, -1)
        picture = (random.normal(80, 12, mask.shape) + mask * 0.5).clip(0, 255).astype(np.uint8)
        save(tmp_path / "data" / f"{seed}.png", picture)
        save(tmp_path / "data" / f"{seed}_mask.png", mask)
    card = medquorum.train(tmp_path / "data", tmp_path / "m.mqm", steps=110).card
    assert [step.step for step in card.steps] == ["prepare", "tiles"]
    assert card.held_out.scores["dice"].mean > 0.6
    assert card.held_out.scores["lesions_missed"].mean < 0.2
