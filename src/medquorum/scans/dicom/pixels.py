"""A DICOM file's frames, as RGB or in real units."""

import io
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from pydicom.dataset import Dataset
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

from medquorum.base.errors import MedquorumError
from medquorum.base.files import stamp
from medquorum.base.zips import is_packed, read_file
from medquorum.scans.dicom import codecs
from medquorum.scans.dicom.files import parse, reading
from medquorum.scans.dicom.header import Encoding, Frame, Header
from medquorum.scans.grid import Array
from medquorum.scans.intensities import AIR, rescaled

# CT padding of -2000 or so that was written as unsigned, and never declared.
_WRAPPED = 60_000


def stored_frames(header: Header, only: int | None = None) -> Iterator[Array]:
    """Every frame's values as the file has them, or one frame's."""
    encoding = _encoding(header)
    syntax = encoding.syntax
    if syntax.is_compressed and syntax not in codecs.SYNTAXES:
        raise MedquorumError(
            f"{header.file} is stored as {syntax.name}, which medquorum cannot decode. "
            "Export it uncompressed, or as JPEG."
        )
    decoder = get_decoder(syntax)
    options = encoding.options | {"decoding_plugin": codecs.PLUGIN if syntax.is_compressed else ""}
    with reading(header.file) as stream:
        source: IO[bytes] | Dataset = stream
        if encoding.offset is None:
            source = parse(stream, header.file, pixels=True)
        else:
            if only and is_packed(header.file):
                source = stream = io.BytesIO(_unpacked(header.file, stamp([header.file])))
            stream.seek(encoding.offset)
        if only is not None or len(header.frames) == 1:
            yield decoder.as_array(source, index=only or 0, **options)[0]  # type: ignore[arg-type]
        else:
            frames = decoder.iter_array(source, **options)  # type: ignore[arg-type]
            for _ in header.frames:
                yield next(frames)[0]


@lru_cache(maxsize=2)
def _unpacked(file: Path, version: str) -> bytes:
    """Reaching a late frame in an archive would otherwise inflate all before it, each time."""
    return read_file(file)


def real_values(stored: Array, header: Header, frame: Frame) -> Array:
    """RGB, or grey in the modality's units with more shown brighter."""
    encoding = _encoding(header)
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    colours = encoding.options["photometric_interpretation"]
    if stored.ndim == 3:
        return stored
    if colours == "PALETTE COLOR" or encoding.has_table:
        with reading(header.file) as stream:
            tags = parse(stream, header.file)
            if colours == "PALETTE COLOR":
                rgb = apply_color_lut(stored, tags)[..., :3]
                return (rgb >> 8 if rgb.max() > 255 else rgb).astype(np.uint8)
            values = apply_modality_lut(stored, tags)
    else:
        values = rescaled(stored, frame.slope, frame.intercept)
    if header.modality == "CT":
        return _without_padding(values, stored, encoding, AIR)
    if colours == "MONOCHROME1":
        top = frame.slope * (2 ** encoding.options["bits_stored"] - 1) + 2 * frame.intercept
        values = (top - values.astype(np.float32)).astype(np.result_type(values, np.uint8))
    return _without_padding(values, stored, encoding, None)


def _without_padding(values: Array, stored: Array, encoding: Encoding, air: int | None) -> Array:
    """Padding that would pass for tissue or bone becomes air, or the darkest real value."""
    bounds = encoding.padding
    if not bounds and air and stored.dtype == np.uint16 and stored.max() > _WRAPPED:
        bounds = (_WRAPPED, 65535)
    if not bounds:
        return values
    padded = (stored >= bounds[0]) & (stored <= bounds[1])
    if not padded.any() or padded.all():
        return values
    floor = air if air and values.dtype.kind != "u" else values[~padded].min()
    return np.where(padded, np.minimum(values, floor), values)


def _encoding(header: Header) -> Encoding:
    if header.encoding is None:
        raise MedquorumError(f"{header.file} holds no image.")
    return header.encoding
