"""Ways to turn the members' opinions into one mask, on the scan's own grid."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import cv2
import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.machine import in_parallel
from medquorum.base.text import listed
from medquorum.models.opinion import Opinion
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized, slice_of

Fusion = Callable[[Sequence[Opinion], tuple[int, ...]], Array]

DEFAULT = "quorum"

# How much more a member counts on a scan that looks like its own.
_HOME_ADVANTAGE = 2.5
# Log-odds for each unit of support from members that know no normal scans. What they make of
# normal tissue lies below even their faintest lesions, so the neutral point does too.
_WITNESS_ODDS, _NEUTRAL_SUPPORT = 3.0, -0.5
_FAINTEST = 0.2
# A region that never reaches this share of the peak is a speck.
_SURE = 0.75


def majority(opinions: Sequence[Opinion], shape: tuple[int, ...]) -> Array:
    """Aoyon et al.: each pixel takes its most frequent label. A tie goes to the lowest."""
    votes = np.zeros((len(opinions[0].outline) + 1, *shape), np.uint16)
    for opinion in opinions:
        own = quorum([opinion], shape)
        for label, count in enumerate(votes):
            count += own == label
    return np.asarray(votes.argmax(axis=0), np.uint8)


def mean(opinions: Sequence[Opinion], shape: tuple[int, ...]) -> Array:
    """Each pixel takes the label whose mean probability is highest, if that is over a half."""

    def probability(label: int) -> Array:
        planes = (
            o.outline[label] * (1 if (p := presence([o])) is None else p[label]) for o in opinions
        )
        return average(planes, [1] * len(opinions), shape)

    return _labelled(map(probability, range(len(opinions[0].outline))))


def quorum(opinions: Sequence[Opinion], shape: tuple[int, ...], cut: float = 0.5) -> Array:
    """Members that know normal scans decide whether there is a lesion, and all decide where."""
    there = presence(opinions)
    weights = [weight_of(opinion) for opinion in opinions]
    outlines_assume_presence = any(opinion.presence is not None for opinion in opinions)

    def probability(label: int) -> Array:
        if there is not None and there[label] < 0.5:
            return np.zeros(shape, np.float32)
        plane = average((opinion.outline[label] for opinion in opinions), weights, shape)
        return _likeliest(plane, cut) if outlines_assume_presence else plane

    return _labelled(map(probability, range(len(opinions[0].outline))), cut)


def presence(opinions: Sequence[Opinion]) -> Array | None:
    """The probability that each label is there, if any member has a say in that."""
    odds = presence_odds(opinions)
    return None if odds is None else (1 / (1 + np.exp(-odds))).astype(np.float32)


def presence_odds(opinions: Sequence[Opinion]) -> Array | None:
    judges = [(o.presence, o.say * weight_of(o)) for o in opinions if o.say is not None]
    if not judges:
        return None
    odds, says = (np.array(each) for each in zip(*judges, strict=True))
    pooled = (odds * says).sum(axis=0) / np.maximum(says.sum(axis=0), 1e-9)
    if witnesses := [(o.support, o.weight) for o in opinions if o.support is not None]:
        support, weights = zip(*witnesses, strict=True)
        pooled += _WITNESS_ODDS * (np.average(support, weights=weights) - _NEUTRAL_SUPPORT)
    # A label that no member ever saw missing is taken to be there.
    return np.where(says.any(axis=0), pooled.clip(-30, 30), 30)


FUSIONS: dict[str, Fusion] = {"quorum": quorum, "majority": majority, "mean": mean}


def find_fusion(name: str) -> Fusion:
    if name not in FUSIONS:
        raise MedquorumError(f"There is no fusion {name!r}. Choose from: {listed(FUSIONS)}.")
    return FUSIONS[name]


def fused(fusion: Fusion, opinions: Sequence[Opinion], cut: float = 0.5) -> Array:
    """The labels on the scan's grid. A volume goes slice by slice, to keep memory small."""
    scan = opinions[0].scan
    grid, values = scan.grid, scan.pixels[..., 0]
    if not scan.is_volume:
        return fusion([o.with_plane(o.outline, values) for o in opinions], grid.shape)
    labels = np.zeros(grid.shape, np.uint8)
    upright, values = grid.upright.apply(labels), grid.upright.apply(values)

    def fuse(index: int) -> None:
        planes = [slice_of(o.outline.swapaxes(0, 1), index, len(upright)) for o in opinions]
        if any(plane.max() > min(cut, 0.5) for plane in planes):
            sliced = [
                o.with_plane(own, values[index]) for o, own in zip(opinions, planes, strict=True)
            ]
            upright[index] = fusion(sliced, upright.shape[1:])

    list(in_parallel(fuse, range(len(upright))))
    return labels


def _likeliest(plane: Array, cut: float) -> Array:
    """Given that a lesion is there, outline it even where votes scatter, but without specks."""
    plane = plane / max(float(plane.max()), _FAINTEST)
    contours, _ = cv2.findContours(
        (plane > cut).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    for contour in contours:
        left, top, width, height = cv2.boundingRect(contour)
        if plane[top : top + height, left : left + width].max() < _SURE:
            cv2.drawContours(plane, [contour], 0, 0, cv2.FILLED)
    return plane


def weight_of(opinion: Opinion) -> float:
    return opinion.weight * (1 + _HOME_ADVANTAGE * opinion.familiarity)


def average(planes: Iterable[Array], weights: Sequence[float], shape: tuple[int, ...]) -> Array:
    """Planes of one size are added before they are enlarged, which gives the same for less."""
    sums: dict[tuple[int, ...], Array] = {}
    for plane, weight in zip(planes, weights, strict=True):
        sums[plane.shape] = sums.get(plane.shape, 0) + plane * (weight / sum(weights))
    first, *rest = (resized(total, shape) for total in sums.values())
    return sum(rest, first)


def _labelled(planes: Iterator[Array], cut: float = 0.5) -> Array:
    best = next(planes)
    labels: Array = (best > cut).view(np.uint8)
    for label, plane in enumerate(planes, 2):
        np.copyto(labels, label, where=(plane > best) & (plane > cut))
        best = np.maximum(plane, best)
    return labels
