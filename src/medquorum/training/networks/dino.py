"""Most of a pretrained DINOv2 transformer, under a slim decoder that restores the fine detail."""

from typing import cast

import torch
from timm.models import VisionTransformer, adapt_input_conv
from torch import nn
from torch.nn.functional import interpolate

from medquorum.training.encoders import Weights, timm_network
from medquorum.training.networks.pyramid import convolution, doubled

ENCODER = "vit_small_patch14_dinov2.lvd142m"

_PATCH, _STRIDE, _WIDTH, _TOKENS_ACROSS = 14, 16, 384, 12
_HELD, _TAPS = 3, (2, 5, 9)


class Dino(nn.Module):
    def __init__(self, channels: int, labels: int, pretrained: Weights | None) -> None:
        super().__init__()
        whole = cast(VisionTransformer, timm_network(ENCODER, pretrained, _PATCH * _TOKENS_ACROSS))
        self.patches = nn.Conv2d(channels, _WIDTH, _PATCH, _PATCH).requires_grad_(False)
        own = whole.patch_embed.proj.state_dict()
        self.patches.load_state_dict(own | {"weight": adapt_input_conv(channels, own["weight"])})
        state = whole.state_dict()
        places = state["pos_embed"][:, 1:].mT.reshape(1, _WIDTH, _TOKENS_ACROSS, _TOKENS_ACROSS)
        self.places = nn.Parameter(places.contiguous(), requires_grad=False)
        self.summary = nn.Parameter(state["cls_token"] + state["pos_embed"][:, :1], False)
        self.encoder = nn.ModuleList(whole.blocks[: _TAPS[-1] + 1])
        self.encoder[:_HELD].requires_grad_(False)
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in _TAPS)
        self.deep = nn.Sequential(convolution(len(_TAPS) * _WIDTH, 96), convolution(96, 48, 3))
        self.fine = nn.Sequential(nn.Conv2d(channels, 24, 8, 4, 2), convolution(24, 24, 3))
        self.middle = nn.Sequential(nn.Conv2d(24, 48, 4, 2, 1), convolution(48, 48))
        self.merge = nn.ModuleList([convolution(48, 24, 3), convolution(24, 24, 3)])
        self.outline, self.coarse = nn.Conv2d(24, labels, 1), nn.Conv2d(48, labels, 1)
        self.presence = nn.Linear(_WIDTH + 48, labels)
        for head in (self.outline, self.coarse):
            nn.init.constant_(head.get_parameter("bias"), -2)

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        across = int(pictures.shape[-1]) // _STRIDE
        patches = self.patches(interpolate(pictures, _PATCH * across, mode="bilinear"))
        patches = (patches + interpolate(self.places, across, mode="bilinear")).flatten(2)
        summary = self.summary.expand(pictures.shape[0], -1, -1)
        tokens, taps = torch.cat([summary, patches.transpose(1, 2)], dim=1), []
        for number, block in enumerate(self.encoder):
            tokens = block(tokens)
            if number in _TAPS:
                taps.append(self.norms[_TAPS.index(number)](tokens))
        grid = torch.cat(taps, dim=2)[:, 1:].reshape(-1, across, across, len(_TAPS) * _WIDTH)
        deep, fine = self.deep(grid.permute(0, 3, 1, 2)), self.fine(pictures)
        middle = self.merge[0](doubled(deep) + self.middle(fine))
        return {
            "outline": doubled(self.outline(self.merge[1](doubled(middle) + fine))),
            "presence": self.presence(torch.cat([taps[-1][:, 0], deep.amax((2, 3))], dim=1)),
            "coarse": self.coarse(deep),
        }
