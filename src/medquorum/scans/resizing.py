"""Pictures and volumes at another size, or cut down to what they hold."""

import cv2
import numpy as np

from medquorum.scans.grid import Array


def resized(plane: Array, shape: tuple[int, ...]) -> Array:
    """Resample the leading axes, averaging where they shrink and interpolating where they grow."""
    if len(shape) == 3:
        if plane.shape == shape:
            return plane
        planes = np.stack([resized(np.ascontiguousarray(each), shape[1:]) for each in plane])
        return restacked(planes, shape[0])
    shrinks = shape[0] * shape[1] < plane.shape[0] * plane.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    result: Array = cv2.resize(plane, shape[::-1], interpolation=method)
    return result.reshape(*shape, *plane.shape[2:])


def restacked(planes: Array, count: int) -> Array:
    if count == len(planes):
        return planes
    rows = planes.reshape(len(planes), -1)
    return resized(rows, (count, rows.shape[1])).reshape(count, *planes.shape[1:])


def resized_labels(labels: Array, shape: tuple[int, ...]) -> Array:
    for axis, (old, new) in enumerate(zip(labels.shape, shape, strict=True)):
        labels = labels.take(((np.arange(new) + 0.5) * old / new).astype(int), axis)
    return labels


def slice_of(volume: Array, index: int, count: int) -> Array:
    """One slice of the volume as it would be with `count` slices."""
    place = min(max((index + 0.5) * len(volume) / count - 0.5, 0), len(volume) - 1)
    below, share = int(place), place % 1
    if not share:
        return np.ascontiguousarray(volume[below])
    return np.asarray(volume[below] * (1 - share) + volume[below + 1] * share)


def shrunk(plane: Array, long_side: int) -> Array:
    """The same picture, no longer than `long_side`."""
    scale = long_side / max(plane.shape[:2])
    if scale >= 1:
        return plane
    return resized(plane, tuple(max(1, round(side * scale)) for side in plane.shape[:2]))


def bounds(labels: Array) -> tuple[slice, ...]:
    """The smallest box around all that is not 0."""
    box: list[slice] = []
    for axis in range(labels.ndim):
        others = tuple(n for n in range(labels.ndim) if n != axis)
        filled = np.flatnonzero(labels[tuple(box)].max(axis=others))
        box.append(slice(filled[0], filled[-1] + 1) if len(filled) else slice(0, 1))
    return tuple(box)
