"""`predict`: masks, overlays and measurements for files and folders, streamed and resumable."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike, as_paths, check_writable
from medquorum.base.machine import in_parallel, reuse_freed_memory
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import listed
from medquorum.base.zips import exists
from medquorum.datasets.label_map import GivenMap
from medquorum.datasets.options import names_in
from medquorum.datasets.own_files import JOURNAL
from medquorum.pacs.address import archive_in
from medquorum.panels.panel import Models, load
from medquorum.reports.wording import in_brief
from medquorum.scans.crop import Crop
from medquorum.scans.finding import Reading
from medquorum.scans.names import CLASS_RESULTS
from medquorum.scans.scan import check_pixel_size
from medquorum.scans.slides import is_slide
from medquorum.workflows.inputs import Input, find_inputs
from medquorum.workflows.journal import Journal, Record, Row, open_journal
from medquorum.workflows.outputs import FORMATS, Outputs


@dataclass(frozen=True)
class Predictions:
    """One row per input, as in `table`. `resumed` of them were there from an earlier run.

    `skipped` lists the files that hold no scan, such as scouts, plans and reports. `notes` say
    why any member had no vote.
    """

    table: Path
    rows: list[Row]
    resumed: int
    skipped: list[Problem]
    notes: list[str]

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row["status"] == "failed"]


def predict(
    inputs: PathLike | Iterable[PathLike],
    models: Models,
    output: PathLike,
    *,
    fusion: str | None = None,
    formats: str | Sequence[str] = (),
    pixel_size: float | None = None,
    crop: str | Mapping[str, object] | None = None,
    modality: str | None = None,
    label_map: GivenMap = None,
    force: bool = False,
    tile_mm: float | None = None,
    query: str | Sequence[str] | Mapping[str, str] = (),
    store: bool = False,
    progress: Progress = SILENT,
) -> Predictions:
    """Outline or classify every scan. A second call does only what has changed since the first.

    The input may be the address of a DICOMweb archive. Then `query` chooses among its series, and
    `store` sends the DICOM results back.
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    address = archive_in(given, needed=bool(query or store))
    output = Path(output)
    table = output / "results.csv"
    check_pixel_size(pixel_size)
    if tile_mm is not None and not 0 < tile_mm < 1000:
        raise MedquorumError(f"--tile-mm must be a width above 0 mm, not {tile_mm}.")
    wanted = tuple(sorted({name.lower() for name in names_in(formats)}))
    if unknown := set(wanted) - set(FORMATS):
        raise MedquorumError(
            f"There is no format {min(unknown)!r}. Choose from: {listed(FORMATS)}."
        )
    check_writable(table)
    if table.exists() and not (output / JOURNAL).exists():
        raise MedquorumError(f"{table} was not made by predict. Choose another output folder.")
    reading = Reading(pixel_size, Crop.of(crop), modality)
    # Whole pictures side by side keep the cores busier than threads within one network.
    panel = load(models, fusion, threads=1, label_map=label_map, progress=progress)
    if panel.task == "classify" and (unfit := set(wanted) - set(CLASS_RESULTS)):
        raise MedquorumError(f"--format {min(unfit)} needs a model that outlines. Leave it out.")
    panel.label_map.check_used((own, m.name) for m in panel.members for own in m.card.labels)
    reuse_freed_memory()
    outputs = Outputs(panel, output, force, tile_mm, wanted)
    if address:
        from medquorum.workflows.archive import through_archive

        run = through_archive(address, query, store, outputs, reading, table, progress)
        return Predictions(table, *run, panel.notes)
    found, skipped = find_inputs(as_paths(given), output, reading, panel.sequences)
    for line in in_brief(skipped):
        progress.say(line)

    with open_journal(output) as journal:
        if kept := journal.keep_if_edited(table):
            progress.say(f"Your edited {table.name} is kept as {kept}.")
        journal.forget_failures()
        found = _apart_from_earlier(found, journal)
        stamps = {each.name: outputs.stamp(each) for each in found}
        done, blocked = _settled(found, stamps, journal, outputs)
        rows = done | blocked
        waiting = [each for each in found if each.name not in rows]
        for each in waiting:
            journal.note(each.name, Record(each.source.path.absolute()))
        journal.commit()

        try:
            results = in_parallel(
                lambda each: (each, outputs.make(each)),
                waiting,
                large=any(each.source.is_volume or is_slide(each.source.path) for each in waiting),
            )
            for each, row in progress.over("Predicting", results, len(waiting)):
                rows[each.name] = row
                kept_row = row | {"labels": panel.labels}
                record = Record(
                    each.source.path.absolute(),
                    stamps[each.name] if row["status"] != "failed" else None,
                    kept_row,
                )
                journal.note(each.name, record)
        finally:
            journal.write_table(table, outputs.columns, blocked.values())
    return Predictions(table, [rows[each.name] for each in found], len(done), skipped, panel.notes)


def _apart_from_earlier(found: list[Input], journal: Journal) -> list[Input]:
    """Number any name under which an earlier run keeps the results of another picture."""

    def is_free(name: str, path: Path) -> bool:
        known = journal.find(name)
        return not known or not exists(known.source) or known.source.resolve() == path.resolve()

    taken = {each.name.casefold() for each in found}
    renamed = []
    for each in found:
        if not is_free(each.name, each.source.path):
            names = (f"{each.name}-{number}" for number in count(2))
            name = next(
                n for n in names if n.casefold() not in taken and is_free(n, each.source.path)
            )
            taken.add(name.casefold())
            each = replace(each, name=name)
        renamed.append(each)
    return renamed


def _settled(
    found: list[Input], stamps: dict[str, str], journal: Journal, outputs: Outputs
) -> tuple[dict[str, Row], dict[str, Row]]:
    """Rows by name of the inputs that are done, and of those with a user's file in their way."""
    done, blocked = {}, {}
    for each in found:
        known, files = journal.find(each.name), outputs.files(each)
        present = [file for file in files if file.exists()]
        if present and not known:
            message = f"{present[0]} was not made by predict. Choose another output folder."
            blocked[each.name] = outputs.failure(each, message)
        elif known and known.row and known.stamp == stamps[each.name] and present == files:
            done[each.name] = {column: known.row.get(column) for column in outputs.columns}
    return done, blocked
