"""Telling an archive's address from a path, before anything that speaks to one is imported."""

import re
from collections.abc import Sequence
from importlib.util import find_spec

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike


def check_extra(what: str) -> None:
    if not all(map(find_spec, ("dicomweb_client", "pynetdicom"))):
        raise MedquorumError(f"{what} needs its extra: pip install 'medquorum[pacs]'")


def archive_in(inputs: Sequence[PathLike], *, needed: bool) -> str | None:
    found = [each for each in inputs if isinstance(each, str) and re.match("(?i)https?://", each)]
    if found and len(inputs) > 1:
        raise MedquorumError("An archive's address must be the only input. Run it by itself.")
    if needed and not found:
        raise MedquorumError("--query and --store are for an archive. Give its DICOMweb address.")
    if found:
        check_extra("An archive")
    return next(iter(found), None)
