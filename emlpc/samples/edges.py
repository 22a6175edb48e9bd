"""The computed edges of one sample, sorted by target."""

import os
import sys
from functools import cache
from importlib import import_module
from itertools import combinations
from math import ceil, gamma, pi
from typing import Any, NamedTuple

import numpy as np

from emlpc.samples.interface import SampleError

Array = np.ndarray

MOST_EDGES = 10**8  # in one sample
_TIE = 1e-5  # distances within this fraction of the k-th count as equal to it
COINCIDENT = 1e-8  # elements within this fraction of the cutoff are at one place
_FLAT = 1e-8  # lattice vectors are dependent if, at length 1, they span less than this
_HITS, _MOST_PROBES = 256, 2**22  # of the random pairs that estimate the edges, at the limit; and of all
_NOISE = 1.25  # such an estimate must pass the limit by this factor, which is four standard deviations
_LEAST_BYTES = 64  # for each edge, while a search runs
_LOWER = "lower the cutoff, and check that it is in the positions' units"


class TooManyEdges(SampleError):
    pass


class OutOfRoom(TooManyEdges):
    """No higher limit would help."""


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
    tree = KDTree(position, balanced_tree=False)
    waiting, wanted = tree.indices, k + 2  # in the tree's order, which is quickest; the closest is the target
    parts = []
    while len(waiting):  # a target whose furthest candidate still ties is searched again, for more
        _require_few(len(waiting) * (wanted // 2 - 1), limit, "too many tie")
        distances, found = tree.query(position[waiting], wanted)
        is_near = distances <= distances[:, k, None] * (1 + _TIE)
        is_done = ~is_near[:, -1]
        found = np.sort(np.where(is_near & (found != waiting[:, None]), found, count)[is_done], 1)
        parts.append((found[found < count], waiting[is_done].repeat((found < count).sum(1))))
        waiting, wanted = waiting[~is_done], 2 * wanted
    source, target = map(np.concatenate, zip(*parts, strict=True))
    _require_few(len(source), limit, "too many tie")
    order = np.argsort(target, kind="stable")
    return EdgeList(source[order], target[order])


def neighbours(position: Array, cutoff: float, cell: Array | None, limit: int = MOST_EDGES) -> EdgeList:
    """`cell` has a lattice vector in each row, or zeros for a direction that does not repeat."""
    vectors = np.zeros((0, position.shape[1])) if cell is None else cell
    source, target, shift = pairs_within(position, cutoff, vectors, limit, both_ways=True)
    source, target = source.astype(np.int32), target.astype(np.int32)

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
    return EdgeList(source[kept], target[kept], None if cell is None else shift.take(kept, 0).astype(float))


def pairs_within(
    position: Array, cutoff: float, cell: Array, limit: int, both_ways: bool
) -> tuple[Array, Array, Array]:
    """Sources, targets and whole shifts, in no order. Pairs just at the cutoff may be among them."""
    periodic = np.count_nonzero(cell, axis=1) > 0
    if periodic.any():
        source, target, images = _periodic(position, cutoff, cell[periodic], limit, both_ways)
        if periodic.all():
            return source, target, images
    else:
        source, target = _open(position, cutoff, limit, both_ways)
        images = np.zeros((len(source), 0))
    shift = np.zeros((len(source), len(cell)), np.int32)
    shift[:, periodic] = images
    return source, target, shift


def _open(position: Array, cutoff: float, limit: int, both_ways: bool) -> tuple[Array, Array]:
    from scipy.spatial import KDTree

    if len(position) ** 2 > min(limit, _room()):
        _require_few_images(position, cutoff, np.zeros((0, position.shape[1])), limit)
    first, second = KDTree(position).query_pairs(cutoff, output_type="ndarray").T
    _require_few(2 * len(first), limit, _LOWER)
    if not both_ways:
        return first, second
    return np.concatenate([first, second]), np.concatenate([second, first])


def _periodic(
    position: Array, cutoff: float, vectors: Array, limit: int, both_ways: bool
) -> tuple[Array, Array, Array]:
    (count, size), rank = position.shape, len(vectors)
    if size > 3:
        raise SampleError(f"a periodic cell has at most 3 dimensions, not {size}")
    lengths = np.linalg.norm(vectors, axis=1)
    sines = np.linalg.svd(vectors / lengths[:, None], compute_uv=False)
    if sines.min() < _FLAT:
        hint = "give a zero vector for a direction that does not repeat"
        raise SampleError("the cell's lattice vectors are linearly dependent", hint)

    if count**2 * np.maximum(2 * cutoff / lengths, 1).prod() / sines.min() ** rank > min(limit, _room()):
        for some in range(rank, -1, -1):
            for chosen in combinations(range(rank), some):
                _require_few_images(position, cutoff, vectors[list(chosen)], limit)
    if not count:
        return np.zeros(0, int), np.zeros(0, int), np.zeros((0, rank))

    # vesin works in three dimensions, and wants a whole box. The added vectors do not repeat.
    points, box = (np.pad(x, [(0, 0), (0, 3 - size)]) for x in (position, vectors))
    box = np.concatenate([box, np.linalg.svd(box)[2][rank:] * lengths.max()])
    search = _vesin().NeighborList(cutoff=cutoff * (1 + _FLAT), full_list=both_ways, algorithm="cell_list")
    try:
        target, source, images = search.compute(points, box, np.arange(3) < rank, "ijS")
    except RuntimeError as error:
        raise SampleError(f"the search for its neighbours failed: {error}", _LOWER) from None
    _require_few(len(source) * (1 if both_ways else 2), limit, _LOWER)
    return source, target, images[:, :rank]


@cache
def _vesin() -> Any:
    """vesin imports PyTorch and CuPy if it finds them, which takes seconds. So this copy finds neither."""
    hidden = [] if "vesin" in sys.modules else [name for name in ("torch", "cupy") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        return import_module("vesin")
    except ImportError:
        hint = "run `pip install vesin`, or install emlpc's extra `ase`"
        raise SampleError("periodic neighbours need vesin", hint) from None
    finally:
        own = [name for name in sys.modules if hidden and name.partition(".")[0] == "vesin"]
        for name in hidden + own:  # a user who imports vesin later gets it whole
            del sys.modules[name]


def _require_few_images(position: Array, cutoff: float, vectors: Array, limit: int) -> None:
    """Estimate the edges to images along these lattice vectors alone, before any are listed.

    Two elements lie some height apart across the vectors. One sees about as many images of the other as cells
    fit in the slice of its ball at that height. Random pairs stand for all.
    """
    (count, size), rank = position.shape, len(vectors)
    _, sides, directions = np.linalg.svd(np.pad(vectors, [(0, size - rank), (0, 0)]))
    most = count**2 * pi ** (rank / 2) / gamma(rank / 2 + 1) * cutoff**rank / sides[:rank].prod()
    if most <= (allowed := min(limit, _room())):
        return
    probes = ceil(min(_HITS * most / allowed, _MOST_PROBES))
    first, second = np.random.default_rng(0).integers(count, size=(2, probes if rank < size else 1))
    heights = np.linalg.norm((position[first] - position[second]) @ directions[rank:].T, axis=1) / cutoff
    estimate = most * np.sum((1 - heights[heights < 1] ** 2) ** (rank / 2)) / len(heights) - count
    if rank == size or estimate > _NOISE * allowed:
        _require_few(estimate, limit, _LOWER)


def _require_few(count: float, limit: int, hint: str) -> None:
    if count > limit:
        raise TooManyEdges(f"it would have about {count:.3g} edges, and the limit is {limit:,}", hint)
    if count > _room():
        raise OutOfRoom(
            f"it would have about {count:.3g} edges, and there is not enough memory for them", hint
        )


@cache
def _room() -> float:
    """More edges than this cannot be found in the memory that the process may use."""
    if sys.platform == "win32":
        return np.inf
    import resource

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(memory, np.inf if cap == resource.RLIM_INFINITY else cap) / _LEAST_BYTES
