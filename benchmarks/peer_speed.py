"""One picture and a thousand, whole process, beside the peers."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.peers import MINUTES, PEERS, versions
from benchmarks.study import MEDQUORUM, Study, timed
from benchmarks.tables import Row, in_seconds, measured_with, named, precisions, verdict

COUNTS = (1, int(os.environ.get("PICTURES", 1000)))
LIMIT = 30
ROUNDS = 3
OURS = ("medquorum", "")

# From a folder of pictures and one for the results.
Command = Callable[[Path, Path], list[object]]


class Time(NamedTuple):
    """`done` counts the pictures of a run that was stopped."""

    seconds: float
    done: int | None = None


def speed(study: Study) -> dict[str, object]:
    commands: dict[tuple[str, str], Command] = {OURS: _ours}
    for peer in PEERS:
        model = peer.quickest(study).exported(study, max(MINUTES))
        for way in (*precisions(), "onnx"):
            commands[peer.title, way] = partial(peer.prediction, model, way)
    times = {_heading(count): _times(study, commands, count) for count in COUNTS}
    rows = [
        {"Tool": named(title, way)}
        | {heading: _shown(own[title, way]) for heading, own in times.items()}
        for title, way in commands
    ]
    targets = [
        _target("10× the fastest, as its docs run it", 10, "float32", times),
        _target("2× the fastest in ONNX Runtime", 2, "onnx", times),
    ]
    return {"times": rows, "targets": targets, "on": measured_with(versions())}


def _ours(pictures: Path, out: Path) -> list[object]:
    return [MEDQUORUM, "predict", pictures, "-m", "breast-ultrasound", "-o", out]


def _heading(count: int) -> str:
    return f"{count:,} picture{'s' * (count > 1)}"


def _times(
    study: Study, commands: dict[tuple[str, str], Command], count: int
) -> dict[tuple[str, str], Time]:
    """The tools take turns, so that a slow spell falls on all. A slow run is not repeated."""
    runs: dict[tuple[str, str], list[Time]] = {key: [] for key in commands}
    with tempfile.TemporaryDirectory() as pictures:
        for file in sorted((study.data / "bus-bra").rglob("bus_*.jpg"))[:count]:
            shutil.copy(file, pictures)
        for _ in range(ROUNDS):
            for key, own in runs.items():
                if not own or own[0].seconds < LIMIT / 2:
                    own.append(_time(commands[key], Path(pictures), count))
    return {
        key: own[0] if len(own) == 1 else Time(median(each.seconds for each in own))
        for key, own in runs.items()
    }


def _time(command: Command, pictures: Path, count: int) -> Time:
    with tempfile.TemporaryDirectory() as name:
        try:
            limit = None if command is _ours else LIMIT
            seconds, stopped = timed(*command(pictures, Path(name)), limit=limit), False
        except subprocess.TimeoutExpired:
            seconds, stopped = LIMIT, True
        done = len(list(Path(name).glob("*.mask.png")))
    if not stopped and done != count:
        raise RuntimeError(f"{command} wrote {done} masks for {count} pictures.")
    return Time(seconds, done if stopped else None)


def _shown(time: Time) -> str:
    return in_seconds(time.seconds) if time.done is None else f"over {LIMIT} s, {time.done} done"


def _target(title: str, ratio: int, way: str, times: dict[str, dict[tuple[str, str], Time]]) -> Row:
    row = {"Target": title}
    for heading, own in times.items():
        fastest = min((time for key, time in own.items() if key[1] == way), key=lambda t: t.seconds)
        found = fastest.seconds / own[OURS].seconds
        if fastest.done is None:
            row[heading] = f"{found:.1f}×: {verdict(found >= ratio)}"
        else:
            row[heading] = f"over {found:.1f}×: {'met' if found >= ratio else 'not shown'}"
    return row
