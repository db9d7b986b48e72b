"""How far the members, and each member's two views, agree: as one number and as a map."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from medquorum.models.opinion import Opinion
from medquorum.panels.fusion import average, weight_of
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized

REVIEW_BELOW = 0.8

_SHAPE = (128, 128)
# Under a half, so that an evenly split vote counts against the outline.
_CONTESTED = 0.45
# Networks overstate their odds.
_TEMPERATURE = 4


def vote_shares(opinions: Sequence[Opinion]) -> Array:
    """For each label, the share of the vote that each pixel gets."""
    weights = [weight_of(opinion) for opinion in opinions]
    planes = zip(*(opinion.votes for opinion in opinions), strict=True)
    # Small lesions need the resolution that their model gave them.
    shape = next((opinion.votes.shape[1:] for opinion in opinions if opinion.tiled), _SHAPE)
    if len(opinions) == 1 and opinions[0].tiled:
        return opinions[0].votes
    return np.array([average(own, weights, shape) for own in planes])


def on_outlines(shares: Iterable[Array]) -> float:
    """The mean share of the vote in and around an outline, for the label with the least."""
    return min(float(plane[plane >= _CONTESTED * plane.max()].mean()) for plane in shares)


def on_normal(probability: float) -> float:
    """How sure it is that there is nothing to outline, from 0 at even odds."""
    probability = min(max(probability, 1e-9), 0.5)
    return math.tanh(math.log(1 / probability - 1) / _TEMPERATURE)


def agreement_map(shares: Array, shape: tuple[int, ...]) -> Array:
    """255 where the vote is unanimous, down to 0 where it is evenly split."""
    return resized((255 * np.abs(2 * shares - 1).min(axis=0)).round().astype(np.uint8), shape)
