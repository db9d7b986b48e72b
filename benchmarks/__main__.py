"""python -m benchmarks DATA [PART ...]: finished training runs are kept and not repeated."""

import argparse
import json
import os
from pathlib import Path

from benchmarks import (
    accuracy,
    calls,
    classes,
    collaboration,
    copies,
    federated,
    lung_paper,
    lung_speed,
    lungs,
    pacs,
    peer_dice,
    peer_speed,
    privacy,
    reading,
    robustness,
    scale,
    service,
    service_stress,
    slide,
    speed,
    ultrasound_paper,
    ultrasound_starter,
)
from benchmarks.study import RUNS, Study
from benchmarks.tables import publish

PARTS = {
    "sites": accuracy.sites,
    "panel": accuracy.panel,
    "pooled": accuracy.pooled,
    "merge": collaboration.merged,
    "flower": federated.against_flower,
    "fit": collaboration.bad_member,
    "few-cases": collaboration.few_cases,
    "members": collaboration.many_members,
    "starter": ultrasound_starter.scores,
    "audit": privacy.audits,
    "epsilon": privacy.cost,
    "ultrasound-paper": ultrasound_paper.paper,
    "peer-dice": peer_dice.dice,
    "peer-speed": peer_speed.speed,
    "copies": copies.against_reference,
    "speed": speed.prediction,
    "ray": scale.ray_against_local,
    "archive": scale.archive,
    "sizing": scale.sizing,
    "calls": calls.every_call,
    "series": reading.series,
    "inspect": reading.inspection,
    "guard": robustness.guard,
    "marks": robustness.marks,
    "idc": classes.idc,
    "bus-bra": classes.bus_bra,
    "breakhis": classes.breakhis,
    "slide": slide.whole_slide,
    "histology-paper": classes.paper,
    "service": service.pictures,
    "viewer": service.viewer,
    "work-list": service.work_list,
    "service-load": service_stress.load,
    "service-kills": service_stress.kills,
    "dicom": pacs.objects,
    "pacs": pacs.turnaround,
    "pacs-kills": pacs.kills,
    "lungs": lungs.left_out,
    "lung-starter": lungs.starter,
    "lungmask": lung_speed.against_lungmask,
    "lung-length": lung_speed.longer,
    "lung-paper": lung_paper.lung_paper,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="holds ultrasound, lung and histology")
parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
arguments = parser.parse_args()

os.environ["MEDQUORUM_HOME"] = str(RUNS / "home")
study = Study(arguments.data.resolve())
for part in arguments.parts or PARTS:
    # Or it would wait for the disk to take what the last part left.
    os.sync()
    figures = PARTS[part](study)
    (RUNS / f"{part}.json").write_text(text := json.dumps(figures, indent=1))
    publish(part, figures)
    print(part, text, flush=True)
