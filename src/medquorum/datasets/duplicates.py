"""Finding copies among many pictures without comparing every pair."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from medquorum.base.machine import in_parallel
from medquorum.datasets.fingerprints import Fingerprint, same_picture
from medquorum.scans.scan import Array

_CANDIDATES = 4
_MIN_VOTES = 3
_MIN_GIST = 0.6
# A piece of descriptor that this many pictures share is lettering or a common texture.
_COMMON = 40


def find_copies(prints: Sequence[Fingerprint], known: int = 0) -> list[tuple[int, int]]:
    """Pairs that show one picture. The first `known` are not compared with each other."""
    if len(prints) <= max(known, 1):
        return []
    pairs = _shortlist(prints, known)
    verdicts = in_parallel(lambda pair: same_picture(prints[pair[0]], prints[pair[1]]), pairs)
    return [pair for pair, same in zip(pairs, verdicts, strict=True) if same]


def _shortlist(prints: Sequence[Fingerprint], known: int) -> list[tuple[int, int]]:
    pairs = set()
    for one, others, weights in (*_by_keypoints(prints, known), *_by_gist(prints, known)):
        ranked = others[np.argsort(-weights, kind="stable")]
        best = ranked[ranked != one][:_CANDIDATES].tolist()
        pairs |= {(min(one, other), max(one, other)) for other in best}
    return sorted(pairs)


def _by_keypoints(prints: Sequence[Fingerprint], known: int) -> Iterator[tuple[int, Array, Array]]:
    """Pictures that share 32-bit pieces of their descriptors, which survives a crop."""
    count = len(prints)
    owners = np.repeat(np.arange(count, dtype=np.uint64), [len(p.points) for p in prints])
    pieces = np.concatenate([p.descriptors for p in prints]).view(np.uint32)
    votes = sparse.csr_array(sum(_shared(piece, owners, count) for piece in pieces.T))
    for one in range(known, count):
        row = slice(*votes.indptr[one : one + 2])
        strong = votes.data[row] >= _MIN_VOTES
        yield one, votes.indices[row][strong], votes.data[row][strong]


def _by_gist(prints: Sequence[Fingerprint], known: int) -> Iterator[tuple[int, Array, Array]]:
    """Pictures that look alike as a whole, which survives blur and a slight move of the probe."""
    gists = np.array([p.gist for p in prints], np.float32)
    for start in range(known, len(gists), 256):
        for one, likeness in enumerate(gists[start : start + 256] @ gists.T, start):
            others = np.flatnonzero(likeness >= _MIN_GIST)
            others = others[np.argsort(-likeness[others], kind="stable")[: _CANDIDATES + 1]]
            yield one, others, likeness[others]


def _shared(piece: Array, owners: Array, count: int) -> sparse.csr_array:
    entries = np.unique(piece.astype(np.uint64) << np.uint64(32) | owners)
    _, bucket, sizes = np.unique(entries >> np.uint64(32), return_inverse=True, return_counts=True)
    useful = (sizes[bucket] > 1) & (sizes[bucket] <= _COMMON)
    places = ((entries[useful] & np.uint64(0xFFFFFFFF)).astype(np.int64), bucket[useful])
    holds = sparse.csr_array((np.ones(useful.sum(), np.int32), places), shape=(count, len(sizes)))
    return holds @ holds.T


def groups_sharing(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """A group number for each item, such that items with a key in common are in one group."""
    first: dict[Hashable, int] = {}
    links = [(item, first.setdefault(key, item)) for item, own in enumerate(keys) for key in own]
    ends = np.array(links, np.int64).reshape(-1, 2).T
    graph = sparse.coo_array((np.ones(len(links)), tuple(ends)), shape=(len(keys), len(keys)))
    return list(connected_components(graph, directed=False)[1].tolist())
