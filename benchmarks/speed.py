"""Prediction time and memory, each beside its yardstick in the same run."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch

import medquorum
from benchmarks.study import MEDQUORUM, SCANNERS, Study, timed, timed_with_memory
from medquorum.base.machine import reuse_freed_memory
from medquorum.scans.resizing import resized
from medquorum.training.networks.unet import UNet
from medquorum.training.recipes import RECIPES


def prediction(study: Study) -> dict[str, object]:
    members = [study.model(site) for site in ("busi0", *SCANNERS)]
    return _per_picture(study, members[0]) | _whole_process(study, members)


def _per_picture(study: Study, model: Path) -> dict[str, object]:
    """From pixels in memory to a mask on the picture's own grid."""
    scans = [medquorum.read(file) for file in sorted((study.data / "breast").glob("*.jpg"))[:40]]
    reuse_freed_memory()
    panel, unet, prepare = medquorum.load(model), UNet(1, 1).eval(), RECIPES["unet"].prepare(False)

    @torch.inference_mode()
    def paper(scan: medquorum.Scan) -> object:
        picture = torch.from_numpy(prepare.normalised(prepare.pixels(scan))).permute(2, 0, 1)
        found = unet(picture[None])["outline"].sigmoid()[0, 0].numpy()
        return resized(found, scan.grid.shape) > 0.5

    def milliseconds(predict: Callable[[medquorum.Scan], object]) -> float:
        began = time.perf_counter()
        for scan in scans:
            predict(scan)
        return 1000 * (time.perf_counter() - began) / len(scans)

    rounds = [(milliseconds(panel.predict), milliseconds(paper)) for _ in range(3)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    return {
        "ms per picture": round(ours, 1),
        "ms for the U-Net": round(theirs),
        "ratio": round(theirs / ours, 1),
    }


def _whole_process(study: Study, members: list[Path]) -> dict[str, object]:
    models = [each for member in members for each in ("-m", member)]
    with tempfile.TemporaryDirectory() as scratch:

        def predict(source: Path, name: object) -> list[object]:
            return [MEDQUORUM, "predict", source, *models, "-o", Path(scratch, str(name))]

        picture, folder = study.data / "breast" / "case002.jpg", study.data / "bus-bra"
        rounds = [
            (timed(*predict(picture, n)), timed(sys.executable, "-c", "import torch"))
            for n in range(9)
        ]
        ours, torch_alone = map(median, zip(*rounds, strict=True))
        seconds, peak = timed_with_memory(*predict(folder, "all"))
        again = timed(*predict(folder, "all"))
    return {
        "one picture, three members (s)": round(ours, 2),
        "import torch (s)": round(torch_alone, 2),
        "share": round(ours / torch_alone, 2),
        "BUS-BRA, three members (s)": round(seconds, 1),
        "the same again (s)": round(again, 1),
        "peak MB": peak,
    }
