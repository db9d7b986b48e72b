"""A first idea of outlining, from generated pictures, which costs no privacy.

From random weights, a few hundred cases under noise teach the decoder nothing at all.
"""

import numpy as np
import torch

from medquorum.datasets.phantoms import Scanner, phantom
from medquorum.models.steps import Prepare
from medquorum.training.augment import restyled
from medquorum.training.networks.pyramid import Pyramid
from medquorum.training.recipes.recipe import Recipe
from medquorum.training.samples import Sample, as_tensors

_PICTURES, _STEPS, _RATE = 160, 80, 4e-3


def warm_up(recipe: Recipe, network: Pyramid, prepare: Prepare, labels: int) -> None:
    """The encoder must be frozen already."""
    random, device = np.random.default_rng(0), network.outline.weight.device

    def blob(number: int) -> Sample:
        scanner = Scanner((prepare.size,) * 2, random.uniform(0.6, 1.4))
        picture, mask = phantom(random, scanner, bool(number % 5))
        picture = restyled(picture[..., None], random)
        picture = picture if number % 4 else 255 - picture
        return picture.repeat(prepare.channels, 2), mask[..., None].repeat(labels, 2)

    pictures, targets = as_tensors(map(blob, range(_PICTURES)), prepare, device)
    with torch.no_grad():
        parts = map(network.eval().levels, pictures.split(recipe.batch))
        levels = [torch.cat(own) for own in zip(*parts, strict=True)]
    optimiser = torch.optim.Adam(network.train().parameters(), _RATE)
    for _ in range(_STEPS):
        chosen = torch.from_numpy(random.integers(_PICTURES, size=recipe.batch))
        outputs = network.decoded([level[chosen] for level in levels])
        recipe.judged(outputs, targets[chosen])[0].backward()
        optimiser.step()
        optimiser.zero_grad()
