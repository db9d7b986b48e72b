"""The U-Net of segmentation-models-pytorch's example for a CPU, with a pretrained ResNet-18."""

import os
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch.utils.data import DataLoader

from benchmarks.unets import Trained, Training, pairs
from benchmarks.unets.pictures import grey, shrunk

# Five times the example's, which did worse on the design cases.
RATE = 1e-3


def _network(pretrained: bool | None) -> torch.nn.Module:
    network = smp.Unet("tu-resnet18.a1_in1k", encoder_weights=pretrained, in_channels=1)
    return network.to(memory_format=torch.channels_last)


def _normalised(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels / 255 - 0.449) / 0.226


def training(cases: Path, steps: int) -> Training:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    from albumentations import Affine, Compose, HorizontalFlip, RandomBrightnessContrast

    moved = Affine(scale=(0.8, 1.2), translate_percent=(-0.1, 0.1), rotate=(-10, 10))
    augment = Compose([HorizontalFlip(), moved, RandomBrightnessContrast()], seed=0)

    def collated(samples: list[tuple[np.ndarray, np.ndarray]]) -> list[torch.Tensor]:
        changed = [augment(image=image, mask=mask) for image, mask in samples]
        stacks = (np.stack([each[key] for each in changed]) for key in ("image", "mask"))
        return [torch.from_numpy(stack)[:, None].float() for stack in stacks]

    samples = [(grey(image), grey(mask)) for image, mask in pairs(cases)]
    batches = chain.from_iterable(repeat(DataLoader(samples, 8, True, collate_fn=collated)))
    network, loss = _network(True), smp.losses.DiceLoss("binary")
    optimiser = torch.optim.Adam(network.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps, eta_min=1e-5)

    def step() -> None:
        images, masks = next(batches)
        optimiser.zero_grad()
        loss(network(_normalised(images)), masks).backward()
        optimiser.step()
        schedule.step()

    return Training(network, step, lambda model: torch.save(network.state_dict(), model / "w.pt"))


def trained(model: Path) -> Trained:
    network = _network(None).eval()
    network.load_state_dict(torch.load(model / "w.pt"))

    def graph(pixels: torch.Tensor) -> torch.Tensor:
        return network(_normalised(pixels))

    def logits(pixels: np.ndarray) -> np.ndarray:
        return graph(torch.from_numpy(shrunk(pixels))[None, None].float())[0, 0].numpy()

    return Trained(network, logits, graph)
