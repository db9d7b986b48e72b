"""Three U-Nets from other tools. Each runs in its own environment, without medquorum."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

# That of segmentation-models-pytorch's example for a CPU.
SIDE = 160


class Training(NamedTuple):
    network: "Module"
    step: Callable[[], object]
    save: Callable[[Path], object]


class Trained(NamedTuple):
    """`logits` takes a grey picture, and `graph` a shrunk one. Both are positive in a lesion."""

    network: "Module"
    logits: Callable[[np.ndarray], np.ndarray]
    graph: Callable[["Tensor"], "Tensor"]


def pairs(cases: Path) -> list[tuple[Path, Path]]:
    """Each training picture and its mask. They lie as nnU-Net wants them."""
    masks = sorted((cases / "labelsTr").iterdir())
    return [(cases / "imagesTr" / f"{mask.stem}_0000.png", mask) for mask in masks]
