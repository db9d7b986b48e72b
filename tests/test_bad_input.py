import gzip
import struct
import tracemalloc
import zipfile

import nibabel
import numpy as np
import pytest
import SimpleITK
from helpers import cli, dark_box, needs, save, write_model
from makers import chest, instance, nifti, saved, series, slices, tool, zipped

import medquorum
from medquorum import MedquorumError

VOXELS = chest()[0]


def refused_cheaply(path, reason):
    tracemalloc.start()
    try:
        with pytest.raises(MedquorumError, match=reason) as error:
            medquorum.read(path)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert path.name in str(error.value)


def test_litter_and_link_loops_do_no_harm_and_bad_files_fail_alone(tmp_path):
    folder = tmp_path / "in"
    save(folder / "a" / "good.png", dark_box())
    whole = saved(folder / "good.dcm", instance(dark_box())).read_bytes()
    for name in (".DS_Store", "Thumbs.db", "__MACOSX/._good.png", "a/._good.png", "desktop.ini"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(b"\0\5\26\7 litter")
    (folder / "a" / "loop").symlink_to(folder)
    bad = {
        "cut.dcm": whole[:-50],
        "cut": whole[:400],
        "empty.dcm": b"",
        "text.nii.gz": b"hello",
        "x.zip": b"PK",
    }
    for name, data in bad.items():
        (folder / name).write_bytes(data)
    done = cli("predict", folder, "-m", write_model(tmp_path / "m.mqm"), "-o", tmp_path / "out")
    assert done.returncode == 1 and "2 ok, 5 failed" in done.stdout.replace(
        "5 failed, 2 ok", "2 ok, 5 failed"
    )
    assert sorted(line.split()[0] for line in done.stderr.splitlines()) == sorted(
        str(folder / n) for n in bad
    )


def test_a_series_with_a_cut_slice_is_never_reported_as_whole(threshold_model, tmp_path):
    images = slices(VOXELS)
    series(tmp_path / "ct", images)
    for index, keep in ((6, -100), (0, -100), (13, 0)):
        file = tmp_path / "ct" / f"IM{images[index].InstanceNumber}"
        whole = file.read_bytes()
        file.write_bytes(whole[:keep])
        rows = medquorum.predict(tmp_path / "ct", threshold_model, tmp_path / f"out{index}").rows
        assert sorted(row["status"] for row in rows) == ["failed", "review"]
        file.write_bytes(whole)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_a_cut_volume_is_named(tmp_path, name):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOXELS), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-4000])
    refused_cheaply(tmp_path / name, "cannot be read")


@pytest.mark.parametrize("shape", [(30_000, 30_000, 30_000), (1000, 1000, 900)])
def test_small_volume_files_that_claim_to_be_huge(tmp_path, shape):
    header = nibabel.load(nifti(tmp_path / "a.nii", VOXELS)).header
    header.set_data_shape(shape)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    sizes = " ".join(map(str, shape))
    (tmp_path / "a.mha").write_text(
        f"NDims = 3\nDimSize = {sizes}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    (tmp_path / "a.nrrd").write_text(
        f"NRRD0004\ntype: short\ndimension: 3\nsizes: {sizes}\nendian: little\nencoding: raw\n\n"
    )
    for name in ("a.nii.gz", "a.mha", "a.nrrd"):
        refused_cheaply(tmp_path / name, "million|shorter than its header")


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"Rows": 60_000, "Columns": 60_000}, "million pixels"),
        ({"NumberOfFrames": 50_000}, "20,000 frames"),
        ({"Rows": 7000, "Columns": 7000, "NumberOfFrames": 20}, "cut short"),
    ],
)
def test_a_small_dicom_file_that_claims_to_be_huge(tmp_path, tags, reason):
    image = instance(dark_box())
    image.update(tags)
    refused_cheaply(saved(tmp_path / "a.dcm", image), reason)


@needs("dcmcjpeg")
def test_a_stream_that_claims_more_than_its_header(tmp_path):
    tool("dcmcjpeg", "+eb", saved(tmp_path / "a.dcm", instance(dark_box())), tmp_path / "b.dcm")
    data = (tmp_path / "b.dcm").read_bytes()
    size = data.index(b"\xff\xc0") + 5
    (tmp_path / "b.dcm").write_bytes(
        data[:size] + struct.pack(">HH", 60_000, 60_000) + data[size + 4 :]
    )
    refused_cheaply(tmp_path / "b.dcm", "cannot be read")


def test_a_header_cannot_point_at_a_file_elsewhere(tmp_path):
    (tmp_path / "private.raw").write_bytes(bytes(8))
    (tmp_path / "in").mkdir()
    header = (
        "NDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = ../private.raw\n"
    )
    (tmp_path / "in" / "a.mhd").write_text(header)
    refused_cheaply(tmp_path / "in" / "a.mhd", "not one file beside it")


@pytest.mark.parametrize(
    "name", ["../up.png", "a/../../up.png", "..\\up.png", "/up.png", "C:/up.png"]
)
def test_a_zip_that_leaves_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"x")
    refused_cheaply(tmp_path / "a.zip", "leaves the archive")


def test_a_zip_that_swells_or_nests(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a.dcm", "w") as stream,
    ):
        for _ in range(120):
            stream.write(bytes(10**6))
    refused_cheaply(tmp_path / "a.zip", "would unpack to 120 MB")
    save(tmp_path / "0" / "a.png", dark_box())
    for depth in range(3):
        (tmp_path / str(depth + 1)).mkdir()
        outer = zipped(tmp_path / str(depth + 1) / "in.zip", tmp_path / str(depth))
    refused_cheaply(outer, "over 2 archives deep")


def test_a_zip_beside_its_own_files_is_not_read_twice(tmp_path):
    save(tmp_path / "scans" / "a.png", np.asarray(dark_box()))
    zipped(tmp_path / "scans.zip", tmp_path / "scans")
    assert medquorum.inspect(tmp_path).cases == 1
