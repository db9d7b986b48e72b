"""Two ways to speed up any peer's network: bfloat16, and ONNX Runtime with its default settings."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module


def lower(network: "Module", precision: str) -> None:
    """In bfloat16, the network still answers in float32."""
    import torch

    if precision == "bfloat16":
        forward = torch.autocast("cpu", torch.bfloat16)(network.forward)

        def in_float32(pixels: "Tensor") -> object:
            found = forward(pixels)
            return found.float() if torch.is_tensor(found) else [each.float() for each in found]

        network.forward = in_float32


def export(
    network: "Module", forward: Callable[["Tensor"], "Tensor"], side: int, file: Path
) -> None:
    """`forward` runs `network` on one grey picture."""
    import torch

    whole = torch.nn.Sequential(network).eval()
    whole.forward = forward
    torch.onnx.export(whole, torch.rand(1, 1, side, side), file, input_names=["x"], dynamo=False)


def session(file: Path) -> Callable[[np.ndarray], np.ndarray]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    graph = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return lambda pixels: graph.run(None, {"x": pixels})[0]
