"""SLIDE TILE_PIXELS OUTPUT: tissue from a thumbnail, tiles from the nearest level, in batches."""

import csv
import sys
from pathlib import Path

import numpy as np
import openslide
import timm
import torch

_SIZE = 84

slide, side = openslide.OpenSlide(sys.argv[1]), int(sys.argv[2])
network = timm.create_model(
    "vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=_SIZE, num_classes=2
).eval()
thumbnail = slide.get_thumbnail([length // side for length in slide.dimensions]).convert("HSV")
places = np.argwhere(np.asarray(thumbnail)[..., 1] > 18) * side
level = slide.get_best_level_for_downsample(side / _SIZE)
extent = (round(side / slide.level_downsamples[level]),) * 2
with torch.inference_mode(), Path(sys.argv[3]).open("w") as stream:
    for start in range(0, len(places), 32):
        regions = (slide.read_region((x, y), level, extent) for y, x in places[start:][:32])
        pixels = np.array([each.convert("RGB").resize((_SIZE, _SIZE)) for each in regions])
        batch = (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        csv.writer(stream).writerows(network(batch).softmax(1).tolist())
