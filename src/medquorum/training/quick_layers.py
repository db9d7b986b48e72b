"""Stand-ins for the layers whose gradients are slow on a CPU. They give the same by other routes.

For a depthwise convolution, oneDNN takes up to 100 times the forward pass to reach a weight that
spans more than 3×3, and as long in bfloat16 to reach the input of a layer that skips pixels.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear
from torch.nn.grad import conv2d_input, conv2d_weight


@contextmanager
def quick_layers(networks: Iterable[nn.Module]) -> Iterator[None]:
    """The layers keep their weights and names, and are their own kind again afterwards."""
    layers = (layer for network in networks for layer in network.modules())
    swaps = [(layer, type(layer), quick) for layer in layers if (quick := _stand_in(layer))]
    for layer, _, quick in swaps:
        layer.__class__ = quick
    try:
        yield
    finally:
        for layer, own, _ in swaps:
            layer.__class__ = own


def _stand_in(layer: nn.Module) -> type[nn.Module] | None:
    if type(layer) is SqueezeExcite:
        return _Excite
    slow = (
        type(layer) is nn.Conv2d
        and 1 < layer.groups == layer.in_channels == layer.out_channels
        and layer.padding_mode == "zeros"
        and isinstance(layer.padding, tuple)
        and (_skips(layer) or not _is_narrow(layer))
    )
    return _Depthwise if slow else None


class _Excite(SqueezeExcite):
    def forward(self, x: Tensor) -> Tensor:
        # A mean's gradient would be written out in full, and in the wrong memory order.
        means = x.sum((2, 3)) / x.shape[2:].numel()
        squeezed = self.act1(_dense(self.conv_reduce, means))
        gates: Tensor = self.gate(_dense(self.conv_expand, squeezed))
        return x * gates[..., None, None]


def _dense(layer: nn.Conv2d, features: Tensor) -> Tensor:
    return linear(features, layer.weight.flatten(1), layer.bias)


class _Depthwise(nn.Conv2d):
    def forward(self, features: Tensor) -> Tensor:
        found: Tensor = _Convolution.apply(features, self.weight, self)
        return found if self.bias is None else found + self.bias.to(found.dtype)[:, None, None]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(saved: Any, features: Tensor, weight: Tensor, layer: nn.Conv2d) -> Tensor:
        found = conv2d(features, weight, None, *_layout(layer))
        saved.save_for_backward(features.to(found.dtype))
        saved.layer = layer
        return found

    @staticmethod
    def backward(saved: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        known = gradients[0], saved.saved_tensors[0], saved.layer
        of_features, of_weight, _ = saved.needs_input_grad
        return (
            _of_features(*known) if of_features else None,
            _of_weight(*known) if of_weight else None,
            None,
        )


def _layout(layer: nn.Conv2d) -> tuple[Any, Any, Any, int]:
    return layer.stride, layer.padding, layer.dilation, layer.groups


def _of_features(gradient: Tensor, features: Tensor, layer: nn.Conv2d) -> Tensor:
    numbers = layer.weight.dtype if _skips(layer) else gradient.dtype
    found: Tensor = conv2d_input(
        features.shape, layer.weight.to(numbers), gradient.to(numbers), *_layout(layer)
    )
    return found


def _of_weight(gradient: Tensor, features: Tensor, layer: nn.Conv2d) -> Tensor:
    shape = layer.weight.shape
    if _is_narrow(layer):
        found: Tensor = conv2d_weight(features, shape, gradient, *_layout(layer))
        return found
    # It is itself a depthwise convolution: of each picture's channel, with its gradient as kernel.
    planes = features.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)
    kernels = gradient.flatten(0, 1)[:, None]
    each = conv2d(planes, kernels, None, layer.dilation, layer.padding, layer.stride, len(kernels))
    return each[0, :, : shape[2], : shape[3]].reshape(-1, *shape).sum(0, dtype=layer.weight.dtype)


def _skips(layer: nn.Conv2d) -> bool:
    return max(*layer.stride, *layer.dilation) > 1


def _is_narrow(layer: nn.Conv2d) -> bool:
    return max(*layer.kernel_size, *layer.stride) <= 3 and max(layer.dilation) == 1
