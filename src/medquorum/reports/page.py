"""Offline HTML pages, which replace only pages of our own."""

import base64
from collections.abc import Sequence
from pathlib import Path

from medquorum.base.errors import MedquorumError
from medquorum.base.files import check_writable, write_bytes
from medquorum.scans.grid import Array
from medquorum.scans.overlay import Colour, outlined
from medquorum.scans.pictures import encoded
from medquorum.scans.resizing import resized_labels, shrunk

_SIGN = b'<meta name="generator" content="medquorum">'


def check_replaceable(page: Path, *beside: Path) -> None:
    """A report may replace an earlier report, but no file of the user's."""
    check_writable(page)
    if not (page.is_file() and _SIGN in page.read_bytes()[:1000]):
        for file in (page, *beside):
            if file.exists():
                raise MedquorumError(f"{file} is not ours. Choose another output folder.")


def write_page(path: Path, template: str, **values: object) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("medquorum.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template(template).render(**values)
    write_bytes(path, page.encode(errors="backslashreplace"))


def thumbnail(picture: Array, outlines: Sequence[tuple[Array, Colour | None]], height: int) -> str:
    """An RGB picture with labels outlined on it. A wide one, as of three planes, stays wide."""
    small = shrunk(picture, height * max(1, picture.shape[1] // picture.shape[0]))
    for labels, colour in outlines:
        small = outlined(small, resized_labels(labels, small.shape[:2]), colour)
    return data_uri("image/jpeg", encoded(small, ".jpg"))


def data_uri(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
