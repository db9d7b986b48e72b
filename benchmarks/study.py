"""The four ultrasound sites, their fixed splits, and the models trained on them."""

import csv
import os
import shutil
import subprocess
import sys
import time
import zlib
from functools import cached_property
from pathlib import Path

from sklearn.model_selection import StratifiedGroupKFold

from medquorum.base.files import write_csv
from medquorum.datasets.dataset import Case, open_dataset

RUNS = Path(__file__).parent / "runs"
MEDQUORUM = Path(sys.executable).with_name("medquorum")
SCANNERS = {"logiq7": "GE Logiq 7 @10-14MHz", "logiq5": "GE Logiq 5 @10-12MHz"}
FOLDS = range(3)

# A fresh parent, because a child's peak memory starts from its parent's.
_PEAK = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(*command: object, limit: float | None = None, **environment: str) -> float:
    """Seconds for a whole process."""
    began = time.perf_counter()
    # With a pipe to wait on, a limit does not make it poll, which would round the time up.
    subprocess.run(
        list(map(str, command)),
        check=True,
        stdout=subprocess.PIPE if limit else subprocess.DEVNULL,
        env=os.environ | environment,
        timeout=limit,
    )
    return time.perf_counter() - began


def timed_with_memory(*command: object, **environment: str) -> tuple[float, int]:
    """Seconds and peak MB for a whole process."""
    watched = [sys.executable, "-c", _PEAK, *map(str, command)]
    seconds, kilobytes = subprocess.check_output(watched, env=os.environ | environment).split()
    return float(seconds), int(kilobytes) * 1024 // 10**6


class Study:
    def __init__(self, root: Path) -> None:
        self.root, self.data = root, root / "ultrasound"
        RUNS.mkdir(exist_ok=True)

    @cached_property
    def reference_groups(self) -> dict[str, str]:
        with (self.data / "busi-duplicates.csv").open() as stream:
            return {row["image"]: row["group"] for row in csv.DictReader(stream)}

    def guided_design(self, name: str) -> bool:
        """Whether a BUSI picture is in the fifth on which settings were compared."""
        return zlib.crc32(self.reference_groups.get(name, name).encode()) % 5 == 0

    @cached_property
    def busi(self) -> list[Case]:
        return open_dataset(self.data / "busi").cases

    def folder(self, site: str) -> Path:
        return self.data / ("bus-bra" if site in SCANNERS else site.rstrip("012"))

    def sides(self, site: str) -> dict[str, str]:
        """The split of busi0, busi1, busi2, logiq7, logiq5 or breast."""
        if site.startswith("busi"):
            classes = [case.name.split("/")[0] for case in self.busi]
            folds = StratifiedGroupKFold(len(FOLDS), shuffle=True, random_state=0)
            splits = list(folds.split(classes, classes, [case.group for case in self.busi]))
            test = set(splits[int(site[-1])][1])
            return {c.name: "test" if n in test else "train" for n, c in enumerate(self.busi)}
        if site in SCANNERS:
            cases = open_dataset(self.folder(site), {"Device": SCANNERS[site]}).cases
            return {c.name: "test" if c.entry.cell("Fold") == "4" else "train" for c in cases}
        cases = open_dataset(self.folder(site)).cases
        return {c.name: "test" for c in cases if int(c.entry.cell("CaseID")) % 2 == 0}

    def split(self, site: str) -> Path:
        table = RUNS / f"{site}.csv"
        return table if table.exists() else written(table, self.sides(site))

    def model(self, site: str) -> Path:
        return trained(site, self.folder(site), self.split(site), None)

    def stepped(self, name: str, site: str, *options: object) -> Path:
        """A site's model with options of its own."""
        return made(name, "train", self.folder(site), "--split", self.split(site), *options)

    def pooled_model(self) -> Path:
        """One model on the training cases of the first panel's three members, for their time."""
        return trained("pooled", *self.pool(), 15)

    def pool(self) -> tuple[Path, Path]:
        """Those cases in one folder, and their split."""
        folder = RUNS / "pool"
        folder.mkdir(exist_ok=True)
        sides = {}
        for site in ("busi0", *SCANNERS):
            link = folder / self.folder(site).name
            if not link.exists():
                link.symlink_to(self.folder(site))
            sides |= {f"{link.name}/{own}": side for own, side in self.sides(site).items()}
        return folder, written(RUNS / "pooled.csv", sides)


def written(table: Path, sides: dict[str, str]) -> Path:
    write_csv(table, ["image", "side"], ({"image": n, "side": s} for n, s in sides.items()))
    return table


def trained(name: str, folder: Path, split: Path, minutes: float | None) -> Path:
    if not (RUNS / f"{name}.mqm").exists():
        # Each run pays for reading the folder and finding its copies, as a first run does.
        shutil.rmtree(RUNS / "home" / "cache", ignore_errors=True)
    budget = ["--minutes", minutes] if minutes else []
    return made(name, "train", folder, "--split", split, *budget)


def made(name: str, *arguments: object) -> Path:
    """The model that a command writes, which is run only if that is not there yet."""
    model = RUNS / f"{name}.mqm"
    if not model.exists():
        seconds = timed(MEDQUORUM, *arguments, "-o", model)
        model.with_suffix(".seconds").write_text(f"{seconds:.1f}")
    return model


def seconds_of(model: Path) -> float:
    return float(model.with_suffix(".seconds").read_text())
