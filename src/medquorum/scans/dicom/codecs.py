"""imagecodecs as a pydicom decoding plugin.

It covers every common compression under a BSD licence and lets threads run. Unlike GDCM, it raises
on a damaged stream where GDCM ends the process.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

from medquorum.scans.grid import Array

PLUGIN = "medquorum"

_JPEG = [uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1]
SYNTAXES = [*_JPEG, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes, uid.RLELossless]
SYNTAXES = [each for each in SYNTAXES if each not in (uid.JPEG2000MC, uid.JPEG2000MCLossless)]


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(stream: bytes, runner: DecodeRunner) -> bytes:
    """Decoding into an array of the header's size refuses a stream that claims a larger one."""
    import imagecodecs

    syntax, samples = runner.transfer_syntax, runner.samples_per_pixel
    shape = (runner.rows, runner.columns, *([samples] if samples > 1 else []))
    if syntax == uid.RLELossless:
        runner.set_option("planar_configuration", 1)
        length = int(np.prod(shape)) * runner.pixel_dtype.itemsize
        return bytes(imagecodecs.dicomrle_decode(stream, runner.pixel_dtype, out=length))
    if b"\xff\xd9" not in stream.rstrip(b"\0")[-64:]:
        raise ValueError("its pixels are cut short")

    runner.set_option("planar_configuration", 0)
    signed = runner.get_option("j2k_is_signed", False)
    decode: Callable[..., Array]
    if syntax in _JPEG:
        # pydicom converts colour, by what the tags and the stream say together.
        space = "RGB" if samples > 1 else None
        decode = partial(imagecodecs.jpeg8_decode, colorspace=space, outcolorspace=space)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        decode = imagecodecs.jpegls_decode
    else:
        decode = partial(imagecodecs.jpeg2k_decode, planar=False)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    kind, width = "i" if signed else "u", runner.pixel_dtype.itemsize
    try:
        pixels = decode(stream, out=np.empty(shape, f"{kind}{width}"))
    except ValueError:
        # A stream of 8 bits or fewer may stand for 16-bit pixels.
        pixels = decode(stream, out=np.empty(shape, f"{kind}1"))
    return bytes(pixels.astype(runner.pixel_dtype, copy=False))


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))
