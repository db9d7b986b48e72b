"""`predict` on a DICOMweb archive, whose series are fetched a few at a time and not kept."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock
from pydicom import dcmread

from medquorum.base.errors import MedquorumError, Problem, explain
from medquorum.base.files import is_filled
from medquorum.base.machine import in_parallel
from medquorum.base.progress import Progress
from medquorum.base.text import listed
from medquorum.datasets.own_files import files_at
from medquorum.pacs.completeness import checked
from medquorum.pacs.peer import RefusedError, deliver
from medquorum.pacs.web import Series, WebArchive
from medquorum.scans.finding import Reading, find_scans
from medquorum.scans.names import CLASS_RESULTS, DICOM_RESULTS, USUAL_RESULTS, stem_of
from medquorum.workflows.inputs import Input
from medquorum.workflows.journal import Journal, Record, Row, open_journal
from medquorum.workflows.outputs import Outputs

Query = str | Sequence[str] | Mapping[str, str]


@dataclass
class _Done:
    """A series' rows by name."""

    rows: dict[str, Row] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)


def through_archive(
    address: str,
    query: Query,
    store: bool,
    outputs: Outputs,
    reading: Reading,
    table: Path,
    progress: Progress,
) -> tuple[list[Row], int, list[Problem]]:
    """The rows, how many of them an earlier run made, and what was passed over."""
    archive, filters, card = WebArchive(address), _filters(query), outputs.panel.members[0].card
    if card.modality and "modality" not in map(str.lower, filters):
        filters["Modality"] = card.modality
    if not (found := archive.find(filters)):
        asked = listed(f"{name}={own}" for name, own in filters.items()) or "any scan"
        raise MedquorumError(f"{archive.address} has no series with {asked}. Change the --query.")
    if store and not set(outputs.formats) & set(DICOM_RESULTS):
        usual = CLASS_RESULTS if card.task == "classify" else USUAL_RESULTS
        outputs = replace(outputs, formats=(*outputs.formats, *usual))
    job = _Job(archive, store, outputs, reading)
    rows: dict[Series, list[Row]] = {}
    skipped = []
    lock = FileLock(outputs.folder / ".fetching.lock")
    with open_journal(outputs.folder, progress) as journal, lock:
        journal.keep_if_edited(table)
        journal.forget_failures()
        rows = {each: own for each in found if (own := job.earlier(each, journal)) is not None}
        resumed, waiting = sum(map(len, rows.values())), [e for e in found if e not in rows]
        try:
            results = zip(waiting, in_parallel(job.run, waiting, large=True), strict=True)
            for series, done in progress.over("Predicting", results, len(waiting)):
                job.note(series, done, journal)
                rows[series] = list(done.rows.values())
                skipped += done.skipped
        finally:
            shutil.rmtree(job.scratch, ignore_errors=True)
            journal.write_table(table, outputs.columns, [])
    if not any(rows.values()):
        raise MedquorumError(f"No series that {archive.address} gave holds a scan.")
    return [row for series in found for row in rows[series]], resumed, skipped


def _filters(query: Query) -> dict[str, str]:
    if isinstance(query, Mapping):
        return {name: str(own) for name, own in query.items()}
    pairs = [each.partition("=") for each in ([query] if isinstance(query, str) else query)]
    if wrong := [name for name, _, own in pairs if not own.strip()]:
        raise MedquorumError(f"--query takes TAG=VALUE, such as PatientID=P7, not {wrong[0]!r}.")
    return {name.strip(): own.strip() for name, _, own in pairs}


@dataclass(frozen=True)
class _Job:
    archive: WebArchive
    store: bool
    outputs: Outputs
    reading: Reading

    @property
    def scratch(self) -> Path:
        return self.outputs.folder / ".fetched"

    def earlier(self, series: Series, journal: Journal) -> list[Row] | None:
        """Its rows, if nothing has changed since. If it has, corrected masks are spared."""
        known = journal.find(f"{series.name}/")
        stamp, names, files = json.loads(known.stamp) if known and known.stamp else (None, [], [])
        whole = all(is_filled(self.outputs.folder / file) for file in files)
        if stamp != self._stamp(series) or not whole:
            for name in names:
                journal.keep_if_corrected(name)
            return None
        rows = [record.row or {} for name in names if (record := journal.find(name))]
        return [{column: row.get(column) for column in self.outputs.columns} for row in rows]

    def note(self, series: Series, done: _Done, journal: Journal) -> None:
        """A record with no row stands for the series, and lists what was made of it."""
        source, labels = Path(series.name), {"labels": self.outputs.panel.labels}
        failed = {name for name, row in done.rows.items() if row["status"] == "failed"}
        for name, row in done.rows.items():
            journal.note(name, Record(source, None if name in failed else "fetched", row | labels))
        made = json.dumps([None if failed else self._stamp(series), list(done.rows), done.files])
        journal.note(f"{series.name}/", Record(source, made))

    def run(self, series: Series) -> _Done:
        folder, done = self.scratch / series.name, _Done()
        shutil.rmtree(folder, ignore_errors=True)
        try:
            received = self.archive.fetch(series, folder)
            found = find_scans(sorted(folder.glob("*.dcm")))
            for problem in found.problems:
                if problem.effect != "note":
                    raise RefusedError(problem.message)
                message = self._named(problem.message)
                done.skipped.append(replace(problem, file=series.name, message=message))
            for source in found.scans:
                name = stem_of(self._named(source.name))
                each = Input(checked(source, received, series.count), name, self.reading)
                done.rows[name] = self._answer(each)
                made = self.outputs.files(each)
                done.files += [file.relative_to(self.outputs.folder).as_posix() for file in made]
        except RefusedError as error:
            failure = {"input": series.name, "status": "failed", "message": self._named(str(error))}
            done.rows[series.name] = dict.fromkeys(self.outputs.columns) | failure
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return done

    def _answer(self, each: Input) -> Row:
        row = self.outputs.make(each)
        try:
            if self.store and row["status"] != "failed":
                files = self.outputs.dicom_files(each)
                row["message"] += " " + deliver(
                    self.archive, list(files), lambda kind, _: map(dcmread, files_at(files[kind]))
                )
        except RefusedError as error:
            row = self.outputs.failure(each, explain(error))
        return row | {"input": each.name, "message": self._named(row["message"]).strip()}

    def _named(self, text: str) -> str:
        return text.replace(f"{self.scratch}{os.sep}", "")

    def _stamp(self, series: Series) -> str:
        outputs = self.outputs
        settings = (self.reading, outputs.force, sorted(outputs.formats), outputs.panel.id)
        return repr((series.count, self.store and self.archive.address, *settings))
