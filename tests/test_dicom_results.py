import cv2
import highdicom
import numpy as np
import pydicom
import pytest
from helpers import DATA, dark_box, dice, drawn, needs, needs_data, write_model
from hypothesis import given
from hypothesis.extra.numpy import arrays
from makers import AFFINE, SHAPE, chest, saved, series, slices, ultrasound
from matplotlib.path import Path as Polygon
from pydicom import uid
from pydicom.sr.codedict import codes
from readers import contours_on, errors, mask_on, seg_on

import medquorum
from medquorum.scans.dicom.results.anatomy import anatomy
from medquorum.scans.dicom.results.origin import Origin
from medquorum.scans.drawings.contours import traced

ALL = ["seg", "rtstruct", "sr", "overlay"]
TURNED = AFFINE * [-1, 1, -1, 1]
TURNED[1, 2] = 1.5


def predicted(source, model, out, formats=ALL, **options):
    rows = medquorum.predict(source, model, out, formats=formats, **options).rows
    assert all(row["status"] != "failed" for row in rows), rows
    return rows


def loop():
    return ultrasound(np.stack([dark_box()] * 2), SOPClassUID=uid.UltrasoundMultiFrameImageStorage)


@pytest.mark.parametrize("affine", [AFFINE, TURNED])
def test_seg_contours_and_report_repeat_the_mask_and_its_row(tmp_path, affine):
    images = slices(chest()[0][:, :39, :47], affine)
    (row,) = predicted(series(tmp_path / "ct", images), "lung-ct", out := tmp_path / "out")
    mask = mask_on(out / row["mask"], images)
    assert set(np.unique(mask)) == {0, 1, 2}
    assert np.array_equal(seg_on(out / "ct.seg.dcm", images), mask)
    assert np.array_equal(contours_on(out / "ct.rtstruct.dcm", images), mask)

    seg, report = highdicom.seg.segread(out / "ct.seg.dcm"), highdicom.sr.srread(out / "ct.sr.dcm")
    left = seg.get_segment_description(2).SegmentedPropertyTypeCodeSequence[0]
    assert left.CodeValue == codes.SCT.Lung.value
    assert left.SegmentedPropertyTypeModifierCodeSequence[0].CodeValue == codes.SCT.Left.value
    groups = report.content.get_volumetric_roi_measurement_groups()
    assert [each.tracking_identifier for each in groups] == ["right lung", "left lung"]
    assert groups[1].referenced_segment.referenced_sop_instance_uid == seg.SOPInstanceUID
    assert groups[1].get_measurements(codes.SCT.Volume)[0].value == row["volume_ml left lung"]
    for each in map(pydicom.dcmread, out.rglob("*.dcm")):
        assert each.StudyInstanceUID == images[0].StudyInstanceUID and each.PatientID == "P1"
        assert "lung-ct" in each.SeriesDescription and "research" in each.SeriesDescription
        assert (
            each.ContributingEquipmentSequence[0].DeviceSerialNumber
            == medquorum.describe("lung-ct").id
        )
        assert each.SeriesDescription.startswith("REVIEW") == (row["status"] == "review")


@given(arrays(bool, (9, 11)))
def test_traced_contours_give_the_region_back_to_either_kind_of_reader(region):
    centres = np.indices(region.shape).reshape(2, -1).T
    within, painted = np.zeros(region.size, bool), np.zeros(region.shape, np.uint8)
    for polygon in traced(region):
        within |= Polygon(polygon).contains_points(centres + 1e-4)
        cv2.fillPoly(painted, [np.rint(polygon[:, ::-1]).astype(np.int32)], 1)
    assert np.array_equal(within.reshape(region.shape), region) and painted[region].all()


def test_a_ring_keeps_its_hole_when_its_contour_is_painted():
    ring = cv2.circle(np.zeros((60, 60), np.uint8), (30, 30), 20, 1, 9)
    (polygon,) = traced(ring > 0)
    painted = cv2.fillPoly(np.zeros_like(ring), [np.rint(polygon[:, ::-1]).astype(np.int32)], 1)
    assert dice(painted > 0, ring > 0) > 0.995


@needs("dciodvfy")
def test_every_kind_of_object_is_valid(tmp_path):
    model = write_model(tmp_path / ("ünï" * 30 + ".mqm"), labels=["опухоль"])
    scans = tmp_path / "scans"
    saved(scans / "box.dcm", ultrasound(dark_box(), (8, 8, 120, 90), BodyPartExamined="BREAST"))
    saved(scans / "nothing.dcm", ultrasound(np.full((33, 35), 220, np.uint8), Laterality="L"))
    saved(scans / "loop.dcm", loop())
    predicted(scans, model, out := tmp_path / "out")
    images = slices(chest()[0])
    predicted(series(tmp_path / "gap", images[:6] + images[7:]), "lung-ct", out)
    predicted(
        series(tmp_path / "solid", slices(np.maximum(chest()[0], -999 * (chest()[1] == 0)))),
        "lung-ct",
        out,
    )
    files = [*out.glob("*.dcm"), *out.glob("*.overlay/00[12].dcm")]
    assert len(files) >= 19 and {file.name: errors(file) for file in files if errors(file)} == {}


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        ("ISO_IR 144", "Иванова^Мария"),
        ("GB18030", "Wang^XiaoDong=王^小东"),
        ("ISO_IR 192", "قباني^لنزار"),
    ],
)
@pytest.mark.parametrize("label", ["lesion", "Läsion"])
def test_a_patients_name_stays_intact(tmp_path, encoding, name, label):
    source = ultrasound(dark_box(), SpecificCharacterSet=encoding, PatientName=name)
    file = saved(tmp_path / "us.dcm", source)
    predicted(file, write_model(tmp_path / "a.mqm", labels=[label]), tmp_path / "out")
    results = [pydicom.dcmread(each) for each in sorted(tmp_path.glob("out/*.dcm"))]
    if label.isascii():
        stored = pydicom.dcmread(file).get_item("PatientName").value
        assert [each.get_item("PatientName").value for each in results] == [stored] * 3
    assert [each.PatientName for each in results] == [name] * 3
    assert results[1].SegmentSequence[0].SegmentLabel == label


def test_a_picture_has_its_seg_and_what_a_scan_cannot_have_is_said(tmp_path):
    scans, model = tmp_path / "scans", write_model(tmp_path / "a.mqm")
    still = ultrasound(dark_box((97, 127)), (8, 8, 120, 90))
    saved(scans / "still.dcm", still)
    saved(scans / "loop.dcm", loop())
    cv2.imwrite(str(scans / "plain.png"), dark_box())
    out = tmp_path / "out"
    rows = {row["mask"]: row for row in predicted(scans, model, out)}
    mask = cv2.imread(str(out / "still.mask.png"), 0) > 0
    assert mask.any() and np.array_equal(seg_on(out / "still.seg.dcm", [still])[0], mask)
    (group,) = highdicom.sr.srread(
        out / "still.sr.dcm"
    ).content.get_volumetric_roi_measurement_groups()
    assert group.get_measurements(codes.SCT.Area)[0].value == rows["still.mask.png"]["area_mm2"]
    assert "no DICOM SEG: the frames of a loop" in rows["loop_frame002.mask.png"]["message"]
    assert "it is not DICOM" in rows["plain.mask.png"]["message"]
    frames = [pydicom.dcmread(each) for each in sorted(out.glob("loop*.dcm"))]
    assert [each.Modality for each in frames] == ["OT", "SR"] * 2
    assert frames[0].SeriesInstanceUID == frames[2].SeriesInstanceUID
    assert frames[2].SourceImageSequence[0].ReferencedFrameNumber == 2
    assert medquorum.predict(scans, model, out, formats=ALL).resumed == 4


def test_a_result_to_review_says_so_on_its_overlay(tmp_path):
    def is_warned(name, source):
        saved(tmp_path / f"{name}.dcm", source)
        predicted(tmp_path / f"{name}.dcm", write_model(tmp_path / "a.mqm"), tmp_path / "out")
        overlay = pydicom.dcmread(tmp_path / f"out/{name}.overlay.dcm")
        red = (overlay.pixel_array == (255, 110, 90)).all(axis=2).any()
        return red, overlay.SeriesDescription.startswith("REVIEW")

    assert is_warned("sound", ultrasound(dark_box())) == (False, False)
    assert is_warned("doubtful", ultrasound(dark_box(), (0, 0, 900, 900))) == (True, True)


def test_our_results_in_a_study_are_neither_scans_nor_its_truth(tmp_path):
    study = series(tmp_path / "study", slices(chest()[0]))
    predicted(study, "lung-ct", tmp_path / "out")
    for number, file in enumerate(tmp_path.glob("out/**/*.dcm")):
        file.rename(study / f"{number}.dcm")
    assert len(predicted(study, "lung-ct", tmp_path / "again", [])) == 1
    with pytest.raises((medquorum.MedquorumError, AssertionError)):
        drawn(study)


@pytest.mark.parametrize(
    ("label", "kind", "site", "side"),
    [
        ("Kidney_L", "Kidney", "Kidney", "Left"),
        ("lungs", "Lung", "Lung", None),
        ("tumour", "Neoplasm", "Breast", "Right"),
        ("1", "Tissue", "Breast", "Right"),
    ],
)
def test_labels_get_codes(label, kind, site, side):
    origin = Origin({"BodyPartExamined": "BREAST", "Laterality": "R"}, [], 1, None, None, None)
    found = anatomy(label, origin)
    assert (found.kind.meaning, found.site.meaning, found.side and found.side.meaning) == (
        kind,
        site,
        side,
    )


@needs_data
@needs("dciodvfy")
def test_a_real_enhanced_ct_and_real_ultrasound(tmp_path):
    folder = DATA / "formats/dicom"
    names = ["examples_palette", "examples_rgb_color", "US1_J2KR", "gdcm-US-ALOKA-16"]
    predicted([folder / f"{name}.dcm" for name in names], "breast-ultrasound", tmp_path, force=True)
    enhanced = pydicom.dcmread(folder / "eCT_Supplemental.dcm")
    scale = enhanced.SharedFunctionalGroupsSequence[0].PixelValueTransformationSequence[0]
    scale.RescaleIntercept, scale.RescaleType = -2048, "HU"
    enhanced.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing = [5, 6]
    enhanced.Rows, enhanced.Columns = SHAPE[1:]
    enhanced.PixelData = (chest()[0][[6, 9]] + 2048).tobytes()
    predicted(saved(tmp_path / "enhanced", enhanced), "lung-ct", tmp_path)
    frames = highdicom.seg.segread(tmp_path / "enhanced.seg.dcm").get_pixels_by_source_frame(
        enhanced.SOPInstanceUID, [1, 2], combine_segments=True
    )
    places = [each.PlanePositionSequence[0] for each in enhanced.PerFrameFunctionalGroupsSequence]
    assert frames.any() and np.array_equal(
        frames, mask_on(tmp_path / "enhanced.mask.nii.gz", places)
    )
    assert len(files := list(tmp_path.rglob("*.dcm"))) >= 16
    assert {file.name: errors(file) for file in files if errors(file)} == {}
