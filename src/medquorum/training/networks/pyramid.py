"""A pretrained MobileNetV3 under a slim feature pyramid, with a second head for presence."""

import torch
from timm.models import adapt_input_conv
from timm.models.mobilenetv3 import mobilenetv3_large_100
from torch import nn
from torch.nn.functional import interpolate

from medquorum.training.encoders import Weights

# Which of the encoder's stages end strides 4, 8, 16 and 32, their channels, and the pyramid's.
_TAPS = (2, 3, 5, 6)
_ENCODER_WIDTHS = (24, 40, 112, 160)
_WIDTHS = (16, 32, 64, 64)
_EARLY_STAGES = 3


def convolution(inputs: int, outputs: int, kernel: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _encoder_stages(channels: int, pretrained: Weights | None) -> nn.ModuleList:
    encoder = mobilenetv3_large_100(in_chans=channels, features_only=True)
    if pretrained:
        weights = {name: pretrained[name] for name in encoder.state_dict()}
        weights["conv_stem.weight"] = adapt_input_conv(channels, weights["conv_stem.weight"])
        encoder.load_state_dict(weights)
    stem = nn.Sequential(encoder.conv_stem, encoder.bn1, encoder.act1)
    # The last stage only widens the features for ImageNet's classifier.
    return nn.ModuleList([stem, *list(encoder.get_submodule("blocks").children())[:-1]])


class Pyramid(nn.Module):
    def __init__(self, channels: int, labels: int, pretrained: Weights | None) -> None:
        super().__init__()
        self.encoder = _encoder_stages(channels, pretrained)
        self.context = nn.Conv2d(_ENCODER_WIDTHS[-1], _WIDTHS[-1], 1)
        self.lateral = nn.ModuleList(map(convolution, _ENCODER_WIDTHS, _WIDTHS))
        self.merge = nn.ModuleList(
            nn.Sequential(
                convolution(width, width, 3),
                *([convolution(width, finer)] if finer != width else []),
            )
            for width, finer in zip(_WIDTHS, (_WIDTHS[0], *_WIDTHS), strict=False)
        )
        self.outline = nn.Conv2d(_WIDTHS[0], labels, 1)
        self.coarse = nn.Conv2d(_WIDTHS[1], labels, 1)
        self.presence = nn.Linear(2 * _ENCODER_WIDTHS[-1] + _WIDTHS[1], labels)
        for head in (self.outline, self.coarse):
            nn.init.constant_(head.get_parameter("bias"), -2)

    def hold_early_stages(self) -> None:
        """They work on the largest arrays, so leaving them be makes a step much cheaper."""
        for stage in list(self.encoder)[:_EARLY_STAGES]:
            stage.eval().requires_grad_(False)

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        return self.decoded(self.levels(pictures))

    def levels(self, pictures: torch.Tensor) -> list[torch.Tensor]:
        features, levels = pictures, []
        for number, stage in enumerate(self.encoder):
            features = stage(features)
            if number in _TAPS:
                levels.append(features)
        return levels

    def decoded(self, levels: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        features = levels[-1]
        overall = features.mean((2, 3), keepdim=True)
        merged = [self.merge[-1](self.lateral[-1](features) + self.context(overall))]
        for level in reversed(range(len(levels) - 1)):
            merged.append(
                self.merge[level](self.lateral[level](levels[level]) + doubled(merged[-1]))
            )
        evidence = [overall.flatten(1), features.amax((2, 3)), merged[1].amax((2, 3))]
        return {
            "outline": doubled(self.outline(merged[-1])),
            "presence": self.presence(torch.cat(evidence, dim=1)),
            "coarse": self.coarse(merged[1]),
        }


def doubled(features: torch.Tensor) -> torch.Tensor:
    larger: torch.Tensor = interpolate(features, scale_factor=2.0, mode="bilinear")
    return larger
