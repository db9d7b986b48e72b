"""Other names for labels, since sites name them differently."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from medquorum.base.errors import MedquorumError
from medquorum.base.text import listed
from medquorum.datasets.name_index import without_padding
from medquorum.datasets.sheets import plain

GivenMap = Mapping[object, object] | Sequence[str] | str | None

DROPPED, LEFT_OUT = "ignore", "unlabelled"

_SPECIAL = {
    **dict.fromkeys(["", "ignore", "background", "none", "0"], DROPPED),
    **dict.fromkeys(["unlabelled", "unlabeled"], LEFT_OUT),
}
_LUNGS = {"rightlung": "r|rt|right", "leftlung": "l|lt|left"}


def label_key(name: str) -> str:
    """Lung_L, LUNG-L and left lung are one name, but -1 and 1 are two."""
    for key, side in _LUNGS.items():
        if re.fullmatch(f"lung({side})|({side})lung", plain(name)):
            return key
    if re.fullmatch(r"-?\d+(\.\d+)?", name.strip()):
        return without_padding(name.strip())
    return plain(name) + "+" * name.count("+")


def is_unnamed(label: str) -> bool:
    return label.isdigit() or label.startswith("#")


@dataclass(frozen=True)
class LabelMap:
    """New names by old ones. An old name may start with a member's, as in `north:1`."""

    renames: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, given: GivenMap) -> "LabelMap":
        if isinstance(given, Mapping):
            pairs = [(str(old), "" if new is None else str(new)) for old, new in given.items()]
        else:
            texts = [given] if isinstance(given, str) else given or []
            pairs = [_pair(part) for text in texts for part in text.split(",") if part.strip()]
        renames: dict[str, str] = {}
        spellings = dict(_SPECIAL)
        for old, new in pairs:
            new = spellings.setdefault(label_key(new), new.strip())
            if renames.setdefault(old.strip(), new) != new:
                raise MedquorumError(f"--label-map gives {old} two names. Keep one.")
        return cls(renames)

    def find(self, label: str, member: str | None = None) -> str | None:
        """The entry for a label: the member's own, or else the general one."""
        keys = {self._key(old): old for old in self.renames}
        own = member and keys.get((label_key(member), label_key(label)))
        return own or keys.get(("", label_key(label))) or keys.get(self._key(label))

    def new_name(self, label: str, member: str | None = None) -> str:
        old = self.find(label, member)
        return label if old is None else self.renames[old]

    def check_used(self, labels: Iterable[tuple[str, str | None]]) -> None:
        """A map may name labels that only other sites have, but one that fits none is a slip."""
        pairs = list(labels)
        if self.renames and not any(self.find(*pair) for pair in pairs):
            raise MedquorumError(
                f"--label-map names {listed(self.renames)}, but the labels are "
                f"{listed(dict.fromkeys(label for label, _ in pairs), 30)}. Correct it."
            )

    @staticmethod
    def _key(old: str) -> tuple[str, str]:
        member, _, label = old.rpartition(":")
        return label_key(member), label_key(label)


def _pair(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not equals or not old.strip():
        raise MedquorumError(f"--label-map takes OLD=NEW or OLD=ignore, not {text!r}.")
    return old, new
