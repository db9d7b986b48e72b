"""A generated slide of 50,000 × 50,000 pixels, against a plain OpenSlide and torch loop."""

import json
import sys
import tempfile
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import tifffile

from benchmarks.classes import idc_model
from benchmarks.study import MEDQUORUM, Study, timed_with_memory

_SIDE, _TILE, _MICRONS = 50_000, 256, 0.25
# What an IDC patch shows.
_TILE_MM = 0.2
_SIDE_OF_TILE = round(1000 * _TILE_MM / _MICRONS)


def _generate(path: Path, patches: list[np.ndarray], share: float) -> Path:
    """An Aperio-like pyramid, with a disc of tissue over this share of it."""
    radius = _SIDE * (share / np.pi) ** 0.5

    @cache
    def encoded(kind: int | None, shrink: int) -> bytes:
        pixels = np.full((_TILE, _TILE, 3), 243, np.uint8)
        if kind is not None:
            side = _SIDE_OF_TILE // shrink
            patch = cv2.resize(patches[kind], (side, side))
            pixels = np.tile(patch, (_TILE // side + 1,) * 2 + (1,))[:_TILE, :_TILE]
        return cv2.imencode(".jpg", pixels)[1].tobytes()

    def tiles(shrink: int):
        places = (np.arange(0, _SIDE // shrink, _TILE) + _TILE / 2) * shrink - _SIDE / 2
        for number, distance in enumerate(np.hypot(places[:, None], places).flat):
            yield encoded(number % len(patches) if distance < radius else None, shrink)

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for shrink in (1, 4, 16):
            tiff.write(
                tiles(shrink),
                shape=(_SIDE // shrink, _SIDE // shrink, 3),
                dtype=np.uint8,
                tile=(_TILE, _TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                subfiletype=int(shrink > 1),
                resolution=(10_000 / _MICRONS / shrink,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    return path


def whole_slide(study: Study) -> dict[str, object]:
    files = sorted((study.root / "histology" / "idc").rglob("*.jpg"))[::40]
    patches, model, found = [cv2.imread(str(file)) for file in files], idc_model(study), {}
    with tempfile.TemporaryDirectory() as scratch:
        for share in (0.15, 0.6):
            slide = _generate(Path(scratch, f"{share}.tif"), patches, share)
            options = ("-m", model, "-o", scratch, "--tile-mm", _TILE_MM, "--force")
            seconds, megabytes = timed_with_memory(MEDQUORUM, "predict", slide, *options)
            tiles = json.loads(slide.with_suffix(".geojson").read_bytes())["features"]
            plain = timed_with_memory(
                sys.executable,
                "-m",
                "benchmarks.slide_peer",
                slide,
                _SIDE_OF_TILE,
                Path(scratch, "plain"),
            )
            found[f"{share:.0%} tissue"] = {
                "tiles": len(tiles),
                "seconds": round(seconds, 1),
                "MB": megabytes,
                "plain loop: tiles": len(Path(scratch, "plain").read_text().splitlines()),
                "plain loop: seconds": round(plain[0], 1),
                "plain loop: MB": plain[1],
                "ratio": round(plain[0] / seconds, 2),
            }
    return found
