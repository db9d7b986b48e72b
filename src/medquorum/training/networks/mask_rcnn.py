"""torchvision's Mask R-CNN on a timm backbone, with a way to run it in which no size varies."""

import torch
from torch import nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign, box_iou, masks_to_boxes

from medquorum.training.encoders import Weights, timm_network

BACKBONE = "resnet18.a1_in1k"

_WIDTH, _STRIDE = 64, 8
_BOX_SIDE, _MASK_SIDE = 7, 14
_PROPOSALS = 12


class _Backbone(nn.Module):
    """The finest level of a feature pyramid."""

    out_channels = _WIDTH

    def __init__(self, weights: Weights | None, size: int) -> None:
        super().__init__()
        self.encoder = timm_network(BACKBONE, weights, size)
        self.pyramid = FeaturePyramidNetwork([128, 256, 512], _WIDTH)
        self.pyramid.layer_blocks[1] = self.pyramid.layer_blocks[2] = nn.Identity()

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        levels = self.encoder.forward_intermediates(  # type: ignore[operator]
            pictures.expand(-1, 3, -1, -1), indices=3, intermediates_only=True
        )
        finest: torch.Tensor = self.pyramid(dict(enumerate(levels)))[0]
        return finest


class Detector(nn.Module):
    """Finds at most one object of each label in a grey square of `size`."""

    def __init__(self, labels: int, weights: Weights | None, size: int) -> None:
        super().__init__()
        sizes = tuple(size // share for share in (16, 8, 4, 3))
        self.rcnn = MaskRCNN(
            _Backbone(weights, size),
            min_size=size,
            max_size=size,
            image_mean=[0.0],
            image_std=[1.0],
            rpn_anchor_generator=AnchorGenerator((sizes,), ((0.5, 1.0, 2.0),)),
            rpn_pre_nms_top_n_train=200,
            rpn_post_nms_top_n_train=48,
            rpn_batch_size_per_image=64,
            box_roi_pool=MultiScaleRoIAlign(["0"], _BOX_SIDE, 2),
            box_head=TwoMLPHead(_WIDTH * _BOX_SIDE**2, 256),
            box_predictor=FastRCNNPredictor(256, labels + 1),
            box_batch_size_per_image=24,
            mask_roi_pool=MultiScaleRoIAlign(["0"], _MASK_SIDE, 2),
            mask_head=MaskRCNNHeads(_WIDTH, [_WIDTH] * 3, 1),
            mask_predictor=MaskRCNNPredictor(_WIDTH, _WIDTH, labels + 1),
        )
        blank = torch.zeros(1, 1, size, size)
        (anchors,) = self.rcnn.rpn.anchor_generator(
            ImageList(blank, [(size, size)]), [blank[..., ::_STRIDE, ::_STRIDE]]
        )
        self.anchors, self._size, self._labels = nn.Buffer(anchors), size, labels

    def losses(self, pictures: torch.Tensor, masks: torch.Tensor) -> dict[str, torch.Tensor]:
        """torchvision's own, for masks as pictures × labels × rows × columns."""
        targets = []
        for own in masks > 0.5:
            there = own.flatten(1).any(1)
            boxes = masks_to_boxes(own[there]) + torch.tensor([0, 0, 1, 1], device=own.device)
            labels = there.nonzero()[:, 0] + 1
            targets.append({"boxes": boxes, "labels": labels, "masks": own[there].byte()})
        return dict(self.rcnn(list(pictures), targets))

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        """For one picture. A model file may hold no loop, and no size that depends on pixels."""
        heads, maps = self.rcnn.roi_heads, self.rcnn.backbone(pictures)
        proposals = self._proposals(maps)
        logits, moves = heads.box_predictor(heads.box_head(_aligned(maps, proposals, _BOX_SIDE)))
        moved = heads.box_coder.decode_single(moves, proposals).clamp(0, self._size)
        outlines = []
        for label in range(1, self._labels + 1):
            scores = logits.softmax(1)[:, label]
            box = moved[:, 4 * label : 4 * label + 4].index_select(
                0, scores.argmax(0, keepdim=True)
            )
            mask = heads.mask_predictor(heads.mask_head(_aligned(maps, box, _MASK_SIDE)))[0, label]
            outlines.append(_pasted(mask.sigmoid(), box[0], self._size) * (scores.amax(0) > 0.5))
        return {"probabilities": torch.stack(outlines)[None]}

    def _proposals(self, maps: torch.Tensor) -> torch.Tensor:
        """The likeliest boxes, each of which suppresses those that it overlaps."""
        rpn = self.rcnn.rpn
        (scores,), (moves,) = rpn.head([maps])
        scores = scores.permute(0, 2, 3, 1).reshape(-1)
        boxes = rpn.box_coder.decode_single(moves.permute(0, 2, 3, 1).reshape(-1, 4), self.anchors)
        boxes, kept = boxes.clamp(0, self._size), []
        for _ in range(_PROPOSALS):
            kept.append(boxes.index_select(0, scores.argmax(0, keepdim=True)))
            scores = scores - 1000 * (box_iou(kept[-1], boxes)[0] > 0.6)
        return torch.cat(kept)


def _aligned(maps: torch.Tensor, boxes: torch.Tensor, side: int) -> torch.Tensor:
    """RoIAlign with two samples to a cell, as a product of matrices."""
    count, shares = int(maps.shape[-1]), (torch.arange(2 * side) + 0.5) / (2 * side)

    def sampler(axis: int) -> torch.Tensor:
        start, end = (boxes[:, n, None] / _STRIDE for n in (axis, axis + 2))
        places = (start + shares * (end - start).clamp(min=1)).clamp(max=count - 1)
        return _blending(places, count).reshape(-1, 1, side, 2, count).mean(3)

    return sampler(1) @ maps @ sampler(0).transpose(2, 3)


def _pasted(mask: torch.Tensor, box: torch.Tensor, size: int) -> torch.Tensor:
    side = int(mask.shape[-1])
    across, down = (
        _blending(
            (torch.arange(size) + 0.5 - box[n]) * side / (box[n + 2] - box[n] + 1e-3) - 0.5, side
        )
        for n in (0, 1)
    )
    return down @ mask @ across.T


def _blending(places: torch.Tensor, count: int) -> torch.Tensor:
    """The weights of linear interpolation at these places among `count` values."""
    return (1 - (places[..., None] - torch.arange(count)).abs()).relu()
