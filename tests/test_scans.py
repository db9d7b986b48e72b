import struct
import zlib

import cv2
import numpy as np
import pytest
from helpers import case, save
from PIL import Image

import medquorum
from medquorum import MedquorumError
from medquorum.metrics.overlap import overlap_scores
from medquorum.scans.drawings.drawing import painted
from medquorum.scans.drawings.pictures import MaskPictures

PICTURE, MASK = case(0)
ON = MASK > 0


def codes(*paths):
    scan = medquorum.Scan.from_array(PICTURE)
    regions = MaskPictures(paths).regions(scan)
    return painted(scan, regions, lambda name: int(name) if name.isdigit() else 1)


def test_grey_saved_as_colour_is_the_same_scan(tmp_path):
    grey = medquorum.read(save(tmp_path / "grey.png", PICTURE))
    colour = medquorum.read(save(tmp_path / "colour.bmp", np.dstack([PICTURE] * 3)))
    assert grey.digest() == colour.digest()


def test_sixteen_bits_are_not_clipped(tmp_path):
    scan = medquorum.read(save(tmp_path / "deep.png", PICTURE.astype(np.uint16) * 16))
    assert np.corrcoef(scan.as_8bit(1).ravel(), PICTURE.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a [1].PNG", "P"), ("снимок (2).Tiff", "RGBA"), ("超音波.BMP", "L"), ("b.png", "LA")],
)
def test_palettes_alpha_and_names_of_any_kind(tmp_path, name, mode):
    Image.fromarray(PICTURE).convert(mode).save(tmp_path / name)
    assert np.array_equal(medquorum.read(tmp_path).pixels[..., 0], PICTURE)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    scan = medquorum.read(save(tmp_path / "turned.png", np.rot90(PICTURE), exif=exif))
    assert np.array_equal(scan.pixels[..., 0], PICTURE)


@pytest.mark.parametrize("keep", [0, 20, 2000])
def test_a_cut_file_is_named(tmp_path, keep):
    path = save(tmp_path / "cut.png", PICTURE)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(MedquorumError, match=r"cut\.png"):
        medquorum.read(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_small_file_that_claims_a_huge_picture_is_refused(tmp_path):
    path = save(tmp_path / "huge.png", PICTURE)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 10_000, 10_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(MedquorumError, match="million pixels"):
        medquorum.read(path)


FORMS = {
    "0-255.png": MASK,
    "0-1.png": ON.astype(np.uint8),
    "1-bit.png": ON,
    "16-bit.png": ON.astype(np.uint16) * 65535,
    "rgb.png": np.dstack([MASK] * 3),
    "red.png": np.dstack([MASK, 0 * MASK, 0 * MASK]),
    "rgba.png": np.dstack([MASK] * 4),
    "alpha-only.png": np.dstack([0 * MASK] * 3 + [MASK]),
    "soft-edge.png": cv2.GaussianBlur(MASK, (0, 0), 0.8),
    "compressed.jpg": MASK,
    "compressed-red.jpg": np.dstack([MASK, 0 * MASK, 0 * MASK]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_mask_gives_one_label(tmp_path, name):
    found = codes(save(tmp_path / name, FORMS[name]))
    assert len(MaskPictures((tmp_path / name,)).regions(medquorum.Scan.from_array(PICTURE))) == 1
    assert overlap_scores(ON, found > 0)["dice"] > 0.98


@pytest.mark.parametrize("values", [(1, 2), (100, 200), (128, 255)])
def test_several_labels_stay_apart(tmp_path, values):
    labels = ON.astype(np.uint8) * values[0]
    labels[:20, :30] = values[1]
    assert np.array_equal(codes(save(tmp_path / "labels.png", labels)), labels)


def test_several_files_are_laid_over_each_other(tmp_path):
    corner = np.zeros_like(MASK)
    corner[:5, :5] = 255
    found = codes(save(tmp_path / "a.png", MASK), save(tmp_path / "b.png", corner))
    assert np.array_equal(found, MASK | corner)
