"""Ways of working by files, against Flower's FedAvg with the same network and total steps."""

import json
import os
import site
import subprocess
from pathlib import Path

from benchmarks.collaboration import at_each_site
from benchmarks.environments import environment, packages_of
from benchmarks.study import RUNS, SCANNERS, Study, made

STEPS, ROUNDS = int(os.environ.get("STEPS", 900)), 10
TRAINERS = ("busi0", *SCANNERS)


def against_flower(study: Study) -> dict[str, object]:
    alone = [study.stepped(f"alone-{each}", each, "--steps", STEPS) for each in TRAINERS]
    # The site with normal scans spends a third of its steps on the start.
    start = study.stepped("round0", "busi0", "--steps", STEPS // 3)
    for number in (1, 2):
        sites = [
            study.stepped(
                f"round{number}-{each}",
                each,
                "--from",
                start,
                "--steps",
                STEPS // (3 if each == "busi0" else 2),
            )
            for each in TRAINERS
        ]
        start = made(f"round{number}", "merge", *sites, "--average")
    # Files sent, with a coordinator between the sites, until every site has the result.
    ways = {"panel": (alone, 9), "two rounds": ([start], 15), "two rounds, as a panel": (sites, 18)}
    found = {
        name: at_each_site(study, models) | {"MB": round(sent * start.stat().st_size / 1e6)}
        for name, (models, sent) in ways.items()
    }
    flower = _flower(study)
    return found | {
        "Flower": at_each_site(study, [flower])
        | json.loads(flower.with_suffix(".json").read_text())
    }


def _flower(study: Study) -> Path:
    model = RUNS / "flower-fedavg.mqm"
    if model.exists():
        return model
    # Flower pins versions that we cannot share. Its own come first, and ours fill in the rest.
    python = environment("flower", "flwr")
    ours = f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    (packages_of(python) / "ours.pth").write_text(ours)
    places = [str(part) for each in TRAINERS for part in (study.folder(each), study.split(each))]
    command = [python, "-m", "benchmarks.flower_peer", model, str(STEPS), str(ROUNDS), *places]
    subprocess.run(command, check=True, env=os.environ | {"FLWR_TELEMETRY_ENABLED": "0"})
    return model
