"""The setting `refine`, as a card's last step."""

from typing import get_args

from medquorum.base.errors import MedquorumError
from medquorum.base.text import listed
from medquorum.models.steps import Refine
from medquorum.models.steps.refine import Method
from medquorum.training.lungs.stacks import WINDOW

REFINEMENTS = ("none", *get_args(Method))


def refinement(name: str) -> list[Refine]:
    method = name.lower().replace("-", "")
    if method not in REFINEMENTS:
        raise MedquorumError(f"--set refine takes one of: {listed(REFINEMENTS, 20)}.")
    return [] if method == "none" else [Refine.model_validate({"method": method, "window": WINDOW})]
