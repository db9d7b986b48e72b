"""How far the voters agree, as one number and as a map."""

from collections.abc import Sequence

import numpy as np

from medquorum.models.steps import Opinion
from medquorum.scans.scan import Array, resized

REVIEW_BELOW = 0.7

_SIDE = 96


def votes_of(opinions: Sequence[Opinion]) -> Array:
    """Voters × labels × rows × columns. Each view of each member is a voter."""
    views = (view for opinion in opinions for view in opinion.views)
    return np.array([[resized(plane, (_SIDE, _SIDE)) > 0.5 for plane in view] for view in views])


def outline_agreement(votes: Array) -> float:
    """The mean Dice over pairs of voters. A voter that outlines nothing agrees with nobody."""
    flat = votes.reshape(len(votes), -1).astype(np.float32)
    shared = flat @ flat.T
    sizes = np.diag(shared)
    dice = 2 * shared / np.maximum(sizes[:, None] + sizes, 1)
    return float(dice[np.triu_indices(len(flat), 1)].mean())


def agreement_map(votes: Array, shape: tuple[int, ...]) -> Array:
    """255 where all voters agree, down to 0 where they are evenly split."""
    margin = np.abs(2 * votes.mean(axis=0, dtype=np.float32) - 1).min(axis=0)
    return resized((255 * margin).astype(np.uint8), shape)
