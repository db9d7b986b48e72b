"""Our DICOM objects as other programs read and check them."""

import subprocess

import highdicom
import nibabel
import numpy as np
import pydicom
from matplotlib.path import Path as Polygon


def errors(file):
    said = subprocess.run(["dciodvfy", file], capture_output=True).stderr.decode(errors="replace")
    assert said
    return {line for line in said.splitlines() if line.startswith("Error")}


def seg_on(file, images):
    """As highdicom reads it, on the images that it says it lies on."""
    return highdicom.seg.segread(file).get_pixels_by_source_instance(
        [each.SOPInstanceUID for each in images],
        combine_segments=True,
        assert_missing_frames_are_empty=True,
    )


def contours_on(file, images):
    """Filled by Matplotlib, on the images that they name."""
    places = {each.SOPInstanceUID: (n, each) for n, each in enumerate(images)}
    labels = np.zeros((len(images), images[0].Rows, images[0].Columns), np.uint8)
    for structure in pydicom.dcmread(file).ROIContourSequence:
        for contour in structure.get("ContourSequence", []):
            index, image = places[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
            to_pixels = highdicom.spatial.ReferenceToPixelTransformer.for_image(
                image, round_output=False
            )
            points = to_pixels(np.array(contour.ContourData, float).reshape(-1, 3))
            assert np.abs(points[:, 2]).max() < 0.01
            low, high = np.floor(points.min(axis=0)[:2]), np.ceil(points.max(axis=0)[:2])
            centres = np.mgrid[low[0] : high[0], low[1] : high[1]].reshape(2, -1).T.astype(int)
            columns, rows = centres[Polygon(points[:, :2]).contains_points(centres)].T
            labels[index, rows, columns] = structure.ReferencedROINumber
    return labels


def mask_on(file, images):
    """A NIfTI mask's slice at each image's position."""
    volume = nibabel.load(file)
    positions = np.array([each.ImagePositionPatient for each in images], float) * [-1, -1, 1]
    depths = nibabel.affines.apply_affine(np.linalg.inv(volume.affine), positions)[:, 2]
    return np.asarray(volume.dataobj).T[np.rint(depths).astype(int)]
