"""Reading and writing PNG, JPEG, TIFF and BMP."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from medquorum.base.errors import MedquorumError
from medquorum.base.files import write_bytes
from medquorum.base.zips import open_file, unreadable
from medquorum.scans.grid import MAX_PIXELS, Array, check_size
from medquorum.scans.names import FORMATS, is_picture
from medquorum.scans.png import png_of
from medquorum.scans.scan import Scan

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")

# Our own limit is stricter, and refuses with a message of its own.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The decoded picture, turned upright as a viewer shows it."""
    with open_file(path) as stream:
        try:
            with Image.open(stream, formats=_FORMATS) as image:
                check_size(path, image.width * image.height)
                if image.format == "TIFF" and getattr(image, "is_animated", False):
                    raise MedquorumError(
                        f"{path} holds several pages. Save each as its own picture."
                    )
                image.load()
                ImageOps.exif_transpose(image, in_place=True)
                yield image
        except Image.DecompressionBombError:
            check_size(path, MAX_PIXELS + 1)
        except UnidentifiedImageError as error:
            kind = (
                "a PNG, JPEG, TIFF or BMP picture" if is_picture(path) else f"a scan in {FORMATS}"
            )
            raise MedquorumError(f"{path} is not {kind}. Export it again.") from error
        except (SyntaxError, ValueError, TypeError) as error:
            raise unreadable(path, error) from error


def read_picture(path: Path) -> Scan:
    with opened(path) as image:
        if image.mode in ("1", "LA"):
            image = image.convert("L")
        elif image.mode == "P" or (len(image.getbands()) > 1 and image.mode != "RGB"):
            image = image.convert("RGBA").convert("RGB")
        return Scan.from_array(np.asarray(image), source=path)


def encoded(pixels: Array, suffix: str = ".png") -> bytes:
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return bytes(cv2.imencode(suffix, pixels)[1])


def write_png(path: Path, pixels: Array) -> None:
    # Pictures can be made again, so they are not worth a wait for the disk.
    write_bytes(
        path, png_of(pixels) if pixels.dtype == np.uint8 else encoded(pixels), durable=False
    )
