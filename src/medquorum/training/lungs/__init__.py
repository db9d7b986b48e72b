"""The recipes for lungs in CT. Each gives a right and a left lung, however its masks were drawn."""

from medquorum.training.lungs.baseline import PlainThreshold
from medquorum.training.lungs.default import FastLungs
from medquorum.training.lungs.paper import MaskRCNNParzen

LUNG_RECIPES: dict[str, FastLungs | MaskRCNNParzen | PlainThreshold] = {
    "lungs": FastLungs(),
    "maskrcnn-parzen": MaskRCNNParzen(),
    "threshold": PlainThreshold(),
}
