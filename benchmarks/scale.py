"""Large batches, whole process: on Ray, as they grow, and what each scan costs."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from statistics import median

import medquorum
from benchmarks.study import MEDQUORUM, RUNS, Study, timed, timed_with_memory
from benchmarks.tables import Row, in_seconds, measured_with, verdict
from medquorum.workflows.ray_link import connected
from medquorum.workflows.spreading import OWN


@contextmanager
def _linked(files: list[Path], count: int) -> Iterator[Path]:
    """A scratch folder whose `in` has `count` links to the files in turn."""
    with tempfile.TemporaryDirectory(dir=RUNS) as name:
        (folder := Path(name, "in")).mkdir()
        for number in range(count):
            file = files[number % len(files)]
            (folder / f"scan{number:06}{file.suffix}").symlink_to(file)
        yield Path(name)


def _pictures(study: Study) -> list[Path]:
    return sorted((study.data / "bus-bra" / "Images").iterdir())


def _predict(scratch: Path, *options: str, model: str = "breast-ultrasound") -> list[object]:
    """The command, with the results of the last one cleared away."""
    shutil.rmtree(scratch / "out", ignore_errors=True)
    return [MEDQUORUM, "predict", scratch / "in", "-m", model, "-o", scratch / "out", *options]


def ray_against_local(study: Study, count: int = 5000, rounds: int = 3) -> dict[str, object]:
    """Ray's time includes starting and stopping it."""
    with _linked(_pictures(study), count) as scratch:
        runs = [
            (timed(*_predict(scratch)), timed(*_predict(scratch, "--ray"))) for _ in range(rounds)
        ]
    local, ray = map(median, zip(*runs, strict=True))
    rows: list[Row] = [
        {
            "Run": name,
            "Median": in_seconds(median(own)),
            "Each round": ", ".join(map(in_seconds, own)),
        }
        for name, own in zip(("local", "`--ray`"), zip(*runs, strict=True), strict=True)
    ]
    share = local / ray
    said = f"Ray has {share:.0%} of the local throughput (target: 85%): {verdict(share >= 0.85)}."
    return {"times": rows, "verdict": said}


def archive(study: Study, counts: tuple[int, int] = (10_000, 100_000)) -> dict[str, object]:
    """All in one folder, which is the hardest to list. The results take several GB."""
    runs, rows = [], list[Row]()
    files = [study.folder("busi") / case.name for case in study.busi]
    for count in counts:
        with _linked(files, count) as scratch:
            command = _predict(scratch)
            seconds, peak = timed_with_memory(*command)
            again = timed(*command)
        runs.append((seconds, peak))
        rows.append(
            {
                "Pictures": f"{count:,}",
                "Time": in_seconds(seconds),
                "Peak memory": f"{peak} MB",
                "When already done": in_seconds(again),
            }
        )
    longer, larger = (many / few for few, many in zip(*runs, strict=True))
    most = 1.1 * counts[1] / counts[0]
    said = f"That is {longer:.1f}× the time (target: {most:g}×): {verdict(longer <= most)}."
    return {"runs": rows, "verdict": f"{said} It is {larger:.2f}× the memory."}


def sizing(study: Study) -> dict[str, object]:
    series = [study.root / "lung" / "lung1-002.zip"]
    return {
        "costs": [
            {"Each": "picture", **_cost(_pictures(study), 2000, "breast-ultrasound")},
            {"Each": "CT series", **_cost(series, 12, "lung-ct")},
        ],
        "hardware": measured_with({"ray": version("ray")}),
    }


def _cost(files: list[Path], count: int, model: str) -> Row:
    """For each scan: the time, the part of it that more machines cannot share, and the bytes."""
    with _linked(files, count) as scratch:
        seconds, peak = timed_with_memory(*_predict(scratch, model=model))
        read = [file.stat().st_size for file in (scratch / "in").iterdir()]
        written = [file.stat().st_size for file in (scratch / "out").glob("scan*")]
        shutil.rmtree(scratch / "out")
        panel, clock = medquorum.load(model), _Driver()
        # Ray is started first, so that the clock has only what grows with the batch.
        with connected(OWN):
            medquorum.predict(files[0], panel, scratch / "first", ray=True)
            began = time.process_time()
            medquorum.predict(scratch / "in", panel, scratch / "out", ray=True, progress=clock)
            ended = time.process_time()
    return {
        "Time": f"{1000 * seconds / count:,.1f} ms",
        "Driver, before": f"{1000 * (clock.first - began) / count:.2f} ms",
        "Driver, during": f"{1000 * (ended - clock.first) / count:.2f} ms",
        "Read": f"{sum(read) / count / 1000:,.0f} kB",
        "Written": f"{sum(written) / count / 1000:,.0f} kB in {len(written) // count} files",
        "Peak memory": f"{peak} MB",
    }


class _Driver(medquorum.Progress):
    """The processor time that this process had used when the first result came."""

    first = 0.0

    def update(self, stage: str, fraction: float, seconds_left: float | None = None) -> None:
        self.first = self.first or time.process_time()
