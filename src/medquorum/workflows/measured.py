"""One training run in a process of its own, so that its time, memory and energy are its own."""

import json
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from medquorum.base.errors import MedquorumError, explain


def measured_training(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The card's scores and cost, from `train`'s keyword arguments."""
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(
        command, input=json.dumps(arguments, default=str), capture_output=True, text=True
    )
    if done.returncode:
        raise MedquorumError(
            f"Training crashed: {(done.stderr.strip().splitlines() or ['killed'])[-1]}"
        )
    answer: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    if "error" in answer:
        raise MedquorumError(answer["error"])
    return answer


def _train(arguments: dict[str, Any]) -> dict[str, Any]:
    from medquorum.workflows.train import train

    tracker = None
    if find_spec("codecarbon"):
        from codecarbon import OfflineEmissionsTracker

        # The country matters only to emissions, which are not reported.
        tracker = OfflineEmissionsTracker(
            country_iso_code="FRA",
            save_to_file=False,
            log_level="critical",
            tracking_mode="process",
        )
        tracker.start()
    card = train(**arguments).card
    if tracker:
        tracker.stop()
    if not card.held_out or not card.cost:
        raise MedquorumError("No case was left to score on.")
    return {
        "scores": {name: score.mean for name, score in card.held_out.scores.items()},
        "colour": {
            name: score.mean for name, score in (card.held_out.colour_baseline or {}).items()
        },
        "seconds": card.cost.seconds,
        "peak_memory_mb": card.cost.peak_memory_mb,
        "energy_wh": round(1000 * tracker.final_emissions_data.energy_consumed, 3)
        if tracker
        else None,
    }


if __name__ == "__main__":
    try:
        print(json.dumps(_train(json.load(sys.stdin))))
    except MedquorumError as error:
        print(json.dumps({"error": explain(error)}))
