"""From a split dataset to a network that outlines, and the steps that run it."""

import numpy as np

from medquorum.base.text import some
from medquorum.datasets.dataset import Case, Dataset, each_case
from medquorum.models.looks import Looks, look_of
from medquorum.models.runtime import Graph
from medquorum.models.steps import Slices, Step, Tiles
from medquorum.scans.grid import Array
from medquorum.training.export import as_input, export
from medquorum.training.framing import Framing, choose_framing, framing_of
from medquorum.training.job import GRAPH, Job, Trained
from medquorum.training.patches import Patches
from medquorum.training.recipes.recipe import Recipe, Traits
from medquorum.training.samples import Pictures, Sample, Samples, is_sided
from medquorum.training.session import Session

# Curves need no more cases than this, and each one costs training time.
_CURVE_CASES = 64


def train_outlines(recipe: Recipe, job: Job) -> Trained:
    dataset, split, parent = job.dataset, job.split, job.parent
    session = Session(recipe, job)
    framing = (
        framing_of(recipe, parent.card) if parent else choose_framing(recipe, dataset, split.train)
    )
    prepare = framing.prepare
    if framing.tiled:
        job.progress.say(framing.in_words())
    train, validation = _samples(recipe, job, framing)
    traits = _traits(dataset, split.train, framing, train)

    def seen(case: Case) -> tuple[Array, Array]:
        scan = case.entry.scan().imaged()
        return prepare.pixels(scan), look_of(scan)

    shown = [] if traits.slices else list(each_case(seen, some(split.train, 600)))
    whole = [pixels for pixels, _ in shown]
    passes = sum(map(framing.passes, split.test))
    network = session.run(framing.first.channels, prepare, traits, train, validation, passes)
    examples = [pixels for pixels, _ in _fixed(train, 2)] if framing.tiled else some(whole, 200)
    pictures = as_input(examples, prepare)
    graph = export(network, pictures[:2])

    def presence() -> Array:
        run = Graph(graph, job.hardware.threads)
        return np.concatenate([run(picture[None])["presence"] for picture in pictures])

    chain: list[Step] = [framing.first]
    if framing.tiled:
        scaling = prepare.model_dump(include={"size", "mean", "std"})
        chain.append(Tiles(graph=GRAPH, second_view=traits.second_view, **scaling))
    else:
        chain += recipe.later_steps(GRAPH, traits, whole, presence)
    return session.trained(graph, chain, Looks.of([look for _, look in shown]) if shown else None)


def _samples(recipe: Recipe, job: Job, framing: Framing) -> tuple[Pictures | Patches, list[Sample]]:
    """To train on, and to draw the curves with."""
    dataset, split, prepare = job.dataset, job.split, framing.prepare
    if framing.tiled:
        watched = Patches(dataset, some(split.validation, 8), framing)
        return Patches(dataset, split.train, framing), _fixed(watched, _CURVE_CASES)
    stored = prepare.model_copy(update={"size": recipe.stored_size(prepare)})
    validation = Pictures(dataset, some(split.validation, _CURVE_CASES), prepare)
    return Pictures(dataset, split.train, stored), validation.samples


def _traits(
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
