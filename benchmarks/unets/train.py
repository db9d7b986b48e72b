"""python -m benchmarks.unets.train PEER PRECISION CASES OUT [STEPS ...]

It saves a model in OUT after each number of steps. With none, it writes a step's seconds to OUT.
"""

import shutil
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from benchmarks.speedups import lower
from benchmarks.unets import Training


def pace(training: Training) -> float:
    """The fastest of six rounds of four seconds."""
    rounds = []
    for _ in range(6):
        began, steps = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < 4:
            training.step()
            steps += 1
        rounds.append(seconds / steps)
    return min(rounds)


def main(peer: str, precision: str, cases: str, out: str, *steps: str) -> None:
    torch.manual_seed(0)
    np.random.seed(0)
    stops = sorted(map(int, steps))
    module = import_module(f"benchmarks.unets.{peer}")
    training = module.training(Path(cases), max(stops, default=10**6))
    lower(training.network, precision)
    if not stops:
        Path(out).write_text(str(pace(training)))
    for done in range(1, max(stops, default=0) + 1):
        training.step()
        if done in stops:
            partial = Path(out, f"{done}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            training.save(partial)
            shutil.rmtree(partial.with_suffix(""), ignore_errors=True)
            partial.rename(partial.with_suffix(""))
        if done % 100 == 0:
            print(f"{peer}: step {done} of {stops[-1]}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
