"""Modalities, and stored values as real units."""

import re

import numpy as np

from medquorum.scans.grid import Array

HOUNSFIELD = "HU"
AIR = -1024

_MODALITIES = {
    "US": r"us|ivus|ultrasound|ultrasonography|sonography",
    "CT": r"ct|computed ?tomography",
    "MR": r"mri?|magnetic ?resonance( ?imaging)?",
    "PT": r"pe?t",
    "NM": r"nm|spect",
    "DX": r"dx|cr|x[ -]?ray|radiograph[sy]?",
    "MG": r"mg|mammo(gram|graphy)?",
    "XA": r"xa",
    "SM": r"sm|gm|histology|histopathology|microscopy",
}


def modality_code(name: str | None) -> str | None:
    """DICOM's code for a modality, however it is spelt. None for one that says nothing definite."""
    text = (name or "").strip().lower()
    return next((code for code, known in _MODALITIES.items() if re.fullmatch(known, text)), None)


def rescaled(stored: Array, slope: float, intercept: float) -> Array:
    """Whole numbers stay 16 bits wide where they fit, which halves a CT's memory."""
    if (slope, intercept) == (1, 0):
        return stored
    if stored.dtype.kind in "iu" and slope == 1 and float(intercept).is_integer():
        low, high = int(stored.min()) + intercept, int(stored.max()) + intercept
        if min(low, intercept) >= -(2**15) and max(high, intercept) < 2**15:
            return np.asarray(stored.astype(np.int16) + np.int16(intercept))
    return np.asarray(stored.astype(np.float32) * np.float32(slope) + np.float32(intercept))


def sampled(volume: Array, most: int = 200_000) -> Array:
    """An even sample of a volume's values."""
    long_axes = max(1, sum(side > 1 for side in volume.shape))
    step = max(1, round((volume.size / most) ** (1 / long_axes)))
    return volume[::step, ::step, ::step].ravel()


def looks_hounsfield(volume: Array) -> bool:
    """Volume files state no units, but only CT has both air near -1000 and tissue near 0."""
    values = sampled(volume)
    values = values[values > -1200]
    air, gap, tissue = np.histogram(values, [-1100, -700, -200, 200])[0]
    enough = air > 0.002 * values.size and tissue > 0.02 * values.size
    return bool(enough and gap < air + tissue and np.count_nonzero(values > 0))


def could_be_hounsfield(volume: Array) -> bool:
    """For a scan that is said to be CT: fat is below 0, unlike stored or 8-bit values."""
    values = sampled(volume)
    return bool(values.min() < -20)
