"""python -m benchmarks.lungmask_peer WAY FOLDER [ARGUMENT ...]: lungmask's own command.

WAY is float32, bfloat16 or onnx. With no arguments, it puts random weights in FOLDER, and exports.
"""

import sys
from pathlib import Path

import torch
from lungmask import __main__ as command
from lungmask import mask
from lungmask.resunet import UNet

from benchmarks import speedups


def main(way: str, folder: Path, arguments: list[str]) -> None:
    weights, graph, load = folder / "random.pth", folder / "random.onnx", mask.get_model
    if not arguments:
        network = UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True)
        torch.save(network.state_dict(), weights)
        speedups.export(network, network.forward, 256, graph)
        return

    def get_model(name: str, path: str) -> torch.nn.Module:
        if way == "onnx":
            network, run = torch.nn.Module(), speedups.session(graph)
            network.forward = lambda pixels: torch.from_numpy(run(pixels.numpy()))
        else:
            speedups.lower(network := load(name, path), way)
        return network

    mask.get_model = get_model
    # The clean-up is left out, since its cost depends on the weights.
    sys.argv[1:] = [
        "--cpu",
        "--nopostprocess",
        "--noprogress",
        f"--modelpath={weights}",
        *arguments,
    ]
    command.main()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
