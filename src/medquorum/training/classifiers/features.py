"""A frozen network's features for many pictures, cached."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from medquorum.base.files import database
from medquorum.base.home import home
from medquorum.base.machine import in_parallel
from medquorum.datasets.dataset import Case
from medquorum.models.steps import Prepare
from medquorum.scans.grid import Array
from medquorum.scans.scan import Scan
from medquorum.training.job import Job

_SCHEMA = "CREATE TABLE IF NOT EXISTS features (key TEXT PRIMARY KEY, features BLOB);"
_PIXELS_AT_ONCE = 200_000


class Picture(NamedTuple):
    """`key` names its pixels."""

    key: str
    load: Callable[[], Scan]


def pictures_of(cases: Sequence[Case]) -> list[Picture]:
    return [Picture(f"{c.survey.digest} {c.entry.reading.crop}", c.entry.scan) for c in cases]


def features_of(
    job: Job,
    cases: Sequence[Picture],
    network: Callable[[torch.Tensor], torch.Tensor],
    prepare: Prepare,
    key: str,
    *,
    mirrored: bool = False,
) -> Array:
    """Cases × features. `key` must name the network and its weights."""

    def computed(batch: Sequence[Picture]) -> Array:
        torch.set_num_threads(1)
        pixels = np.array([prepare.pixels(case.load().imaged()) for case in batch])
        pictures = torch.from_numpy(prepare.normalised(pixels)).permute(0, 3, 1, 2)
        with torch.no_grad(), job.hardware.autocast():
            found = network((pictures.flip(3) if mirrored else pictures).to(job.hardware.device))
        return found.float().cpu().numpy()

    def key_of(case: Picture) -> str:
        return f"{key} {prepare.size} {mirrored} {case.key}"

    found: dict[str, Array] = {}
    with database(home() / "cache" / "features-1.sqlite", _SCHEMA, 1) as cache:
        for name in map(key_of, cases):
            for (blob,) in cache.execute("SELECT features FROM features WHERE key = ?", [name]):
                found[name] = np.frombuffer(blob, np.float32)
        new = [case for case in cases if key_of(case) not in found]
        size = max(1, _PIXELS_AT_ONCE // prepare.size**2)
        batches = [new[start : start + size] for start in range(0, len(new), size)]
        results = job.progress.over(
            "Extracting features", in_parallel(computed, batches), len(batches)
        )
        for number, (batch, features) in enumerate(zip(batches, results, strict=True)):
            own = dict(zip(map(key_of, batch), features, strict=True))
            found |= own
            rows = ((name, each.tobytes()) for name, each in own.items())
            cache.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
            if number % 20 == 0:
                cache.commit()
    return np.array([found[key_of(case)] for case in cases])
