"""Stand-ins for the layers whose gradients are slow on a CPU. They give the same by other routes.

For a depthwise convolution, oneDNN takes up to 100 times the forward pass to reach a weight larger
than 3×3, and as long to reach the input of a strided layer in bfloat16.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

_LARGEST_FAST_KERNEL = 3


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
        and (layer.bias, layer.dilation, layer.padding_mode) == (None, (1, 1), "zeros")
        and isinstance(layer.padding, tuple)
        and (max(layer.kernel_size) > _LARGEST_FAST_KERNEL or max(layer.stride) > 1)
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
        found: Tensor = _Convolution.apply(features, self.weight, self.stride, self.padding)  # type: ignore[no-untyped-call]
        return found


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        saved: Any, features: Tensor, weight: Tensor, stride: list[int], padding: list[int]
    ) -> Tensor:
        found = conv2d(features, weight, None, stride, padding, groups=len(weight))
        saved.save_for_backward(features.to(found.dtype), weight)
        saved.layout = stride, padding
        return found

    @staticmethod
    def backward(saved: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight), (gradient,) = saved.saved_tensors, gradients
        routes = zip((_of_features, _of_weight), saved.needs_input_grad, strict=False)
        found = (
            route(gradient, features, weight, *saved.layout) if needed else None
            for route, needed in routes
        )
        return *found, None, None


def _of_features(
    gradient: Tensor, features: Tensor, weight: Tensor, stride: list[int], padding: list[int]
) -> Tensor:
    numbers = weight.dtype if max(stride) > 1 else gradient.dtype
    found: Tensor = nn.grad.conv2d_input(  # type: ignore[no-untyped-call]
        features.shape, weight.to(numbers), gradient.to(numbers), stride, padding, 1, len(weight)
    )
    return found


def _of_weight(
    gradient: Tensor, features: Tensor, weight: Tensor, stride: list[int], padding: list[int]
) -> Tensor:
    channels, _, rows, columns = weight.shape
    if max(rows, columns) <= _LARGEST_FAST_KERNEL:
        found: Tensor = nn.grad.conv2d_weight(  # type: ignore[no-untyped-call]
            features, weight.shape, gradient, stride, padding, 1, channels
        )
        return found
    # It is itself a depthwise convolution: of each picture's channel, with its gradient as kernel.
    planes = features.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)
    kernels = gradient.flatten(0, 1)[:, None]
    each = conv2d(planes, kernels, None, 1, padding, stride, len(kernels))[0, :, :rows, :columns]
    return each.reshape(-1, *weight.shape).sum(0, dtype=weight.dtype)
