"""`predict`: masks, overlays and measurements for files and folders, streamed and resumable."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from medquorum.base.errors import MedquorumError, Problem
from medquorum.base.files import PathLike, as_paths, check_writable
from medquorum.base.machine import Mapper, reuse_freed_memory
from medquorum.base.packed import Packed
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import listed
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
from medquorum.workflows.batch import worked_through
from medquorum.workflows.inputs import find_inputs
from medquorum.workflows.journal import Row
from medquorum.workflows.outputs import FORMATS, Outputs
from medquorum.workflows.spreading import Ray, ray_address, spreading


@dataclass(frozen=True)
class Predictions:
    """One row per input, as in `table`. `resumed` of them were there from an earlier run.

    `skipped` lists the files that hold no scan, such as scouts, plans and reports. `notes` say
    why any member had no vote. `each_row` goes through the rows without a list of them all.
    """

    table: Path
    each_row: Packed[Row] = field(repr=False)
    resumed: int
    skipped: list[Problem]
    notes: list[str]

    @cached_property
    def rows(self) -> list[Row]:
        return list(self.each_row)

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.each_row if row["status"] == "failed"]

    def document(self) -> dict[str, object]:
        names = ("table", "rows", "resumed", "skipped", "notes")
        return {name: getattr(self, name) for name in names}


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
    ray: Ray = None,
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
    if address and ray:
        raise MedquorumError("--ray takes files, and not a DICOMweb archive. Leave it out.")
    cluster = ray_address(ray)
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
        return Predictions(table, Packed(run[0]), *run[1:], panel.notes)
    paths = as_paths(given)
    with spreading(cluster, [*paths, output / JOURNAL]) as spread:
        # Reading headers is all Python, so threads would not help, but other processes do.
        mapper: Mapper = (
            (lambda work, own: spread(work, own, len(own), "small")) if cluster else map
        )
        found, skipped = find_inputs(paths, output, reading, panel.sequences, mapper)
        for line in in_brief(skipped):
            progress.say(line)
        rows, resumed = worked_through(found, outputs, table, spread, progress)
    return Predictions(table, rows, resumed, skipped, panel.notes)
