"""A U-Net small enough to learn from nothing in minutes, and to outline a slice in milliseconds."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import interpolate, pixel_shuffle

_WIDTHS = (16, 32, 48, 64, 64)
# Without it, a short run ends before the log-odds have grown to their size.
_GAIN = 4


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class SlimUNet(nn.Module):
    """It works at half resolution, where each place answers for its four pixels.

    Whether a pixel is lung and on which side it lies are separate questions, so two lungs that
    touch have no gap between them.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        first = _WIDTHS[0]
        self.stem = nn.Sequential(_layer(channels + 1, first, 4, 2), _layer(first, first))
        self.down = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, 3, 2), _layer(coarse, coarse))
            for fine, coarse in pairwise(_WIDTHS)
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(c, fine, 1, bias=False) for fine, c in pairwise(_WIDTHS)
        )
        self.up = nn.ModuleList(_layer(fine, fine) for fine in _WIDTHS[:-1])
        self.head = nn.Conv2d(first, 8, 3, padding=1)
        nn.init.zeros_(self.head.weight)
        self.head.get_parameter("bias").data = torch.tensor([-0.7] * 4 + [0.0] * 4)

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        lean = _leftwards(pictures)
        levels = [self.stem(torch.cat([pictures, lean], dim=1))]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        features = levels.pop()
        for narrow, up in reversed(list(zip(self.narrow, self.up, strict=True))):
            features = up(levels.pop() + interpolate(narrow(features), scale_factor=2.0))
        lung, left = pixel_shuffle(_GAIN * self.head(features), 2).split(1, dim=1)
        left = left + 3 * lean
        if self.training:
            return {"lung": lung, "left": left}
        return {"probabilities": lung.sigmoid() * torch.cat([-left, left], dim=1).sigmoid()}


def _leftwards(pictures: torch.Tensor) -> torch.Tensor:
    """From -1 to 1 across the middle of the body, which convolutions are slow to find."""
    bright = pictures.float().amax(1, keepdim=True).clamp(0, 1) ** 2
    columns = torch.arange(pictures.shape[3], device=pictures.device)
    amounts = bright.sum(2, keepdim=True) + 1e-3
    middle = (amounts * columns).sum(3, keepdim=True) / amounts.sum(3, keepdim=True)
    return ((columns - middle) / 25).tanh().expand_as(bright)
