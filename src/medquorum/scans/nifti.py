"""Reading and writing NIfTI."""

import gzip
import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import write_bytes
from medquorum.base.zips import open_file, size_of, unreadable
from medquorum.scans.grid import Array, Grid, Placement, check_size
from medquorum.scans.intensities import rescaled

# NIfTI counts columns first, and its millimetres run right and forward.
_AXES = np.eye(4)[[2, 1, 0, 3]]
_DIRECTIONS = np.diag([-1.0, -1, 1, 1])
_MILLIMETRES = {1: 1000.0, 3: 0.001}
_NIFTI_2 = (b"\x1c\x02\0\0", b"\0\0\x02\x1c")
_BEST_COMPRESSION = 1100


def read_nifti(path: Path) -> tuple[Array, Placement, bool]:
    """Slices × rows × columns × channels, their place, and whether the file states that."""
    import nibabel

    with open_file(path) as file:
        compressed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        stream: Any = gzip.GzipFile(fileobj=file) if compressed else file
        kind = nibabel.Nifti2Image if stream.read(4) in _NIFTI_2 else nibabel.Nifti1Image
        try:
            with nibabel.imageglobals.LoggingOutputSuppressor():
                image = kind.from_stream(stream)
        except Exception as error:
            raise MedquorumError(f"{path} is not a NIfTI volume. Export it again.") from error
        header, stored = image.header, image.dataobj
        shape = (*stored.shape, 1, 1)
        if stored.dtype.kind not in "iuf" or min(shape) < 1:
            raise MedquorumError(f"{path} holds no plain numbers. Export it as a grey volume.")
        check_size(path, shape[0] * shape[1], math.prod(shape[2:]))
        length = math.prod(shape) * stored.dtype.itemsize
        if length > size_of(path) * (_BEST_COMPRESSION if compressed else 1):
            raise unreadable(path, EOFError("it is shorter than its header says"))
        voxels = np.empty((math.prod(shape[3:]), *shape[2::-1]), stored.dtype)
        stream.seek(stored.offset)
        # Slice by slice, so that no second copy of the whole is made.
        for plane in voxels.reshape(-1, shape[0] * shape[1]):
            if stream.readinto(plane.data.cast("B")) < plane.nbytes:
                raise unreadable(path, EOFError("it is shorter than its header says"))
        # Reaching the end checks the checksum.
        stream.read(1)
    voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
    voxels = rescaled(np.moveaxis(voxels, 0, -1), float(stored.slope), float(stored.inter))
    affine = _DIRECTIONS @ image.affine @ _AXES
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    return voxels, Placement(affine), bool(header["sform_code"] or header["qform_code"])


def write_nifti(path: Path, voxels: Array, grid: Grid) -> None:
    import nibabel

    affine = _DIRECTIONS @ (grid.placement.affine if grid.placement else _AXES) @ _AXES
    header = nibabel.Nifti1Header()
    header.set_data_shape(voxels.shape[::-1])
    header.set_data_dtype(voxels.dtype)
    header.set_xyzt_units("mm")
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as stream:
        header.write_to(stream)
        for plane in voxels:
            stream.write(np.ascontiguousarray(plane).data)
    write_bytes(path, packed.getvalue(), durable=False)
