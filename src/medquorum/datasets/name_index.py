"""Finding scans by the ways that tables and annotation files name them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from unicodedata import normalize

from medquorum.scans.names import stem_of, whole_of


class NameIndex:
    """A scan is found by any tail of its path, with or without its ending.

    `patients` has the patient ids that the scans' own files state.
    """

    def __init__(self, names: Iterable[str], patients: Mapping[str, str] | None = None) -> None:
        self._scans: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._whole: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._holding: dict[str, list[str]] = defaultdict(list)
        for name in names:
            parts = _parts(name)
            self._whole[parts].append(name)
            for start in range(len(parts)):
                self._scans[parts[start:]].append(name)
            holders = {*_parts(whole_of(name)), parts[-1].removesuffix("_0000")}
            holders.add((patients or {}).get(name, ""))
            for holder in {_parts(holder)[-1] for holder in holders if holder}:
                self._holding[holder].append(name)

    def find(self, text: str) -> list[str]:
        parts = _parts(text)
        # A table may give a longer path than ours, from the computer that it was written on.
        whole = (self._whole.get(parts[start:]) for start in range(len(parts)))
        return self._whole.get(parts) or self._scans.get(parts) or next(filter(None, whole), [])

    def find_all(self, text: str) -> list[str]:
        """Every scan of the patient, loop or folder of that name."""
        *folders, last = _parts(text)
        found = self._holding.get(last, [])
        # Folders of one name are told apart by those above them.
        for depth in range(1, len(folders) + 1):
            tail = "/".join(["", *folders[-depth:], ""])
            found = [name for name in found if tail in f"/{name.casefold()}"] or found
        return found


def _parts(text: str) -> tuple[str, ...]:
    *folders, name = normalize("NFKC", text).casefold().replace("\\", "/").rstrip("/").split("/")
    return (*folders, without_padding(stem_of(name)))


def without_padding(text: str) -> str:
    """Spreadsheets turn 007 into 7 and 7 into 7.0."""
    number = re.fullmatch(r"0*(\d+?)([.,]0+)?", text)
    return number[1] if number else text
