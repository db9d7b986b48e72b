"""Large batches, whole process: on Ray, as they grow, and what each scan costs."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import medquorum
from benchmarks.study import MEDQUORUM, RUNS, Study, timed, timed_with_memory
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
    return {
        "local (s)": round(local, 1),
        "Ray (s)": round(ray, 1),
        "share of the local throughput": round(local / ray, 3),
        "each round": [[round(seconds, 1) for seconds in run] for run in runs],
    }


def archive(study: Study, counts: tuple[int, int] = (10_000, 100_000)) -> dict[str, object]:
    """All in one folder, which is the hardest to list. The results take up to 13 GB."""
    found = {}
    for count in counts:
        with _linked(_pictures(study), count) as scratch:
            command = _predict(scratch)
            seconds, peak = timed_with_memory(*command)
            again = timed(*command)
        found[count] = {"seconds": round(seconds, 1), "MB": peak, "again (s)": round(again, 1)}
    few, many = found.values()
    ratios = {name: round(many[name] / few[name], 2) for name in ("seconds", "MB")}
    return {f"{count:,} pictures": own for count, own in found.items()} | {"ratios": ratios}


def sizing(study: Study) -> dict[str, object]:
    series = [study.root / "lung" / "lung1-002.zip"]
    return {
        "picture": _cost(_pictures(study), 2000, "breast-ultrasound"),
        "CT series": _cost(series, 12, "lung-ct"),
    }


def _cost(files: list[Path], count: int, model: str) -> dict[str, float]:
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
        "ms": round(1000 * seconds / count, 1),
        "peak MB": peak,
        "driver's ms before the work": round(1000 * (clock.first - began) / count, 2),
        "driver's ms during it": round(1000 * (ended - clock.first) / count, 2),
        "kB read": round(sum(read) / count / 1000),
        "kB written": round(sum(written) / count / 1000),
        "files written": len(written) // count,
    }


class _Driver(medquorum.Progress):
    """The processor time that this process had used when the first result came."""

    first = 0.0

    def update(self, stage: str, fraction: float, seconds_left: float | None = None) -> None:
        self.first = self.first or time.process_time()
