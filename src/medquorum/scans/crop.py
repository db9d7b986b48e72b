"""Margins to cut off exported pictures, such as a banner with the patient's name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from medquorum.base.errors import MedquorumError
from medquorum.scans.scan import Scan

_MARGIN = re.compile(r"(top|bottom|left|right)\s*[=:]\s*(\d{1,6}(?:\.\d+)?)\s*(%|px)?")
_SMALLEST = 8


@dataclass(frozen=True)
class Crop:
    """Each margin's side, its size, and whether that is a percentage."""

    margins: tuple[tuple[str, float, bool], ...] = ()

    @classmethod
    def of(cls, given: str | Mapping[str, object] | None) -> "Crop":
        if isinstance(given, Mapping):
            given = ",".join(f"{side}={size}" for side, size in given.items())
        margins = []
        for text in re.split(r"[,;]", given.lower()) if given else []:
            margin = _MARGIN.fullmatch(text.strip())
            if not margin:
                raise MedquorumError(
                    f"--crop takes margins such as top=60,bottom=5%, not {given!r}."
                )
            margins.append((margin[1], float(margin[2]), margin[3] == "%"))
        return cls(tuple(margins))

    def apply(self, scan: Scan) -> Scan:
        """The scan with its region narrowed. Volumes have no banners."""
        if not self.margins or scan.is_volume:
            return scan
        kept = []
        for axis, sides in enumerate((("top", "bottom"), ("left", "right"))):
            length = scan.grid.shape[axis]
            cut = {s: round(n * length / 100 if share else n) for s, n, share in self.margins}
            start, stop, _ = (scan.region[axis] if scan.region else slice(None)).indices(length)
            start, stop = max(start, cut.get(sides[0], 0)), min(stop, length - cut.get(sides[1], 0))
            if stop - start < _SMALLEST:
                raise MedquorumError(
                    f"--crop leaves nothing of {scan.source}, which is {scan.grid}. Cut less."
                )
            kept.append(slice(start, stop))
        return replace(scan, region=(kept[0], kept[1]))
