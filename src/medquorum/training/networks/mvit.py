"""A multi-scale vision transformer with dilation, after Balaji et al. and Fan et al."""

from collections.abc import Callable

import torch
from torch import nn

# For each stage: channels, blocks, the stride that pools keys and values, and the dilation.
_STAGES = ((48, 1, 4, 1), (96, 2, 2, 2), (192, 2, 1, 3))
_HEAD_WIDTH = 48


class _ChannelNorm(nn.LayerNorm):
    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _Block(nn.Module):
    """Pooled attention. A stage's first block pools its queries, and widens its skip to match."""

    def __init__(
        self,
        inputs: int,
        width: int,
        key_stride: int,
        dilation: int,
        activation: Callable[[], nn.Module],
    ) -> None:
        super().__init__()
        stride = 1 if inputs == width else 2
        self.heads = width // _HEAD_WIDTH
        self.norm, self.mix = _ChannelNorm(inputs), nn.Conv2d(inputs, 3 * width, 1)
        self.pools = nn.ModuleList(
            nn.Conv2d(width, width, 3, step, 1, groups=width, bias=False)
            for step in (stride, stride * key_stride, stride * key_stride)
        )
        self.out = nn.Conv2d(width, width, 1)
        widened = nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Conv2d(inputs, width, 1))
        self.skip = nn.Identity() if stride == 1 else widened
        self.dilated = nn.Sequential(
            _ChannelNorm(width),
            nn.Conv2d(width, 2 * width, 1),
            nn.Conv2d(
                2 * width, 2 * width, 3, padding=dilation, dilation=dilation, groups=2 * width
            ),
            activation(),
            nn.Conv2d(2 * width, width, 1),
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        parts = self.mix(self.norm(maps)).chunk(3, dim=1)
        pooled = [pool(part) for pool, part in zip(self.pools, parts, strict=True)]
        queries, keys, values = (
            each.flatten(2).unflatten(1, (self.heads, _HEAD_WIDTH)).transpose(2, 3)
            for each in pooled
        )
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values) + queries
        maps = self.skip(maps) + self.out(attended.transpose(2, 3).reshape(pooled[0].shape))
        return maps + self.dilated(maps)  # type: ignore[no-any-return]


def mvit(activation: Callable[[], nn.Module]) -> tuple[nn.Module, int]:
    """The network, from pictures to maps at a sixteenth of their size, and its channels."""
    width = _STAGES[0][0]
    layers: list[nn.Module] = [nn.Conv2d(3, width, 7, 4, 3)]
    for channels, blocks, key_stride, dilation in _STAGES:
        for _ in range(blocks):
            layers.append(_Block(width, channels, key_stride, dilation, activation))
            width = channels
    return nn.Sequential(*layers, _ChannelNorm(width)), width
