"""The computed edges of one sample, sorted by target."""

from math import gamma, pi
from typing import NamedTuple

import numpy as np

from emlpc.samples.interface import SampleError

Array = np.ndarray

MOST_EDGES = 10**8  # in one sample
_TIE = 1e-5  # distances within this share of the k-th count as equal to it
COINCIDENT = 1e-8  # elements within this share of the cutoff are at one place
_FLAT = 1e-8  # lattice vectors are dependent if, at length 1, they span less than this


class TooManyEdges(SampleError):
    pass


class EdgeList(NamedTuple):
    """An edge's offset is position[source] − position[target] + shift @ cell."""

    source: Array
    target: Array
    shift: Array | None = None


def pairs(count: int, loops: bool, limit: int = MOST_EDGES) -> EdgeList:
    _require_few(count * count, limit, "use `neighbours` or `nearest`, which leave out distant pairs")
    target, source = np.nonzero(np.ones((count, count), bool) if loops else ~np.eye(count, dtype=bool))
    return EdgeList(source, target)


def nearest(position: Array, k: int, limit: int = MOST_EDGES) -> EdgeList:
    from scipy.spatial import KDTree

    count = len(position)
    if count <= k + 1:
        return pairs(count, False, limit)
    _require_few(count * k, limit, "lower k")
    tree = KDTree(position)
    reach = tree.query(position, [k + 1])[0][:, 0] * (1 + _TIE)  # the closest of all is the element itself
    _require_few(tree.query_ball_point(position, reach, return_length=True).sum(), limit, "too many tie")
    found = tree.query_ball_point(position, reach)
    source = np.concatenate(found)
    target = np.repeat(np.arange(count), [len(sources) for sources in found])
    return EdgeList(source[source != target], target[source != target])


def neighbours(position: Array, cutoff: float, cell: Array | None, limit: int = MOST_EDGES) -> EdgeList:
    """`cell` has a lattice vector in each row, or zeros for a direction that does not repeat."""
    vectors = np.zeros((0, position.shape[1])) if cell is None else cell
    source, target, shift = pairs_within(position, cutoff, vectors, limit, both_ways=True)
    source, target, shift = source.astype(int), target.astype(int), shift.astype(float)

    apart = position.take(source, 0) - position.take(target, 0)  # `take` is several times faster than `[]`
    if cell is not None:
        apart += shift @ cell
    squares = np.einsum("ex,ex->e", apart, apart)
    if squares.size and squares.min() <= (COINCIDENT * cutoff) ** 2:
        first, second = sorted(int(end[squares.argmin()]) for end in (source, target))
        image = " (in a periodic image)" if shift[squares.argmin()].any() else ""
        raise SampleError(f"elements {first} and {second} are at one place{image}", "remove one of them")
    kept = np.flatnonzero(squares < cutoff**2)
    kept = kept[np.argsort(target[kept], kind="stable")]
    return EdgeList(source[kept], target[kept], None if cell is None else shift.take(kept, 0))


def pairs_within(
    position: Array, cutoff: float, cell: Array, limit: int, both_ways: bool
) -> tuple[Array, Array, Array]:
    """Sources, targets and whole shifts, in no order. Pairs just at the cutoff may be among them."""
    periodic = np.count_nonzero(cell, axis=1) > 0
    if periodic.any():
        source, target, turns = _periodic(position, cutoff, cell[periodic], limit, both_ways)
        if periodic.all():
            return source, target, turns
    else:
        source, target = _open(position, cutoff, limit, both_ways)
        turns = np.zeros((len(source), 0))
    shift = np.zeros((len(source), len(cell)), np.int32)
    shift[:, periodic] = turns
    return source, target, shift


def _open(position: Array, cutoff: float, limit: int, both_ways: bool) -> tuple[Array, Array]:
    from scipy.spatial import KDTree

    _require_spread(position, cutoff, limit)
    first, second = KDTree(position).query_pairs(cutoff, output_type="ndarray").T
    if not both_ways:
        return first, second
    return np.concatenate([first, second]), np.concatenate([second, first])


def _periodic(
    position: Array, cutoff: float, vectors: Array, limit: int, both_ways: bool
) -> tuple[Array, Array, Array]:
    try:
        from vesin import NeighborList
    except ImportError:
        raise SampleError(
            "periodic neighbours need vesin", "run `pip install vesin`, or install emlpc's extra `ase`"
        ) from None

    (count, size), rank = position.shape, len(vectors)
    if size > 3:
        raise SampleError(f"a periodic cell has at most 3 dimensions, not {size}")
    lengths = np.linalg.norm(vectors, axis=1)
    sines = np.linalg.svd(vectors / lengths[:, None], compute_uv=False)
    if sines.min() < _FLAT:
        hint = "give a zero vector for a direction that does not repeat"
        raise SampleError("the cell's lattice vectors are linearly dependent", hint)

    # An element sees about as many images of each other one as cells fit in its ball.
    ball = pi ** (rank / 2) / gamma(rank / 2 + 1) * cutoff**rank
    images = ball / (sines.prod() * lengths.prod())
    _require_few(count * images * (count if rank == size else 1), limit, _LOWER)
    _require_spread(position, cutoff, limit)
    if not count:
        return np.zeros(0, int), np.zeros(0, int), np.zeros((0, rank))

    # vesin works in three dimensions, and wants a whole box. The added vectors do not repeat.
    points, box = (np.pad(x, [(0, 0), (0, 3 - size)]) for x in (position, vectors))
    box = np.concatenate([box, np.linalg.svd(box)[2][rank:] * lengths.max()])
    search = NeighborList(cutoff=cutoff * (1 + _FLAT), full_list=both_ways, algorithm="cell_list")
    target, source, turns = search.compute(points, box, np.arange(3) < rank, "ijS")
    _require_few(len(source) * (1 if both_ways else 2), limit, _LOWER)
    return source, target, turns[:, :rank]


_LOWER = "lower the cutoff, and check that it is in the positions' units"


def _require_spread(position: Array, cutoff: float, limit: int) -> None:
    """Count the pairs before they are listed, if there could be too many."""
    if len(position) ** 2 > limit and _most_pairs(position, cutoff) > limit:
        from scipy.spatial import KDTree

        tree = KDTree(position)
        _require_few(tree.count_neighbors(tree, cutoff) - len(position), limit, _LOWER)


def _most_pairs(position: Array, cutoff: float) -> float:
    """A quick upper bound. A pair lies in adjacent boxes of the cutoff's size, and 2ab ≤ a² + b².

    Boxes are counted by a hash, whose collisions can only raise the bound.
    """
    size = position.shape[1]
    boxes = (np.floor(position / cutoff) % 2**20).astype(np.int64)
    hashes = boxes @ np.array([pow(1_000_003, k + 1, 2**31 - 1) for k in range(size)])
    counts = np.bincount(hashes % (2**31 - 1) % (4 * len(position)))
    return 3.0 ** min(size, 64) * float(counts @ counts)


def _require_few(count: float, limit: int, hint: str) -> None:
    if count > limit:
        raise TooManyEdges(f"it would have about {count:.3g} edges, and the limit is {limit:,}", hint)
