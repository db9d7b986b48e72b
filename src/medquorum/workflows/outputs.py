"""One input's files and row, as `predict` makes them."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from medquorum.base.errors import MedquorumError, explain
from medquorum.base.files import WriteError, stamp
from medquorum.base.machine import in_parallel
from medquorum.datasets.own_files import CUTOUTS, GEOJSON, MASK, MESH, VIEWS, VOLUME_MASK, files_at
from medquorum.metrics.lesions import MEASUREMENTS
from medquorum.metrics.lungs import lung_columns
from medquorum.panels.panel import Panel
from medquorum.panels.result import Result
from medquorum.panels.verdict import Verdict
from medquorum.scans.names import DICOM_RESULTS
from medquorum.scans.nifti import write_nifti
from medquorum.scans.pictures import write_png
from medquorum.scans.scan import Mask
from medquorum.scans.slides import is_slide
from medquorum.workflows.inputs import Input
from medquorum.workflows.journal import Row
from medquorum.workflows.slides import classify_slide

FORMATS = ("mesh", "cutout", *DICOM_RESULTS)

_FIRST = ("input", "status", "message", "mask", "label", "probability", "agreement")


@dataclass(frozen=True)
class Outputs:
    panel: Panel
    folder: Path
    force: bool
    tile_mm: float | None
    formats: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        if self.panel.task == "classify":
            return (*_FIRST, *(f"probability {name}" for name in self.panel.labels), "panel")
        if self.panel.of_lungs:
            return (*_FIRST, *lung_columns(self.panel.labels), "panel")
        return (*_FIRST, *MEASUREMENTS[:-1], "panel", MEASUREMENTS[-1])

    def files(self, each: Input) -> list[Path]:
        return [*self._plain_files(each), *self.dicom_files(each).values()]

    def dicom_files(self, each: Input) -> dict[str, Path]:
        """By kind. A volume's overlays have a folder."""
        if not self._dicom_kinds:
            return {}
        from medquorum.scans.dicom.results.origin import obstacles

        barred, volume = obstacles(each.source), each.source.is_volume
        return {
            kind: self.folder
            / f"{each.name}.{kind}{'' if volume and kind == 'overlay' else '.dcm'}"
            for kind in self._dicom_kinds
            if kind not in barred
        }

    @property
    def _dicom_kinds(self) -> list[str]:
        return [kind for kind in DICOM_RESULTS if kind in self.formats]

    def _plain_files(self, each: Input) -> list[Path]:
        volume = each.source.is_volume
        endings = [VOLUME_MASK if volume else MASK, *VIEWS]
        endings += [MESH] * (volume and (self.panel.of_lungs or "mesh" in self.formats))
        endings += [CUTOUTS[volume]] * ("cutout" in self.formats)
        if self.panel.task == "classify":
            endings = [VIEWS[0], *[GEOJSON] * is_slide(each.source.path)]
        return [self.folder / f"{each.name}{ending}" for ending in endings]

    def stamp(self, each: Input) -> str:
        """Changes whenever the input's result could."""
        reading = each.reading
        settings = [
            reading.crop.margins,
            reading.modality,
            self.force,
            each.source.part,
            self.tile_mm,
            self.formats,
        ]
        parts = [
            stamp(each.source.files),
            reading.pixel_size,
            self.panel.id,
            *filter(None, settings),
        ]
        return " ".join(map(str, parts))

    def make(self, each: Input) -> Row:
        files = self._plain_files(each)
        try:
            answer, own = (self._classify if self.panel.task == "classify" else self._outline)(
                each, files
            )
            message = f"{answer.message} {self._write_dicom(each, answer)}".strip()
        except WriteError:
            raise
        except MedquorumError as error:
            # What an earlier version of the input gave must not pass for this one's.
            self.remove(each)
            return self.failure(each, explain(error))
        return (
            dict.fromkeys(self.columns)
            | own
            | {
                "input": each.source.name,
                "status": answer.status,
                "message": message,
                "probability": round(answer.probability, 4),
                "agreement": round(answer.agreement, 4),
                "panel": self.panel.id[:12],
            }
        )

    def remove(self, each: Input) -> None:
        for path in self.files(each):
            for file in files_at(path):
                file.unlink(missing_ok=True)

    def refusal(self, each: Input) -> str | None:
        """Why the panel cannot answer, found without writing anything. Slides are too long."""
        try:
            if not is_slide(each.source.path):
                self.panel.predict(each.reading.scan(each.source), force=self.force)
        except MedquorumError as error:
            return explain(error)
        return None

    def failure(self, each: Input, message: str) -> Row:
        return dict.fromkeys(self.columns) | {
            "input": each.source.name,
            "status": "failed",
            "message": message,
        }

    def _write_dicom(self, each: Input, result: Result | Verdict) -> str:
        """It says which kinds the scan cannot have."""
        if not self._dicom_kinds:
            return ""
        from medquorum.scans.dicom.results.origin import left_out, obstacles
        from medquorum.workflows.dicom_results import write_results

        write_results(self.dicom_files(each), each.source, self.panel, result)
        return left_out(obstacles(each.source), self._dicom_kinds)

    def _outline(self, each: Input, files: list[Path]) -> tuple[Result | Verdict, Row]:
        result = self.panel.outline(each.reading.scan(each.source), force=self.force)
        # For a picture, starting threads would take longer than the writing.
        list((in_parallel if each.is_large else map)(partial(_write, result), files))
        return result, {
            "mask": files[0].relative_to(self.folder).as_posix(),
            "label": result.label,
            **result.measurements,
        }

    def _classify(self, each: Input, files: list[Path]) -> tuple[Result | Verdict, Row]:
        if len(files) > 1:
            scale = (self.tile_mm, each.reading.pixel_size)
            verdict = classify_slide(each.source.path, self.panel, files, *scale, self.force)
        else:
            verdict = self.panel.classify(each.reading.scan(each.source), force=self.force)
            write_png(files[0], verdict.overlay())
        shares = {
            f"probability {name}": round(own, 4) for name, own in verdict.probabilities.items()
        }
        return verdict, {"label": verdict.label, **shares}


def write_mask(file: Path, mask: Mask, *, white: bool) -> None:
    """A picture's one label can be `white`, so that any viewer shows it."""
    if mask.labels.ndim == 3:
        write_nifti(file, mask.labels, mask.grid)
    else:
        write_png(file, mask.labels * (255 if white else 1))


def _write(result: Result, file: Path) -> None:
    name, mask = file.name, result.mask
    if name.endswith((MASK, VOLUME_MASK)):
        write_mask(file, mask, white=len(result.labels) == 1)
    elif name.endswith(VIEWS[0]):
        write_png(file, result.overlay())
    elif name.endswith(VIEWS[1]):
        write_png(file, result.agreement_picture())
    elif name.endswith(MESH):
        result.mesh().write(file)
    elif result.scan.is_volume:
        write_nifti(file, result.cutout()[..., 0], mask.grid)
    else:
        write_png(file, replace(result.scan, pixels=result.cutout()).as_8bit(3))
