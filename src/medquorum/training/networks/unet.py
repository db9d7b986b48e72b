"""The U-Net of Aoyon et al.: four levels of 64 to 512 filters around a bottleneck of 1024."""

import torch
from torch import nn

_FILTERS = (64, 128, 256, 512, 1024)


def _block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.ReLU(inplace=True),
    )


def glorot(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)


def _attention(width: int) -> nn.Sequential:
    """Oktay et al. 2018: from both paths, how much of each place the skip passes on."""
    half = width // 2
    return nn.Sequential(
        nn.Conv2d(2 * width, half, 1), nn.ReLU(), nn.Conv2d(half, 1, 1), nn.Sigmoid()
    )


class UNet(nn.Module):
    def __init__(self, channels: int, labels: int, attention: bool = False) -> None:
        super().__init__()
        widths = zip((channels, *_FILTERS), _FILTERS, strict=False)
        self.down = nn.ModuleList(_block(*pair) for pair in widths)
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in _FILTERS[-2::-1])
        self.join = nn.ModuleList(_block(2 * n, n) for n in _FILTERS[-2::-1])
        self.head = nn.Conv2d(_FILTERS[0], labels, 1)
        self.gates = nn.ModuleList(map(_attention, _FILTERS[-2::-1] if attention else ()))
        glorot(self)

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        levels = [self.down[0](pictures)]
        for block in list(self.down)[1:]:
            levels.append(block(nn.functional.max_pool2d(levels[-1], 2)))
        features = levels.pop()
        for number, (up, join) in enumerate(zip(self.up, self.join, strict=True)):
            features, skip = up(features), levels.pop()
            if self.gates:
                skip = skip * self.gates[number](torch.cat([features, skip], dim=1))
            features = join(torch.cat([features, skip], dim=1))
        return {"outline": self.head(features)}
