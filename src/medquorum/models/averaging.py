"""One model from the mean of several that were trained from the same weights."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from medquorum.base.errors import MedquorumError
from medquorum.models.card import Card
from medquorum.models.model import Weighted
from medquorum.models.steps import Classify, Gate, Prepare, Slices, Step, Tiles
from medquorum.scans.grid import Array

_GATE_WEIGHTS = "network.presence."


def averaged(members: Sequence[Weighted]) -> tuple[bytes, list[Step]]:
    """The graph and the steps. Members count by their training cases, as in FedAvg."""
    first = members[0]
    for member in members[1:]:
        if member.origin != first.origin:
            raise MedquorumError(
                f"{member.path} and {first.path} share no starting point, so their weights mean "
                "different things. Train both --from one model, or merge with --images."
            )
    graphs = [onnx.load_model_from_string(member.graph) for member in members]
    weights = [{each.name: each for each in graph.graph.initializer} for graph in graphs]
    layouts = [
        (_framing(member.card), {name: (list(t.dims), t.data_type) for name, t in own.items()})
        for member, own in zip(members, weights, strict=True)
    ]
    for member, layout in zip(members, layouts, strict=True):
        if layout != layouts[0] or member.graphs != 1:
            raise MedquorumError(
                f"{member.path} does not hold one network of the same kind, input and labels as "
                f"{first.path}. Merge with --images."
            )

    counts = [member.card.trained_on for member in members]
    shares = np.array([max(c.cases, 1) if c and all(counts) else 1 for c in counts], float)
    says = np.array([max(gate.say) if (gate := m.card.step(Gate)) else 0 for m in members])
    for name, tensor in weights[0].items():
        values = np.array([numpy_helper.to_array(own[name]) for own in weights])
        if values.dtype.kind == "f":
            # A site that knows no normal scans has learnt that there is always a lesion.
            own = shares * says if name.startswith(_GATE_WEIGHTS) and says.any() else shares
            mean = np.average(values.astype(np.float32), axis=0, weights=own)
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(mean, values.dtype), name))

    steps = members[int(says.argmax())].card.steps
    calibrations = [step for member in members if (step := member.card.step(Classify))]
    if says.any():
        gates = [gate for member in members if (gate := member.card.step(Gate))]
        threshold = np.average([g.threshold for g in gates], 0, [max(g.say) + 1e-9 for g in gates])
        moved = {"threshold": threshold.round(2).tolist()}
        steps = [s.model_copy(update=moved) if isinstance(s, Gate) else s for s in steps]
    steps = [_mean(calibrations, shares) if isinstance(s, Classify) else s for s in steps]
    return bytes(graphs[0].SerializeToString()), steps


def _framing(card: Card) -> list[object]:
    tiles = card.step(Tiles)
    return [card.labels, card.step(Prepare), card.step(Slices), tiles and tiles.size]


def _mean(steps: Sequence[Classify], shares: Array) -> Classify:
    fields = {
        name: np.average([getattr(step, name) for step in steps], axis=0, weights=shares).tolist()
        for name in ("sharpness", "priors", "cutoffs")
    }
    return steps[0].model_copy(update=fields)
