"""Whether a model is for a scan at all. A wrong one would still get a plausible mask."""

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.base.text import counted, listed
from medquorum.datasets.sheets import plain
from medquorum.models.card import Card
from medquorum.scans.intensities import HOUNSFIELD, modality_code
from medquorum.scans.scan import Scan

_LEAST_WIDTH_MM = 40


def check_suits(card: Card, scan: Scan, model: str) -> None:
    if mismatch := _mismatch(card, scan):
        has, wants = mismatch
        raise MedquorumError(
            f"{scan.source or 'The scan'} is {has}, but the model {model} is for {wants}."
        )


def _mismatch(card: Card, scan: Scan) -> tuple[str, str] | None:
    slices, modality = card.slices, modality_code(card.modality)
    if modality and scan.modality and modality != scan.modality:
        return scan.modality, f"{modality}. Use a model for {scan.modality}"
    if scan.is_volume and not slices:
        return f"a {scan.modality or '3D'} volume", "pictures. Use a model for volumes"
    if slices is None:
        return None
    if not scan.is_volume:
        values = "in Hounsfield units" if card.units == HOUNSFIELD else "with their geometry"
        return "a picture", f"volumes {values}. Give the DICOM series or a volume file"
    if card.units and card.units != scan.units:
        told = "" if scan.modality else " or, if these are CT values, say --modality CT"
        return f"not known to be in {card.units}", (
            f"{card.units}, in which air is near -1000. Give the original series{told}"
        )
    if scan.units and not card.units and modality != scan.modality:
        return f"CT in {scan.units}", "other volumes. Use a model for CT"
    if card.of_lungs and min(np.multiply(*scan.grid.upright_sizes())[1:]) < _LEAST_WIDTH_MM:
        return "a scout view or a thin upright slab", "cross-sections. Give the axial series"
    own, count = scan.sequences, scan.pixels.shape[3]
    named = own and card.sequences and not any(map(str.isdigit, (*own, *card.sequences)))
    if count != slices.sequences or (named and [*map(plain, own)] != [*map(plain, card.sequences)]):
        wanted = listed(card.sequences) or counted(slices.sequences, "sequence")
        return listed(own) or counted(count, "sequence"), (
            f"{wanted}. Put them in one folder as NAME_SEQUENCE.nii.gz"
        )
    return None
