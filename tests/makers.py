"""Volumes and DICOM files like those of hospitals, written without medquorum's own code."""

import subprocess
import zipfile

import cv2
import nibabel
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

# From (column, row, slice) to millimetres towards left, back and head.
AFFINE = np.array([[6.0, 0, 0, -140], [0, 6, 0, -100], [0, 0, 10, 30], [0, 0, 0, 1]])
SHAPE = (14, 40, 48)


def chest(seed=0, shape=SHAPE):
    """Hounsfield units of a body with two lungs and a spine; labels 1 right and 2 left."""
    random = np.random.default_rng([3, seed])
    places = np.array(np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij"))

    def blob(centre, radii):
        moved = np.add(centre, random.uniform(-0.05, 0.05, 3))
        sized = np.multiply(radii, random.uniform(0.85, 1.15, 3))
        return (((places.T - moved) / sized).T ** 2).sum(axis=0) < 1

    voxels = np.where(blob((0, 0, 0), (9, 0.85, 0.9)), 40, -1000)
    voxels[blob((0, 0.55, 0), (9, 0.14, 0.12))] = 700
    labels = np.zeros(shape, np.uint8)
    labels[blob((0.1, -0.1, -0.4), (0.7, 0.45, 0.27))] = 1
    labels[blob((0.1, -0.05, 0.42), (0.65, 0.4, 0.24))] = 2
    voxels[labels > 0] = -820
    return (voxels + random.normal(0, 20, shape)).astype(np.int16), labels


def nifti(path, voxels, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    order = (2, 1, 0, *range(3, voxels.ndim))
    nibabel.Nifti1Image(voxels.transpose(order), np.diag([-1, -1, 1, 1]) @ affine).to_filename(path)
    return path


def zipped(path, folder):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return path


def tool(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def item(**tags):
    dataset = Dataset()
    for keyword, value in tags.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def instance(pixels=None, colours="MONOCHROME2", **tags):
    defaults = {
        "SOPClassUID": uid.UltrasoundImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "StudyInstanceUID": uid.generate_uid(entropy_srcs=[tags.get("PatientID", "P1")]),
        "Modality": "US",
        "PatientID": "P1",
        "PatientName": "Test^Phantom",
        **dict.fromkeys(["PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"], ""),
        **dict.fromkeys(["StudyDate", "StudyTime", "ReferringPhysicianName"], ""),
    }
    dataset = item(**defaults | tags)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        dataset.set_pixel_data(pixels, colours, 8 * pixels.itemsize, generate_instance_uid=False)
    return dataset


def saved(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def _numbers(values):
    return [f"{value:.5f}" for value in values]


def slices(voxels, affine=AFFINE, **tags):
    """A CT series, with unsigned pixels and an intercept as most scanners write it."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    shared = {
        "SOPClassUID": uid.CTImageStorage,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "SeriesInstanceUID": uid.generate_uid(),
        "SeriesNumber": 2,
        "FrameOfReferenceUID": uid.generate_uid(
            entropy_srcs=[tags.get("PatientID", "P1"), "space"]
        ),
        "ImageOrientationPatient": _numbers((affine[:3, :2] / spacing[:2]).T.ravel()),
        "PixelSpacing": _numbers(spacing[1::-1]),
        "SliceThickness": f"{spacing[2]:.4f}",
        "RescaleSlope": 1,
        "RescaleIntercept": -2048,
    }
    return [
        instance(
            np.ascontiguousarray(plane + 2048, np.uint16),
            ImagePositionPatient=_numbers((affine @ [0, 0, number, 1])[:3]),
            **shared | tags,
        )
        for number, plane in enumerate(voxels)
    ]


def series(folder, datasets, prefix="IM"):
    """Saved with no ending, under names and numbers that say nothing of the slices' order."""
    for dataset, number in zip(
        datasets, np.random.default_rng(0).permutation(len(datasets)), strict=True
    ):
        dataset.InstanceNumber = int(number)
        saved(folder / f"{prefix}{number}", dataset)
    return folder


def ultrasound(pixels, box=None, colours="MONOCHROME2", **tags):
    """`box` is the imaging region's left, top, right and bottom. A pixel is 0.2 by 0.3 mm."""
    dataset = instance(pixels, colours, **tags)
    if box:
        corners = ("MinX0", "MinY0", "MaxX1", "MaxY1")
        region = item(
            RegionSpatialFormat=1,
            RegionDataType=1,
            PhysicalUnitsXDirection=3,
            PhysicalUnitsYDirection=3,
            PhysicalDeltaX=0.02,
            PhysicalDeltaY=0.03,
            **{f"RegionLocation{name}": at for name, at in zip(corners, box, strict=True)},
        )
        dataset.SequenceOfUltrasoundRegions = [region]
    return dataset


def structure_set(images, regions, affine=AFFINE, copies=1):
    """Contours through the centres of each region's outer pixels, as exporters trace them."""
    names, contours = [], []
    for number, (name, region) in enumerate(regions.items(), 1):
        space = images[0].FrameOfReferenceUID
        names.append(item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=space))
        own = []
        for index, plane in enumerate(region.astype(np.uint8)):
            for outline in cv2.findContours(plane, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
                points = [(affine @ [x, y, index, 1])[:3] for x, y in outline[:, 0]]
                for copy in range(copies):
                    data = _numbers(np.roll(points, copy, axis=0).ravel())
                    own.append(item(ContourGeometricType="CLOSED_PLANAR", ContourData=data))
        contours.append(item(ReferencedROINumber=number, ContourSequence=own))
    return instance(
        SOPClassUID=uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        PatientID=images[0].PatientID,
        StructureSetROISequence=names,
        ROIContourSequence=contours,
    )


def segmentation(images, labels, names, kind="BINARY", **options):
    import highdicom
    from pydicom.sr.codedict import codes

    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Lung, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    ids = (uid.generate_uid(), 9, uid.generate_uid(), 1)
    return highdicom.seg.Segmentation(
        images, labels, kind, segments, *ids, "a", "b", "1", "1", **options
    )
