"""Growing a seed by the values within and around it: Souza et al.'s way, and their comparisons."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from medquorum.scans.grid import Array

_BINS = 256
_SAMPLES = 300
_MOST_ROUNDS = 100


@dataclass(frozen=True)
class Site:
    """A plane's values and a network's mask. `shrink` and `reach` are in pixels."""

    values: Array
    mask: Array
    shrink: float
    reach: float

    @cached_property
    def seed(self) -> Array:
        """The mask shrunk, but never to nothing."""
        depth = _distance_from(~self.mask)
        return np.asarray(depth > min(self.shrink, depth.max() / 2))

    @cached_property
    def near(self) -> Array:
        """Where the border may go."""
        return np.asarray(_distance_from(self.mask) <= self.reach)

    def examples(self) -> tuple[Array, Array]:
        """Some values from the seed and from around the mask, and which are from the seed."""
        inner, outer = (
            own[:: 1 + len(own) // _SAMPLES]
            for own in (self.values[self.seed], self.values[self.near & ~self.mask])
        )
        return np.concatenate([inner, outer])[:, None], np.arange(len(inner) + len(outer)) < len(
            inner
        )

    def grown(self, is_inside: Callable[[Array], Array]) -> Array:
        """What a classifier of values accepts and is joined to the seed."""
        levels = np.linspace(0, 1, _BINS, dtype=np.float32)[:, None]
        accepted = is_inside(levels).astype(bool)[_binned(self.values)] & self.near
        pieces = cv2.connectedComponents(accepted.view(np.uint8), connectivity=4)[1]
        return filled(np.isin(pieces, pieces[self.seed & accepted]) & accepted)


def parzen_rounds(site: Site) -> Iterator[Array]:
    """The region from its seed on. Each round, its border pixels go to the likelier side."""
    bins, region = _binned(site.values), site.seed
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    for _ in range(_MOST_ROUNDS):
        yield region
        inner, outer = bins[region], bins[site.near & ~region & ~site.mask]
        if not inner.size or not outer.size:
            return
        likelier = (_density(inner) > _density(outer))[bins] & site.near
        border = cv2.morphologyEx(region.view(np.uint8), cv2.MORPH_GRADIENT, cross).view(bool)
        if np.array_equal(moved := np.where(border, likelier, region), region):
            return
        region = moved


def parzen(site: Site) -> Array:
    *_, region = parzen_rounds(site)
    return filled(region)


def bayes(site: Site) -> Array:
    from sklearn.naive_bayes import GaussianNB

    return site.grown(GaussianNB(priors=[0.5, 0.5]).fit(*site.examples()).predict)


def svm(site: Site) -> Array:
    from sklearn.svm import SVC

    return site.grown(SVC(class_weight="balanced").fit(*site.examples()).predict)


def k_means(site: Site) -> Array:
    from sklearn.cluster import KMeans

    values, inside = site.examples()
    centres = [values[~inside].mean(axis=0), values[inside].mean(axis=0)]
    return site.grown(KMeans(2, init=centres).fit(values).predict)


def expectation_maximisation(site: Site) -> Array:
    from sklearn.mixture import GaussianMixture

    values, inside = site.examples()
    centres = [values[~inside].mean(axis=0), values[inside].mean(axis=0)]
    mixture = GaussianMixture(2, means_init=centres, reg_covar=1e-4, random_state=0)
    return site.grown(mixture.fit(values).predict)


def filled(region: Array) -> Array:
    """Without holes, such as vessels leave."""
    solid = np.zeros(region.shape, np.uint8)
    cv2.drawContours(solid, contours_of(region), -1, 1, cv2.FILLED)
    return solid.view(bool)


def contours_of(region: Array) -> list[Array]:
    return list(
        cv2.findContours(region.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    )


def _density(bins: Array) -> Array:
    """A Gaussian window on each value, as wide as Scott's rule has it but over a bin or two."""
    width = max(2.0, float(bins.std()) * len(bins) ** -0.2)
    shares = np.bincount(bins, minlength=_BINS) / len(bins)
    levels = np.arange(_BINS)
    return np.asarray(np.exp(-0.5 * ((levels[:, None] - levels) / width) ** 2) @ shares / width)


def _binned(values: Array) -> Array:
    return np.asarray(values * (_BINS - 1) + 0.5, np.uint8)


def _distance_from(region: Array) -> Array:
    return np.asarray(cv2.distanceTransform((~region).view(np.uint8), cv2.DIST_L2, 3))
