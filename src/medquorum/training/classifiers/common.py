"""What the classifying recipes share: settings, input, calibration."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from medquorum.base.errors import MedquorumError
from medquorum.base.text import counted, some
from medquorum.datasets.dataset import Case, each_case
from medquorum.metrics.classes import lead_at
from medquorum.models.looks import Looks, look_of
from medquorum.models.model import GRAPH
from medquorum.models.steps import Classify, Prepare
from medquorum.models.steps.classes import softmax
from medquorum.scans.grid import Array
from medquorum.training.job import Job


def prepare_for(cases: Sequence[Case], size: int, *, usual: int, least: int, step: int) -> Prepare:
    """`size` if it is given, or else `usual`, or less for small pictures: 1.7 times their own."""
    if size and not least <= size <= 1024:
        raise MedquorumError(f"--set size must be from {least} to 1024, not {size}.")
    own = 1.7 * np.median([max(case.survey.shape) for case in cases])
    side = size or int(np.clip(own, least, usual))
    return Prepare(size=side // step * step, channels=3, mean=0.45, std=0.225)


def looks_of(cases: Sequence[Case]) -> Looks:
    return Looks.of(list(each_case(lambda c: look_of(c.entry.scan().imaged()), some(cases, 400))))


def calibrated(
    job: Job, scores: Array, truth: Array, *, most: float = 100, balanced: bool = True
) -> Classify:
    """The step for scores that held-out cases got. With no such cases, they count as log-odds.

    Scores that are not `balanced` lean to the commoner classes already.
    """
    dataset = job.dataset
    counts = np.bincount(dataset.class_numbers(job.split.train), minlength=len(dataset.classes))
    priors = (counts + 1) / (counts + 1).sum()
    # The classifier's own decision stands if it is not balanced, as the search ranked it by that.
    priors = priors if balanced else np.full(len(priors), 1 / len(priors))
    sharpness = 1.0
    if len(set(truth.tolist())) > 1:
        sizes = np.bincount(truth)[truth]
        # Platt's softened targets keep a few well-parted cases from claiming certainty.
        targets = np.eye(len(priors))[truth] * sizes[:, None] + 1
        targets /= (targets.sum(axis=1) * (sizes if balanced else 1))[:, None]
        found = minimize_scalar(
            lambda power: -(targets * np.log(softmax(scores * np.exp(power)))).sum(),
            bounds=(np.log(most) - 7, np.log(most)),
        )
        sharpness = round(float(np.exp(found.x)), 4)

    cutoffs = priors.copy()
    if job.sensitivity and job.positive is not None:
        odds = scores[truth == job.positive] * sharpness
        if not len(odds):
            raise MedquorumError("--sensitivity needs validation cases of the positive class.")
        if len(odds) * (1 - job.sensitivity) < 3:
            job.progress.say(
                f"The threshold rests on {counted(len(odds), 'positive case')}, too few to promise "
                "that sensitivity. See what the test cases reach."
            )
        cutoffs[job.positive] *= np.exp(lead_at(odds, job.positive, job.sensitivity))
    return Classify(
        graph=GRAPH,
        sharpness=sharpness,
        priors=priors.tolist(),
        cutoffs=(cutoffs / cutoffs.sum()).tolist(),
    )
