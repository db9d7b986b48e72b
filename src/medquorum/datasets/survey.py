"""One pass over a folder's pixels, remembered so that the next command need not repeat it."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import database, stamp
from medquorum.base.home import home
from medquorum.base.machine import in_parallel
from medquorum.base.progress import Progress
from medquorum.datasets.catalogue import Entry
from medquorum.datasets.fingerprints import Fingerprint
from medquorum.datasets.markings import has_colour_overlay, has_lettering
from medquorum.scans.drawings.undrawn import skipping_axis
from medquorum.scans.scan import Scan

_SCHEMA = """
CREATE TABLE IF NOT EXISTS scans (stamp TEXT PRIMARY KEY, facts TEXT, print BLOB);
CREATE TABLE IF NOT EXISTS copies (pictures TEXT PRIMARY KEY, pairs TEXT);
"""
_SAVED_TOGETHER = 500


@dataclass(frozen=True, slots=True)
class Survey:
    """What a scan and its drawings hold.

    `listed` names every region of the drawings, `regions` those that are not empty, and
    `skipping` those that are drawn on only some of the slices that they cross. `repeated` are
    the structures that several files have a version of.
    """

    digest: str
    shape: list[int]
    spacing: list[float] | None
    channels: int
    modality: str | None
    units: str | None
    sequences: list[str]
    doubts: list[str]
    colour_overlay: bool
    lettering: bool
    colours: list[float]
    listed: list[str]
    regions: list[str]
    skipping: list[str]
    repeated: list[str]
    stored_print: bytes

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.from_bytes(self.stored_print)

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3


def survey(entries: Sequence[Entry], progress: Progress) -> dict[str, Survey | MedquorumError]:
    """Each entry's survey by name, or why it has none."""
    stamps = {entry.name: stamp_of(entry) for entry in entries}
    found: dict[str, Survey | MedquorumError] = {}
    with database(_cache(), _SCHEMA, 1) as cache:
        for name, key in stamps.items():
            for facts, blob in cache.execute(
                "SELECT facts, print FROM scans WHERE stamp = ?", [key]
            ):
                found[name] = Survey(*json.loads(facts), blob)  # type: ignore[call-arg]
        new = [entry for entry in entries if entry.name not in found]
        large = any(entry.source.is_volume for entry in new)
        results = progress.over("Reading", in_parallel(_read, new, large=large), len(new))
        named = zip((entry.name for entry in new), results, strict=True)
        while batch := dict(islice(named, _SAVED_TOGETHER)):
            found |= batch
            rows = (_row(stamps[name], s) for name, s in batch.items() if isinstance(s, Survey))
            cache.executemany("INSERT OR REPLACE INTO scans VALUES (?, ?, ?)", rows)
            cache.commit()
    return found


def copies_among(surveys: Iterable[Survey]) -> list[tuple[str, str]]:
    """Pairs of digests that show one picture."""
    unique = {each.digest: each for each in surveys}
    digests = sorted(unique)
    key = hashlib.sha256("".join(digests).encode()).hexdigest()
    with database(_cache(), _SCHEMA, 1) as cache:
        row = cache.execute("SELECT pairs FROM copies WHERE pictures = ?", [key]).fetchone()
        if row:
            pairs = json.loads(row[0])
        else:
            from medquorum.datasets.duplicates import find_copies

            pairs = find_copies([unique[digest].fingerprint for digest in digests])
            cache.execute("INSERT OR REPLACE INTO copies VALUES (?, ?)", [key, json.dumps(pairs)])
    return [(digests[one], digests[other]) for one, other in pairs]


def _cache() -> Path:
    # Change the number whenever reading or matching changes, so that old answers are not used.
    return home() / "cache" / "surveys-3.sqlite"


def stamp_of(entry: Entry) -> str:
    names = [drawing.naming() for drawing in entry.drawings]
    return f"{stamp(entry.files)} {entry.source.part} {entry.reading} {names}"


def _row(key: str, found: Survey) -> tuple[str, str, bytes]:
    *facts, blob = (getattr(found, name) for name in Survey.__slots__)
    return key, json.dumps(facts), blob


def _read(entry: Entry) -> Survey | MedquorumError:
    try:
        return _survey(entry, entry.scan())
    except MedquorumError as error:
        # Neither may keep the pixels alive.
        return type(error)(str(error))


def _survey(entry: Entry, scan: Scan) -> Survey:
    listed, regions, skipping = set(), set(), set()
    versions: Counter[str] = Counter()
    for drawing in entry.drawings:
        own = drawing.regions(scan)
        versions.update({name for name, _ in own if drawing.partial})
        for name, fill in own:
            listed.add(name)
            if (region := fill()).any():
                regions.add(name)
                if scan.is_volume and skipping_axis(region, scan.grid) is not None:
                    skipping.add(name)
    seen = scan.imaged()
    shape, spacing = (
        scan.grid.upright_sizes() if scan.is_volume else (scan.grid.shape, scan.grid.spacing)
    )
    return Survey(
        digest=scan.digest(),
        shape=list(shape),
        spacing=list(spacing) if spacing else None,
        channels=scan.pixels.shape[-1],
        modality=scan.modality,
        units=scan.units,
        sequences=list(scan.sequences),
        doubts=list(scan.doubts),
        colour_overlay=not scan.is_volume and has_colour_overlay(seen),
        lettering=not scan.is_volume and has_lettering(seen),
        colours=[] if scan.is_volume else np.ravel(cv2.meanStdDev(seen.as_8bit(3))).tolist(),
        listed=sorted(listed),
        regions=sorted(regions),
        skipping=sorted(skipping),
        repeated=sorted(name for name, count in versions.items() if count > 1),
        stored_print=Fingerprint.of(seen).to_bytes(),
    )
