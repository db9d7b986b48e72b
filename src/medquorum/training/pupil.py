"""The default network as a panel's pupil: it learns the outlines, and how sure the gate was."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch

from medquorum.base.machine import in_parallel
from medquorum.base.text import some
from medquorum.datasets.dataset import Case
from medquorum.models.model import GRAPH
from medquorum.models.runtime import Graph
from medquorum.models.steps import Gate, Network, Recognise, Step
from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized
from medquorum.scans.scan import Scan
from medquorum.training.augment import beside, reframed, restyled
from medquorum.training.export import presence_of
from medquorum.training.framing import Framing
from medquorum.training.job import Job, Trained
from medquorum.training.recipes.quick import Quick, followed
from medquorum.training.recipes.recipe import Traits
from medquorum.training.samples import Pictures, Sample, sample_of, shelved
from medquorum.training.session import Session
from medquorum.training.teaching import Answer, Taught, answer, caution_of, lead_judge, unpacked
from medquorum.training.trainer import exported, traits_of

# Log-odds travel with a sample as one flat 8-bit plane for each label.
_LEVELS_PER_ODDS, _EVEN = 6, 128
# The panel also answers on altered pictures, which show more than a folder does, such as normal
# tissue. Up to this many members, it gets one for every second step.
_SMALL_PANEL, _STEPS_A_MINUTE, _MOST_ALTERED = 4, 400, 4000


_Levels = TypeVar("_Levels", Array, torch.Tensor)


def _as_odds(levels: _Levels) -> _Levels:
    odds: _Levels = (levels - _EVEN) / _LEVELS_PER_ODDS
    return odds


class _Pupil(Quick):
    def sample(
        self,
        picture: Array,
        masks: Array,
        traits: Traits,
        fraction: float,
        random: np.random.Generator,
    ) -> Sample:
        drawn, odds = np.split(masks, 2, axis=2)
        picture, moved = super().sample(picture, drawn.copy(), traits, fraction, random)
        # What the panel said of a lesion does not hold once that is out of the frame.
        lost = drawn.any(axis=(0, 1)) & (moved.max(axis=(0, 1)) < 64)
        levels = np.where(lost, np.minimum(odds[0, 0], _EVEN), odds[0, 0])
        return picture, np.dstack([moved, np.broadcast_to(levels, moved.shape)])

    def taught(self, pictures: torch.Tensor, targets: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"taught": _as_odds(255 * targets.chunk(2, dim=1)[1][..., 0, 0])}

    def judged(
        self, outputs: dict[str, torch.Tensor], targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return super().judged(outputs, targets.chunk(2, dim=1)[0])


def train_pupil(job: Job, dataset: Taught, framing: Framing) -> Trained:
    """For whole pictures, and a panel with a gate."""
    recipe, panel, prepare = _Pupil(), dataset.panel, framing.prepare
    session, labels = Session(recipe, job), len(panel.labels)
    stored = prepare.model_copy(update={"size": recipe.stored_size(prepare)})

    def with_odds(scan: Scan, own: Answer) -> Sample:
        picture, masks = sample_of(scan, unpacked(own.guess, scan), labels, stored)
        levels = (_EVEN + _LEVELS_PER_ODDS * np.asarray(own.odds)).clip(0, 255).astype(np.uint8)
        return picture, np.dstack([masks, np.broadcast_to(levels, masks.shape)])

    def odds_in(sample: Sample) -> Array:
        return _as_odds(sample[1][0, 0, labels:].astype(float))

    def altered(number: int) -> Sample:
        random = np.random.default_rng([job.seed, number])
        picture, masks = originals[random.integers(len(originals))]
        drawn = masks[..., :labels]
        if number % 2 and (tissue := beside(picture, drawn, random)) is not None:
            picture = tissue
        else:
            picture = restyled(reframed(picture, drawn, stored.size, False, random)[0], random)
        scan = Scan.from_array(picture.astype(np.uint8))
        return with_odds(scan, answer(panel, scan, force=True))

    def samples(cases: Sequence[Case]) -> list[Sample]:
        return shelved(
            in_parallel(lambda c: with_odds(c.entry.scan(), dataset.answers[c.name]), cases)
        )

    cases = job.split.train
    originals = samples(cases)
    planned = job.steps or _STEPS_A_MINUTE * (job.minutes or recipe.minutes)
    count = int(min(planned / 2 * min(1, _SMALL_PANEL / len(panel.members)), _MOST_ALTERED))
    extra = job.progress.over("Asking the panel again", in_parallel(altered, range(count)), count)
    train = Pictures([*originals, *shelved(extra)], labels)
    traits = traits_of(dataset, cases, framing, Pictures(originals, labels))
    passes = job.passes(framing.passes)
    network = session.run(prepare.channels, prepare, traits, train, [], passes)
    graph, _, looks = exported(network, prepare, some(cases, 200))

    judge = lead_judge(panel)
    assert judge
    says = [max(each.say) for member in panel.members if (each := member.card.step(Gate))]
    gate = Gate(threshold=[0] * labels, say=[min(1, sum(says))] * labels, caution=caution_of(judge))
    close = sorted(train.samples, key=lambda sample: np.abs(odds_in(sample)).min())[:120]
    pictures = [resized(picture, (prepare.size,) * 2) for picture, _ in close]
    own = presence_of(Graph(graph, job.hardware.threads), prepare, pictures)
    steps: list[Step] = [
        prepare,
        *filter(None, [judge.card.step(Recognise)]),
        Network(graph=GRAPH, second_view=traits.second_view),
        followed(gate, own, np.array([odds_in(sample) for sample in close])),
    ]
    return session.trained(graph, steps, looks)
