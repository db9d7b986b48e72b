"""Which files are scans by their names, and a scan's name without its ending."""

import re
from pathlib import PurePath

PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
VOLUMES = (".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd")
SLIDES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif")
DICOM = (".dcm", ".dicom", ".ima", ".dic")
DICOM_RESULTS = ("seg", "rtstruct", "sr", "overlay")
# Planning systems act on an RTSTRUCT, so one is sent only when it is asked for.
USUAL_RESULTS = ("seg", "sr", "overlay")
CLASS_RESULTS = ("sr", "overlay")
FORMATS = "PNG, JPEG, TIFF, BMP, DICOM, NIfTI, NRRD or MetaImage"

_ENDING = re.compile(
    "(" + "|".join(map(re.escape, (*PICTURES, *VOLUMES, *DICOM, *SLIDES, ".zip", ".json"))) + ")$",
    re.I,
)
# One of several scans in a file or folder: loop.dcm#frame003, study#series2.
_PART = re.compile(r"#((?:frame|series|volume)\d+(?:-\d+)?)$")


def is_picture(path: PurePath) -> bool:
    return is_picture_name(path.name)


def is_picture_name(name: str) -> bool:
    return name.lower().endswith(PICTURES)


def is_volume_file(path: PurePath) -> bool:
    return is_volume_name(path.name)


def is_volume_name(name: str) -> bool:
    return name.lower().endswith(VOLUMES)


def whole_of(name: str) -> str:
    """The file or folder of which this names a part."""
    return _PART.sub("", name)


def stem_of(name: str) -> str:
    if "#" in name and (part := _PART.search(name)):
        return "_".join(filter(None, [stem_of(whole_of(name)), part[1]]))
    return _ENDING.sub("", name)


def has_dicom_start(start: bytes) -> bool:
    """The standard's preamble or, as older systems write, a bare first tag of group 2 or 8."""
    bare = re.match(rb"(?s)[\x02\x08]\0[\0-\x20]\0([A-Z]{2}.\0|.\0\0\0)", start)
    return start[128:132] == b"DICM" or bool(bare)
