"""Codes for labels and body parts, found by their names in DICOM's own lists."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache

from pydicom.sr.codedict import Collection, codes
from pydicom.sr.coding import Code

from medquorum.scans.dicom.results.origin import Origin

_SIDES = {
    **dict.fromkeys(["r", "rt", "right"], codes.SCT.Right),
    **dict.fromkeys(["l", "lt", "left"], codes.SCT.Left),
}
_SYNONYMS = {"tumor": "neoplasm", "tumour": "neoplasm", "oedema": "edema"}
_LESIONS, _STRUCTURES, _BODY_PARTS = "CID7159", "CID7151", "CID4031"


@dataclass(frozen=True)
class Anatomy:
    """What a label is, and where. `side` is that of the `site`."""

    category: Code
    kind: Code
    site: Code | None
    side: Code | None

    @property
    def is_organ(self) -> bool:
        return self.kind is self.site


def anatomy(label: str, origin: Origin) -> Anatomy:
    """A label that no list has is plain tissue. A lesion's site is the body part examined."""
    words = re.findall(r"[^\W_]+", label.lower())
    side = next((_SIDES[word] for word in words if word in _SIDES), None)
    name = "".join(word for word in words if word not in _SIDES)
    lesion = _found(_LESIONS, name)
    if not lesion and (organ := _found(_STRUCTURES, name)):
        return Anatomy(codes.SCT.AnatomicalStructure, organ, organ, side)
    tags = origin.tags
    site = _found(_BODY_PARTS, tags.get("BodyPartExamined", "").lower())
    side = side or _SIDES.get((tags.get("ImageLaterality") or tags.get("Laterality", "")).lower())
    category = codes.SCT.MorphologicallyAbnormalStructure if lesion else codes.SCT.Tissue
    return Anatomy(category, lesion or codes.SCT.Tissue, site, side if site else None)


def own_code(meaning: str) -> Code:
    """For what no standard names."""
    return Code(hashlib.sha256(meaning.encode()).hexdigest()[:12].upper(), "99MEDQUORUM", meaning)


def _found(group: str, name: str) -> Code | None:
    known = _by_name(group)
    names = (_SYNONYMS.get(each, each) for each in (name, name.removesuffix("s")))
    return next((known[each] for each in names if each in known), None)


@cache
def _by_name(group: str) -> dict[str, Code]:
    return {name.lower(): code for name, code in Collection(group).concepts.items()}
