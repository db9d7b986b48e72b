"""The closed set of steps that a card can chain to get from a scan to an opinion."""

from typing import Annotated

from pydantic import Field

from medquorum.models.steps.classes import Classify
from medquorum.models.steps.pictures import Gate, Network, Prepare, Recognise, Witness
from medquorum.models.steps.slices import Slices
from medquorum.models.steps.tiles import Tiles

__all__ = [
    "Classify",
    "Gate",
    "Network",
    "Prepare",
    "Recognise",
    "Slices",
    "Step",
    "Tiles",
    "Witness",
]

Step = Annotated[
    Prepare | Slices | Recognise | Network | Tiles | Gate | Witness | Classify,
    Field(discriminator="step"),
]
