"""What can be made of a stored result: a correction, a download, or a case to train on."""

import csv
import io
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import flush, replacing, write_csv, write_json
from medquorum.base.text import listed
from medquorum.datasets.label_map import label_key
from medquorum.datasets.options import Options
from medquorum.datasets.tables import has_value
from medquorum.metrics.lesions import measure
from medquorum.metrics.lungs import measure_lungs
from medquorum.panels.result import in_words
from medquorum.scans.grid import Array
from medquorum.scans.mesh import mesh_of
from medquorum.scans.nifti import write_nifti
from medquorum.scans.pictures import write_png
from medquorum.service.answering import GEOJSON, overlay_of
from medquorum.service.dicom_files import maker
from medquorum.store.database import NotFoundError
from medquorum.store.results import Reading
from medquorum.store.site import Site
from medquorum.workflows.outputs import write_mask

Download = Literal[
    "mask.png",
    "mask.nii.gz",
    "overlay.png",
    "mesh.ply",
    "tiles.geojson",
    "result.csv",
    "seg.dcm",
    "rtstruct.dcm",
    "sr.dcm",
    "overlay.dcm",
    "overlay.zip",
]


def accept(
    site: Site,
    reading: Reading,
    person: str,
    planes: Mapping[int, Array],
    label: str | None,
    patient: str | None,
) -> Reading:
    """With any corrected planes or class. The panel's own answer is kept beside them."""
    if reading.task == "classify":
        label = {label_key(each): each for each in reading.labels}.get(
            label_key(label or reading.label)
        )
        if planes or label is None:
            raise MedquorumError(
                f"Give a label, and no planes. Choose from: {listed(reading.labels)}."
            )
        reading = replace(reading, label=label, corrected=label != reading.predicted)
    elif planes or not reading.label:
        mask = site.results.mask(reading, planes)
        if reading.of_lungs:
            with site.results.stack(reading) as stack:
                measurements = measure_lungs(stack.scan(), mask, reading.labels)
        else:
            measurements = dict(measure(mask))
        found = in_words(mask.found(reading.labels))
        reading = replace(reading, label=found, measurements=measurements, corrected=True)
    patient = reading.patient if patient is None else patient.strip() or None
    reading = replace(reading, status="accepted", accepted_by=person, patient=patient)
    flush([site.results.file(reading.id)])
    site.results.change(reading, planes)
    return reading


def downloads(reading: Reading) -> list[Download]:
    own: dict[str, list[Download]] = {
        "picture": ["mask.png"] * (reading.task == "segment"),
        "volume": ["mask.nii.gz", "mesh.ply"],
        "slide": ["tiles.geojson"],
    }
    several = "overlay" if reading.viewing.kind == "volume" else None
    dicom: list[Any] = [f"{kind}.{'zip' if kind == several else 'dcm'}" for kind in reading.dicom]
    return [*own[reading.viewing.kind], "overlay.png", "result.csv", *dicom]


def download(site: Site, reading: Reading, name: Download) -> bytes:
    """As corrected, and in the form that `predict` gives it."""
    if name not in downloads(reading):
        raise NotFoundError("file for this result")
    site.upload("").mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=site.upload("")) as scratch,
        site.results.stack(reading) as stack,
    ):
        file = Path(scratch, name)
        if name == GEOJSON:
            return stack.read(name)
        if name == "result.csv":
            facts = (
                "name",
                "created",
                "status",
                "message",
                "label",
                "probability",
                "agreement",
                "corrected",
            )
            row = {fact: getattr(reading, fact) for fact in facts} | reading.measurements
            row |= {f"probability {label}": own for label, own in reading.probabilities.items()}
            row["members"] = " ".join(member.id[:12] for member in reading.members)
            write_csv(file, list(row), [row])
        elif name == "overlay.png":
            mask = site.results.mask(reading) if reading.task == "segment" else None
            write_png(file, overlay_of(site, reading, stack.scan(), mask))
        elif name.endswith(".dcm"):
            (dataset,) = maker(site, reading)(file.stem, ())
            dataset.save_as(file, enforce_file_format=True)
        elif name == "overlay.zip":
            with zipfile.ZipFile(file, "w") as archive:
                for number, dataset in enumerate(maker(site, reading)(file.stem, ()), 1):
                    dataset.save_as(stream := io.BytesIO(), enforce_file_format=True)
                    archive.writestr(f"{number:03}.dcm", stream.getvalue())
        elif name == "mesh.ply":
            mesh_of(site.results.mask(reading)).write(file)
        else:
            write_mask(file, site.results.mask(reading), white=len(reading.labels) == 1)
        return file.read_bytes()


@contextmanager
def accepted_cases(site: Site, panel: str) -> Iterator[tuple[Path, Options]]:
    """A panel's accepted results as a data set, for as long as a job needs them.

    It is always in the same place, by which the ledger knows a patient again.
    """
    folder = site.database.place("accepted", panel)
    shutil.rmtree(folder, ignore_errors=True)
    readings = [each for each in site.results.accepted(panel) if each.viewing.kind != "slide"]
    if not readings:
        raise MedquorumError(f"No result of {panel} has been accepted yet. Accept some first.")
    last = readings[-1]
    readings = [each for each in readings if (each.task, each.labels) == (last.task, last.labels)]
    if last.task == "classify" and (blank := [n for n in last.labels if not has_value(n)]):
        raise MedquorumError(f"The class {blank[0]} reads as no class. Rename it with --label-map.")
    try:
        written = [(each, kind) for each in readings if (kind := _write_case(site, each, folder))]
        # No spreadsheet opens this table, so a class such as -ve must not be guarded.
        with replacing(folder / "cases.csv") as file, file.open("w", encoding="utf-8") as stream:
            table = csv.writer(stream, lineterminator="\n")
            table.writerow(["image", "patient", "class"])
            for each, _ in written:
                patient = each.patient and f"p{each.patient.encode().hex()}"
                table.writerow([f"case-{each.id}", patient, each.label * (each.task == "classify")])
        modalities = {modality for _, (modality, _) in written}
        options = Options(
            task=last.task, modality=modalities.pop() if len(modalities) == 1 else None
        )
        if last.task == "segment" and written:
            description = {
                "labels": {name: n for n, name in enumerate(["background", *last.labels])},
                "channel_names": dict(enumerate(written[-1][1][1])),
            }
            write_json(folder / "dataset.json", description)
        yield folder, options
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _write_case(
    site: Site, reading: Reading, folder: Path
) -> tuple[str | None, tuple[str, ...]] | None:
    """Only what the models see of it. It gives the modality and sequences, unless it is gone."""
    try:
        with site.results.stack(reading) as stack:
            scan, name = stack.scan(), f"case-{reading.id}"
        mask = site.results.mask(reading) if reading.task == "segment" else None
    except NotFoundError:
        return None
    if mask and scan.is_volume:
        for number, voxels in enumerate(np.moveaxis(scan.pixels, 3, 0)):
            channel = f"_{number:04}" if scan.pixels.shape[3] > 1 else ""
            write_nifti(folder / "images" / f"{name}{channel}.nii.gz", voxels, scan.grid)
        write_nifti(folder / "masks" / f"{name}.nii.gz", mask.labels, mask.grid)
    else:
        write_png(folder / "images" / f"{name}.png", scan.imaged().pixels)
        if mask:
            write_png(folder / "masks" / f"{name}.png", mask.labels[scan.region or ()])
    return scan.modality, scan.sequences
