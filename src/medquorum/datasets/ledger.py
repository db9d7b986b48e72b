"""This computer's record of the side that each case is on, and of the cases each model used."""

import hashlib
import os
import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from medquorum import starters
from medquorum.base.files import database
from medquorum.base.home import home
from medquorum.datasets.dataset import Case
from medquorum.datasets.fingerprints import Fingerprint, resemble

_VERSION = 1
_WATCHED = " watched"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS sides (key TEXT PRIMARY KEY, side TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS used (model TEXT, key TEXT, PRIMARY KEY (model, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS prints (key TEXT PRIMARY KEY, print BLOB NOT NULL);
"""


def ledger() -> AbstractContextManager[sqlite3.Connection]:
    return database(home() / "ledger.sqlite", _SCHEMA, _VERSION)


@dataclass(frozen=True)
class Use:
    """`watched` cases drew a model's curves or calibrated it, and did not change its weights."""

    learnt: Sequence[Case] = ()
    watched: Sequence[Case] = ()


def record_use(model: str, use: Use) -> None:
    cases = [*use.learnt, *use.watched]
    # The empty key puts a model on record even if it used no case.
    uses = [(model, ""), *((model, key) for c in cases for key in (*c.keys, *_bare_id(c)))]
    uses += [(model + _WATCHED, key) for case in use.watched for key in case.keys]
    with ledger() as book:
        book.executemany("INSERT OR IGNORE INTO used VALUES (?, ?)", uses)
        prints = ((case.survey.digest, case.survey.stored_print) for case in cases)
        book.executemany("INSERT OR IGNORE INTO prints VALUES (?, ?)", prints)


def unrecorded(models: Iterable[str]) -> set[str]:
    """The models of which this computer does not know what they used."""
    with ledger() as book:
        query = "SELECT 1 FROM used WHERE model = ?"
        others = set(models).difference(
            *([n, *pin.ancestors] for n, pin in starters.pinned().items())
        )
        return {model for model in others if not book.execute(query, [model]).fetchone()}


def namesakes(models: Iterable[str], cases: Sequence[Case]) -> int:
    """How many cases have a patient id that the models met elsewhere: the same people, or not."""
    with ledger() as book:
        query = "SELECT key FROM used WHERE model = ?"
        used = {key for model in models for (key,) in book.execute(query, [model])}
    return sum(not used.isdisjoint(_bare_id(case)) for case in cases)


def _bare_id(case: Case) -> list[str]:
    patient = case.entry.facts.patient
    return [hashlib.sha256(os.fsencode(patient)).hexdigest()[:32]] if patient else []


def groups_used(
    models: Collection[str], cases: Sequence[Case], *, learnt: bool = False
) -> set[int]:
    """The groups from which any of the models used a patient, a picture or a copy of one.

    With `learnt`, cases that they only watched do not count.
    """
    query = """SELECT key, print FROM used LEFT JOIN prints USING (key)
        WHERE model = ? AND key NOT IN (SELECT key FROM used WHERE model = ?)"""
    with ledger() as book:
        used: Mapping[str, bytes | None] = {
            key: blob
            for model in models
            for key, blob in book.execute(query, [model, model + _WATCHED if learnt else None])
        }
    pins = [pin for model, pin in starters.pinned().items() if model in models]
    shipped = {key for pin in pins for key in pin.scans}
    groups = {case.group for case in cases if any(k in used or k in shipped for k in case.keys)}
    if hashes := [each for pin in pins for each in pin.looks]:
        alike = resemble([case.survey.fingerprint for case in cases], hashes)
        groups |= {case.group for case, same in zip(cases, alike, strict=True) if same}

    # Copies within the folder share a group already; those of pictures elsewhere do not.
    here = {case.survey.digest for case in cases}
    elsewhere = [Fingerprint.from_bytes(b) for key, b in used.items() if b and key not in here]
    rest = [case for case in cases if case.group not in groups]
    if elsewhere:
        from medquorum.datasets.duplicates import find_copies

        known = len(elsewhere)
        pairs = find_copies(elsewhere + [case.survey.fingerprint for case in rest], known)
        groups |= {rest[new - known].group for old, new in pairs if old < known}
    return groups
