"""A result's pixels as one zip of planes, so that a viewer can have any slice at once."""

import io
import json
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np

from medquorum.base.files import replacing
from medquorum.scans.grid import Array, Grid, Placement
from medquorum.scans.scan import Acquisition, Scan

PIXELS, MASK = "pixels", "mask"

_FORMAT = 1


def upright(scan: Scan, array: Array) -> Array:
    """Anything on the scan's grid as the planes that a viewer shows. A picture has one."""
    return scan.grid.upright.apply(array) if scan.is_volume else array[None]


def write_stack(
    path: Path,
    scan: Scan,
    layers: Mapping[str, Iterable[Array]],
    files: Mapping[str, bytes],
    *,
    durable: bool,
) -> None:
    """Each layer has a plane for each of the scan's, of any size."""
    grid, placement = scan.grid, scan.grid.placement
    header = {
        "format": _FORMAT,
        "shape": grid.shape,
        "spacing": grid.spacing,
        "affine": placement and placement.affine.tolist(),
        "depths": placement.depths.tolist() if placement and placement.depths is not None else None,
        "region": scan.region
        and [each.indices(side)[:2] for each, side in zip(scan.region, grid.shape, strict=True)],
        "modality": scan.modality,
        "units": scan.units,
        "sequences": scan.sequences,
        "acquisition": asdict(scan.acquisition),
    }
    pixels = scan.pixels if scan.is_volume else scan.as_8bit(scan.pixels.shape[2])
    with (
        replacing(path, private=True, durable=durable) as partial,
        zipfile.ZipFile(partial, "w") as stack,
    ):
        for name, data in {"scan.json": json.dumps(header).encode(), **files}.items():
            stack.writestr(name, data)
        for layer, planes in {PIXELS: upright(scan, pixels), **layers}.items():
            # Pixels are noisy: compressing them would cost more time than predicting does.
            method = zipfile.ZIP_STORED if layer == PIXELS else zipfile.ZIP_DEFLATED
            for number, plane in enumerate(planes):
                stack.writestr(f"{layer}/{number}.npy", as_bytes(plane), method, 1)


def as_bytes(plane: Array) -> bytes:
    np.save(stream := io.BytesIO(), np.ascontiguousarray(plane))
    return stream.getvalue()


class Stack(zipfile.ZipFile):
    def plane(self, layer: str, number: int) -> Array:
        return np.asarray(np.load(io.BytesIO(self.read(f"{layer}/{number}.npy"))))

    def grid(self) -> Grid:
        header = json.loads(self.read("scan.json"))
        depths = header["depths"] and np.array(header["depths"])
        placement = header["affine"] and Placement(np.array(header["affine"]), depths)
        return Grid(
            tuple(header["shape"]), header["spacing"] and tuple(header["spacing"]), placement
        )

    def whole(self, layer: str, instead: Mapping[int, Array] | None = None) -> Array:
        """A layer on the scan's own grid again, with some planes replaced."""
        grid, instead = self.grid(), instead or {}
        first = instead[0] if 0 in instead else self.plane(layer, 0)
        if len(grid.shape) == 2:
            return first
        volume = np.empty((*grid.shape, *first.shape[2:]), first.dtype)
        for number, plane in enumerate(grid.upright.apply(volume)):
            plane[:] = instead[number] if number in instead else self.plane(layer, number)
        return volume

    def scan(self) -> Scan:
        header = json.loads(self.read("scan.json"))
        region = header["region"]
        return Scan(
            self.whole(PIXELS),
            self.grid(),
            modality=header["modality"],
            units=header["units"],
            sequences=tuple(header["sequences"]),
            region=region and (slice(*region[0]), slice(*region[1])),
            acquisition=Acquisition(**header["acquisition"]),
        )
