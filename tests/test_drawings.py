import json

import numpy as np
import pytest
import SimpleITK
from helpers import DATA, case, dice, drawn, kinds, needs_data, save
from hypothesis import given
from hypothesis import strategies as st
from makers import (
    AFFINE,
    chest,
    nifti,
    saved,
    segmentation,
    series,
    slices,
    structure_set,
    ultrasound,
)
from matplotlib.path import Path as Polygon
from pydicom import uid
from scipy import ndimage

import medquorum
from medquorum import MedquorumError
from medquorum.scans.drawings.contours import filled, filled_with_holes

VOXELS, LABELS = chest()
SIZE = (24, 30)

# Sevenths and elevenths, so that an edge seldom runs through a pixel's centre.
points = st.tuples(
    st.integers(-40, 200).map(lambda n: n / 7 + 0.013),
    st.integers(-60, 400).map(lambda n: n / 11 + 0.029),
)
polygons = st.lists(points, min_size=3, max_size=9, unique=True).map(np.array)


@given(polygons)
def test_the_filler_agrees_with_matplotlib(polygon):
    centres = np.argwhere(np.ones(SIZE))
    expected = Polygon(polygon).contains_points(centres).reshape(SIZE)
    assert np.array_equal(filled(polygon, SIZE), expected)


@given(polygons, st.integers(0, 8), st.integers(1, 4))
def test_a_contour_is_the_same_from_any_start_direction_and_number_of_copies(
    polygon, start, copies
):
    again = [np.roll(polygon, start + n, axis=0)[:: (-1) ** n] for n in range(copies)]
    once, repeated = filled_with_holes([polygon], SIZE), filled_with_holes(again, SIZE)
    assert (filled(polygon, SIZE) <= once & repeated).all()
    assert np.count_nonzero(once != repeated) <= 0.05 * once.sum() + 3


@given(st.integers(1, 4), st.randoms(use_true_random=False))
def test_contours_within_contours_alternate(count, random):
    squares = [
        np.array([[a, a], [a, b], [b, b], [b, a]])
        for a, b in ((2 * n + 0.5, 20.5 - 2 * n) for n in range(count))
    ]
    region = filled_with_holes(random.sample(squares * 2, 2 * count), SIZE)
    assert region[10, 1:9:2].tolist() == [min(n, count - 1) % 2 == 0 for n in range(4)]


def planned(folder, regions, patient="P1", **options):
    images = slices(VOXELS, PatientID=patient)
    saved(folder / patient / "rs.dcm", structure_set(images, regions, **options))
    series(folder / patient / "ct", images)
    return folder


def test_a_structure_set_with_holes_repeats_and_overlaps(tmp_path):
    holed = LABELS.copy()
    holed[6:9, 16:20, 12:16] = 0
    planned(tmp_path, {"Body": VOXELS > -900, "Lung_R": holed == 1, "Lung_L": holed == 2}, copies=3)
    assert np.array_equal(drawn(tmp_path, labels="lung r,LUNG-L"), holed)
    assert np.array_equal(drawn(tmp_path, labels=["Lung_L", "Body"]) == 1, holed == 2)
    merged = drawn(tmp_path, labels="lung", label_map="Lung_R=lung,Lung_L=lung")
    assert np.array_equal(merged, holed > 0)
    assert kinds(medquorum.inspect(tmp_path), "stops") == ["labels not chosen"]
    with pytest.raises(MedquorumError, match="They have: Body, Lung_L, Lung_R"):
        medquorum.inspect(tmp_path, labels="heart")


def test_two_versions_of_a_structure_are_not_merged(tmp_path):
    old = structure_set(slices(VOXELS), {"GTV": LABELS == 2})
    saved(planned(tmp_path, {"GTV": LABELS == 1}) / "old.dcm", old)
    assert kinds(medquorum.inspect(tmp_path)) == ["ambiguous mask"]


def test_a_structure_under_another_name_is_not_learnt_as_missing(tmp_path):
    planned(tmp_path, {"Lung_R": LABELS == 1, "Lung_L": LABELS == 2})
    planned(tmp_path, {"Lung_R": LABELS == 1, "Poumon G": LABELS == 2}, "P2")
    found = medquorum.inspect(tmp_path, labels="Lung_R,Lung_L")
    assert (found.cases, kinds(found)) == (1, ["missing structure"])
    assert "Poumon G" in found.problems[0].message
    mapped = medquorum.inspect(tmp_path, labels="Lung_R,Lung_L", label_map="Poumon G=Lung_L")
    assert mapped.labels == {"Lung_R": 2, "Lung_L": 2}


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_dicom_segmentation(tmp_path, kind):
    images = slices(VOXELS)
    del images[8]
    labels = np.delete(LABELS, 8, axis=0)
    saved(series(tmp_path, images) / "seg", segmentation(images, labels, ["right", "left"], kind))
    assert np.array_equal(drawn(tmp_path, labels="right,left"), labels)


def test_frames_that_nobody_drew_on(tmp_path):
    frames, masks = (np.array(each) for each in zip(*map(case, range(6)), strict=True))
    masks[[0, 1, 3, 4, 5]] = 0
    loop = ultrasound(frames, SOPClassUID=uid.UltrasoundMultiFrameImageStorage)
    for form in ("picture", "volume"):
        saved(tmp_path / form / "loop.dcm", loop)
    save(tmp_path / "picture" / "loop_frame003_mask.png", masks[2])
    nifti(tmp_path / "volume" / "loop_mask.nii.gz", masks)

    assert kinds(medquorum.inspect(tmp_path / "picture")) == ["unlabelled"]
    assert kinds(medquorum.inspect(tmp_path / "volume"), "stops") == ["undrawn slices"]
    assert medquorum.inspect(tmp_path / "volume", undrawn="empty").normal_cases == 5
    for form in ("picture", "volume"):
        assert medquorum.inspect(tmp_path / form, undrawn="unlabelled").cases == 1
        assert np.array_equal(drawn(tmp_path / form, undrawn="unlabelled"), masks[2] > 0)


def test_a_dicom_segmentation_of_a_picture(tmp_path):
    picture, mask = case(0)
    image = ultrasound(picture)
    saved(tmp_path / "us.dcm", image)
    saved(tmp_path / "seg.dcm", segmentation([image], mask // 255, ["cyst"]))
    assert np.array_equal(drawn(tmp_path), mask > 0)


def test_a_label_volume_on_another_grid_of_the_same_space(tmp_path):
    nifti(tmp_path / "a.nii.gz", VOXELS)
    finer = ndimage.zoom(LABELS[2:, 4:36], (1, 3, 3), order=0, grid_mode=True, mode="nearest")
    placed = AFFINE @ [[0, 1 / 3, 0, -1 / 3], [1 / 3, 0, 0, 4 - 1 / 3], [0, 0, 1, 2], [0, 0, 0, 1]]
    nifti(tmp_path / "a_mask.nii.gz", finer.transpose(0, 2, 1).astype(np.float32), placed)
    assert np.array_equal(drawn(tmp_path), LABELS)


def test_a_label_volume_from_elsewhere_stops_and_a_bare_array_fits(tmp_path):
    nifti(tmp_path / "a.nii.gz", VOXELS)
    nifti(tmp_path / "a_mask.nii.gz", LABELS, AFFINE + np.outer([0, 0, 90, 0], [0, 0, 0, 1]))
    assert kinds(medquorum.inspect(tmp_path), "stops") == ["mismatched mask"]
    nifti(tmp_path / "a_mask.nii.gz", LABELS, np.diag([-1, -1, 1, 1]))
    assert np.array_equal(drawn(tmp_path), LABELS)
    nifti(tmp_path / "a_mask.nii.gz", LABELS / np.float32(3))
    assert "not a mask" in medquorum.inspect(tmp_path).problems[0].message


def test_slicers_segments_have_names(tmp_path):
    image = SimpleITK.ReadImage(nifti(tmp_path / "labels.nii", LABELS))
    for number, name in enumerate(["right", "left"]):
        image.SetMetaData(f"Segment{number}_Name", name)
        image.SetMetaData(f"Segment{number}_LabelValue", str(number + 1))
    nifti(tmp_path / "data" / "a.nii.gz", VOXELS)
    SimpleITK.WriteImage(image, tmp_path / "data" / "a.seg.nrrd")
    assert np.array_equal(drawn(tmp_path / "data", labels="left"), LABELS == 2)


BOX = np.zeros((200, 240), np.uint8)
BOX[10:30, 40:70] = 1
CORNERS = [40, 10, 70, 10, 70, 30, 40, 30]


@pytest.mark.parametrize(
    "outline",
    [
        [CORNERS],
        {"size": [200, 240], "counts": [8010, *[20, 180] * 29, 20, 34170]},
        {"size": [200, 240], "counts": "Zj7d0d5" + "0" * 57 + "VVQ1"},
    ],
)
def test_coco(tmp_path, outline):
    for number in range(2):
        save(tmp_path / "images" / f"{number}.jpg", case(number)[0])
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 240, "height": 200} for n in (0, 1)],
        "annotations": [{"image_id": 0, "category_id": 5, "segmentation": outline}],
        "categories": [{"id": 5, "name": "nodule"}],
    }
    (tmp_path / "_annotations.coco.json").write_text(json.dumps(document))
    found = medquorum.inspect(tmp_path)
    assert (found.cases, found.normal_cases, found.labels) == (2, 1, {"nodule": 1})
    assert np.array_equal(drawn(tmp_path), BOX)


def test_labelme(tmp_path):
    save(tmp_path / "a.png", case(0)[0])
    shapes = [
        {"label": "box", "shape_type": "rectangle", "points": [[70, 30], [40, 10]]},
        {"label": "Disc", "shape_type": "circle", "points": [[100, 100], [100, 120]]},
        {
            "label": "disc",
            "shape_type": "polygon",
            "points": [[0, 190], [10, 190], [10, 200], [0, 200]],
        },
        {"label": "arrow", "shape_type": "line", "points": [[1, 1], [9, 9]]},
    ]
    (tmp_path / "a.json").write_text(
        json.dumps({"shapes": shapes, "imageWidth": 240, "imageHeight": 200})
    )
    labels = drawn(tmp_path)
    assert np.array_equal(labels == 1, BOX)
    assert (labels == 2).sum() == pytest.approx(np.pi * 400 + 100, rel=0.01)
    (tmp_path / "a.json").write_text('{"shapes": [{"label": "x", "points": [[1, "two"]]}]}')
    assert "a.json cannot be read" in medquorum.inspect(tmp_path).problems[0].message


def test_a_label_map_renames_merges_drops_and_leaves_out(tmp_path):
    labels = BOX.copy()
    labels[50:60, 50:60], labels[70:80, 50:60], labels[90:99, 50:60] = 2, 3, 4
    save(tmp_path / "a.png", case(0)[0])
    save(tmp_path / "a_mask.png", labels)
    mapped = drawn(tmp_path, label_map=["1=mass", "2=Mass", "3=ignore", "4=unlabelled"])
    assert np.array_equal(mapped, np.uint8([0, 1, 1, 0, 255])[labels])
    with pytest.raises(MedquorumError, match="the labels are 1, 2, 3, 4"):
        medquorum.inspect(tmp_path, label_map="7=mass")


@needs_data
def test_a_real_export_is_one_series_whose_contours_fill_as_published():
    export = DATA / "lung" / "lung1-002.zip"
    assert medquorum.inspect(export).scans == {"CT volume in HU": 1}
    labels = drawn(export, labels="Lung R,Lung L")
    reference = medquorum.read(DATA / "lung" / "lung1-002-lungs.nii.gz").pixels[..., 0]
    assert min(dice(labels == side, reference == side) for side in (1, 2)) >= 0.99
