"""Classifiers that score every place in a picture. The mean is the answer, and the map says why."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from medquorum.training.encoders import Weights, timm_network
from medquorum.training.networks.mvit import mvit

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softmax": partial(nn.Softmax, dim=1),
    "linear": nn.Identity,
}

_HIDDEN = 64


class TimmMaps(nn.Module):
    """Any timm network's last features, as channels × rows × columns."""

    def __init__(self, name: str, weights: Weights | None, size: int) -> None:
        super().__init__()
        self.encoder = timm_network(name, weights, size)
        maps = self.eval()(torch.zeros(1, 3, size, size))
        self.width = int(maps.shape[1])
        # What comes after the maps, such as VGG's dense layers, would only fill the file.
        maps.sum().backward()
        for child_name, child in list(self.encoder.named_children()):
            if all(weight.grad is None for weight in child.parameters()) and [*child.parameters()]:
                setattr(self.encoder, child_name, nn.Identity())
        for weight in self.parameters():
            weight.requires_grad_(weight.grad is not None)
        self.zero_grad()

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        maps: torch.Tensor = self.encoder.forward_features(pictures)  # type: ignore[operator]
        if maps.ndim == 3:
            tokens = maps[:, getattr(self.encoder, "num_prefix_tokens", 0) :].transpose(1, 2)
            return tokens.unflatten(2, (round(int(tokens.shape[2]) ** 0.5), -1))  # type: ignore[no-any-return]
        channels_last = getattr(self.encoder, "output_fmt", "") == "NHWC"
        return maps.permute(0, 3, 1, 2) if channels_last else maps


def body_of(
    name: str, weights: Weights | None, size: int, activation: Callable[[], nn.Module]
) -> tuple[nn.Module, int]:
    """A network from pictures to maps, and its channels."""
    if name == "mvit":
        return mvit(activation)
    if name == "patches":
        return nn.Sequential(nn.Conv2d(3, 96, 16, 16), activation()), 96
    if name == "cnn":
        layers: list[nn.Module] = []
        for inputs, width in ((3, 16), (16, 32), (32, 64), (64, 128)):
            convolution = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), activation(), nn.MaxPool2d(2)]
        return nn.Sequential(*layers), width
    body = TimmMaps(name, weights, size)
    return body, body.width


class Dense(nn.Module):
    """`reader` is "lstm" or "bilstm" to read the body's places row by row, or else empty."""

    def __init__(
        self, body: nn.Module, width: int, reader: str, classes: int, activation: nn.Module
    ) -> None:
        super().__init__()
        self.body, self.reader = body, None
        if reader:
            self.reader = nn.LSTM(
                width, _HIDDEN, batch_first=True, bidirectional=reader == "bilstm"
            )
            width = _HIDDEN * (1 + self.reader.bidirectional)
        self.hidden = nn.Sequential(nn.Conv2d(width, _HIDDEN, 1), activation)
        self.head = nn.Conv2d(_HIDDEN, classes, 1)

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        maps = self.body(pictures)
        if self.reader is not None:
            read = self.reader(maps.flatten(2).transpose(1, 2))[0]
            maps = read.transpose(1, 2).unflatten(2, (int(maps.shape[2]), int(maps.shape[3])))
        maps = self.hidden(maps)
        evidence = self.head(maps)
        return {
            "scores": evidence.mean((2, 3)),
            "evidence": evidence,
            "features": maps.mean((2, 3)),
        }
