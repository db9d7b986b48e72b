"""The child process of `vetting`: checks and runs the model file on its standard input."""

import faulthandler
import sys
from pathlib import Path

import numpy as np

from medquorum.base.errors import explain
from medquorum.models import archive, vetting
from medquorum.models.card import Card
from medquorum.models.graph_rules import GraphError, check_graph
from medquorum.models.model import Model
from medquorum.models.steps.slices import PLANES
from medquorum.models.steps.sweep import LARGEST_PLANE, SliceGate, Sweep
from medquorum.scans.grid import Grid
from medquorum.scans.intensities import modality_code
from medquorum.scans.scan import Scan


def main() -> None:
    # Ends this process even if the parent that watches it was killed.
    faulthandler.dump_traceback_later(vetting.MAX_SECONDS + 5, exit=True)
    source = Path("model")
    contents = archive.unpack(sys.stdin.buffer.read(), source)
    try:
        for name, part in contents.parts.items():
            if name != archive.CARD:
                check_graph(part)
        model = Model(contents, source, threads=1)
        noise = _noise_for(model.card)
        model.opinion(noise)
        # A gate could keep the noise from the graphs behind it.
        steps = [step for step in model.card.steps if not isinstance(step, SliceGate)]
        if steps != model.card.steps:
            model.card = model.card.model_copy(update={"steps": steps})
            model.opinion(noise)
    except Exception as error:
        reason = explain(error)[:300]
        reason = reason if isinstance(error, GraphError) else f"its trial run failed ({reason})"
        sys.stdout.buffer.write(reason.encode("unicode_escape"))
        sys.exit(vetting.REFUSED)


def _noise_for(card: Card) -> Scan:
    random = np.random.default_rng(0)
    if card.slices is None:
        return Scan.from_array(random.integers(256, size=(256, 256, 3), dtype=np.uint8))
    shape = [24] * 3
    if card.of_lungs or any(isinstance(step, Sweep) for step in card.steps):
        shape = [2 if plane == card.slices.plane else LARGEST_PLANE for plane in PLANES]
    voxels = random.integers(-1000, 1000, (*shape, card.slices.sequences), dtype=np.int16)
    return Scan(
        voxels,
        Grid(voxels.shape[:3], (card.slices.spacing,) * 3),
        units=card.units,
        modality=modality_code(card.modality),
    )


if __name__ == "__main__":
    main()
