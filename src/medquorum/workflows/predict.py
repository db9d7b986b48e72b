"""`predict`: masks, overlays and measurements for files and folders, streamed and resumable."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from medquorum.base.errors import MedquorumError, Problem, explain
from medquorum.base.files import PathLike, as_paths, check_writable, stamp
from medquorum.base.machine import in_parallel, reuse_freed_memory
from medquorum.base.progress import SILENT, Progress
from medquorum.base.zips import exists
from medquorum.datasets.label_map import GivenMap
from medquorum.datasets.own_files import JOURNAL, MASK, VIEWS, VOLUME_MASK
from medquorum.metrics.lesions import MEASUREMENTS
from medquorum.panels.panel import Models, Panel, load
from medquorum.reports.wording import in_brief
from medquorum.scans.crop import Crop
from medquorum.scans.finding import Reading
from medquorum.scans.nifti import write_nifti
from medquorum.scans.pictures import write_png
from medquorum.scans.scan import check_pixel_size
from medquorum.workflows.inputs import Input, find_inputs
from medquorum.workflows.journal import Journal, Record, Row, open_journal

COLUMNS = (
    *("input", "status", "message", "mask", "label", "probability", "agreement"),
    *MEASUREMENTS[:-1],
    *("panel", MEASUREMENTS[-1]),
)


@dataclass(frozen=True)
class Predictions:
    """One row per input, as in `table`. `resumed` of them were there from an earlier run.

    `skipped` lists the files that hold no scan, such as scouts, plans and reports.
    """

    table: Path
    rows: list[Row]
    resumed: int
    skipped: list[Problem]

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
    crop: str | Mapping[str, object] | None = None,
    modality: str | None = None,
    label_map: GivenMap = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> Predictions:
    """Outline every scan. A second call does only what has changed since the first."""
    output = Path(output)
    table = output / "results.csv"
    check_pixel_size(pixel_size)
    check_writable(table)
    if table.exists() and not (output / JOURNAL).exists():
        raise MedquorumError(f"{table} was not made by predict. Choose another output folder.")
    reading = Reading(pixel_size, Crop.of(crop), modality)
    # Whole pictures side by side keep the cores busier than threads within one network.
    panel = load(models, fusion, threads=1, label_map=label_map)
    panel.label_map.check_used((own, m.name) for m in panel.members for own in m.card.labels)
    found, skipped = find_inputs(as_paths(inputs), output, reading, panel.sequences)
    for line in in_brief(skipped):
        progress.say(line)
    reuse_freed_memory()

    with open_journal(output) as journal:
        if kept := journal.keep_if_edited(table):
            progress.say(f"Your edited {table.name} is kept as {kept}.")
        journal.forget_failures()
        found = _apart_from_earlier(found, journal)
        stamps = {each.name: _stamp(each, panel, force) for each in found}
        done, blocked = _settled(found, stamps, journal, output)
        rows = done | blocked
        waiting = [each for each in found if each.name not in rows]
        for each in waiting:
            journal.note(each.name, Record(each.source.path.absolute()))
        journal.commit()

        try:
            results = in_parallel(
                lambda each: (each, _process(each, panel, output, force)),
                waiting,
                large=any(each.source.is_volume for each in waiting),
            )
            for each, row in progress.over("Predicting", results, len(waiting)):
                rows[each.name] = row
                kept_row = row | {"labels": panel.labels}
                record = Record(
                    each.source.path.absolute(), row["mask"] and stamps[each.name], kept_row
                )
                journal.note(each.name, record)
        finally:
            journal.write_table(table, COLUMNS, blocked.values())
    return Predictions(table, [rows[each.name] for each in found], len(done), skipped)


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
            done[each.name] = {column: known.row.get(column) for column in COLUMNS}
    return done, blocked


def _files(output: Path, each: Input) -> list[Path]:
    mask = VOLUME_MASK if each.source.is_volume else MASK
    return [output / f"{each.name}{ending}" for ending in (mask, *VIEWS)]


def _stamp(each: Input, panel: Panel, force: bool) -> str:
    """Changes whenever the input's result could."""
    reading = each.reading
    settings = filter(None, [reading.crop.margins, reading.modality, force, each.source.part])
    return " ".join(map(str, [stamp(each.source.files), reading.pixel_size, panel.id, *settings]))


def _process(each: Input, panel: Panel, output: Path, force: bool) -> Row:
    mask, overlay, agreement = files = _files(output, each)
    try:
        result = panel.predict(each.reading.scan(each.source), force=force)
    except MedquorumError as error:
        # What an earlier version of the input gave must not pass for this one's.
        for file in files:
            file.unlink(missing_ok=True)
        return _failure(each, explain(error))
    if result.scan.is_volume:
        write_nifti(mask, result.mask.labels, result.mask.grid)
    else:
        write_png(mask, result.mask.labels * (255 if len(panel.labels) == 1 else 1))
    write_png(overlay, result.overlay())
    write_png(agreement, result.view.cut(result.agreement_map()))
    return {
        "input": each.source.name,
        "status": result.status,
        "message": " ".join(result.doubts),
        "mask": mask.relative_to(output).as_posix(),
        "label": "; ".join(result.labels_found()) or "none",
        "probability": round(result.probability, 4),
        "agreement": round(result.agreement, 4),
        **result.measurements,
        "panel": panel.id[:12],
    }


def _failure(each: Input, message: str) -> Row:
    return dict.fromkeys(COLUMNS) | {
        "input": each.source.name,
        "status": "failed",
        "message": message,
    }
