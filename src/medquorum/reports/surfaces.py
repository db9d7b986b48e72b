"""A mesh as a shaded picture."""

import cv2
import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.mesh import Mesh

_SIDE = 420
_TURNS = (0, 55, 180)


def pictured(mesh: Mesh) -> Array:
    """From the front, from the front left and from behind."""
    centred = mesh.points - (mesh.points.min(axis=0) + mesh.points.max(axis=0)) / 2
    scaled = centred * (0.48 * _SIDE / np.linalg.norm(centred, axis=1).max())
    views = []
    for angle in np.radians(_TURNS):
        cos, sin = np.cos(angle), np.sin(angle)
        # To across, down and away from the eye.
        corners = (scaled @ [[cos, 0, -sin], [sin, 0, cos], [0, -1, 0]])[mesh.triangles]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
        light = 0.3 + 0.7 * (normals @ [-0.3, -0.4, -0.87]).clip(0)
        shades = (mesh.colours[mesh.triangles[:, 0]] * light[:, None]).tolist()
        outlines = np.rint(2 * corners[..., :2] + _SIDE).astype(np.int32)
        view = np.full((2 * _SIDE, 2 * _SIDE, 3), 16, np.uint8)
        far_first = np.argsort(-corners[..., 2].sum(axis=1))
        for number in far_first[normals[far_first, 2] < 0]:
            cv2.fillConvexPoly(view, outlines[number], shades[number])
        views.append(cv2.pyrDown(view))
    return np.hstack(views)
