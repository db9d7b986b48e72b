"""A plain timm ResNet-50, fine-tuned on the IDC patches for 20 minutes."""

import math
import time
from collections.abc import Sequence

import numpy as np
import timm
import torch

from medquorum.base.machine import reuse_freed_memory
from medquorum.datasets.catalogue import Entry
from medquorum.scans.resizing import resized

SECONDS = 20 * 60
SIZE, BATCH = 96, 32


def fine_tuned(train: Sequence[Entry], test: Sequence[Entry], positive: str) -> list[float]:
    """The test cases' probabilities. It gets channels-last, our allocator and untimed loading."""

    def tensor(entries: Sequence[Entry]) -> torch.Tensor:
        pixels = np.array([resized(entry.scan().as_8bit(3), (SIZE, SIZE)) for entry in entries])
        return (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225

    pictures = tensor(train)
    targets = torch.tensor([int(entry.facts.label == positive) for entry in train])
    reuse_freed_memory()
    torch.manual_seed(0)
    network = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=2)
    network.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters())
    loss = torch.nn.CrossEntropyLoss(weight=1 / targets.bincount())

    began = time.monotonic()
    while (fraction := (time.monotonic() - began) / SECONDS) < 1:
        optimiser.param_groups[0]["lr"] = 3e-4 * (1 + math.cos(math.pi * fraction)) / 2
        chosen = torch.randint(len(pictures), (BATCH,))
        batch = pictures[chosen].flip([axis for axis in (2, 3) if torch.rand(()) < 0.5])
        loss(network(batch), targets[chosen]).backward()
        optimiser.step()
        optimiser.zero_grad()

    network.eval()
    with torch.no_grad():
        return torch.cat(
            [network(part).softmax(1)[:, 1] for part in tensor(test).split(64)]
        ).tolist()
