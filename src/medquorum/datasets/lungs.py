"""Whether a dataset's labels are lungs, and which of them is which."""

from dataclasses import replace

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.text import listed, some
from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.datasets.label_map import label_key
from medquorum.scans.grid import Array
from medquorum.scans.intensities import HOUNSFIELD
from medquorum.scans.scan import UNLABELLED
from medquorum.scans.sides import SIDES, midline

# Denser than gas in the bowel or the airways, and lighter than any other tissue.
_LUNG_HU = (-960, -450)
_LEAST_ML = 150


def holds_lungs(dataset: Dataset, least_ml: float = _LEAST_ML) -> bool:
    """Whether these are CTs with both lungs outlined whole, as one label or as one each."""
    count, first = len(dataset.outlined_labels().names), dataset.cases[0].survey
    if count > 2 or first.units != HOUNSFIELD or first.channels > 1:
        return False
    if dataset.choices.undrawn == "unlabelled":
        return False
    amounts = _amounts(dataset, _LUNG_HU)
    sides, labels = amounts.sum(axis=0), amounts.sum(axis=1)
    apart = count == 1 or (len(set(amounts.argmax(axis=1))) == 2 and _one_sided(amounts))
    return bool(apart and sides.min() > max(least_ml, 0.25 * sides.max()) and labels.all())


def with_sides(dataset: Dataset) -> Dataset:
    """Two labels as the right and the left lung: by their names, or else by where they lie."""
    labels = dataset.outlined_labels()
    if len(labels.names) == 1:
        return dataset
    if set(map(label_key, labels.names)) != set(map(label_key, SIDES)):
        amounts = _amounts(dataset, (-np.inf, np.inf))
        if len(labels.names) > 2 or not _one_sided(amounts):
            raise MedquorumError(
                f"The masks in {dataset.root} have the labels {listed(labels.names)}, which are "
                "not a right and a left lung alike in all cases. "
                "Choose with --labels, or merge with --label-map."
            )
        swapped = amounts[0, 1] > amounts[0, 0]
        dataset = replace(dataset, labels=replace(labels, names=SIDES[:: -1 if swapped else 1]))
    return dataset.for_labels(SIDES)


def _one_sided(amounts: Array) -> bool:
    """Whether each of two labels keeps to a side of its own."""
    main = amounts > 0.75 * amounts.sum(axis=1, keepdims=True)
    return bool(main.sum(axis=0).tolist() == [1, 1])


def _amounts(dataset: Dataset, densities: tuple[float, float]) -> Array:
    """Labels × sides of the body: the mean millilitres of labels with a median in `densities`."""
    count = len(dataset.outlined_labels().names)

    def measured(case: Case) -> Array:
        scan, mask = dataset.load(case)
        voxels, labels = (
            scan.grid.upright.apply(each)[:, ::2, ::2]
            for each in (scan.pixels[..., 0], mask.labels)
        )
        middle, found = int(midline(voxels > -200)), np.zeros((count, 2))
        for number, own in enumerate(found, 1):
            region = labels == number
            if region.any() and densities[0] < np.median(voxels[region]) < densities[1]:
                own[:] = region[..., :middle].sum(), region[..., middle:].sum()
        drawn = labels.max() != UNLABELLED
        return np.asarray(drawn * found * 4 * np.prod(scan.grid.upright_sizes()[1]) / 1000)

    cases = some([c for c in dataset.cases if c.survey.is_volume and not c.normal], 3)
    return np.asarray(sum(each_case(measured, cases), np.zeros((count, 2))) / max(1, len(cases)))
