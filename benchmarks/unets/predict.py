"""python -m benchmarks.unets.predict PEER WAY MODEL [PICTURES OUT]

WAY is float32, bfloat16 or onnx, which never imports torch. With no pictures, it exports the model.
"""

import csv
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks import speedups
from benchmarks.unets import SIDE, Trained
from benchmarks.unets.pictures import grey, shrunk, write_result


def _trained(peer: str, model: Path) -> Trained:
    return import_module(f"benchmarks.unets.{peer}").trained(model)


def _outliner(peer: str, way: str, model: Path) -> Callable[[np.ndarray], np.ndarray]:
    if way == "onnx":
        graph = speedups.session(model / "model.onnx")
        return lambda pixels: graph(shrunk(pixels).astype(np.float32)[None, None])[0, 0]
    import torch

    trained = _trained(peer, model)
    speedups.lower(trained.network, way)
    return torch.no_grad()(trained.logits)


def main(
    peer: str, way: str, model: Path, pictures: Path | None = None, out: Path = Path()
) -> None:
    if not pictures:
        trained = _trained(peer, model)
        speedups.export(trained.network, trained.graph, SIDE, model / "model.onnx")
        return
    logits, rows = _outliner(peer, way, model), [("input", "lesions", "area_px", "diameter_px")]
    for file in sorted(pictures.rglob("*.*")):
        name, pixels = file.relative_to(pictures), grey(file)
        rows.append((name, *write_result(out / name.with_suffix(""), pixels, logits(pixels))))
    with (out / "results.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(Path, sys.argv[3:]))
