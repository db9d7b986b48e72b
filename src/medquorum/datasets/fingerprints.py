"""What identifies a picture after it was cropped, resized, compressed or written on."""

import io
from dataclasses import dataclass

import cv2
import numpy as np

from medquorum.scans.scan import Array, Scan, resized

_AREA = 224 * 224
_KEYPOINTS = 250
_BLOCK = 24
_MIN_MATCHES = 8
_MIN_TEXTURED = 0.2
_MIN_LIKENESS = 0.3


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """A coarse gist and keypoints to find likely copies by, and fine detail to check them by."""

    gist: Array
    points: Array
    descriptors: Array
    detail: Array

    @classmethod
    def of(cls, scan: Scan) -> "Fingerprint":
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
            (np.sign(band) * (strength > 0.2)).astype(np.int8),
        )

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        signs = np.packbits([self.detail > 0, self.detail < 0])
        for array in (self.gist, self.points, self.descriptors, np.array(self.detail.shape), signs):
            np.save(stream, array)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Fingerprint":
        stream = io.BytesIO(data)
        gist, points, descriptors, shape, signs = (np.load(stream) for _ in range(5))
        above, below = np.unpackbits(signs, count=2 * shape.prod()).view(np.int8).reshape(2, *shape)
        return cls(gist, points, descriptors, above - below)


def same_picture(one: Fingerprint, other: Fingerprint) -> bool:
    return likeness(one, other) >= _MIN_LIKENESS


def likeness(one: Fingerprint, other: Fingerprint) -> float:
    """The correlation of fine detail once aligned, in the median block that both pictures show.

    The median ignores text and calipers, whether only one picture has them or both do.
    """
    transform = _keypoint_alignment(one, other)
    if transform is None:
        transform = _whole_alignment(one, other)
    rows, columns = other.detail.shape
    moved = cv2.warpAffine(one.detail.astype(np.float32), transform, (columns, rows))
    fixed = other.detail.astype(np.float32)
    blocks = (rows // _BLOCK, columns // _BLOCK)
    shared = resized(np.abs(moved * fixed), blocks)
    textured = shared > 0.5
    smaller = min(rows * columns, one.detail.size * abs(np.linalg.det(transform[:, :2])))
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


def _whole_alignment(one: Fingerprint, other: Fingerprint) -> Array:
    """Frame on frame, then the best shift: for neighbouring frames, whose keypoints differ."""
    stretched = resized(one.detail.astype(np.float32), other.detail.shape)
    (right, down), _ = cv2.phaseCorrelate(stretched, other.detail.astype(np.float32))
    taller, wider = np.divide(other.detail.shape, one.detail.shape)
    return np.array([[wider, 0, right], [0, taller, down]])
