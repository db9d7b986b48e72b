"""From a split dataset to a network that outlines, and the steps that run it."""

from functools import partial

import numpy as np
from torch import nn

from medquorum.base.text import some
from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.models.looks import Looks, look_of
from medquorum.models.model import GRAPH
from medquorum.models.runtime import Graph
from medquorum.models.steps import Prepare, Slices, Step, Tiles
from medquorum.scans.grid import Array
from medquorum.training.classifiers.common import looks_of
from medquorum.training.export import as_input, export, presence_of
from medquorum.training.framing import Framing, choose_framing, framing_of
from medquorum.training.job import Job, Trained
from medquorum.training.patches import Patches
from medquorum.training.recipes.recipe import Recipe, Traits
from medquorum.training.samples import Pictures, Sample, Samples, is_sided
from medquorum.training.session import Session

# Curves need no more cases than this, and each one costs training time.
_CURVE_CASES = 64


def framing_for(recipe: Recipe, job: Job) -> Framing:
    if job.parent:
        return framing_of(recipe, job.parent.card)
    return choose_framing(recipe, job.dataset, job.split.train)


def train_outlines(recipe: Recipe, job: Job, framing: Framing) -> Trained:
    prepare, cases = framing.prepare, job.split.train
    if framing.tiled:
        job.progress.say(framing.in_words())
    train, validation = _samples(recipe, job, framing)
    traits = traits_of(job.dataset, cases, framing, train)
    if job.parent and not framing.tiled:
        recipe = recipe.continuing(job.parent, traits)
    session = Session(recipe, job)
    passes = job.passes(framing.passes)
    network = session.run(framing.first.channels, prepare, traits, train, validation, passes)

    chain: list[Step] = [framing.first]
    shown = [] if traits.slices else some(cases, 600)
    if framing.tiled:
        graph = export(network, as_input([pixels for pixels, _ in _fixed(train, 2)], prepare))
        scaling = prepare.model_dump(include={"size", "mean", "std"})
        chain.append(Tiles(graph=GRAPH, second_view=traits.second_view, **scaling))
        return session.trained(graph, chain, looks_of(shown) if shown else None)
    graph, whole, looks = exported(network, prepare, shown)
    presence = partial(presence_of, Graph(graph, job.hardware.threads), prepare)
    return session.trained(graph, chain + recipe.later_steps(GRAPH, traits, whole, presence), looks)


def exported(
    network: nn.Module, prepare: Prepare, cases: list[Case]
) -> tuple[bytes, list[Array], Looks]:
    """The graph for whole pictures, with the cases as it sees them, and their looks."""

    def seen(case: Case) -> tuple[Array, Array]:
        scan = case.entry.scan().imaged()
        return prepare.pixels(scan), look_of(scan)

    whole, looks = zip(*each_case(seen, cases), strict=True)
    return export(network, as_input(whole[:2], prepare)), list(whole), Looks.of(looks)


def _samples(recipe: Recipe, job: Job, framing: Framing) -> tuple[Pictures | Patches, list[Sample]]:
    """To train on, and to draw the curves with."""
    dataset, split, prepare = job.dataset, job.split, framing.prepare
    if framing.tiled:
        watched = Patches(dataset, some(split.validation, 8), framing)
        return Patches(dataset, split.train, framing), _fixed(watched, _CURVE_CASES)
    stored = prepare.model_copy(update={"size": recipe.stored_size(prepare)})
    validation = Pictures.of(dataset, some(split.validation, _CURVE_CASES), prepare)
    return Pictures.of(dataset, split.train, stored), validation.samples


def traits_of(
    dataset: Dataset, cases: list[Case], framing: Framing, samples: Pictures | Patches
) -> Traits:
    labels = dataset.outlined_labels()
    present = [labels.among(case.survey.regions) for case in cases]
    without = [sum(n + 1 not in own for own in present) for n in range(len(labels.names))]
    slices = framing.first if isinstance(framing.first, Slices) else None
    # Mirroring a sagittal slice swaps front and back. One lesion in a picture may lie anywhere.
    sagittal = slices is not None and slices.plane == "sagittal"
    sided = sagittal or ((slices is not None or len(without) > 1) and is_sided(samples.columns()))
    return Traits(len(cases), without, sided, slices is not None, framing.prepare.size)


def _fixed(samples: Samples, count: int) -> list[Sample]:
    random = np.random.default_rng(0)
    return [samples.draw(index, random) for index in some(range(len(samples)), count)]
