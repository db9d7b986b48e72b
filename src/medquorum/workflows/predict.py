"""`predict`: masks, overlays and measurements for files and folders, streamed and resumable."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.files import PathLike, as_paths, check_writable, stamp
from medquorum.base.machine import in_parallel, reuse_freed_memory
from medquorum.base.progress import SILENT, Progress
from medquorum.datasets.own_files import JOURNAL, MASK, VIEWS
from medquorum.metrics.lesions import MEASUREMENTS
from medquorum.panels.panel import Models, Panel, Result, load
from medquorum.scans.pictures import read, write_png
from medquorum.scans.scan import check_pixel_size
from medquorum.workflows.inputs import Input, find_inputs
from medquorum.workflows.journal import Journal, Record, Row, open_journal

COLUMNS = (
    *("input", "status", "message", "mask", "label", "probability", "agreement"),
    *MEASUREMENTS,
    "panel",
)


@dataclass(frozen=True)
class Predictions:
    """One row per input, as in `table`. `resumed` of them were there from an earlier run."""

    table: Path
    rows: list[Row]
    resumed: int

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row["status"] == "failed"]


def predict(
    inputs: PathLike | Iterable[PathLike],
    models: Models,
    output: PathLike,
    *,
    fusion: str | None = None,
    pixel_size: float | None = None,
    progress: Progress = SILENT,
) -> Predictions:
    """Outline every scan. A second call does only what has changed since the first."""
    output = Path(output)
    table = output / "results.csv"
    check_pixel_size(pixel_size)
    check_writable(table)
    if table.exists() and not (output / JOURNAL).exists():
        raise MedquorumError(f"{table} was not made by predict. Choose another output folder.")
    found = find_inputs(as_paths(inputs), output, pixel_size)
    # Whole pictures side by side keep the cores busier than threads within one network.
    panel = load(models, fusion, threads=1)
    reuse_freed_memory()

    with open_journal(output) as journal:
        if kept := journal.keep_if_edited(table):
            progress.say(f"Your edited {table.name} is kept as {kept}.")
        journal.forget_failures()
        found = _apart_from_earlier(found, journal)
        stamps = {each.name: f"{stamp([each.path])} {each.pixel_size} {panel.id}" for each in found}
        done, blocked = _settled(found, stamps, journal, output)
        rows = done | blocked
        waiting = [each for each in found if each.name not in rows]
        for each in waiting:
            journal.note(each.name, Record(each.path.absolute()))
        journal.commit()

        try:
            results = in_parallel(lambda each: (each, _process(each, panel, output)), waiting)
            for each, row in progress.over("Predicting", results, len(waiting)):
                rows[each.name] = row
                record = Record(each.path.absolute(), row["mask"] and stamps[each.name], row)
                journal.note(each.name, record)
        finally:
            journal.write_table(table, COLUMNS, blocked.values())
    return Predictions(table, [rows[each.name] for each in found], len(done))


def _apart_from_earlier(found: list[Input], journal: Journal) -> list[Input]:
    """Number any name under which an earlier run keeps the results of another picture."""

    def is_free(name: str, path: Path) -> bool:
        known = journal.find(name)
        return not known or not known.source.exists() or known.source.resolve() == path.resolve()

    taken = {each.name.casefold() for each in found}
    renamed = []
    for each in found:
        if not is_free(each.name, each.path):
            names = (f"{each.name}-{number}" for number in count(2))
            name = next(n for n in names if n.casefold() not in taken and is_free(n, each.path))
            taken.add(name.casefold())
            each = replace(each, name=name)
        renamed.append(each)
    return renamed


def _settled(
    found: list[Input], stamps: dict[str, str], journal: Journal, output: Path
) -> tuple[dict[str, Row], dict[str, Row]]:
    """Rows by name of the inputs that are done, and of those with a user's file in their way."""
    done, blocked = {}, {}
    for each in found:
        known, files = journal.find(each.name), _files(output, each)
        present = [file for file in files if file.exists()]
        if present and not known:
            message = f"{present[0]} was not made by predict. Choose another output folder."
            blocked[each.name] = _failure(each, message)
        elif known and known.row and known.stamp == stamps[each.name] and present == files:
            done[each.name] = known.row
    return done, blocked


def _files(output: Path, each: Input) -> list[Path]:
    return [output / f"{each.name}{ending}" for ending in (MASK, *VIEWS)]


def _process(each: Input, panel: Panel, output: Path) -> Row:
    files = _files(output, each)
    try:
        result = panel.predict(read(each.path, each.pixel_size))
    except MedquorumError as error:
        # What an earlier version of the input gave must not pass for this one's.
        for file in files:
            file.unlink(missing_ok=True)
        return _failure(each, explain(error))
    mask = result.mask.labels * (255 if len(panel.labels) == 1 else 1)
    for file, pixels in zip(files, (mask, result.overlay(), result.agreement_map()), strict=True):
        write_png(file, pixels)
    return {
        "input": str(each.path),
        "status": result.status,
        "message": _doubt(result),
        "mask": each.name + MASK,
        "label": "; ".join(result.labels_found()) or "none",
        "probability": round(result.probability, 4),
        "agreement": round(result.agreement, 4),
        **result.measurements,
        "panel": panel.id[:12],
    }


def _doubt(result: Result) -> str:
    if result.status == "ok":
        return ""
    if result.mask.labels.any():
        return "The outline is in doubt: agreement is low."
    return "Nothing was outlined, but there may be a lesion."


def _failure(each: Input, message: str) -> Row:
    return dict.fromkeys(COLUMNS) | {
        "input": str(each.path),
        "status": "failed",
        "message": message,
    }
