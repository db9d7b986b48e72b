"""What a BUSI model refuses, and whether marks on a picture change its answer."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import medquorum
from benchmarks.study import Study
from medquorum.base.machine import in_parallel
from medquorum.datasets.catalogue import catalogue
from medquorum.metrics.overlap import overlap_scores
from medquorum.models.looks import unlike


def guard(study: Study) -> dict[str, object]:
    """The summary is of the training images and not of the weights, so one step makes it."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "busi.mqm")
        card = medquorum.train(
            study.folder("busi0"), model, split=study.split("busi0"), steps=1
        ).card

    def refused(folder: Path, grey: bool = False) -> str:
        def verdict(entry) -> bool:
            scan = entry.scan()
            return bool(
                unlike(medquorum.Scan.from_array(scan.as_8bit(1)) if grey else scan, [card.looks])
            )

        verdicts = list(in_parallel(verdict, catalogue(folder).entries))
        return f"{sum(verdicts)} of {len(verdicts)}"

    histology = sorted((study.root / "histology").iterdir())
    return {
        **{
            folder.name: refused(folder)
            for folder in (study.folder("breast"), study.folder("logiq5"))
        },
        **{folder.name: refused(folder) for folder in histology},
        **{f"{folder.name}, made grey": refused(folder, grey=True) for folder in histology},
    }


def marks(study: Study) -> dict[str, object]:
    """The first fold's test cases, with text and calipers drawn by other code than training's."""
    panel, sides = medquorum.load(study.model("busi0")), study.sides("busi0")
    changed, overlaps = [], []
    for number, case in enumerate(c for c in study.busi if sides[c.name] == "test"):
        pixels = case.entry.scan().as_8bit(1)[..., 0]
        plain, marked = (
            panel.predict(each, force=True).mask.labels > 0
            for each in (pixels, _marked(pixels, np.random.default_rng(number)))
        )
        changed.append(plain.any() != marked.any())
        if plain.any() and marked.any():
            overlaps.append(overlap_scores(plain, marked)["dice"])
    return {
        "lesion or none changed": f"{sum(changed)} of {len(changed)}",
        "median Dice between outlines": round(float(np.median(overlaps)), 3),
        "mean": round(float(np.mean(overlaps)), 3),
    }


def _marked(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    draw.text((10, image.height - 30), "LEFT 2:00 3CM FN", fill=255)
    centre = random.uniform(0.3, 0.6, 2) * image.size
    for x, y in centre + np.array([(-25, 0), (25, 0), (0, -15), (0, 15)]):
        draw.line([x - 3, y, x + 3, y], fill=255)
        draw.line([x, y - 3, x, y + 3], fill=255)
    return np.asarray(image)
