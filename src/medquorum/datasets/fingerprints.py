"""What identifies a picture after it was cropped, resized, compressed or written on."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from medquorum.scans.grid import Array
from medquorum.scans.resizing import resized
from medquorum.scans.scan import Scan, windowed

_AREA = 224 * 224
_KEYPOINTS = 250
_BLOCK = 24
_MIN_MATCHES = 8
_ALIKE_BITS = 14
_MIN_TEXTURED = 0.2
_MIN_LIKENESS = 0.3
# Patients on one scanner share its couch, its field and much anatomy.
_MIN_VOLUME_LIKENESS = 0.7


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A coarse gist and keypoints to find likely copies by, and fine detail to check them by.

    `shape` is the detail's, after the number of slices if it is of a volume.
    """

    gist: Array
    points: Array
    descriptors: Array
    shape: Array
    signs: Array

    @property
    def detail(self) -> Array:
        """-1, 0 or 1 for each pixel. It is kept as bits, since a folder's are all in memory."""
        bits = np.unpackbits(self.signs, count=2 * self.shape[-2:].prod()).view(np.int8)
        above, below = bits.reshape(2, *self.shape[-2:])
        return np.asarray(above - below, np.float32)

    @classmethod
    def of(cls, scan: Scan) -> "Fingerprint":
        slices = scan.grid.shape[:-2]
        if slices:
            scan = _spread_out(scan)
        scale = (_AREA / np.prod(scan.grid.shape)) ** 0.5
        shape = tuple(int(np.clip(round(side * scale), 32, 1024)) for side in scan.grid.shape)
        grey = resized(scan.as_8bit(1)[..., 0], shape).astype(np.float32)
        band = cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 2.5)
        # Evening out contrast spreads the keypoints over tissue, instead of letters and calipers.
        strength = cv2.blur(np.abs(band), (15, 15))
        even = np.clip(128 + 40 * band / (strength + 0.5), 0, 255).astype(np.uint8)
        finder = cv2.ORB.create(
            _KEYPOINTS, 1.2, nlevels=5, edgeThreshold=16, patchSize=25, fastThreshold=35
        )
        keypoints = finder.detect(even)
        for keypoint in keypoints:
            keypoint.angle = 0
        keypoints, descriptors = finder.compute(even, keypoints)
        coarse = resized(grey, (24, 24))
        gist = (coarse - cv2.GaussianBlur(coarse, (0, 0), 1.5)).ravel()
        return cls(
            (gist / (np.linalg.norm(gist) + 1e-6)).astype(np.float16),
            np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2),
            np.zeros((0, 32), np.uint8) if descriptors is None else descriptors,
            np.array([*slices, *shape]),
            np.packbits([band > 0, band < 0] & (strength > 0.2)),
        )

    def look(self) -> str:
        """128 bits that survive resizing and compression, and from which no picture can be made."""
        return np.packbits(_directions() @ self.gist.astype(np.float32) > 0).tobytes().hex()

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        for array in (self.gist, self.points, self.descriptors, self.shape, self.signs):
            np.save(stream, array)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Fingerprint":
        stream = io.BytesIO(data)
        return cls(*(np.load(stream) for _ in range(5)))


def resemble(prints: Sequence[Fingerprint], looks: Sequence[str]) -> list[bool]:
    """Whether each has nearly one of these looks."""
    known = np.frombuffer(bytes.fromhex("".join(looks)), np.uint64).reshape(len(looks), -1)
    own = (np.frombuffer(bytes.fromhex(each.look()), np.uint64) for each in prints)
    return [np.bitwise_count(known ^ each).sum(axis=1).min() <= _ALIKE_BITS for each in own]


@cache
def _directions() -> Array:
    """From a hash, since NumPy's random numbers may change between versions."""
    signs = np.unpackbits(np.frombuffer(hashlib.shake_128(b"looks").digest(16 * 24**2), np.uint8))
    return signs.reshape(128, 24**2) - np.float32(0.5)


def _spread_out(scan: Scan) -> Scan:
    """A volume as four slices side by side: one alone could pass for another patient's."""
    volume = scan.grid.upright.apply(scan.pixels[..., 0])
    slices = np.array([volume[int(len(volume) * depth)] for depth in (0.2, 0.4, 0.6, 0.8)])
    first, second, third, fourth = windowed(slices, *np.percentile(slices, [25, 99.5]).tolist())
    return Scan.from_array(np.block([[first, second], [third, fourth]]))


def same_picture(one: Fingerprint, other: Fingerprint) -> bool:
    volume = max(len(one.shape), len(other.shape)) == 3
    return likeness(one, other) >= (_MIN_VOLUME_LIKENESS if volume else _MIN_LIKENESS)


def likeness(one: Fingerprint, other: Fingerprint) -> float:
    """The correlation of fine detail once aligned, in the median block that both pictures show.

    The median ignores text and calipers, whether only one picture has them or both do.
    """
    moving, fixed = one.detail, other.detail
    transform = _keypoint_alignment(one, other)
    if transform is None:
        transform = _whole_alignment(moving, fixed)
    rows, columns = fixed.shape
    moved = cv2.warpAffine(moving, transform, (columns, rows))
    blocks = (rows // _BLOCK, columns // _BLOCK)
    shared = resized(np.abs(moved * fixed), blocks)
    textured = shared > 0.5
    smaller = min(rows * columns, moving.size * abs(np.linalg.det(transform[:, :2])))
    if textured.sum() < 8 or textured.mean() * rows * columns < _MIN_TEXTURED * smaller:
        return 0.0
    return float(np.median(resized(moved * fixed, blocks)[textured] / shared[textured]))


def _keypoint_alignment(one: Fingerprint, other: Fingerprint) -> Array | None:
    if min(len(one.points), len(other.points)) < _MIN_MATCHES:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING).match(one.descriptors, other.descriptors)
    best = sorted(matches, key=lambda match: match.distance)[:60]
    source = one.points[[match.queryIdx for match in best]]
    target = other.points[[match.trainIdx for match in best]]
    transform, inliers = cv2.estimateAffine2D(
        source, target, ransacReprojThreshold=2.5, maxIters=300
    )
    if transform is None or inliers.sum() < _MIN_MATCHES:
        return None
    stretches = np.linalg.svd(transform[:, :2], compute_uv=False)
    return np.asarray(transform) if stretches.min() > 0.4 and stretches.max() < 2.5 else None


def _whole_alignment(moving: Array, fixed: Array) -> Array:
    """Frame on frame, then the best shift: for neighbouring frames, whose keypoints differ."""
    (right, down), _ = cv2.phaseCorrelate(resized(moving, fixed.shape), fixed)
    taller, wider = np.divide(fixed.shape, moving.shape)
    return np.array([[wider, 0, right], [0, taller, down]])
