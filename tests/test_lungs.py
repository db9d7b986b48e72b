import csv
import io

import nibabel
import numpy as np
import pytest
import SimpleITK
import torch
from helpers import DATA, case, cli, dark_box, darkness, dice, needs_data, python, save, write_model
from makers import AFFINE, chest, nifti, series, slices
from monai.metrics import compute_surface_dice
from scipy import ndimage
from torchvision.ops import roi_align

import medquorum
from medquorum import Mask, MedquorumError, Scan, starters
from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.lungs import holds_lungs
from medquorum.datasets.options import Choices
from medquorum.metrics.surface import surface_scores
from medquorum.models import archive
from medquorum.models.graph_rules import check_graph
from medquorum.models.opinion import Opinion, Planes
from medquorum.models.steps import Lungs, Network, Prepare, Refine
from medquorum.scans.grid import Grid, Placement
from medquorum.scans.mesh import mesh_of
from medquorum.scans.pieces import pieces_of
from medquorum.scans.sides import SIDES, by_side
from medquorum.training.lungs.refinements import REFINEMENTS
from medquorum.training.networks import mask_rcnn

VOXELS, LABELS = chest(50)
LUNG1 = DATA / "lung" / "lung1-002.zip"


def one_label(folder, count=1):
    for seed in range(60, 60 + count):
        voxels, labels = chest(seed)
        nifti(folder / "images" / f"p{seed}.nii.gz", voxels)
        nifti(folder / "masks" / f"p{seed}.nii.gz", (labels > 0).astype(np.uint8))
    return folder


def test_measurements_stand_beside_how_the_scan_was_made(threshold_model, tmp_path):
    voxels = VOXELS.copy()
    voxels[6][LABELS[6] == 2] = -990
    tags = {
        "ConvolutionKernel": ["Br59f", "3"],
        "ContrastBolusAgent": "=Iohexol",
        "SliceThickness": 12,
    }
    series(tmp_path / "ct", slices(voxels, **tags))
    out = tmp_path / "out"
    assert not cli(
        "predict", tmp_path / "ct", "-m", threshold_model.path, "-o", out, "--format", "cutout"
    ).returncode
    (row,) = csv.DictReader(io.StringIO((out / "results.csv").read_text()))
    mask, cutout = (
        np.asarray(nibabel.load(out / f"ct.{k}.nii.gz").dataobj).T for k in ("mask", "cutout")
    )
    assert np.array_equal(mask, LABELS)
    assert np.array_equal(cutout, np.where(mask, voxels, -1024))
    for number, side in enumerate(SIDES, 1):
        own = voxels[mask == number]
        expected = [own.size * 0.36, own.mean(), 100 * np.mean(own < -950), np.percentile(own, 15)]
        names = ("volume_ml", "mean_hu", "percent_below_950", "perc15_hu")
        assert [float(row[f"{name} {side}"]) for name in names] == pytest.approx(expected, rel=2e-3)
    assert float(row["percent_below_950 left lung"]) > 5
    made = [row[name] for name in ("status", "kernel", "slice_thickness_mm", "contrast")]
    assert made == ["ok", "Br59f 3", "12.0", "'=Iohexol"]
    assert (out / "ct.mesh.ply").read_bytes().startswith(b"ply\n")
    # The cut-out is no new scan.
    assert len(medquorum.predict(tmp_path, threshold_model, tmp_path / "again").rows) == 1


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_mesh_is_closed_faces_outwards_and_lies_on_the_mask(mirror):
    affine = (AFFINE @ np.diag([mirror, 1, 1, 1]))[:, [2, 1, 0, 3]]
    labels = chest(1, (40, 120, 120))[1]
    mesh = mesh_of(Mask(labels, Grid.placed(labels.shape, Placement(affine), "")))
    edges = mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    assert {*map(tuple, edges)} == {*map(tuple, edges[:, ::-1])}
    volume = np.linalg.det(mesh.points[mesh.triangles]).sum() / 6
    assert volume == pytest.approx(np.count_nonzero(labels) * 360, rel=0.02)
    right = mesh.points[(mesh.colours == mesh.colours[0]).all(axis=1)]
    inside = np.argwhere(labels == 1) @ affine[:3, :3].T + affine[:3, 3]
    assert (right.min(0) + right.max(0)) / 2 == pytest.approx(
        (inside.min(0) + inside.max(0)) / 2, abs=1
    )


def test_scans_that_hold_less_than_two_whole_lungs(threshold_model, tmp_path):
    def result(voxels):
        return medquorum.load(threshold_model).predict(nifti(tmp_path / "a.nii", voxels))

    empty = result(np.where(LABELS, 40, VOXELS).astype(np.int16))
    assert (empty.status, empty.message) == ("ok", "No lung was found.")
    assert not empty.mask.labels.any() and empty.measurements["volume_ml"] == 0
    alone = result(np.where(LABELS == 1, 40, VOXELS).astype(np.int16))
    assert alone.doubts == ["No right lung was found."] and len(alone.mesh().triangles)
    assert "cut off at the top of" in result(VOXELS[:8]).message
    padded = np.pad(VOXELS[4:9], [(2, 2), (0, 0), (0, 0)], constant_values=-1024)
    assert "cut off at the top and bottom" in result(padded).message
    blanked = VOXELS.copy()
    blanked[7] = -1024
    for voxels, doubt in [
        (blanked, "break off"),
        (VOXELS.clip(-900), "windowed"),
        (np.where((LABELS == 2) & (np.arange(40)[:, None] > 15), 40, VOXELS), "under half"),
    ]:
        assert doubt in result(voxels).message
    small = nifti(tmp_path / "small.nii", VOXELS, AFFINE / [3, 3, 3, 1])
    series(tmp_path / "slab", slices(VOXELS, ImageType=["DERIVED", "SECONDARY", "AXIAL", "MINIP"]))
    for scan, doubt in ((small, "mm wide"), (tmp_path / "slab", "projection")):
        assert doubt in medquorum.load(threshold_model).predict(scan).message
    single = result(VOXELS[7:8])
    assert single.status == "review" and dice(single.mask.labels == 2, LABELS[7:8] == 2) > 0.95
    with pytest.raises(MedquorumError, match="scout view"):
        result(VOXELS[:, 18:19])
    with pytest.raises(MedquorumError, match="in Hounsfield units"):
        medquorum.load("lung-ct").predict(save(tmp_path / "shot.png", case(0)[0]))


@pytest.mark.parametrize("share", [0, 0.2, 0.35, 1])
def test_pieces_are_scipys(share):
    region = np.random.default_rng(0).random((15, 20, 25)) < share
    (found, count), (expected, wanted) = pieces_of(region), ndimage.label(region)
    assert count == wanted == len({*zip(found[region], expected[region], strict=True)})


def test_lungs_that_touch_are_parted_at_the_neck():
    labels = np.zeros((12, 30, 60), np.uint8)
    labels[:, 4:26, 4:34], labels[:, 4:26, 38:56] = 1, 2
    joined = labels > 0
    joined[4:7, 5:8, 34:38] = True
    found = by_side(joined, middle=27)
    assert np.array_equal(found * (labels > 0), labels) and np.array_equal(found > 0, joined)


def test_gas_doubtful_pieces_holes_and_patches_of_the_wrong_side_are_cleaned_away():
    lungs = np.zeros((2, 30, 60, 60), np.float32)
    lungs[0, 10:, 5:55, 5:30] = lungs[1, 10:, 5:55, 30:55] = 0.95
    opinion = Opinion(Scan(np.zeros((30, 60, 60, 1)), Grid((30, 60, 60), (3, 3, 3))), 2)
    opinion.outline = lungs.copy()
    opinion.outline[1, :5, 20:30, 40:50] = 0.99
    opinion.outline[0, :8, 5:35, 5:25] = 0.6
    opinion.outline[:, 20:24, 20:26, 10:16] = opinion.outline[::-1, 20:24, 20:26, 10:16].copy()
    opinion.outline[1, 15, 30:32, 40:42] = 0
    opinion.planes = Planes(np.full((30, 60, 60, 1), 200, np.uint8))
    # Dark and faint: a recess that hangs from the lung, and gas that does not.
    for place in (np.s_[6:10, 45:50, 45:50], np.s_[:4, 45:55, 35:55]):
        opinion.planes.pixels[place], opinion.outline[1][place] = 30, 0.05
    lungs[1, 6:10, 45:50, 45:50] = 1
    Lungs().apply(opinion, {})
    assert np.array_equal(opinion.outline > 0.5, lungs > 0.5)


@pytest.mark.parametrize("method", REFINEMENTS[2:])
def test_each_refinement_moves_a_rough_mask_to_the_edge(method):
    down, across = np.indices((96, 96))
    truth, rough = np.hypot(down - 48, across - 48) < 30, np.hypot(down - 50, across - 45) < 26
    plane = ndimage.gaussian_filter(np.where(truth, -800.0, 40), 0.5)
    plane += np.random.default_rng(0).normal(0, 30, plane.shape)
    (found,) = Refine(method=method).refined(rough[None].astype(np.float32), plane, pixel=1)
    assert dice(rough, truth) < 0.87 and dice(found > 0.5, truth) > 0.96


@pytest.mark.parametrize("method", ["density", "parzen"])
def test_a_model_of_pictures_can_name_a_refinement_too(method, tmp_path):
    picture, scores = dark_box(box=np.s_[21:70, 29:67]), []
    for last in ([], [Refine(method=method)]):
        steps = [Prepare(size=16, channels=1), Network(graph="network.onnx"), *last]
        model = medquorum.load(write_model(tmp_path / "m.mqm", darkness(), steps=steps))
        scores.append(dice(model.predict(picture).mask.labels > 0, picture < 100))
    assert scores[1] > scores[0] + 0.01


def test_surface_dice_matches_monai():
    one, other = chest(1)[1] > 0, chest(2)[1] > 0
    pair = (torch.from_numpy(each[None, None]) for each in (one, other))
    expected = compute_surface_dice(*pair, [2], include_background=True, spacing=(3.0, 1.5, 1.5))
    assert 0.1 < expected.item() < 0.95
    assert surface_scores(one, other, (3, 1.5, 1.5))["surface_dice"] == pytest.approx(
        expected.item()
    )


def test_masks_match_a_lung_model_whether_drawn_as_one_or_in_either_order(
    threshold_model, tmp_path
):
    data = one_label(tmp_path / "one")
    whole = medquorum.evaluate(data, threshold_model, tmp_path / "report")
    assert whole.scores["dice"]["mean"] == whole.per_slice["dice"]["mean"] == 1
    with (tmp_path / "report" / "report-slices.csv").open() as stream:
        drawn = [bool(row["dice"]) for row in csv.DictReader(stream)]
    assert drawn == chest(60)[1].any(axis=(1, 2)).tolist()
    medquorum.predict(data, threshold_model, tmp_path / "out", formats="cutout")
    assert medquorum.evaluate(data, predictions=tmp_path / "out").scores == whole.scores

    nifti(tmp_path / "two" / "a.nii.gz", VOXELS)
    nifti(tmp_path / "two" / "a_seg.nii.gz", np.array([0, 2, 1], np.uint8)[LABELS])
    for names, expected in [
        (None, 1),
        ("1=Lung_L,2=RT lung", 1),
        ("1=Lung_R,2=Lung_L", 0),
        ("1=Lung_L,2=ignore", 1),
    ]:
        scores = medquorum.evaluate(tmp_path / "two", threshold_model, label_map=names).scores
        assert scores["dice"]["mean"] == expected
    medquorum.predict(tmp_path / "two", threshold_model, tmp_path / "masks")
    assert (
        medquorum.evaluate(tmp_path / "two", predictions=tmp_path / "masks").scores["dice"]["mean"]
        == 1
    )


def test_a_threshold_trains_on_fine_pixels_and_scattered_specks_have_a_surface(tmp_path):
    for seed in range(6):
        for name, volume in zip(("", "_seg"), chest(seed, (14, 80, 96)), strict=True):
            nifti(tmp_path / "data" / f"{seed}{name}.nii", volume, np.diag([0.9, 0.9, 3, 1]))
    card = medquorum.train(tmp_path / "data", tmp_path / "m.mqm", recipe="threshold").card
    assert card.slices.spacing < 1 and card.held_out.scores["dice"].mean > 0.9
    specks = np.zeros((6, 256, 256), np.uint8)
    specks[2, 20, 20] = specks[3, 230, 230] = 1
    assert len(mesh_of(Mask(specks, Grid(specks.shape, (3, 1, 1)))).triangles) == 24


def test_only_both_lungs_get_the_lung_recipe(chests, tmp_path):
    assert holds_lungs(open_dataset(chests)) and holds_lungs(
        open_dataset(one_label(tmp_path / "a"))
    )
    assert not holds_lungs(open_dataset(chests, choices=Choices(labels=("1",))))
    nifti(tmp_path / "b" / "a.nii.gz", VOXELS)
    nifti(tmp_path / "b" / "a_seg.nii.gz", (VOXELS > 500).astype(np.uint8))
    assert not holds_lungs(open_dataset(tmp_path / "b"))
    with pytest.raises(MedquorumError, match="with both lungs drawn"):
        medquorum.train(chests, tmp_path / "m.mqm", recipe="lungs", labels="1")
    with pytest.raises(MedquorumError, match="refine takes one of"):
        medquorum.train(chests, tmp_path / "m.mqm", settings=["refine=magic"])


def test_a_site_trains_on_from_the_starter_and_takes_its_place(tmp_path):
    model = medquorum.train(
        one_label(tmp_path / "data", 6), tmp_path / "m.mqm", start_from="lung-ct", steps=40
    )
    card = model.card
    assert (card.run.recipe, card.labels, card.held_out.overlap) == ("lungs", SIDES, "none")
    assert card.held_out.scores["dice"].mean > 0.85
    medquorum.panel_add(tmp_path / "panel", ["lung-ct", model])
    found = medquorum.load(tmp_path / "panel").predict(nifti(tmp_path / "a.nii", VOXELS))
    assert len(found.opinions) == 1 and dice(found.mask.labels == 1, LABELS == 1) > 0.8


@pytest.mark.slow
def test_the_papers_method_trains_and_is_served_like_any_model(chests, tmp_path):
    settings = {"extractors": "mobilenetv3_large_100.ra_in1k", "trials": 1}
    model = medquorum.train(
        chests, tmp_path / "m.mqm", recipe="maskrcnn-parzen", steps=2, settings=settings
    )
    assert [step.step for step in model.card.steps] == [
        "slices",
        "slice-gate",
        "sweep",
        "lungs",
        "refine",
    ]
    (opinion,) = medquorum.load(model).predict(nifti(tmp_path / "a.nii", VOXELS)).opinions
    assert np.mean(opinion.wanted == LABELS.any(axis=(1, 2))) > 0.85
    assert not opinion.votes[:, ~opinion.wanted].any()


def test_our_region_pooling_is_torchvisions():
    maps = torch.rand(1, 4, 24, 24, generator=torch.Generator().manual_seed(0))
    boxes = torch.tensor([[10.0, 33, 101, 150], [0, 0, 192, 192], [50, 60, 52, 61]])
    assert torch.allclose(
        mask_rcnn._aligned(maps, boxes, 7), roi_align(maps, [boxes], 7, 1 / 8, 2), atol=1e-5
    )


def test_the_starter_is_small_keeps_the_rules_and_is_trusted_only_as_it_is(new_home, tmp_path):
    file = starters.located("lung-ct")
    parts = archive.unpack(file.read_bytes(), file).parts
    assert file.stat().st_size < 8_000_000
    check_graph(parts["network.onnx"])
    (tmp_path / "lung-ct.mqm").write_bytes(
        archive.pack({**parts, "card.json": parts["card.json"] + b" "})
    )
    new_home()
    assert medquorum.load("lung-ct").labels == SIDES
    with pytest.raises(MedquorumError, match="signer is unknown"):
        medquorum.load(tmp_path / "lung-ct.mqm")


@needs_data
def test_the_starter_on_real_scans_without_torch(new_home, tmp_path):
    new_home()
    code = "import sys, medquorum; done = medquorum.predict(*sys.argv[1:]); "
    code += "print(done.rows[0]['status'], 'torch' in sys.modules)"
    assert python(code, LUNG1, "lung-ct", tmp_path).stdout.split() == ["ok", "False"]
    found, truth = (
        SimpleITK.GetArrayFromImage(SimpleITK.DICOMOrient(SimpleITK.ReadImage(file), "LPS"))
        for file in (*tmp_path.glob("*.mask.nii.gz"), LUNG1.with_name("lung1-002-lungs.nii.gz"))
    )
    assert min(dice(found == side, truth == side) for side in (1, 2)) > 0.95

    panel, scan = medquorum.load("lung-ct"), medquorum.read(LUNG1)
    assert panel.predict(DATA / "lung" / "abdomen-no-lung.nii.gz").measurements["volume_ml"] < 20
    scan.pixels[:, np.hypot(*np.indices((512, 512)) - 256) > 110] = -3024
    cut = panel.predict(scan)
    assert "cut off at the side" in cut.message and cut.measurements["percent_below_950"] < 4
    with pytest.raises(MedquorumError, match="members used all 6 cases"):
        medquorum.evaluate(DATA / "lung" / "lctsc", "lung-ct")
