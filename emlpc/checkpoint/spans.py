"""Whether two bases hold the same maps, whatever their order, their factors and the number of sites."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics.limits import Limit
from emlpc.ir.bases import MapBasis, MapFactor, Orbits, Partitions, Stencil, multiplied_out
from emlpc.ir.blocks import Shape

_TOLERANCE = 1e-9


class Space(NamedTuple):
    """The maps from one copy of `source` to one copy of `target` that these bases span together."""

    source: Shape
    target: Shape
    bases: Sequence[MapBasis]


def same_span(first: Array, second: Array) -> bool:
    """Whether two stacks of independent elements, each of shape (elements, ...), span one space."""
    if first.shape != second.shape:
        return False
    if np.array_equal(first, second):
        return True
    first, second = first.reshape(len(first), -1).T, second.reshape(len(second), -1).T
    projected = second @ np.linalg.lstsq(second, first)[0]
    return bool(np.abs(projected - first).max() <= _TOLERANCE * np.abs(first).max())


def resized_like(basis: MapBasis, others: Sequence[MapBasis]) -> MapBasis:
    """`basis`, on the numbers of sites that the other bases have.

    Only partitions and stencils have a meaning at another size, so all other factors stay as they are.
    """

    def resized(factor: MapFactor) -> MapFactor:
        for other in chain(*others):
            if _axes(factor) != _axes(other):
                continue
            if isinstance(factor, Partitions) and isinstance(other, Partitions):
                return replace(factor, size=other.size)
            if isinstance(factor, Stencil) and isinstance(other, Stencil) and factor.window == other.window:
                return replace(factor, grid=other.grid)
        return factor

    return tuple(map(resized, basis))


def same_factors(first: MapBasis, second: MapBasis) -> bool:
    """Whether they are the same spaces factor by factor, at any numbers of sites. It is quick."""
    return len(first) == len(second) and all(map(_same_factor, first, second))


def _axes(factor: MapFactor) -> object:
    return factor.inputs, factor.outputs, factor.fibre


def _same_factor(first: MapFactor, second: MapFactor) -> bool:
    if _axes(first) != _axes(second):
        return False
    match first, second:
        case Partitions(), Partitions():
            return set(first.patterns) == set(second.patterns)
        case Stencil(), Stencil():
            return first.window == second.window and _same_factor(first.kernel, second.kernel)
        case (Partitions() | Stencil(), _) | (_, Partitions() | Stencil()):
            return False
        case Orbits(), Orbits():
            return _same_orbits(first, second)
    return same_span(first.dense(), second.dense())


def _same_orbits(first: Orbits, second: Orbits) -> bool:
    """Elements with disjoint supports span one space only if they are each other's multiples, in some order.

    This never writes them out: `relax` has one element for each entry of a matrix.
    """
    held = first.values != 0
    if not np.array_equal(held, second.values != 0):
        return False
    index, other_index = first.index[held], second.index[held]
    ratios = second.values[held] / first.values[held]
    _, starts, element = np.unique(index, return_index=True, return_inverse=True)
    leader = starts[element]  # for each entry, the first entry of its element
    paired = np.array_equal(other_index, other_index[leader]) and len(np.unique(other_index)) == len(starts)
    return paired and np.allclose(ratios, ratios[leader], rtol=_TOLERANCE, atol=0)


def same_space(first: Space, second: Space) -> bool:
    """Whether they are one space, however it is cut into bases and factors.

    Both are written out as matrices, at the smaller of their sizes.
    """
    small, large = sorted([first, second], key=lambda space: space.source.size * space.target.size)
    shrunk = small._replace(bases=[resized_like(basis, small.bases) for basis in large.bases])
    elements, other_elements = _written_out(small), _written_out(shrunk)
    return elements is not None and other_elements is not None and same_span(elements, other_elements)


def _written_out(space: Space) -> Array | None:
    """(elements, target's size, source's size), or None if a basis does not fit those axes."""
    source, target = ((*shape.sites, shape.fibre) for shape in (space.source, space.target))
    elements = sum(prod(factor.dimension for factor in basis) for basis in space.bases)
    Limit.DENSE_BYTES.check(8 * elements * prod(source + target), "comparing two bases")
    try:
        return np.concatenate([multiplied_out(basis, source, target) for basis in space.bases])
    except (ValueError, IndexError):
        return None
