"""Classifying a whole slide tile by tile."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.files import replacing
from medquorum.base.machine import in_parallel
from medquorum.models.steps import Prepare
from medquorum.panels.panel import Panel
from medquorum.panels.verdict import Verdict, heat_map, pooled, standing
from medquorum.scans.grid import Array
from medquorum.scans.pictures import write_png
from medquorum.scans.resizing import resized_labels
from medquorum.scans.scan import Scan
from medquorum.scans.slides import open_slide

# A slide is as positive as this share of its tissue, since a tumour need not fill it.
_WORST = 0.1


def classify_slide(
    path: Path,
    panel: Panel,
    files: list[Path],
    tile_mm: float | None,
    pixel_size: float | None,
    force: bool,
) -> Verdict:
    """Write the heat map and the GeoJSON to `files`, and return the slide's own verdict."""
    widths = [member.card.picture_mm for member in panel.members if member.card.picture_mm]
    if not tile_mm and not widths:
        raise MedquorumError(
            f"{path} cannot be cut to scale, as the model does not know how wide its training "
            "pictures were. Give that with --tile-mm."
        )
    positive = panel.positive
    size = max(s.size for m in panel.members for s in m.card.steps if isinstance(s, Prepare))
    with open_slide(path, tile_mm or float(np.median(widths)), pixel_size) as slide:
        tissue, overview = slide.survey()
        places = np.argwhere(tissue)
        if not len(places):
            raise MedquorumError(f"{path} shows no stained tissue. Check the slide.")

        def classified(place: Array) -> Verdict:
            tile = Scan.from_array(slide.tile(int(place[0]), int(place[1]), size), source=path)
            # A slide has so many tiles that their mirror images would add only time.
            return panel.classify(tile, force=True, one_view=True)

        by_member = np.empty((len(places), len(panel.members), len(panel.labels)))
        unlike = []
        for number, verdict in enumerate(in_parallel(classified, places)):
            by_member[number] = [opinion.probabilities for opinion in verdict.opinions]
            unlike += [verdict.unlike] if verdict.unlike else []
    how = unlike[0] if 2 * len(unlike) > len(places) else None
    if how and not force:
        raise MedquorumError(f"{path} is unlike the training images: {how}. To go on, use --force.")

    weights = [opinion.weight for opinion in verdict.opinions]
    shares = pooled(by_member.swapaxes(0, 1), panel.fusion, weights)
    standings = standing(shares, verdict.cutoffs)
    counted, about = np.arange(len(places)), int(standings.mean(axis=0).argmax())
    if positive:
        about = panel.labels.index(positive)
        counted = np.argsort(-standings[:, about])[: math.ceil(_WORST * len(places))]
    heat = np.full(tissue.shape, -1, np.float32)
    heat[tissue] = standings[:, about]
    write_png(files[0], heat_map(overview, resized_labels(heat, overview.shape[:2])))
    _write_geojson(files[1], places, slide.side, panel.labels, shares, standings.argmax(axis=1))
    means = zip(verdict.opinions, by_member[counted].mean(axis=0), strict=True)
    return replace(
        verdict, opinions=[replace(o, probabilities=own) for o, own in means], unlike=how
    )


def _write_geojson(
    file: Path, places: Array, side: int, labels: list[str], shares: Array, winners: Array
) -> None:
    """QuPath's form: tiles in the slide's finest pixels, with their class and measurements."""
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    with replacing(file, durable=False) as partial, partial.open("w", encoding="ascii") as stream:
        stream.write('{"type": "FeatureCollection", "features": [')
        for number, place in enumerate(places):
            ring = ((square + place[::-1]) * side).tolist()
            feature = {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring]},
                "properties": {
                    "objectType": "tile",
                    "classification": {"name": labels[winners[number]]},
                    "measurements": dict(
                        zip(labels, shares[number].round(4).tolist(), strict=True)
                    ),
                },
            }
            stream.write(("," if number else "") + "\n" + json.dumps(feature))
        stream.write("\n]}\n")
