"""One scan through a panel and into the work list, whether at once or within a job."""

import hashlib
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.panels.panel import Panel
from medquorum.panels.result import Result
from medquorum.panels.verdict import Verdict, heat_map
from medquorum.scans.crop import Crop
from medquorum.scans.dicom.results.origin import Origin, obstacles
from medquorum.scans.finding import Reading as ScanReading
from medquorum.scans.finding import read
from medquorum.scans.grid import Array
from medquorum.scans.names import CLASS_RESULTS, DICOM_RESULTS
from medquorum.scans.overlay import outlined
from medquorum.scans.resizing import resized, shrunk
from medquorum.scans.scan import Mask, Scan
from medquorum.scans.slides import is_slide
from medquorum.scans.views import View, window_for
from medquorum.scans.volumes import NO_ORIENTATION
from medquorum.store.database import now
from medquorum.store.results import Reading, Viewing, Voter, result_file
from medquorum.store.site import Site
from medquorum.store.stacks import MASK, upright, write_stack
from medquorum.workflows.inputs import Input, find_inputs
from medquorum.workflows.slides import classify_slide

AGREEMENT, HEAT, GEOJSON, ORIGIN = "agreement", "heat", "tiles.geojson", "origin.json"

_MAP_SIDE = 256

Layers = dict[str, Iterable[Array]]


@dataclass(frozen=True)
class Order:
    """What is asked of an upload. With `blank`, the scans are kept for someone to label."""

    panel: str
    pixel_size: float | None = None
    modality: str | None = None
    tile_mm: float | None = None
    crop: str | None = None
    force: bool = False
    blank: bool = False


class Answerer:
    def __init__(self, site: Site, order: Order, upload: Path, owner: str, job: str | None) -> None:
        self._site, self._order, self._upload = site, order, upload
        self._owner, self._job, self._folder = owner, job, site.database.folder
        self._panel = site.panels.loaded(order.panel)
        if not (purpose := self._panel or site.panels.purpose(order.panel)):
            raise MedquorumError(f"The panel {order.panel} has no member. Add one first.")
        self._task, self._labels = purpose.task, list(purpose.labels)

    def __getstate__(self) -> dict[str, Any]:
        """Ray's workers only `answer`. The database stays with the service."""
        return vars(self) | {"_site": None}

    def inputs(self, file: Path | None = None) -> tuple[list[Input], list[str]]:
        """The scans in the upload or in one `file` of it, and why anything was passed over."""
        reading = ScanReading(
            self._order.pixel_size, Crop.of(self._order.crop), self._order.modality
        )
        sequences = self._panel.sequences if self._panel else None
        found, skipped = find_inputs([file or self._upload], self._upload, reading, sequences)
        return list(found), [problem.message for problem in skipped]

    def id_of(self, each: Input) -> str:
        """The same when its job runs again."""
        return hashlib.sha256(ascii((self._job, each.name)).encode()).hexdigest()[:24]

    def keep(self, reading: Reading) -> None:
        self._site.results.add(reading)

    def finish(self, results: Collection[str]) -> None:
        """Once the job has been through every scan, and has these results."""

    def name_of(self, each: Input) -> str:
        name = each.source.name_in(self._upload)
        series = each.source.tags.get("series description") or "DICOM series"
        return name.replace(self._upload.name, series).encode(errors="replace").decode()

    def answer(self, each: Input, result: str) -> Reading:
        panel, files = None if self._order.blank else self._panel, dict[str, bytes]()
        slide = is_slide(each.source.path) and self._task == "classify"
        if panel and slide:
            verdict, scan, files = self._slide(panel, each)
            fields, layers = _classified(panel, verdict)[0], Layers()
        else:
            scan = each.reading.scan(each.source)
            if panel is None:
                fields, layers = self._blank(scan)
            elif isinstance(own := panel.predict(scan, force=self._order.force), Result):
                fields, layers = _outlined(panel, own)
            else:
                fields, layers = _classified(panel, own)
        barred = obstacles(each.source)
        possible = CLASS_RESULTS if self._task == "classify" else DICOM_RESULTS
        if kinds := [kind for kind in possible if kind not in barred]:
            files[ORIGIN] = Origin.of(each.source).encoded()
            fields |= {"dicom": kinds, "no_dicom": {k: barred[k] for k in possible if k in barred}}
        reading = Reading(
            id=result,
            job=self._job,
            owner=self._owner,
            created=now(),
            name=self.name_of(each),
            panel=self._order.panel,
            patient=each.source.tags.get("patient id") or None,
            task=self._task,
            labels=self._labels,
            viewing=_viewing(scan, layers, slide),
            predicted=fields["label"],
            of_lungs=bool(self._panel and self._panel.of_lungs),
            **fields,
        )
        # A picture that is answered at once can be sent again, so it does not wait for the disk.
        write_stack(result_file(self._folder, result), scan, layers, files, durable=bool(self._job))
        return reading

    def _blank(self, scan: Scan) -> tuple[dict[str, Any], Layers]:
        if self._task == "classify":
            if scan.is_volume:
                raise MedquorumError(f"{scan.source} is a volume. Only pictures can be classified.")
            return {"status": "review", "label": "", "message": "It has no class yet."}, {}
        nothing = upright(scan, np.zeros(scan.grid.shape, np.uint8))
        return {"status": "review", "label": "", "message": "It is not outlined yet."}, {
            MASK: nothing
        }

    def _slide(self, panel: Panel, each: Input) -> tuple[Verdict, Scan, dict[str, bytes]]:
        """Its heat map stands in for the slide, which is too large to keep."""
        order = self._order
        with tempfile.TemporaryDirectory(dir=self._upload) as scratch:
            picture, tiles = files = [Path(scratch, "map.png"), Path(scratch, GEOJSON)]
            scale = (order.tile_mm, order.pixel_size)
            verdict = classify_slide(each.source.path, panel, files, *scale, order.force)
            return verdict, read(picture), {GEOJSON: tiles.read_bytes()}


def overlay_of(site: Site, reading: Reading, scan: Scan, mask: Mask | None) -> Array:
    """A stored result as the picture that `predict` writes."""
    if mask:
        view = View(scan, mask.labels)
        return outlined(view.picture, view.cut(mask.labels))
    picture = scan.as_8bit(3)
    if HEAT not in reading.viewing.layers:
        return picture
    with site.results.stack(reading) as stack:
        return heat_map(picture, resized(stack.plane(HEAT, 0), picture.shape[:2]) / 255)


def _common(panel: Panel, answer: Result | Verdict, own: Iterable[str]) -> dict[str, Any]:
    members = zip(panel.members, own, strict=True)
    return {
        "status": answer.status,
        "message": " ".join([answer.message, *panel.notes]).strip(),
        "probability": round(answer.probability, 4),
        "agreement": round(answer.agreement, 4),
        "members": [Voter(m.name, m.id, panel.weights[m.id], said) for m, said in members],
    }


def _outlined(panel: Panel, result: Result) -> tuple[dict[str, Any], Layers]:
    scan, several = result.scan, len(panel.members) > 1
    alone = panel.each_alone(result) if several else [result]
    layers: Layers = {MASK: upright(scan, result.mask.labels), AGREEMENT: result.agreement_planes()}
    if several:
        layers |= {f"member{n}": upright(scan, each.mask.labels) for n, each in enumerate(alone)}
    fields = _common(panel, result, (each.label for each in alone))
    return fields | {"label": result.label, "measurements": dict(result.measurements)}, layers


def _classified(panel: Panel, verdict: Verdict) -> tuple[dict[str, Any], Layers]:
    def heat() -> Iterator[Array]:
        yield shrunk((255 * verdict.heat_map().clip(0, 1)).astype(np.uint8), _MAP_SIDE)

    fields = _common(panel, verdict, (verdict.labels[vote] for vote in verdict.votes))
    shares = {name: round(share, 4) for name, share in verdict.probabilities.items()}
    return fields | {"label": verdict.label, "probabilities": shares}, {HEAT: heat()}


def _viewing(scan: Scan, layers: Layers, slide: bool) -> Viewing:
    if not scan.is_volume:
        spacing = [1, *scan.grid.spacing] if scan.grid.spacing else None
        kind: Any = "slide" if slide else "picture"
        return Viewing(kind, [1, *scan.grid.shape], spacing, None, [0, 255], 0, list(layers))
    shape, spacing = scan.grid.upright_sizes()
    mask = np.asarray(layers[MASK])
    areas = [np.count_nonzero(plane[::2, ::2]) for plane in mask]
    start = int(np.argmax(areas)) if any(areas) else shape[0] // 2
    window = window_for(scan, upright(scan, scan.pixels)[start][mask[start] > 0, 0])
    sided = NO_ORIENTATION not in scan.doubts
    names = list(scan.sequences) or [str(n + 1) for n in range(scan.pixels.shape[3])]
    return Viewing(
        "volume", shape, spacing, scan.units, list(window), start, list(layers), sided, names
    )
