"""How a group moves the cells of an image or a volume: about its centre, as it moves coordinates."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np

from emlpc.algebra.groups.group import Group
from emlpc.algebra.matrices import Array, from_permutation
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand


def axis_legs(group: Group, axes: int) -> list[Leg] | None:
    """The base reps whose coordinates are a lattice's axes, in order; None if they cannot number `axes`.

    Those are `V`, or in a product of groups the first factors' `V[0]`, `V[1]`, ...: as many as it takes.
    So `D(4) * O(1)` turns two axes and mirrors a third. It leaves the cells of an image to `D(4)` alone.
    """
    totals = list(accumulate(factor.size for factor in group.factors))
    if axes not in totals:
        return None
    return [Leg.base(group, k) for k in range(totals.index(axes) + 1)]


def axis_leg(group: Group, axes: int) -> Leg:
    """The `axis_legs` as one."""
    return Rep.sum(group, [Rep.leg(leg) for leg in axis_legs(group, axes) or []]).multiplied


def from_centre(sizes: Sequence[int]) -> Array:
    """The place of each cell, row-major: (cells, axes)."""
    return np.indices(sizes).reshape(len(sizes), -1).T - (np.array(sizes) - 1) / 2


def axis_matrix(legs: list[Leg], generator: int) -> Array:
    """One generator on all the axes, as integers. The legs must be signed permutations."""
    matrix = np.eye(sum(leg.size for leg in legs), dtype=int)
    start = 0
    for leg in legs:
        assert leg.permutations is not None
        own = slice(start, start + leg.size)
        if (permutation := leg.permutations[generator]) is not None:
            index, signs = permutation
            matrix[own, own] = signs[:, None] * np.eye(leg.size, dtype=int)[index]
        start += leg.size
    return matrix


def source_cells(matrix: Array, sizes: tuple[int, ...]) -> Array:
    """For each cell p, row-major, the cell g⁻¹p that it takes its value from. g is a signed permutation.

    A mirror on the last axis of a 2×3 lattice gives [2, 1, 0, 5, 4, 3].
    """
    sources = np.rint(from_centre(sizes) @ matrix + (np.array(sizes) - 1) / 2).astype(int)
    return np.ravel_multi_index(tuple(sources.T), sizes)


def cells_as_sites(group: Group, sizes: tuple[int, ...], name: str) -> Summand:
    """The permutation rep on the cells of a lattice, or of a window, that the group maps to itself."""
    legs = axis_legs(group, len(sizes))
    assert legs
    images = []
    for k, generator in enumerate(group.generators):
        moved = None if generator.lie else from_permutation(source_cells(axis_matrix(legs, k), sizes))
        images.append(moved)
    return Summand.of([Leg.of(group, name, prod(sizes), images)])
