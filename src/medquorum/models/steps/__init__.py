"""The closed set of steps that a card can chain to get from a scan to an opinion."""

from typing import Annotated

from pydantic import Field

from medquorum.models.steps.classes import Classify
from medquorum.models.steps.lungs import Lungs, Threshold
from medquorum.models.steps.pictures import Gate, Network, Prepare, Recognise, Witness
from medquorum.models.steps.refine import Refine
from medquorum.models.steps.slices import Slices
from medquorum.models.steps.sweep import SliceGate, Sweep
from medquorum.models.steps.tiles import Tiles

__all__ = [
    "Classify",
    "Gate",
    "Lungs",
    "Network",
    "Prepare",
    "Recognise",
    "Refine",
    "SliceGate",
    "Slices",
    "Step",
    "Sweep",
    "Threshold",
    "Tiles",
    "Witness",
]

Step = Annotated[
    Prepare
    | Slices
    | Recognise
    | SliceGate
    | Network
    | Tiles
    | Sweep
    | Threshold
    | Gate
    | Witness
    | Classify
    | Lungs
    | Refine,
    Field(discriminator="step"),
]
