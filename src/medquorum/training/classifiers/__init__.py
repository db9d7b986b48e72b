"""The recipes that classify. Adding one takes a line here."""

from medquorum.training.classifiers.end_to_end import EndToEnd
from medquorum.training.classifiers.probe import Probe
from medquorum.training.classifiers.search import Search

CLASSIFIERS: dict[str, Probe | Search | EndToEnd] = {
    "quick": Probe(),
    "search": Search(),
    "mvit-bilstm": EndToEnd("mvit-bilstm", "mvit", reader="bilstm"),
    "vgg16": EndToEnd("vgg16", "vgg16_bn", rate=1e-4),
    "resnet50": EndToEnd("resnet50", "resnet50", pretrained="resnet50.a1_in1k", rate=3e-4),
    "cnn": EndToEnd("cnn", "cnn"),
    "lstm": EndToEnd("lstm", "patches", reader="lstm"),
}
