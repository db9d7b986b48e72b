"""Reading and writing PNG, JPEG, TIFF and BMP."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.files import PathLike, write_bytes
from medquorum.scans.scan import Array, Scan

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"})
MAX_PIXELS = 64_000_000

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")

# MAX_PIXELS is stricter, and refuses with a message of its own.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """The decoded picture, turned upright as a viewer shows it."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format == "TIFF" and getattr(image, "is_animated", False):
                raise MedquorumError(f"{path} holds several pages. Save each as its own picture.")
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Image.DecompressionBombError as error:
        raise MedquorumError(
            f"{path} has over {MAX_PIXELS // 10**6} million pixels. Shrink or crop it."
        ) from error
    except UnidentifiedImageError as error:
        raise MedquorumError(
            f"{path} is not a PNG, JPEG, TIFF or BMP picture. Export it again."
        ) from error
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or explain(error)
        raise MedquorumError(
            f"{path} cannot be read ({cause}). Copy or export it again."
        ) from error


def read(path: PathLike, pixel_size: float | None = None) -> Scan:
    """Read a picture. `pixel_size` is in millimetres."""
    with opened(Path(path)) as image:
        if image.mode in ("1", "LA"):
            image = image.convert("L")
        elif image.mode == "P" or (len(image.getbands()) > 1 and image.mode != "RGB"):
            image = image.convert("RGBA").convert("RGB")
        return Scan.from_array(np.asarray(image), pixel_size, Path(path))


def encoded(pixels: Array, suffix: str = ".png") -> bytes:
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return bytes(cv2.imencode(suffix, pixels)[1])


def write_png(path: Path, pixels: Array) -> None:
    # Pictures can be made again, so they are not worth a wait for the disk.
    write_bytes(path, encoded(pixels), durable=False)
