import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.options import Choices
from medquorum.datasets.phantoms import Scanner, phantom
from medquorum.models import archive
from medquorum.models.card import Card
from medquorum.models.steps import Gate, Network, Prepare

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real images are not in ../shared")

COMMAND = [sys.executable, "-m", "medquorum"]


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    kept = {name: value for name, value in os.environ.items() if name != "CI"}
    return subprocess.run(command, capture_output=True, text=True, env=kept | environment)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def case(seed, lesion=True):
    return phantom(np.random.default_rng([7, seed]), Scanner(), lesion)


def dark_box(shape=(96, 128), box=np.s_[24:72, 32:64]):
    pixels = np.full(shape, 220, np.uint8)
    pixels[box] = 10
    return pixels


def graph(body, outputs="float[N,1,H,W] outline"):
    header = '<ir_version: 8, opset_import: ["" : 18]>'
    return onnx.parser.parse_model(f"{header} g (float[N,1,H,W] x) => ({outputs}) {{ {body} }}")


def darkness(level=0.5, presence=None):
    """A network that outlines whatever is darker than `level`, with a fixed presence."""
    body = f"""
        level = Constant <value = float {{{float(level)}}}> ()
        gain = Constant <value = float {{50.0}}> ()
        below = Sub(level, x)
        logits = Mul(below, gain)
        outline = Sigmoid(logits)
    """
    if presence is None:
        return graph(body)
    body += f"""
        pooled = GlobalMaxPool(outline)
        flat = Flatten(pooled)
        zeros = Sub(flat, flat)
        odds = Constant <value = float {{{float(presence)}}}> ()
        presence = Add(zeros, odds)
    """
    return graph(body, "float[N,1,H,W] outline, float[N,1] presence")


def write_model(path, network=None, *, say=None, size=64, **fields):
    """Sign a hand-built network with this home's key."""
    steps = [Prepare(size=size, channels=1), Network(graph="network.onnx")]
    steps += [] if say is None else [Gate(threshold=[0], say=[say])]
    card = Card(**{"task": "segment", "labels": ["lesion"], "steps": steps} | fields)
    parts = {
        "card.json": card.model_dump_json().encode(),
        "network.onnx": (darkness() if network is None else network).SerializeToString(),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(archive.pack(parts))
    return path


def dice(one, other):
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


def drawn(folder, **options):
    """The labels of a folder's first case, as training gets them."""
    dataset = open_dataset(folder, choices=Choices.of(options))
    assert dataset.cases, dataset.problems
    return dataset.load(dataset.cases[0])[1].labels


def kinds(inspection, effect=None):
    return [problem.kind for problem in inspection.problems if effect in (None, problem.effect)]


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"{missing} is not installed")
