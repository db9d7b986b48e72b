import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from helpers import DATA, case, dark_box, kinds, needs, needs_data, write_model
from makers import AFFINE, chest, instance, item, saved, series, slices, tool, ultrasound, zipped
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet

import medquorum
from medquorum import Mask, MedquorumError
from medquorum.metrics.lesions import measure

VOXELS, LABELS = chest()
PICTURE = case(0)[0]
COLOUR = np.dstack([PICTURE, PICTURE // 2, 255 - PICTURE])


def upright(scan):
    return scan.grid.upright.apply(scan.pixels[..., 0])


def test_slices_are_ordered_by_place_and_in_hounsfield_units(tmp_path):
    scan = medquorum.read(series(tmp_path, slices(VOXELS)))
    assert np.array_equal(scan.pixels[..., 0], VOXELS)
    assert (scan.modality, scan.units, scan.doubts) == ("CT", "HU", ())
    assert np.allclose(scan.grid.placement.affine, AFFINE[:, [2, 1, 0, 3]])


def test_a_prone_patient_feet_first_comes_out_upright(tmp_path):
    turned = AFFINE @ np.diag([1, -1, -1, 1])
    scan = medquorum.read(series(tmp_path, slices(VOXELS[::-1, ::-1], turned)))
    assert np.array_equal(upright(scan), VOXELS)


def test_each_slice_has_its_own_slope(tmp_path):
    images = slices(VOXELS)
    images[3].RescaleSlope, images[3].RescaleIntercept = 0.5, -1024
    images[3].PixelData = ((VOXELS[3] + 1024).clip(0) * 2).astype(np.uint16).tobytes()
    found = medquorum.read(series(tmp_path, images)).pixels[..., 0]
    assert np.array_equal(found.clip(-1024), VOXELS.clip(-1024))


@pytest.mark.parametrize("declared", [True, False])
def test_padding_in_unsigned_pixels_is_not_bone(tmp_path, declared):
    (image,) = slices(VOXELS[:1])
    stored = image.pixel_array.copy()
    stored[:4] = 63536
    image.PixelData = stored.tobytes()
    if declared:
        image.add_new("PixelPaddingValue", "US", 63536)
    assert (medquorum.read(saved(tmp_path / "ct.dcm", image)).pixels[0, :4] == -1024).all()


def test_a_tilted_gantry_keeps_every_voxel_in_its_place(tmp_path):
    tilted = AFFINE.copy()
    tilted[1:3, 1] = 6 * np.cos(0.3), 6 * np.sin(0.3)
    scan = medquorum.read(series(tmp_path, slices(VOXELS, tilted)))
    assert np.allclose(scan.grid.placement.affine, tilted[:, [2, 1, 0, 3]], atol=1e-3)
    millilitres = np.count_nonzero(LABELS) * 0.36 * np.cos(0.3)
    assert measure(Mask(LABELS, scan.grid))["volume_ml"] == pytest.approx(millilitres, rel=1e-3)


def test_a_missing_slice_is_named_and_does_not_shrink_the_volume(tmp_path):
    images = slices(VOXELS)
    scan = medquorum.read(series(tmp_path, images[:7] + images[8:]))
    assert "20 mm lie between slices 7 and 8" in scan.doubts[0]
    assert "uneven slices" in kinds(medquorum.inspect(tmp_path))
    found = measure(Mask(np.delete(LABELS, 7, axis=0), scan.grid))["volume_ml"]
    assert found == pytest.approx(np.count_nonzero(LABELS) * 0.36, rel=0.01)


def test_a_slice_saved_twice_counts_once_and_one_taken_twice_is_named(tmp_path):
    images = slices(VOXELS)
    shutil.copy(series(tmp_path, images) / "IM3", tmp_path / "IM3 (copy)")
    assert medquorum.read(tmp_path).doubts == ()
    images[5].SOPInstanceUID = uid.generate_uid()
    saved(tmp_path / "again", images[5])
    scan = medquorum.read(tmp_path)
    assert np.array_equal(scan.pixels[..., 0], VOXELS)
    assert "several images at 1 place" in scan.doubts[0]


def test_two_echoes_in_one_series_are_two_scans(tmp_path):
    shared = {"SeriesInstanceUID": uid.generate_uid(), "Modality": "MR"}
    for echo in (1, 2):
        series(tmp_path, slices(VOXELS // echo, AcquisitionNumber=echo, **shared), f"E{echo}-")
    assert np.array_equal(medquorum.read(f"{tmp_path}#series2").pixels[..., 0], VOXELS)
    assert np.array_equal(medquorum.read(f"{tmp_path}#series2-2").pixels[..., 0], VOXELS // 2)


def test_a_mixed_folder_gives_each_series_and_says_what_it_skipped(threshold_model, tmp_path):
    folder = series(tmp_path / "export", slices(VOXELS))
    series(folder, slices(VOXELS[::2], AFFINE @ np.diag([1, 1, 2, 1]), SeriesNumber=3), "B")
    series(folder, slices(VOXELS[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), "scout")
    capture = instance(PICTURE, Modality="CT", SOPClassUID=uid.SecondaryCaptureImageStorage)
    saved(folder / "dose", capture)
    saved(folder / "plan.dcm", instance(Modality="RTPLAN", SOPClassUID=uid.RTPlanStorage))
    (folder / "VERSION").write_text("viewer 1.0")

    done = medquorum.predict(folder, threshold_model, tmp_path / "out")
    assert sorted(row["mask"] for row in done.rows) == [
        "export_series2.mask.nii.gz",
        "export_series3.mask.nii.gz",
    ]
    reasons = " ".join(problem.message for problem in done.skipped)
    assert len(done.skipped) == 3
    assert all(reason in reasons for reason in ("scout", "screen capture", "RT Plan"))
    with pytest.raises(MedquorumError, match="holds 2 scans"):
        medquorum.read(folder)


def test_a_series_in_a_zip_in_a_zip_and_behind_a_dicomdir(tmp_path):
    folder = series(tmp_path / "plain", slices(VOXELS))
    (tmp_path / "outer").mkdir()
    inner = zipped(tmp_path / "outer" / "study.ZIP", folder)
    disc = FileSet()
    for image in slices(
        VOXELS, StudyDate="20260101", StudyTime="10", StudyID="1", InstanceNumber=1
    ):
        disc.add(image)
    disc.write(tmp_path / "disc")
    for path in (inner, zipped(tmp_path / "all.zip", inner.parent), tmp_path / "disc" / "DICOMDIR"):
        assert np.array_equal(medquorum.read(path).pixels[..., 0], VOXELS)


def test_a_file_with_no_preamble_or_meta_header(tmp_path):
    (image,) = slices(VOXELS[:1])
    del image.file_meta
    image.save_as(tmp_path / "1.2.840.5", implicit_vr=True, little_endian=True)
    assert np.array_equal(medquorum.read(tmp_path).pixels[..., 0], VOXELS[:1])


def test_enhanced_frames_have_their_own_places_and_scales(tmp_path):
    order = np.random.default_rng(0).permutation(len(VOXELS))
    image = instance(
        (VOXELS[order] + 2048 + order[:, None, None]).astype(np.uint16),
        Modality="CT",
        SOPClassUID=uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[
            item(
                PixelMeasuresSequence=[item(PixelSpacing=[6, 6])],
                PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
            )
        ],
        PerFrameFunctionalGroupsSequence=[
            item(
                PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 10 * n])],
                PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-2048 - n)],
            )
            for n in order.tolist()
        ],
    )
    scan = medquorum.read(saved(tmp_path / "enhanced.dcm", image))
    assert np.array_equal(scan.pixels[..., 0], VOXELS)
    assert (scan.grid.spacing, scan.units) == ((10, 6, 6), "HU")


def test_monochrome1_palette_and_ybr_look_as_they_do_in_a_viewer(tmp_path):
    inverted = instance(255 - PICTURE, "MONOCHROME1", Modality="CR")
    assert np.array_equal(medquorum.read(saved(tmp_path / "a", inverted)).pixels[..., 0], PICTURE)

    palette, levels = instance(PICTURE, "PALETTE COLOR"), np.arange(256, dtype=np.uint16)
    for name, table in {"Red": levels, "Green": levels // 2, "Blue": 255 - levels}.items():
        palette.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        palette.add_new(f"{name}PaletteColorLookupTableData", "OW", (table * 257).tobytes())
    assert np.array_equal(medquorum.read(saved(tmp_path / "b", palette)).pixels, COLOUR)

    ybr = instance(np.asarray(Image.fromarray(COLOUR).convert("YCbCr")), "YBR_FULL")
    assert np.abs(medquorum.read(saved(tmp_path / "c", ybr)).pixels - COLOUR.astype(int)).max() <= 3


ENCODERS = {
    "jpeg lossless": ["dcmcjpeg", "+e1"],
    "jpeg lossless, predictor 6": ["dcmcjpeg", "+el"],
    "jpeg-ls": ["dcmcjpls"],
    "jpeg-ls by planes": ["gdcmconv", "--jpegls"],
    "jpeg 2000": ["gdcmconv", "--j2k"],
    "rle": ["dcmcrle"],
    "big endian": ["dcmconv", "+tb"],
    "deflated": ["dcmconv", "+td"],
    "implicit": ["dcmconv", "+ti"],
}


@needs("dcmcjpeg", "gdcmconv")
@pytest.mark.parametrize("name", ENCODERS)
def test_every_lossless_encoding_gives_the_same_pixels(tmp_path, name):
    signed = instance(VOXELS[5], Modality="DX")
    loop = instance(
        np.array([PICTURE, PICTURE[::-1]]), SOPClassUID=uid.UltrasoundMultiFrameImageStorage
    )
    for image, part, expected in (
        (signed, "", VOXELS[5, ..., None]),
        (instance(COLOUR, "RGB"), "", COLOUR),
        (loop, "#frame002", PICTURE[::-1, :, None]),
    ):
        tool(*ENCODERS[name], saved(tmp_path / "plain.dcm", image), tmp_path / "packed.dcm")
        assert np.array_equal(medquorum.read(f"{tmp_path}/packed.dcm{part}").pixels, expected)


@needs("dcmcjpeg")
@pytest.mark.parametrize("option", ["+eb", "+ee"])
def test_lossy_jpeg_keeps_its_colours(tmp_path, option):
    tool("dcmcjpeg", option, saved(tmp_path / "a.dcm", instance(COLOUR, "RGB")), tmp_path / "b.dcm")
    assert np.abs(medquorum.read(tmp_path / "b.dcm").pixels - COLOUR.astype(int)).mean() < 8


@needs("dcmcjpeg", "gdcmconv")
@pytest.mark.parametrize("name", ["jpeg lossless", "jpeg-ls", "jpeg 2000", "rle", "implicit"])
def test_a_damaged_file_fails_by_name_and_never_ends_the_process(tmp_path, name):
    file = tmp_path / "packed.dcm"
    tool(*ENCODERS[name], saved(tmp_path / "a.dcm", slices(VOXELS[5:6])[0]), file)
    whole, random = file.read_bytes(), np.random.default_rng(0)
    for keep in (0, 100, 150, 400, len(whole) - 300):
        file.write_bytes(whole[:keep])
        with pytest.raises(MedquorumError, match=r"packed\.dcm"):
            medquorum.read(file)
    for _ in range(60):
        spoilt = np.frombuffer(whole, np.uint8).copy()
        spoilt[random.integers(132, 1300, 4)] = random.integers(256, size=4)
        file.write_bytes(spoilt.tobytes())
        try:
            assert medquorum.read(file).pixels.size
        except MedquorumError as error:
            assert "packed.dcm" in str(error)


def test_ultrasound_is_cropped_measured_in_mm_and_mapped_back(tmp_path):
    frame = np.zeros((140, 160), np.uint8)
    frame[30:126, 20:148] = dark_box()
    frames = np.array([frame, frame, np.where(frame > 0, 220, 0).astype(np.uint8)])
    loop = saved(tmp_path / "loop.dcm", ultrasound(frames, (20, 30, 147, 125)))
    rows = medquorum.predict(loop, write_model(tmp_path / "m.mqm"), tmp_path / "out").rows

    assert [row["mask"] for row in rows] == [f"loop_frame00{n}.mask.png" for n in (1, 2, 3)]
    assert [row["lesions"] for row in rows] == [1, 1, 0]
    assert rows[0]["area_mm2"] == pytest.approx(48 * 32 * 0.06, rel=0.03)
    # The model outlines all that is dark, so it would outline the border if it saw it.
    mask = np.asarray(Image.open(tmp_path / "out" / rows[0]["mask"]))
    assert ((mask > 0) == (frame == 10)).mean() > 0.995


def test_a_region_that_does_not_fit_a_shrunk_frame_is_not_trusted(tmp_path):
    scan = medquorum.read(saved(tmp_path / "a.dcm", ultrasound(PICTURE, (80, 30, 600, 420))))
    assert (scan.region, scan.grid.spacing, len(scan.doubts)) == (None, None, 1)


NO_SCAN = {
    "MR_truncated.dcm": "cut short",
    "liver.dcm": "outlines, but no scan",
    "rtstruct.dcm": "outlines, but no scan",
    "rtplan.dcm": "RT Plan holds no image",
    "test-SR.dcm": "SR holds no image",
}


def by_others(file, scratch):
    """Each frame as GDCM decodes it and, if it is in colour, as DCMTK renders it."""
    plain, tags = scratch / "plain.dcm", pydicom.dcmread(file, stop_before_pixels=True)
    if tags.file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit:
        tool("dcmdjpeg", file, plain)
    else:
        tool(
            "gdcmconv",
            "--raw",
            *(["--apply-lut"] * ("PALETTE" in tags.PhotometricInterpretation)),
            file,
            plain,
        )
    count = int(tags.get("NumberOfFrames", 1))
    if not tags.PhotometricInterpretation.startswith("MONO"):
        tool("dcm2pnm", "+Fa", "+op", "-O", plain, scratch / "frame")
        return np.array([Image.open(scratch / f"frame.{n}.ppm") for n in range(count)], float)
    subprocess.run(["gdcmraw", "-P", "-i", plain, "-o", scratch / "raw"], check=True)
    kind = f"{'ui'[tags.PixelRepresentation]}{tags.BitsAllocated // 8}"
    stored = np.fromfile(scratch / "raw", kind).reshape(count, tags.Rows, tags.Columns, 1)
    if tags.PhotometricInterpretation == "MONOCHROME1":
        return 2**tags.BitsStored - 1.0 - stored
    scale = (
        tags.SharedFunctionalGroupsSequence[0].PixelValueTransformationSequence[0]
        if count > 1
        else tags
    )
    return stored * float(scale.get("RescaleSlope", 1)) + float(scale.get("RescaleIntercept", 0))


@needs_data
@needs("dcm2pnm", "gdcmconv")
@pytest.mark.parametrize("name", sorted(file.name for file in DATA.glob("formats/dicom/*")))
def test_real_files_have_the_pixels_of_other_readers_or_the_right_reason(name, tmp_path):
    file = DATA / "formats" / "dicom" / name
    if name in NO_SCAN:
        with pytest.raises(MedquorumError, match=NO_SCAN[name]):
            medquorum.read(file)
        return
    expected = by_others(file, tmp_path)
    if len(expected) > 1 and not name.startswith("eCT"):
        found = [medquorum.read(f"{file}#frame{n + 1:03}").pixels for n in range(len(expected))]
    else:
        # The enhanced file stores its two frames against their normal.
        found = medquorum.read(file).pixels.reshape(len(expected), *expected.shape[1:3], -1)[::-1]
    # Lossy JPEG leaves the upsampling of colour to the decoder.
    assert np.abs(found - expected).max() <= (3 if "ybr" in name else 0)
