"""`model import`: anybody's ONNX network as a signed member, once it has worked on a sample."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import PathLike
from medquorum.base.progress import SILENT, Progress
from medquorum.base.text import counted, listed, some
from medquorum.datasets.classes import positive_class
from medquorum.datasets.dataset import Case, each_case, open_dataset
from medquorum.datasets.label_map import label_key
from medquorum.datasets.labels import ONE_LABEL
from medquorum.datasets.options import Choices, Options, names_in
from medquorum.models.card import IMPORTED, Card, Run, as_name
from medquorum.models.looks import Looks, look_of
from medquorum.models.model import GRAPH, admit
from medquorum.models.steps import Classify, Network, Prepare, Step
from medquorum.models.steps.pictures import LARGEST_SIZE
from medquorum.models.wrapping import ACTIVATIONS, SCALINGS, Foreign, Preparation
from medquorum.panels.panel import Panel
from medquorum.scans.drawings.drawing import MAX_LABELS
from medquorum.workflows import cards
from medquorum.workflows.cards import Made

Numbers = str | float | Sequence[float]

_SAMPLE, _ENOUGH_FOR_LOOKS = 100, 5
_CHECK = "Check --scaling, --mean, --std, --activation and --labels, or give --force."


def import_model(
    network: PathLike,
    output: PathLike,
    *,
    sample: PathLike,
    size: str | int | None = None,
    scaling: str = "0-1",
    mean: Numbers = 0,
    std: Numbers = 1,
    activation: str | None = None,
    positive: str | None = None,
    credits: str | Sequence[str] = (),
    force: bool = False,
    progress: Progress = SILENT,
    **options: Unpack[Options],
) -> Made:
    """`labels` names the network's outputs in order, less any background.

    `sample` is a picture or a folder. Where it has labels, the network is scored on them.
    """
    output, source = Path(output), Path(network)
    cards.check_output(output)
    foreign = Foreign(source)
    labels = _labels(foreign, source, names_in(options.get("labels")))
    activation = activation or foreign.activation(len(labels))
    for option, value, known in (
        ("scaling", scaling, SCALINGS),
        ("activation", activation, ACTIVATIONS),
    ):
        if value not in known:
            raise MedquorumError(f"For {source}, give --{option} as one of: {listed(known)}.")
    shape = _shape(foreign, source, size)
    preparation = Preparation(
        scaling, _numbers(mean, "mean", foreign), _numbers(std, "std", foreign)
    )
    graphs = {GRAPH: foreign.wrapped(shape, preparation, str(activation), len(labels))}

    even = [1 / len(labels)] * len(labels)
    last: Step = (
        Network(
            graph=GRAPH, second_view="shift" if len(labels) > 1 else "mirror", average_views=False
        )
        if foreign.task == "segment"
        else Classify(graph=GRAPH, sharpness=1, priors=even, cutoffs=even)
    )
    settings = {
        "scaling": scaling,
        "mean": preparation.mean,
        "std": preparation.std,
        "activation": activation,
    }
    card = Card(
        task=foreign.task,
        labels=labels,
        steps=[Prepare.model_validate({"size": max(shape), "channels": foreign.channels}), last],
        run=Run(
            recipe=IMPORTED, steps=0, batch=0, settings={k: str(v) for k, v in settings.items()}
        ),
        **cards.inherited([], [credits] if isinstance(credits, str) else credits),
    )
    # Its first run is in a child process, like any stranger's.
    admit(cards.signed(card, graphs), source)

    choices = replace(Choices.of(options), labels=()).for_model(foreign.task, labels, ())
    dataset = open_dataset(Path(sample), (), choices, progress)
    cases = some(dataset.cases, _SAMPLE)
    if not cases:
        why = dataset.problems[0].message if dataset.problems else ""
        raise MedquorumError(f"{sample} holds no picture to check the network on. {why}")
    if dataset.classes and foreign.task == "classify":
        dataset = dataset.for_labels(labels)
        about = dataset.positive(positive)
        card = card.model_copy(update={"positive": None if about is None else labels[about]})
    elif positive:
        about = positive_class(labels, positive, [])
        card = card.model_copy(update={"positive": labels[about or 0]})
    model = cards.unsigned(card, graphs)
    scored = dataset.task == foreign.task
    fault = _fault(model, cases)
    scores = cards.held_out(model, dataset, cases, progress, known=False) if scored else None
    if (fault := fault or (scores.fault() if scores else None)) and not force:
        raise MedquorumError(f"On {sample}, {source} {fault}. {_CHECK}")
    if not scored:
        progress.say(
            f"It ran on {counted(len(cases), 'picture')}. They have no labels, so look at its "
            "answers before you share it."
        )
    looks = list(each_case(lambda case: look_of(case.entry.scan().imaged()), cases))
    card = card.model_copy(
        update={
            "modality": cards.modality_of(dataset),
            "held_out": scores,
            "looks": Looks.of(looks) if len(looks) >= _ENOUGH_FOR_LOOKS else None,
        }
    )
    return Made(
        output, cards.write_model(output, card, graphs, progress, None), card, dataset.left_out
    )


def _labels(foreign: Foreign, source: Path, given: Sequence[str]) -> list[str]:
    outlines, count = foreign.task == "segment", foreign.outputs
    labels = [as_name(name) for name in given]
    if outlines:
        labels = [name for name in labels if label_key(name) != "background"] or [ONE_LABEL]
    fitting = (None, len(labels), len(labels) + 1 if outlines else 1 if len(labels) == 2 else None)
    distinct = len(set(map(label_key, labels))) == len(labels) and all(labels)
    if count not in fitting or not distinct or not 2 - outlines <= len(labels) <= MAX_LABELS:
        raise MedquorumError(
            f"{source} has {counted(count, 'output channel') if count else 'several outputs'}. "
            "Name them in order with --labels, each once, and without a background."
        )
    return labels


def _shape(foreign: Foreign, source: Path, size: str | int | None) -> list[int]:
    given = re.fullmatch(r"\s*(\d{1,5})(?:\s*[x×X,]\s*(\d{1,5}))?\s*", str(size))
    shape = [int(given[1]), int(given[2] or given[1])] if given else foreign.shape
    if (size and not given) or not all(16 <= side <= LARGEST_SIZE for side in shape):
        raise MedquorumError(
            f"Give the size that {source} was trained at, from 16 to {LARGEST_SIZE}: "
            "--size 256, or rows and columns as --size 384x512."
        )
    if any(fixed not in (0, side) for fixed, side in zip(foreign.shape, shape, strict=True)):
        raise MedquorumError(f"{source} takes only {foreign.shape}. Leave out --size.")
    return shape


def _numbers(given: Numbers, option: str, foreign: Foreign) -> list[float]:
    try:
        numbers = np.array(given.split(",") if isinstance(given, str) else given, float).ravel()
    except ValueError:
        numbers = np.array([])
    valid = np.isfinite(numbers).all() and (option != "std" or (numbers > 0).all())
    if len(numbers) not in (1, foreign.channels) or not valid:
        raise MedquorumError(
            f"--{option} takes one number such as 0.5, or one for each of the network's "
            f"{counted(foreign.channels, 'channel')} with commas between, not {given!r}."
        )
    return list(numbers.tolist())


def _fault(model: Panel, cases: Sequence[Case]) -> str | None:
    """What shows, even with no labels, that the input or the output was misunderstood."""

    def answered(case: Case) -> float:
        scan = case.entry.scan()
        if model.task == "classify":
            return float(model.classify(scan).shares[0])
        return float((model.outline(scan).mask.labels > 0).mean())

    answers = np.array(list(each_case(answered, cases)))
    if model.task == "classify":
        return (
            "gives every picture the same answer"
            if len(cases) > 1 and np.ptp(answers) < 1e-6
            else None
        )
    if answers.min() > 0.9:
        return "outlines nearly all of every picture"
    return None if answers.any() else "outlines nothing in any picture"
