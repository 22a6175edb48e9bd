"""The computed edges of many samples, as columns. Each sample's are sorted by target.

Small open samples of one size are searched together, by all their distances. Any other is searched alone.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from emlpc.ir.sets import Nearest, Neighbours, Pairs
from emlpc.ir.signature import Role
from emlpc.samples.columns import Samples, concatenated, offsets_of
from emlpc.samples.edges import COINCIDENT, MOST_EDGES, EdgeList, nearest, neighbours, pairs
from emlpc.samples.interface import Interface, SampleError

Array = np.ndarray

# From a set, one sample's positions, its cell's vectors and the limit, to its edges.
Search: TypeAlias = Callable[[Neighbours, Array, Array | None, int], EdgeList]
_Found: TypeAlias = tuple[Array, Array, EdgeList]  # some samples' numbers, their counts of edges, and those

_FEW = 100  # elements, up to which all distances cost less than a tree
_MOST_DISTANCES = 2**17  # at one time, so that they stay in the cache


def search_afresh(definition: Neighbours, position: Array, cell: Array | None, limit: int) -> EdgeList:
    return neighbours(position, definition.cutoff, cell, limit)


def with_edges(
    interface: Interface, samples: Samples, limit: int = MOST_EDGES, search: Search = search_afresh
) -> Samples:
    """The samples with their computed sets. `limit` bounds each set's edges in one sample."""
    for name, one in interface.sets.items():
        if isinstance(one, Pairs | Neighbours | Nearest):
            found = list(_groups(samples, one, limit, search))
            edges = concatenated([_as_columns(name, counts, own) for _, counts, own in found])
            if len(found) > 1:
                edges = edges.take(np.argsort(np.concatenate([numbers for numbers, _, _ in found])))
            columns, per = {**samples.columns, **edges.columns}, {**samples.per, **edges.per}
            samples = Samples(samples.size, columns, per, {**samples.offsets, **edges.offsets})
    return samples


def _as_columns(name: str, counts: Array, edges: EdgeList) -> Samples:
    columns = {Role.SOURCE.of(name): edges.source, Role.TARGET.of(name): edges.target}
    columns = {key: ends.astype(np.int32, copy=False) for key, ends in columns.items()}
    columns |= {} if edges.shift is None else {Role.SHIFT.of(name): edges.shift}
    return Samples(len(counts), columns, dict.fromkeys(columns, name), {name: offsets_of(counts)})


def _groups(
    samples: Samples, one: Pairs | Neighbours | Nearest, limit: int, search: Search
) -> Iterator[_Found]:
    counts = samples.counts(one.elements)
    alone = [0]
    if samples.size > 1 or search is search_afresh:
        together = (counts * counts <= limit) & (not isinstance(one, Nearest))
        if isinstance(one, Neighbours):
            together &= counts <= _FEW
            together &= ~samples.columns[one.cell].any(1) if one.cell else True
        alone = np.flatnonzero(~together).tolist()
        for count in np.unique(counts[together]).tolist():
            numbers = np.flatnonzero(together & (counts == count))
            step = max(_MOST_DISTANCES // max(count * count, 1), 1)
            for some in np.split(numbers, range(step, len(numbers), step)):
                if found := _together(samples, some, count, one):
                    yield found
                else:
                    alone += some.tolist()
    for k in sorted(alone):
        try:
            edges = _alone(samples.part(k, k + 1), one, limit, search)
        except SampleError as error:
            raise error.at(k) from None
        yield np.array([k]), np.array([len(edges.source)]), edges


def _together(
    samples: Samples, numbers: Array, count: int, one: Pairs | Neighbours | Nearest
) -> _Found | None:
    """Give None if two elements are at one place, which the search of one sample can name."""
    if not isinstance(one, Neighbours):
        source, target, _ = pairs(count, isinstance(one, Pairs) and one.loops, count * count)
        edges = EdgeList(np.tile(source, len(numbers)), np.tile(target, len(numbers)))
        return numbers, np.full(len(numbers), len(source)), edges
    rows = samples.offsets[one.elements][numbers, None] + np.arange(count)
    position = samples.columns[one.position][rows].astype(np.float64)
    squares = np.zeros((len(numbers), count, count))
    for x in np.moveaxis(position, 2, 0):
        squares += np.square(x[:, None, :] - x[:, :, None])
    squares[:, range(count), range(count)] = np.inf
    if squares.min(initial=np.inf) <= (COINCIDENT * one.cutoff) ** 2:
        return None
    near = squares < one.cutoff**2
    _, target, source = np.nonzero(near)
    vectors = samples.columns[one.cell].shape[1] // position.shape[2] if one.cell else 0
    shift = np.zeros((len(source), vectors)) if one.cell else None
    return numbers, near.sum((1, 2)), EdgeList(source, target, shift)


def _alone(sample: Samples, one: Pairs | Neighbours | Nearest, limit: int, search: Search) -> EdgeList:
    if isinstance(one, Pairs):
        return pairs(sample.rows(one.elements), one.loops, limit)
    position = np.asarray(sample.columns[one.position], np.float64)
    if isinstance(one, Nearest):
        return nearest(position, one.k, limit)
    cell = sample.columns[one.cell].astype(float).reshape(-1, position.shape[1]) if one.cell else None
    return search(one, position, cell, limit)
