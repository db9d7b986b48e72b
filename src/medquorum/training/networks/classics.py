"""What Aoyon et al. compare against, besides a U-Net: FCN-8s and ParseNet, both on VGG-16."""

import torch
from torch import nn
from torch.nn.functional import interpolate, max_pool2d, normalize

from medquorum.training.networks.unet import glorot

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
# VGG's dense layers as convolutions, narrowed as in ParseNet and DeepLab.
_DENSE = 1024


class _Vgg(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        for width, count in _STAGES:
            layers: list[nn.Module] = []
            for _ in range(count):
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                channels = width
            self.stages.append(nn.Sequential(*layers))
        self.dense = nn.Sequential(
            nn.Conv2d(channels, _DENSE, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(_DENSE, _DENSE, 1),
            nn.ReLU(inplace=True),
        )

    def forward(self, pictures: torch.Tensor, pools: int) -> list[torch.Tensor]:
        """The features after each stage, the last of them after the dense layers too."""
        levels = [pictures]
        for number, stage in enumerate(self.stages):
            features = stage(levels[-1])
            levels.append(max_pool2d(features, 2) if number < pools else features)
        return [*levels[1:-1], self.dense(levels[-1])]


class Fcn(nn.Module):
    """Long et al. 2015: scores at strides 32, 16 and 8, added up."""

    def __init__(self, channels: int, labels: int) -> None:
        super().__init__()
        self.body = _Vgg(channels)
        self.heads = nn.ModuleList(nn.Conv2d(width, labels, 1) for width in (256, 512, _DENSE))
        glorot(self)

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        levels = self.body(pictures, pools=5)[2:]
        fine, middle, coarse = (head(own) for head, own in zip(self.heads, levels, strict=True))
        return {"outline": _enlarged(fine + _enlarged(middle + _enlarged(coarse, 2), 2), 8)}


class ParseNet(nn.Module):
    """Liu et al. 2015: each place's features beside the whole picture's, both L2-normalised."""

    def __init__(self, channels: int, labels: int) -> None:
        super().__init__()
        self.body = _Vgg(channels)
        self.scales = nn.Parameter(torch.full((2, _DENSE, 1, 1), 10.0))
        self.local, self.overall = nn.Conv2d(_DENSE, labels, 1), nn.Conv2d(_DENSE, labels, 1)
        glorot(self)

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.body(pictures, pools=3)[-1]
        local = self.local(normalize(features) * self.scales[0])
        overall = self.overall(normalize(features.mean((2, 3), keepdim=True)) * self.scales[1])
        return {"outline": _enlarged(local + overall, 8)}


def _enlarged(scores: torch.Tensor, times: int) -> torch.Tensor:
    larger: torch.Tensor = interpolate(scores, scale_factor=float(times), mode="bilinear")
    return larger
