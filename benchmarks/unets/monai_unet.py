"""The U-Net and optimiser of MONAI's 2D tutorial, on whole pictures from a cache."""

from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader, set_track_meta
from monai.losses import DiceCELoss
from monai.networks.nets import UNet

from benchmarks.unets import SIDE, Trained, Training, pairs
from benchmarks.unets.pictures import grey

BOTH = ("image", "mask")


def _network() -> UNet:
    return UNet(2, 1, 1, channels=(16, 32, 64, 128, 256), strides=(2, 2, 2, 2), num_res_units=2)


def training(cases: Path, steps: int) -> Training:
    # Its guide to fast training advises this, the cache and this loss.
    set_track_meta(False)
    samples = [
        {"image": grey(image)[None], "mask": grey(mask)[None]} for image, mask in pairs(cases)
    ]
    augment = transforms.Compose(
        [
            transforms.EnsureTyped(BOTH, dtype=torch.float32),
            transforms.ScaleIntensityd("image"),
            transforms.RandFlipd(BOTH, prob=0.5, spatial_axis=1),
            transforms.RandAffined(
                BOTH,
                (SIDE, SIDE),
                prob=0.5,
                rotate_range=0.2,
                translate_range=(SIDE / 10,) * 2,
                scale_range=(0.2, 0.2),
                mode=("bilinear", "nearest"),
                cache_grid=True,
            ),
        ]
    ).set_random_state(0)
    loader = DataLoader(CacheDataset(samples, augment, progress=False), batch_size=8, shuffle=True)
    batches = chain.from_iterable(repeat(loader))
    network, loss = _network(), DiceCELoss(sigmoid=True)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)

    def step() -> None:
        batch = next(batches)
        optimiser.zero_grad()
        loss(network(batch["image"]), batch["mask"]).backward()
        optimiser.step()

    return Training(network, step, lambda model: torch.save(network.state_dict(), model / "w.pt"))


def trained(model: Path) -> Trained:
    set_track_meta(False)
    network = _network().eval()
    network.load_state_dict(torch.load(model / "w.pt"))
    prepare = transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.ScaleIntensity()])

    def logits(pixels: np.ndarray) -> np.ndarray:
        return network(prepare(pixels[None])[None])[0, 0].numpy()

    def graph(pixels: torch.Tensor) -> torch.Tensor:
        return network((pixels - pixels.min()) / (pixels.max() - pixels.min()))

    return Trained(network, logits, graph)
