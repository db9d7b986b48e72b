"""One pass over a folder's pixels, remembered so that the next command need not repeat it."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from medquorum.base.errors import MedquorumError
from medquorum.base.files import database, stamp
from medquorum.base.home import home
from medquorum.base.machine import in_parallel
from medquorum.base.progress import Progress
from medquorum.datasets.catalogue import Entry
from medquorum.datasets.duplicates import find_copies
from medquorum.datasets.fingerprints import Fingerprint
from medquorum.scans.masks import check_background, codes_in, read_codes

_SCHEMA = """
CREATE TABLE IF NOT EXISTS scans (stamp TEXT PRIMARY KEY, digest TEXT, codes TEXT, print BLOB);
CREATE TABLE IF NOT EXISTS copies (pictures TEXT PRIMARY KEY, pairs TEXT);
"""


@dataclass(frozen=True)
class Survey:
    """What a scan and its masks hold."""

    digest: str
    codes: frozenset[int]
    fingerprint: Fingerprint


def survey(entries: Sequence[Entry], progress: Progress) -> dict[str, Survey | MedquorumError]:
    """Each entry's survey by name, or why it has none."""
    stamps = {entry.name: stamp([entry.path, *entry.masks]) for entry in entries}
    found: dict[str, Survey | MedquorumError] = {}
    with database(_cache(), _SCHEMA, 1) as cache:
        for name, key in stamps.items():
            query = "SELECT digest, codes, print FROM scans WHERE stamp = ?"
            for digest, codes, blob in cache.execute(query, [key]):
                found[name] = Survey(
                    digest, frozenset(json.loads(codes)), Fingerprint.from_bytes(blob)
                )
        new = [entry for entry in entries if entry.name not in found]
        results = progress.over("Reading", in_parallel(_read, new), len(new))
        found |= {entry.name: result for entry, result in zip(new, results, strict=True)}
        rows = (
            (stamps[entry.name], s.digest, json.dumps(sorted(s.codes)), s.fingerprint.to_bytes())
            for entry in new
            if isinstance(s := found[entry.name], Survey)
        )
        cache.executemany("INSERT OR REPLACE INTO scans VALUES (?, ?, ?, ?)", rows)
    return found


def copies_among(surveys: Iterable[Survey]) -> list[tuple[str, str]]:
    """Pairs of digests that show one picture."""
    prints = {each.digest: each.fingerprint for each in surveys}
    digests = sorted(prints)
    key = hashlib.sha256("".join(digests).encode()).hexdigest()
    with database(_cache(), _SCHEMA, 1) as cache:
        row = cache.execute("SELECT pairs FROM copies WHERE pictures = ?", [key]).fetchone()
        pairs = json.loads(row[0]) if row else find_copies([prints[d] for d in digests])
        if not row:
            cache.execute("INSERT OR REPLACE INTO copies VALUES (?, ?)", [key, json.dumps(pairs)])
    return [(digests[one], digests[other]) for one, other in pairs]


def _cache() -> Path:
    # Change the number whenever reading or matching changes, so that old answers are not used.
    return home() / "cache" / "surveys-1.sqlite"


def _read(entry: Entry) -> Survey | MedquorumError:
    try:
        scan = entry.scan()
        codes = read_codes(entry.masks, scan.grid, entry.path.name)
        if entry.masks:
            check_background(codes, entry.masks[0])
    except MedquorumError as error:
        return error.with_traceback(None)
    return Survey(scan.digest(), frozenset(codes_in(codes)), Fingerprint.of(scan))
