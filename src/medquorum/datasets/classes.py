"""Each scan's class: from a table's column, or from class folders."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.text import listed
from medquorum.datasets.folders import side_of
from medquorum.datasets.name_index import without_padding
from medquorum.datasets.sheets import plain
from medquorum.datasets.tables import Facts, has_value, is_patient_column

CLASS_COLUMN = re.compile(
    r"(class(ification)?|label|category|diagnosis|pathology|findings?|type|group)(name)?"
)
SITE_COLUMN = re.compile(r"site|hospital|cent(er|re)|institution(name)?|clinic|source")
SCANNER_COLUMN = re.compile(r"device|scanner|machine|vendor|manufacturer(modelname)?|model")
NORMAL = re.compile(r"normals?|healthy|no(lesion|finding|tumou?r)s?")
HAS_LESION = re.compile(r"benign|malignant|cancer|tumou?r|lesion|carcinoma|abnormal")

_ALSO_CLASS = re.compile(r"histology|birads|grade|target|outcome|malignan(t|cy)|subtype|dx")
_NEVER_CLASS = re.compile(
    r"fold|side|laterality|sex|gender|modality|seriesdescription|width|height|.*(date|size|spacing).*"
)
_POSITIVE = re.compile(
    r"malignan|cancer|carcinoma|tumou?r|abnormal|\bpos(itive)?$|\+$|^(yes|true|1)$"
)
_NEGATIVE = re.compile(r"benign|^normal|healthy|^non?[ _-]|\bneg(ative)?$|-$|^(no|false|0|other)$")
_MOST_CLASSES = 20


def assign_classes(
    root: Path, facts: Mapping[str, Facts], folders: Mapping[str, str], column: str | None
) -> tuple[str | None, list[Problem]]:
    """Set each scan's class, and return where they came from and any doubt about that."""
    values: dict[str, list[str]] = defaultdict(list)
    for own in facts.values():
        for name, cell in own.cells.items():
            values[name] += [cell] if has_value(cell) or NORMAL.fullmatch(plain(cell)) else []
    if column and plain(column) not in map(plain, values):
        known = f"Its columns are {listed(values, 30)}" if values else "It has no table"
        raise MedquorumError(f"{root} has no column {column!r} for --label-column. {known}.")
    named = [
        c for c in values if CLASS_COLUMN.fullmatch(plain(c)) or _ALSO_CLASS.fullmatch(plain(c))
    ]
    candidates = [column] if column else [c for c in named if values[c]]
    if not candidates and not folders:
        candidates = [name for name, cells in values.items() if _could_be_class(name, cells)]

    if len(candidates) == 1:
        cells = {name: own.cell(candidates[0]) or "" for name, own in facts.items()}
        _set(facts, {name: cell for name, cell in cells.items() if has_value(cell)})
        return f"the column {candidates[0]}", []
    if folders:
        _set(facts, folders)
        return "folders", []
    message = (
        f"Several columns could be the class: {listed(candidates, 12)}. "
        "Choose one with --label-column."
    )
    return None, [Problem("", "ambiguous class", message, "note")] if candidates else []


def named_classes(scans: Sequence[str], root: Path, classes: Sequence[str]) -> dict[str, str]:
    """The scans that lie in a folder named after one of the classes."""
    known = set(map(_tidy, classes))
    return {
        scan: folder
        for scan in scans
        for folder in (root.resolve().name, *scan.split("/")[:-1])
        if _tidy(folder) in known
    }


def _could_be_class(column: str, cells: list[str]) -> bool:
    name, distinct = plain(column), set(map(_tidy, cells))
    others = (SITE_COLUMN, SCANNER_COLUMN, _NEVER_CLASS)
    if is_patient_column(column) or any(pattern.fullmatch(name) for pattern in others):
        return False
    few = 2 <= len(distinct) <= min(_MOST_CLASSES, len(cells) // 2)
    return few and not all(map(side_of, distinct))


def _set(facts: Mapping[str, Facts], classes: Mapping[str, str]) -> None:
    """Spellings that differ only in case or spaces are one class, under the commonest."""
    spelling = {_tidy(text): text for text, _ in Counter(classes.values()).most_common()[::-1]}
    for name, text in classes.items():
        facts[name].label = spelling[_tidy(text)]


def _tidy(text: str) -> str:
    # Not `plain`: HER2+ is not HER2-.
    return without_padding("".join(text.casefold().split()).rstrip("."))


def positive_class(classes: Sequence[str], given: str | None, sizes: Sequence[int]) -> int | None:
    """The class that sensitivity is about: as given, by its name, or the rarer of two."""
    if given:
        if _tidy(given) not in map(_tidy, classes):
            raise MedquorumError(
                f"--positive {given} is not one of the classes: {listed(classes)}."
            )
        return [*map(_tidy, classes)].index(_tidy(given))
    if len(classes) != 2:
        return None
    signs = [
        bool(_POSITIVE.search(n)) - bool(_NEGATIVE.search(n)) for n in map(str.casefold, classes)
    ]
    return signs.index(max(signs)) if signs[0] != signs[1] else int(sizes[1] <= sizes[0])
