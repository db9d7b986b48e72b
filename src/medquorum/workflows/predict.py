"""`predict`: masks, overlays and measurements for files and folders, streamed and resumable."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.files import PathLike, as_paths, check_writable, stamp, write_csv
from medquorum.base.machine import in_parallel, reuse_freed_memory
from medquorum.base.progress import SILENT, Progress
from medquorum.metrics.lesions import MEASUREMENTS
from medquorum.panels.panel import Models, Panel, Result, load
from medquorum.scans.pictures import read, write_png
from medquorum.scans.scan import check_pixel_size
from medquorum.workflows.inputs import Input, find_inputs
from medquorum.workflows.journal import Journal, Row, open_journal

COLUMNS = (
    *("input", "status", "message", "mask", "label", "probability", "agreement"),
    *MEASUREMENTS,
    "panel",
)
_PICTURES = ("mask", "overlay", "agreement")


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
    if table.exists() and not Journal.exists_in(output):
        raise MedquorumError(f"{table} was not made by predict. Choose another output folder.")
    found = find_inputs(as_paths(inputs), output, pixel_size)
    # Whole pictures side by side keep the cores busier than threads within one network.
    panel = load(models, fusion, threads=1)
    reuse_freed_memory()
    stamps = {each.name: f"{stamp([each.path])} {each.pixel_size} {panel.id}" for each in found}

    rows: dict[str, Row] = {}
    blocked, waiting = [], []
    with open_journal(output) as journal:
        journal.forget_failures()
        for each in found:
            known = journal.find(each.name)
            present = [file for file in _files(output, each) if file.exists()]
            if present and not known:
                message = f"{present[0]} was not made by predict. Choose another output folder."
                rows[each.name] = _failure(each, message)
                blocked.append(rows[each.name])
            elif (
                known
                and known[1]
                and known[0] == stamps[each.name]
                and len(present) == len(_PICTURES)
            ):
                rows[each.name] = known[1]
            else:
                journal.record(each.name)
                waiting.append(each)
        journal.commit()
        resumed = len(rows) - len(blocked)

        try:
            results = in_parallel(lambda each: _process(each, panel, output), waiting)
            for each, row in zip(
                waiting, progress.over("Predicting", results, len(waiting)), strict=True
            ):
                rows[each.name] = row
                journal.record(each.name, stamps[each.name] if row["mask"] else None, row)
        finally:
            journal.commit()
            write_csv(table, COLUMNS, chain(journal.rows(), blocked))
    return Predictions(table, [rows[each.name] for each in found], resumed)


def _files(output: Path, each: Input) -> list[Path]:
    return [output / f"{each.name}.{kind}.png" for kind in _PICTURES]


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
        "mask": f"{each.name}.mask.png",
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
