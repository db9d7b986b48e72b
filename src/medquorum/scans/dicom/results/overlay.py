"""Plain colour pictures of a result, for viewers that show no SEG."""

import textwrap
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import uid
from pydicom.dataset import Dataset

from medquorum.base.text import some
from medquorum.scans.dicom.results.answer import RESEARCH, Answer, instance, reference, short
from medquorum.scans.dicom.results.origin import Plane
from medquorum.scans.grid import Array
from medquorum.scans.intensities import sampled
from medquorum.scans.overlay import Colour, colour_of, outlined
from medquorum.scans.resizing import resized, resized_labels
from medquorum.scans.scan import windowed
from medquorum.scans.views import window_for

MOST_SLICES = 40

_LEAST_WIDTH, _LETTERS_A_LINE, _MOST_LINES = 512, 62, 14
_WHITE, _GREY, _WARNING = (255, 255, 255), (190, 190, 190), (255, 110, 90)
_HEADLINES = {"volume_ml": "{:,.1f} ml", "diameter_mm": "{:.1f} mm across"}


def overlays(answer: Answer) -> Iterator[Dataset]:
    """A volume's three planes come first, and then an even sample of its outlined slices."""
    planes, is_volume = answer.origin.planes, answer.scan.is_volume
    picture = answer.picture()
    if (scale := _LEAST_WIDTH / picture.shape[1]) > 1:
        picture = cv2.resize(picture, None, fx=scale, fy=scale)
    whole = np.vstack([_caption(answer, picture.shape[1]), picture])
    yield _capture(answer, whole, 0, None if is_volume else planes[0])
    if not is_volume:
        return
    outline, voxels = answer.outline, answer.scan.pixels[..., 0]
    window = window_for(answer.scan, sampled(voxels)[sampled(outline) > 0])
    extent = np.multiply(outline.shape[1:], answer.origin.spacing or 1)
    size = tuple(np.rint(extent * max(_LEAST_WIDTH, outline.shape[2]) / extent[1]).astype(int))
    caption = _caption(answer, size[1])
    drawn = [index for index, plane in enumerate(outline) if plane.any()]
    # From the head down, as slices are read.
    for number, index in enumerate(some(drawn, MOST_SLICES)[::-1], 1):
        grey = resized(windowed(voxels[index], *window), size)
        picture = outlined(np.dstack([grey] * 3), resized_labels(outline[index], size))
        place = f"{len(outline) - index} of {len(outline)}"
        cv2.putText(picture, place, (8, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.45, _GREY, 1, cv2.LINE_AA)
        yield _capture(answer, np.vstack([caption, picture]), number, planes[index])


def _caption(answer: Answer, width: int) -> Array:
    """It stands above the picture, so that it hides nothing."""
    said: list[tuple[str, Colour]] = [
        (RESEARCH, _WHITE),
        (answer.standing, _WARNING if answer.status == "review" else _GREY),
        *_findings(answer),
        (f"Models: {answer.model_names}", _GREY),
    ]
    height = max(14, min(width // 37, 22))
    letters = max(_LETTERS_A_LINE, int(width / height * 1.7))
    lines = [(line, colour) for text, colour in said for line in textwrap.wrap(text, letters)]
    lines, step = lines[:_MOST_LINES], round(1.3 * height)
    canvas = Image.new("RGB", (width, step * len(lines) + 10))
    for number, (line, colour) in enumerate(lines):
        ImageDraw.Draw(canvas).text((8, 5 + step * number), line, colour, _font(height))
    return np.asarray(canvas)


def _findings(answer: Answer) -> Iterator[tuple[str, Colour]]:
    if answer.mask is None:
        share = answer.probabilities.get(answer.label)
        yield answer.label + (f": {share:.0%}" if share else ""), _WHITE
    elif not answer.mask.any():
        yield "Nothing was outlined.", _WHITE
    else:
        for number, label in enumerate(answer.labels, 1):
            own = answer.measures[label]
            sizes = [form.format(own[name]) for name, form in _HEADLINES.items() if own.get(name)]
            if sizes or own.get("lesions"):
                yield ", ".join([label, *sizes]), colour_of(number)


@cache
def _font(height: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's has Greek and Cyrillic. Importing Matplotlib to ask for it would take long."""
    package = find_spec("matplotlib")
    folder = Path(package.origin or "" if package else "").parent
    return ImageFont.truetype(folder / "mpl-data/fonts/ttf/DejaVuSans.ttf", height)


def _capture(answer: Answer, rgb: Array, number: int, source: Plane | None) -> Dataset:
    tags = answer.origin.tags
    # An ultrasound picture often has the patient's name in its pixels.
    burned = "NO" if answer.scan.is_volume else "YES"
    return instance(
        answer,
        "overlay",
        uid.SecondaryCaptureImageStorage,
        number,
        Modality="OT",
        ConversionType="WSD",
        InstanceNumber=answer.origin.number + number,
        ImageType=["DERIVED", "SECONDARY"],
        ImageComments=short(f"{RESEARCH} {answer.standing}", 10240),
        Laterality=tags.get("Laterality", ""),
        PatientOrientation="",
        BurnedInAnnotation=tags.get("BurnedInAnnotation", burned),
        LossyImageCompression=tags.get("LossyImageCompression"),
        SourceImageSequence=[reference(source)] if source else None,
        Rows=rgb.shape[0],
        Columns=rgb.shape[1],
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        PixelData=rgb.tobytes(),
    )
