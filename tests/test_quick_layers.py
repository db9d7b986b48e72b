import pytest
import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import nn

from medquorum.training.quick_layers import quick_layers


def depthwise(kernel, stride, padding):
    return nn.Conv2d(8, 8, kernel, stride, padding, groups=8, bias=False)


def answer_and_gradients(layer, features, numbers):
    with torch.autocast("cpu", numbers, enabled=numbers != torch.float32):
        found = layer(features).float()
    loss = (found * torch.randn(found.shape, generator=torch.Generator().manual_seed(0))).sum()
    wanted = [each for each in (features, *layer.parameters()) if each.requires_grad]
    return found, *torch.autograd.grad(loss, wanted)


@pytest.mark.parametrize(("numbers", "margin"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize("size", [(3, 3), (10, 10), (9, 12)])
@pytest.mark.parametrize(
    "made",
    [
        lambda: depthwise(5, 1, 2),
        lambda: depthwise(5, 2, 2),
        lambda: depthwise(3, 2, 1),
        lambda: depthwise((3, 7), (2, 3), (0, 3)),
        lambda: depthwise(5, 2, 2).requires_grad_(False),
        lambda: depthwise(3, 4, 1),
        lambda: nn.Conv2d(8, 8, 3, 2, padding=3, dilation=3, groups=8),
        lambda: SqueezeExcite(8),
    ],
)
def test_a_stand_in_gives_the_layers_answer_and_gradients(made, size, numbers, margin):
    torch.manual_seed(0)
    layer = made().to(memory_format=torch.channels_last)
    features = torch.randn(3, 8, *size).to(memory_format=torch.channels_last).requires_grad_()
    own, expected = type(layer), answer_and_gradients(layer, features, torch.float32)
    with quick_layers([layer]):
        assert type(layer) is not own
        found = answer_and_gradients(layer, features, numbers)
    assert type(layer) is own
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).abs().max() <= margin * theirs.abs().max()


def test_other_convolutions_are_left_alone():
    layers = nn.Sequential(
        nn.Conv2d(8, 8, 5, bias=False),
        nn.Conv2d(8, 16, 5, groups=8, bias=False),
        nn.Conv2d(8, 8, 5, groups=8, padding_mode="reflect"),
        depthwise(3, 1, 1),
        depthwise(5, 1, "same"),
    )
    with quick_layers([layers]):
        assert {type(layer) for layer in layers} == {nn.Conv2d}
