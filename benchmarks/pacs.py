"""The DICOM node beside a real Orthanc: its objects, its speed, and being killed under load."""

import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from statistics import median
from zipfile import ZipFile

import numpy as np
import pydicom
from pydicom import uid

import medquorum
from benchmarks.study import MEDQUORUM, Study, timed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from helpers import dice
from hospital import Node, Orthanc, eventually
from makers import saved
from readers import contours_on, errors, mask_on, seg_on

QUIET, ROUNDS = 2, 5
RULE = '[[rules]]\nmodality = "CT"\npanel = "lung-ct"\nformats = "{}"\n'
ULTRASOUND = '[[rules]]\nmodality = "US"\npanel = "breast-ultrasound"\nforce = true\n'
EVERY = "seg,rtstruct,sr,overlay"


def _lung1(study: Study) -> list[pydicom.Dataset]:
    with ZipFile(study.data.parent / "lung/lung1-002.zip") as archive:
        read = (
            pydicom.dcmread(BytesIO(archive.read(n)))
            for n in archive.namelist()
            if n.endswith(".dcm")
        )
        return [each for each in read if each.Modality == "CT"]


def chest(study: Study, patient: str, count: int = 111, shift: int = 0) -> list[pydicom.Dataset]:
    """lung1-002 as another patient's, in `count` slices, and moved sideways."""
    originals = sorted(_lung1(study), key=lambda each: each.ImagePositionPatient[2])
    low, high = (originals[end].ImagePositionPatient[2] for end in (0, -1))
    ids, images = (uid.generate_uid(), uid.generate_uid()), []
    for number, share in enumerate(np.linspace(0, 1, count), 1):
        images.append(image := deepcopy(originals[round(share * (len(originals) - 1))]))
        image.PatientID = image.PatientName = patient
        image.StudyInstanceUID, image.SeriesInstanceUID = ids
        image.SOPInstanceUID, image.InstanceNumber = uid.generate_uid(), number
        image.ImagePositionPatient[2] = f"{low + share * (high - low):.3f}"
        image.PixelData = np.roll(image.pixel_array, shift, axis=1).tobytes()
    return images


def saved_series(folder: Path, images: list[pydicom.Dataset]) -> list[Path]:
    return [saved(folder / f"{n}.dcm", image) for n, image in enumerate(images)]


@contextmanager
def _hospital(rules: str) -> Iterator[tuple[Path, Orthanc, Node]]:
    with tempfile.TemporaryDirectory() as name:
        orthanc = Orthanc(Path(name, "orthanc"))
        node = Node(Path(name, "home"), orthanc, f"quiet_seconds = {QUIET}", rules)
        try:
            yield Path(name), orthanc, node
        finally:
            node.kill()
            orthanc.stop()


def objects(study: Study) -> dict[str, object]:
    """As they come back out of Orthanc."""
    picture = pydicom.dcmread(study.data.parent / "formats/dicom/examples_palette.dcm")
    with _hospital(RULE.format(EVERY) + ULTRASOUND) as (folder, orthanc, node):
        sources = saved_series(folder / "ct", images := _lung1(study))
        orthanc.send(orthanc.add([*images, picture]))
        node.settled()
        lungs, breast = (orthanc.results(each.StudyInstanceUID) for each in (images[0], picture))
        files = dict(
            zip(saved_series(folder / "results", lungs + breast), lungs + breast, strict=True)
        )
        own = {each.Modality: file for file, each in list(files.items())[: len(lungs)]}
        (row,) = medquorum.predict(sources, "lung-ct", folder / "out").rows
        mask = mask_on(folder / "out" / row["mask"], images)
        contours = contours_on(own["RTSTRUCT"], images)
        return {
            "in the CT's study": Counter(each.Modality for each in lungs),
            "in the ultrasound's study": Counter(each.Modality for each in breast),
            "its status": node.listed(images[0].PatientID)[0]["status"],
            "errors from dciodvfy": sum(len(errors(file)) for file in files),
            "voxels of the SEG unlike the mask": int((seg_on(own["SEG"], images) != mask).sum()),
            "RTSTRUCT Dice": [round(dice(contours == n, mask == n), 5) for n in (1, 2)],
        }


def turnaround(study: Study) -> dict[str, object]:
    """From the end of the quiet period until Orthanc has acknowledged the last object."""
    found = {}
    for formats in ("seg,sr,overlay", EVERY):
        with _hospital(RULE.format(formats)) as (folder, orthanc, node):
            rounds = []
            for number in range(ROUNDS):
                saved_series(source := folder / f"ct{number}", images := chest(study, f"P{number}"))
                orthanc.send(orthanc.add(images))
                began = time.time() + QUIET
                last = eventually(lambda n=number: _deliveries(node)[n:], pause=0.02)
                ours = time.time() - began
                command = (MEDQUORUM, "predict", source, "-m", "lung-ct", "-o")
                plain = timed(*command, folder / f"plain{number}")
                rounds.append((ours, plain, timed(*command, folder / last[0], "--format", formats)))
        ours, plain, alike = map(median, zip(*rounds, strict=True))
        found[formats] = {
            "node (s)": round(ours, 2),
            "its first series (s)": round(rounds[0][0], 2),
            "predict (s)": round(plain, 2),
            "ratio": round(ours / plain, 2),
            "predict with these formats (s)": round(alike, 2),
        }
    return dict(found)


def _deliveries(node: Node) -> list[str]:
    """From the log, as asking the service would take its time."""
    lines = (node.home / "service/audit.log").read_text().splitlines()
    return [json.loads(line)["about"]["result"] for line in lines if "deliver_result" in line]


def kills(study: Study) -> dict[str, object]:
    """Each sender interleaves five series, and sends again whatever was not acknowledged."""
    with _hospital(RULE.format("seg,sr,overlay")) as (folder, orthanc, node):
        patients = {f"P{n:02}": chest(study, f"P{n:02}", 37, 2 * n) for n in range(20)}
        files = [saved_series(folder / name, images) for name, images in patients.items()]
        total, acknowledged = sum(map(len, files)), list[Path]()

        def send(own: list[list[Path]]) -> None:
            waiting = [file for turn in zip(*own, strict=True) for file in turn]
            while waiting:
                count = node.storescu("-v", *waiting).stderr.count("Store Response (Success)")
                acknowledged.extend(waiting[:count])
                waiting = waiting[count:]
                time.sleep(0.5)

        def restart() -> None:
            node.kill()
            node.start()

        orthanc.stop()
        stopped = time.monotonic()
        with ThreadPoolExecutor(4) as pool:
            senders = [pool.submit(send, files[n::4]) for n in range(4)]
            eventually(lambda: sum(1 for _ in node.home.glob("service/received/*/*")) > total / 3)
            restart()
            [each.result() for each in senders]
        eventually(lambda: node.standing()["undelivered"] >= 6)
        restart()
        time.sleep(max(0, stopped + 60 - time.monotonic()))
        orthanc.start()
        eventually(lambda: node.answered() and not node.standing()["undelivered"], 300, 1)

        panel, right, counts = medquorum.load("lung-ct"), 0, []
        for name, images in patients.items():
            results = orthanc.results(images[0].StudyInstanceUID)
            counts.append(len({each.SeriesInstanceUID for each in results}))
            mask = panel.outline(medquorum.read(folder / name)).mask.labels
            upwards = sorted(images, key=lambda each: each.ImagePositionPatient[2])
            for seg in (each for each in results if each.Modality == "SEG"):
                same = np.array_equal(seg_on(saved(folder / "seg.dcm", seg), upwards), mask)
                right += same and seg.PatientID == name
        listed = node.listed("")
        return {
            "instances acknowledged": f"{len(acknowledged)} of {total}",
            "results in the work list": len(listed),
            "of them short of slices": sum("slices" in each["message"] for each in listed),
            "studies by their count of result series": Counter(counts),
            "SEGs equal to their own patient's mask": right,
        }
