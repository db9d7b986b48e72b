"""Filling polygons, and tracing them."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from medquorum.scans.grid import Array

_INSIDE = 0.95
# Tools trace a mask through its outer pixels' centres or, at least 0.35 from any, between pixels.
# Counting the centres this near to a contour gives back the same mask from both.
_ON_THE_LINE = 0.25
_FINER = 4


def filled(polygon: Array, shape: tuple[int, ...]) -> Array:
    """The pixels whose centres lie within (row, column) points, by the even-odd rule.

    Drawing libraries also paint the border, which makes every region half a pixel too wide.
    """
    starts, ends = polygon, np.roll(polygon, -1, axis=0)
    first, last = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0).clip(0, shape[0])).astype(int)
    counts = last - first
    edges = np.repeat(np.arange(len(polygon)), counts)
    rows = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    starts, steps = starts[edges], (ends - starts)[edges]
    crossings = starts[:, 1] + (rows - starts[:, 0]) * steps[:, 1] / steps[:, 0]
    region = np.zeros(shape, bool)
    if len(rows):
        top, bottom = rows.min(), rows.max() + 1
        flips = np.zeros((bottom - top, shape[1] + 1), np.uint8)
        np.bitwise_xor.at(flips, (rows - top, np.ceil(crossings.clip(0, shape[1])).astype(int)), 1)
        region[top:bottom] = np.bitwise_xor.accumulate(flips, axis=1)[:, :-1]
    return region


def filled_with_holes(polygons: Iterable[Array], shape: tuple[int, ...]) -> Array:
    """A contour within another is a hole. One that is stored again counts once."""
    areas = {_area(polygon): polygon for polygon in polygons}
    region = np.zeros(shape, bool)
    done: list[tuple[int, Array]] = []
    for _, polygon in sorted(areas.items(), key=lambda item: item[0], reverse=True):
        part = filled(polygon, shape)
        area = int(np.count_nonzero(part))
        alike = (other for size, other in done if area >= _INSIDE * size)
        if not area or any(np.count_nonzero(part & other) >= _INSIDE * area for other in alike):
            continue
        done.append((area, part))
        region[part] = np.count_nonzero(region[part]) < _INSIDE * area
    for polygon in areas.values():
        region[_on_the_line(polygon, shape)] = True
    return region


def _on_the_line(polygon: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    ends = np.vstack([polygon, polygon[:1]]).clip(-shape[0], 2 * max(shape))
    along = np.concatenate([[0], np.linalg.norm(np.diff(ends, axis=0), axis=1).cumsum()])
    steps = np.linspace(0, along[-1], min(int(along[-1] * 5), 10**6) + 1)
    points = np.column_stack([np.interp(steps, along, side) for side in ends.T])
    centres = np.rint(points).astype(int)
    near = np.linalg.norm(points - centres, axis=1) < _ON_THE_LINE
    return tuple(centres[near & ((centres >= 0) & (centres < shape)).all(axis=1)].T)


def _area(polygon: Array) -> tuple[float, bytes]:
    rows, columns = polygon.T
    twice = rows @ np.roll(columns, 1) - columns @ np.roll(rows, 1)
    return abs(float(twice)), polygon.tobytes()


def traced(region: Array) -> Iterator[Array]:
    """Each part's border as (row, column) points, joined to its holes by slits of no width.

    It runs just within the outer pixels' edges. So it gives the same region back whether a reader
    takes the centres inside it, or rounds it to pixels and paints the line.
    """
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    if not width:
        return
    box = region[top : top + height, left : left + width].view(np.uint8)
    fine = cv2.resize(box, None, fx=_FINER, fy=_FINER, interpolation=cv2.INTER_NEAREST)
    contours, nesting = cv2.findContours(fine, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    lines = [cv2.approxPolyDP(each, 1, True)[:, 0, ::-1] for each in contours]
    parents = nesting[0, :, 3].tolist()
    borders = {number: lines[number] for number, parent in enumerate(parents) if parent < 0}
    for hole, parent in zip(lines, parents, strict=True):
        if parent >= 0:
            border = borders[parent]
            near = int(np.abs(border - hole[0]).sum(axis=1).argmin())
            borders[parent] = np.vstack([border[: near + 1], hole, hole[:1], border[near:]])
    for border in borders.values():
        yield (border + 0.5) / _FINER - 0.5 + (top, left)
