"""The two default recipes, such that the cases reach the model only through `Descent`.

Nothing else may be measured on them: not their colour, their size or their features' spread.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from medquorum.base.errors import MedquorumError
from medquorum.models.model import GRAPH
from medquorum.models.steps import Classify, Gate, Network, Prepare, Recognise, Step, Tiles
from medquorum.training.classifiers import probe
from medquorum.training.classifiers.common import prepare_for
from medquorum.training.export import export
from medquorum.training.hardware import tuned
from medquorum.training.job import Job, Trained
from medquorum.training.networks.pyramid import Pyramid
from medquorum.training.privacy.budget import PrivacyBudget
from medquorum.training.privacy.descent import Descent, entropy
from medquorum.training.privacy.warm_up import warm_up
from medquorum.training.recipes.quick import Quick, gate_for
from medquorum.training.recipes.recipe import Traits
from medquorum.training.samples import Pictures, as_tensors
from medquorum.training.session import Session

# From an encoder alone, and from a model that already does the job.
_OUTLINE_RATES, _CLASS_RATES = (1e-2, 2e-3), (2e-3, 3e-4)
_FEATURES, _GATE_SHARE = 3072, 0.03

_Encoded = tuple[list[torch.Tensor], dict[str, torch.Tensor], torch.Tensor]


def private_outlines(budget: PrivacyBudget, job: Job) -> Trained:
    recipe, parent, dataset = Quick(), job.parent, job.dataset
    cases, labels = job.split.train + job.split.validation, len(dataset.outlined_labels().names)
    if cases[0].survey.is_volume or (parent and parent.card.step(Tiles)):
        raise MedquorumError("--epsilon trains on whole pictures, and not on volumes or tiles.")
    session, descent = Session(recipe, job), Descent(job, cases, budget)
    prepare = (parent and parent.card.step(Prepare)) or recipe.prepare(colour=True)
    stored = prepare.model_copy(update={"size": recipe.stored_size(prepare)})
    samples = Pictures.of(dataset, cases, stored).samples
    # With several labels, one may keep to a side.
    traits = Traits(0, [0] * labels, labels > 1, False, prepare.size)
    drawn = (dataset.outlined_labels().among(case.survey.regions) for case in cases)
    lacking = np.array([[n + 1 not in own for n in range(labels)] for own in drawn], int)
    counts = descent.counts(lacking, 2)
    without = counts[:, 1] * (counts[:, 1] > 5 + 3 * labels * descent.count_noise)
    judges, gate = without.any(), parent and parent.card.step(Gate)
    if gate and not judges:
        recipe = Quick(parent)
    elif not judges:
        job.progress.say(
            "At this epsilon, too few cases lack an outline for the model to learn that, so it "
            "will outline something in every scan. Start --from a model that knows normal scans."
        )

    @torch.no_grad()
    def encoded(places: list[int]) -> _Encoded:
        torch.set_num_threads(1)
        random = np.random.default_rng(int(entropy(1)[0] * 2**52))
        batch = [recipe.sample(*samples[place], traits, 1, random) for place in places]
        pictures, targets = as_tensors(batch, prepare, job.hardware.device)
        return network.levels(pictures), recipe.taught(pictures, targets), targets

    def loss(batch: _Encoded) -> torch.Tensor:
        levels, taught, targets = batch
        outputs = network.decoded(levels) | taught
        # The gate's large inputs would otherwise take up all of a clipped gradient.
        outputs["presence"] = torch.lerp(
            outputs["presence"].detach(), outputs["presence"], _GATE_SHARE
        )
        own = [
            {name: each[n : n + 1] for name, each in outputs.items()} for n in range(len(targets))
        ]
        losses = (recipe.judged(*pair)[0] for pair in zip(own, targets.split(1), strict=True))
        return torch.stack(list(losses)).sum()

    with tuned(job.hardware, job.seed):
        network = cast(Pyramid, session.network(prepare.channels, labels))
        network.to(job.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        network.encoder.requires_grad_(False)
        if not parent:
            job.progress.update("Warming up", 0)
            warm_up(recipe, network, prepare, labels)
        with _folded(network.eval()):
            # The noise grows with the number of weights, so only these 3,000 are trained.
            narrowing = [network.get_submodule(f"merge.{level}.1") for level in (1, 2)]
            network.requires_grad_(False)
            for layer in (
                *narrowing,
                network.outline,
                network.coarse,
                *[network.presence] * bool(judges),
            ):
                layer.requires_grad_()
            descent.run(network, encoded, loss, _OUTLINE_RATES[bool(parent)])
    graph = export(network, _noise(prepare))

    steps: list[Step] = [prepare, Network(graph=GRAPH, second_view=traits.second_view)]
    if judges:
        steps.append(gate_for(counts.sum(axis=1).max(), without, caution=0))
    elif parent and gate:
        steps += filter(None, [parent.card.step(Recognise), gate])
    run = job.run(
        recipe=recipe.name,
        steps=descent.steps,
        batch=0,
        encoder=recipe.encoder.name,
        encoder_sha256=session.encoder_hash,
    ).model_copy(update={"seed": None})
    looks = parent.card.looks if parent else None
    return Trained(
        {GRAPH: graph}, steps, looks, run, [recipe.encoder.credit], privacy=descent.privacy
    )


def private_classes(recipe: probe.Probe, budget: PrivacyBudget, job: Job) -> Trained:
    start, dataset, cases = probe.Start.of(job), job.dataset, job.split.train + job.split.validation
    truth, count = dataset.class_numbers(cases), len(dataset.classes)
    descent = Descent(job, cases, budget)
    counts = descent.counts(truth[:, None], count)[0]
    priors = counts / counts.sum()
    size = recipe.size or probe.USUAL
    prepare = start.prepare or prepare_for(
        cases, size, usual=size, least=6 * probe.PATCH, step=probe.PATCH
    )
    head = start.head or probe.Head.blank(np.zeros(_FEATURES), np.ones(_FEATURES), count)
    earlier = job.parent and job.parent.card.step(Classify)
    sharpness = earlier.sharpness if earlier else probe.SHARPNESS

    with tuned(job.hardware, job.seed):
        body = start.body(job, prepare.size)
        features = start.features(job, cases, body, prepare, views=1)
        standard = torch.tensor(head.standard(features), dtype=torch.float32)
        before = torch.tensor(head.scores(features) * sharpness + np.log(priors))
        change = nn.Linear(_FEATURES, count, bias=False)
        nn.init.zeros_(change.weight)

        def loss(places: list[int]) -> torch.Tensor:
            odds = before[places] + change(standard[places])
            return nn.functional.cross_entropy(odds, torch.tensor(truth[places]), reduction="sum")

        descent.run(change, lambda places: places, loss, _CLASS_RATES[bool(job.parent)])
        head = replace(head, weight=head.weight + change.weight.detach().numpy() / sharpness)
        graph = export(probe.Probed(body, head), _noise(prepare))
    step = Classify(
        graph=GRAPH, sharpness=sharpness, priors=priors.tolist(), cutoffs=priors.tolist()
    )
    run = start.run(job, steps=descent.steps, batch=0).model_copy(update={"seed": None})
    looks = job.parent.card.looks if job.parent else None
    return Trained(
        {GRAPH: graph}, [prepare, step], looks, run, [probe.ENCODER.credit], privacy=descent.privacy
    )


def _noise(prepare: Prepare) -> np.ndarray:
    shape = (2, prepare.channels, prepare.size, prepare.size)
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


@contextmanager
def _folded(network: nn.Module) -> Iterator[None]:
    """Each trained BatchNorm within its convolution, where it cannot mix the cases of a batch.

    Afterwards the network has its old layers and statistics again, so that `--from` can read it.
    """
    blocks: list[tuple[nn.Sequential, list[Any]]] = [
        (block, list(block))
        for block in network.modules()
        if isinstance(block, nn.Sequential)
        and [type(layer) for layer in block] == [nn.Conv2d, nn.BatchNorm2d, nn.ReLU]
    ]
    for block, (convolution, norm, _) in blocks:
        block[0] = fuse_conv_bn_eval(convolution, norm)
        # Opacus cannot follow a ReLU that works in place.
        block[1], block[2] = nn.Identity(), nn.ReLU()
    yield
    with torch.no_grad():
        for block, (convolution, norm, relu) in blocks:
            fused = block[0].state_dict()
            norm.weight[norm.weight.abs() < 0.01] = 0.01
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            convolution.weight.copy_(fused["weight"] / scale[:, None, None, None])
            norm.bias.copy_(fused["bias"] + scale * norm.running_mean)
            block[0], block[1], block[2] = convolution, norm, relu
