"""COCO and LabelMe files."""

import base64
import io
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.zips import read_file, size_of
from medquorum.scans.drawings.contours import filled
from medquorum.scans.drawings.drawing import Drawing, Regions
from medquorum.scans.grid import Array
from medquorum.scans.scan import Scan

MAX_BYTES = 200_000_000

_NO_AREA = ("point", "points", "line", "linestrip")


@contextmanager
def understanding(path: Path) -> Iterator[None]:
    """JSON can hold anything, so whatever is missing or of the wrong type is the file's fault."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        OSError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else explain(error)[:120]
        raise MedquorumError(f"{path} cannot be read ({cause}). Export it again.") from error


def read_json(path: Path) -> Any:
    with understanding(path):
        if size_of(path) > MAX_BYTES:
            raise MedquorumError(f"{path} is over {MAX_BYTES // 10**6} MB. Export it in parts.")
        return json.loads(read_file(path))


@dataclass(frozen=True)
class LabelMe(Drawing):
    def regions(self, scan: Scan) -> Regions:
        document = read_json(self.files[0])
        with understanding(self.files[0]):
            _check_size(self, scan, document.get("imageHeight"), document.get("imageWidth"))
            shapes = [each for each in document["shapes"] if each.get("shape_type") not in _NO_AREA]
            if document["shapes"] and not shapes:
                raise MedquorumError(f"{self.files[0]} holds only lines and points. Draw polygons.")
            return [(str(s["label"]), partial(self._filled, s, scan.grid.shape)) for s in shapes]

    def _filled(self, shape: dict[str, Any], size: tuple[int, ...]) -> Array:
        with understanding(self.files[0]):
            points, kind = _centred(shape["points"]), shape.get("shape_type")
            if kind == "rectangle" and len(points) == 2:
                points = points[[[0, 0], [0, 1], [1, 1], [1, 0]], [0, 1]]
            elif kind == "circle":
                turn = np.linspace(0, 2 * np.pi, 180, endpoint=False)
                radius = np.linalg.norm(points[1] - points[0])
                points = points[0] + radius * np.column_stack([np.sin(turn), np.cos(turn)])
            elif kind == "mask":
                canvas = Image.new("L", (size[1], size[0]))
                piece = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
                if piece.width > canvas.width + 1 or piece.height > canvas.height + 1:
                    raise ValueError("a mask is larger than its picture")
                canvas.paste(piece.convert("L"), tuple(map(int, shape["points"][0])))  # type: ignore[arg-type]
                return np.asarray(canvas) > 0
            return filled(points, size)


@dataclass(frozen=True)
class Coco(Drawing):
    """One picture's share of a COCO file: its size, and each outline with its category."""

    size: tuple[int | None, int | None]
    outlines: list[tuple[str, Any]]

    def regions(self, scan: Scan) -> Regions:
        _check_size(self, scan, *self.size)
        if not all(outline for _, outline in self.outlines):
            raise MedquorumError(
                f"{self.files[0]} has a box but no outline for {scan.source}. "
                "Export it with segmentations."
            )
        return [(name, partial(self._filled, outline, scan)) for name, outline in self.outlines]

    def _filled(self, outline: Any, scan: Scan) -> Array:
        shape = scan.grid.shape
        with understanding(self.files[0]):
            if not isinstance(outline, dict):
                parts = outline if isinstance(outline[0], list) else [outline]
                return np.asarray(np.any([filled(_centred(part), shape) for part in parts], axis=0))
            counts = outline["counts"]
            runs = _unpacked_runs(counts) if isinstance(counts, str) else counts
            if tuple(outline["size"]) != shape or sum(runs) != shape[0] * shape[1]:
                raise self.misfit("×".join(map(str, outline["size"][::-1])), scan)
            return np.asarray(np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape[::-1]).T)


def coco_drawings(path: Path, document: Any) -> dict[str, Coco]:
    """By the pictures' file names. A picture that is listed with no outline is empty."""
    with understanding(path):
        categories = {each["id"]: str(each["name"]) for each in document["categories"]}
        outlines = defaultdict(list)
        for each in document["annotations"]:
            outlines[each["image_id"]].append(
                (categories[each["category_id"]], each.get("segmentation"))
            )
        return {
            str(each["file_name"]): Coco(
                (path,), (each.get("height"), each.get("width")), outlines[each["id"]]
            )
            for each in document["images"]
        }


def _check_size(drawing: Drawing, scan: Scan, height: int | None, width: int | None) -> None:
    if scan.is_volume or (height and width and (height, width) != scan.grid.shape):
        raise drawing.misfit(f"{width}×{height}", scan)


def _centred(points: Any) -> Array:
    """Both formats count x and y from a pixel's corner, and we rows and columns from its centre."""
    found = np.array(points, float).reshape(-1, 2)[:, ::-1] - 0.5
    if not np.isfinite(found).all():
        raise ValueError("a point is not a number")
    return np.asarray(found)


def _unpacked_runs(text: str) -> list[int]:
    """COCO's signed numbers of five bits a letter; from the fourth on, each is a difference."""
    runs: list[int] = []
    number = shift = 0
    for letter in text:
        bits = ord(letter) - 48
        number |= (bits & 31) << shift
        shift += 5
        if shift > 40:
            raise ValueError("a run is too long")
        if not bits & 32:
            number -= (bits & 16) << (shift - 4)
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return runs
