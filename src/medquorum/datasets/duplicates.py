"""Finding copies among many pictures without comparing every pair."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from medquorum.base.machine import in_parallel
from medquorum.datasets.fingerprints import Fingerprint, same_picture
from medquorum.scans.grid import Array

_CANDIDATES = 4
_MIN_VOTES = 3
_MIN_GIST = 0.6
# A piece of descriptor that this many pictures share is lettering or a common texture.
_COMMON = 40
# In a large folder, gists are compared only within leaves, which keeps the work linear.
_LEAF, _PASSES = 1500, 5
_ROWS = 256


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
    holds = sparse.hstack([_holding(piece, owners, count) for piece in pieces.T], format="csr")
    held_by = holds.T.tocsr()
    for start in range(known, count, _ROWS):
        votes = holds[start : start + _ROWS] @ held_by
        for one, row in enumerate(map(slice, votes.indptr, votes.indptr[1:]), start):
            strong = votes.data[row] >= _MIN_VOTES
            order = np.argsort(votes.indices[row][strong])
            yield one, votes.indices[row][strong][order], votes.data[row][strong][order]


def _by_gist(prints: Sequence[Fingerprint], known: int) -> Iterator[tuple[int, Array, Array]]:
    """Pictures that look alike as a whole, which survives blur and a slight move of the probe."""
    gists = np.array([p.gist for p in prints], np.float32)
    best = np.full((len(gists), 0), 0), np.zeros((len(gists), 0), np.float32)
    random = np.random.default_rng(0)
    for _ in range(1 if len(gists) <= _PASSES * _LEAF else _PASSES):
        others = np.zeros((len(gists), _CANDIDATES + 1), int)
        likeness = np.zeros(others.shape, np.float32)
        whole = [np.arange(len(gists))]
        for leaf in whole if len(gists) <= _PASSES * _LEAF else _leaves(gists, whole[0], random):
            own = gists[leaf]
            for rows in np.array_split(leaf[leaf >= known], len(leaf) // _ROWS + 1):
                scores = gists[rows] @ own.T
                for place in range(_CANDIDATES + 1):
                    top = np.arange(len(rows)), scores.argmax(axis=1)
                    others[rows, place], likeness[rows, place] = leaf[top[1]], scores[top]
                    scores[top] = 0
        best = np.hstack([best[0], others]), np.hstack([best[1], likeness])
    for one in range(known, len(gists)):
        others, first = np.unique(best[0][one][best[1][one] >= _MIN_GIST], return_index=True)
        yield one, others, best[1][one][best[1][one] >= _MIN_GIST][first]


def _leaves(gists: Array, members: Array, random: np.random.Generator) -> Iterator[Array]:
    """Halves along random directions, which seldom part two pictures that look alike."""
    if len(members) <= _LEAF:
        yield members
        return
    one, other = gists[random.choice(members, 2, replace=False)]
    for half in np.array_split(members[np.argsort(gists[members] @ (one - other))], 2):
        yield from _leaves(gists, half, random)


def _holding(piece: Array, owners: Array, count: int) -> sparse.csr_array:
    """Pictures × the values of this piece that a few of them share."""
    entries = np.sort(piece.astype(np.uint64) << np.uint64(32) | owners)
    entries = entries[np.diff(entries, prepend=~entries[:1]) != 0]
    values = entries >> np.uint64(32)
    sizes = np.diff(np.flatnonzero(np.diff(values, prepend=~values[:1], append=~values[-1:])))
    useful = (sizes > 1) & (sizes <= _COMMON)
    pictures = entries[useful.repeat(sizes)].astype(np.uint32).astype(np.int32)
    starts = np.concatenate([[0], sizes[useful].cumsum()]).astype(np.int32)
    holding = (np.ones(len(pictures), np.int16), pictures, starts)
    return sparse.csc_array(holding, shape=(count, len(starts) - 1)).tocsr()
