"""Whose each scan is, from the surest source that says so."""

import re
from collections import Counter
from collections.abc import Callable, Mapping

from medquorum.base.errors import MedquorumError
from medquorum.datasets.name_index import without_padding
from medquorum.datasets.sequences import SEQUENCE
from medquorum.datasets.tables import Facts, has_value
from medquorum.scans.names import stem_of, whole_of
from medquorum.scans.source import Source

NOBODY = "none"

_SCHEMES = [
    # BreaKHis: the letters after the number are slides of one patient.
    re.compile(r"^SOB_[BM]_[A-Z]+-(\d+-\d+)[A-Z]*-\d+-\d+", re.I),
    # The invasive ductal carcinoma patches.
    re.compile(r"^(\d+)_idx\d+_x\d+_y\d+", re.I),
    # BraTS: the last number is the visit.
    re.compile(r"^(BraTS-[A-Z]+-\d{5})-\d{3}", re.I),
    re.compile(r"^((?:patient|subject|sub)[ _-]?\d+)(?=[ _.-]|$)", re.I),
]


def assign_patients(
    facts: Mapping[str, Facts],
    sources: Mapping[str, Source],
    folders: Mapping[str, str],
    patient_from: str | None,
) -> str | None:
    """Set each scan's patient, and return where most of them came from."""
    ways: dict[str, Callable[[str], str | None]] = {
        "a table": lambda name: facts[name].patient,
        "DICOM tags": lambda name: sources[name].tags.get("patient id"),
        "file names": _by_scheme,
        "folders": folders.get,
        "their volumes' names, one volume each": lambda name: (
            _own_name(name) if sources[name].is_volume else None
        ),
    }
    if patient_from == NOBODY:
        ways = {}
    elif patient_from:
        ways = {"--patient-from": _as_told(patient_from, facts)}
    used: Counter[str] = Counter()
    for name, own in facts.items():
        way, patient = next(((w, p) for w, find in ways.items() if (p := find(name))), ("", None))
        own.patient = patient and without_padding(patient.casefold())
        used.update([way] if patient else [])
    return used.most_common(1)[0][0] if used else None


def _by_scheme(name: str) -> str | None:
    last = name.rpartition("/")[2]
    return next((found[1] for scheme in _SCHEMES if (found := scheme.match(last))), None)


def _own_name(name: str) -> str:
    """Less a last part that names the sequence."""
    stem = stem_of(whole_of(name))
    named = SEQUENCE.fullmatch(stem)
    return (
        named[1] if named and named[1] and (named[2] == "0000" or not named[2].isdigit()) else stem
    )


def _as_told(given: str, facts: Mapping[str, Facts]) -> Callable[[str], str | None]:
    """A column of the table, or else a pattern that finds the patient in a scan's path."""
    found = {name: own.cell(given) for name, own in facts.items()}
    if any(found.values()):
        return lambda name: cell if has_value(cell := found[name] or "") else None
    try:
        pattern = re.compile(given)
    except re.error as error:
        raise MedquorumError(
            f"--patient-from {given!r} is not a valid pattern: {error}."
        ) from error
    # The file's name first, so that a pattern may start with ^.
    matches = {n: pattern.search(n.rpartition("/")[2]) or pattern.search(n) for n in facts}
    if not any(matches.values()):
        raise MedquorumError(
            f"--patient-from {given!r} is no column, and matches no name such as "
            f"{next(iter(facts), '')}. Correct it."
        )
    return lambda name: (m := matches[name]) and ("-".join(filter(None, m.groups())) or m[0])
