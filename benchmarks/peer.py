"""Our time to the Dice that a segmentation-models-pytorch U-Net reaches in 20 minutes."""

import math
import time
from pathlib import Path

import numpy as np
import torch

import medquorum
from benchmarks.accuracy import figures, rows_of
from benchmarks.study import RUNS, Study, seconds_of
from medquorum.base.machine import reuse_freed_memory
from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.splits import given_sides, given_split
from medquorum.models.steps import Prepare
from medquorum.scans.pictures import write_png
from medquorum.scans.resizing import resized
from medquorum.training.augment import reframed
from medquorum.training.samples import Order, Pictures, as_tensors

SITE = "busi0"
SECONDS = 20 * 60
PREPARE = Prepare(size=256, channels=1, mean=0.449, std=0.226)


def time_to_dice(study: Study) -> dict[str, object]:
    masks = RUNS / "peer-masks"
    if not masks.exists():
        _train_and_predict(study, masks)
    peer = medquorum.evaluate(study.folder(SITE), predictions=masks, split=study.split(SITE))
    found = {"peer, 20 minutes": figures(peer.rows)}
    for minutes in (1, 2, None):
        model = study.model(SITE, minutes)
        found[f"medquorum, {seconds_of(model)} s"] = figures(rows_of(study, SITE, [model]))
    return found


def _train_and_predict(study: Study, masks: Path) -> None:
    """The peer gets channels-last, our allocator setting and our reframing, and untimed loading."""
    import segmentation_models_pytorch as smp

    dataset = open_dataset(study.folder(SITE))
    split = given_split(dataset, given_sides(dataset, study.split(SITE)))
    samples = Pictures(dataset, split.train, PREPARE).samples
    reuse_freed_memory()
    torch.manual_seed(0)
    network = smp.Unet("tu-resnet18.a1_in1k", encoder_weights=True, in_channels=1).to(
        memory_format=torch.channels_last
    )
    optimiser = torch.optim.Adam(network.parameters())
    dice, entropy = smp.losses.DiceLoss("binary"), torch.nn.BCEWithLogitsLoss()
    random, order, cpu = np.random.default_rng(0), Order(len(samples), 8, 0), torch.device("cpu")

    began, step = time.monotonic(), 0
    while (fraction := (time.monotonic() - began) / SECONDS) < 1:
        optimiser.param_groups[0]["lr"] = 1e-3 * (1 + math.cos(math.pi * fraction)) / 2
        batch = [reframed(*samples[n], PREPARE.size, True, random) for n in order.at(step)]
        pictures, targets = as_tensors(batch, PREPARE, cpu)
        logits = network(pictures)
        (dice(logits, targets) + entropy(logits, targets)).backward()
        optimiser.step()
        optimiser.zero_grad()
        step += 1
    print(f"The peer ran {step} steps.")

    network.eval()
    for case in split.test:
        scan = case.entry.scan()
        picture = torch.from_numpy(PREPARE.normalised(PREPARE.pixels(scan))).permute(2, 0, 1)
        with torch.no_grad():
            found = network(picture[None]).sigmoid()[0, 0].numpy()
        write_png(masks / case.name, (resized(found, scan.grid.shape) > 0.5) * np.uint8(255))
