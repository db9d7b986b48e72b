"""Active contours, drawn from the seed towards edges by a field of force."""

import cv2
import numpy as np

from medquorum.models.borders.regions import Site, contours_of
from medquorum.scans.grid import Array

_TENSION, _STIFFNESS, _PACE = 0.1, 0.1, 0.5
_SMOOTHNESS = 0.2
_ROUNDS, _STEPS = 8, 10
_MOST_CONTOURS = 12


def gradient_vector_flow(site: Site) -> Array:
    """Xu and Prince 1998: the edges' gradient, diffused into flat regions."""
    gradient = np.dstack([np.gradient(_edges(site), axis=axis) for axis in (1, 0)])
    field, hold = gradient.copy(), (gradient**2).sum(axis=2, keepdims=True)
    for _ in range(80):
        field += _SMOOTHNESS * cv2.Laplacian(field, -1) - hold * (field - gradient)
    return _settled(site, field)


def vector_field_convolution(site: Site) -> Array:
    """Li and Acton 2007: each edge attracts, and less with distance."""
    offsets = np.arange(-np.ceil(site.reach), np.ceil(site.reach) + 1)
    towards = np.array(np.meshgrid(offsets, offsets))
    kernels = towards / np.maximum(np.hypot(*towards), 1) ** 3.2
    edges = _edges(site)
    return _settled(site, np.dstack([cv2.filter2D(edges, -1, kernel) for kernel in kernels]))


def _edges(site: Site) -> Array:
    # The median takes out vessels, on which the contour would catch.
    smooth = cv2.GaussianBlur(cv2.medianBlur(site.values, 5), (0, 0), 1)
    strength = np.hypot(*np.gradient(smooth)) ** 2
    return np.asarray(strength / (strength.max() + 1e-9))


def _settled(site: Site, field: Array) -> Array:
    from scipy.ndimage import map_coordinates

    forces = np.moveaxis(field / (np.linalg.norm(field, axis=2, keepdims=True) + 1e-9), 2, 0)
    region = np.zeros(site.seed.shape, np.uint8)
    for contour in sorted(contours_of(site.seed), key=len)[-_MOST_CONTOURS:]:
        points = contour[:, 0] @ np.array([1, 1j])
        for _ in range(_ROUNDS):
            points = _evened(points)
            # Around a closed curve, the implicit step is a division of its spectrum.
            bend = 2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(len(points)))
            damping = 1 + _TENSION * bend + _STIFFNESS * bend**2
            for _ in range(_STEPS):
                place = [points.imag, points.real]
                across, down = (map_coordinates(force, place, order=1) for force in forces)
                points = np.fft.ifft(np.fft.fft(points + _PACE * (across + 1j * down)) / damping)
        cv2.fillPoly(region, [np.rint([points.real, points.imag]).T.astype(np.int32).copy()], 1)
    return np.asarray(region.view(bool) & site.near)


def _evened(points: Array) -> Array:
    """The closed curve with a point at about every pixel."""
    closed = np.append(points, points[0])
    along = np.append(0, np.cumsum(np.abs(np.diff(closed))))
    count = int(np.clip(along[-1], 8, 5000))
    return np.asarray(np.interp(np.linspace(0, along[-1], count, endpoint=False), along, closed))
