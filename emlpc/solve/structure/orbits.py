"""Invariants of signed permutations: one for each orbit of index tuples on which the signs agree."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import TypeAlias

import numpy as np

from emlpc.algebra.components import merged, orbit_labels
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics.limits import Limit
from emlpc.solve.cache import stored
from emlpc.solve.progress import report

AxisPermutations: TypeAlias = Sequence[tuple[Array, Array] | None]  # for each axis, as in `Leg.permutations`
Link: TypeAlias = tuple[Array, Array]  # where a generator takes each tuple, and whether it flips the sign

LONG_ROW = 512  # tuples: with shorter rows, a Python loop over them costs more than it saves


def are_signed(legs: Sequence[Leg]) -> bool:
    return all(leg.permutations is not None for leg in legs)


@stored
def orbits(legs: tuple[Leg, ...]) -> tuple[Array, Array]:
    """Each tuple's orbit, numbered by first tuple, and its sign there; both 0 where the signs clash."""
    generators = list(zip(*(leg.permutations or () for leg in legs), strict=True))
    return tuple_orbits([leg.size for leg in legs], generators)


def tuple_orbits(sizes: Sequence[int], generators: Sequence[AxisPermutations]) -> tuple[Array, Array]:
    """The `orbits` of generators that are given by their signed permutation of each axis."""
    size = prod(sizes)
    Limit.TUPLES.check(size, "listing the orbits")
    generators = [generator for generator in generators if any(image is not None for image in generator)]
    cut = min(range(len(sizes) + 1), key=lambda k: max(prod(sizes[:k]), prod(sizes[k:])))
    if prod(sizes[cut:]) < LONG_ROW or cut == 0:
        return _all_at_once(size, _links(sizes, generators), _has_signs(generators))
    rows = list(_links(sizes[:cut], [generator[:cut] for generator in generators]))
    columns = list(_links(sizes[cut:], [generator[cut:] for generator in generators]))
    return _row_by_row((prod(sizes[:cut]), prod(sizes[cut:])), rows, columns)


def _has_signs(generators: Sequence[AxisPermutations]) -> bool:
    return any(image is not None and image[1].min() < 0 for generator in generators for image in generator)


def _links(sizes: Sequence[int], generators: Sequence[AxisPermutations]) -> Iterator[Link]:
    dtype = np.int32 if prod(sizes) < 2**30 else np.int64
    for k, generator in enumerate(generators):
        report("joining orbits", k / len(generators))
        targets, flips = np.zeros(1, dtype), np.zeros(1, bool)
        for size, image in zip(sizes, generator, strict=True):
            index, signs = image or (np.arange(size), np.ones(size))
            targets = np.add.outer(targets * size, index.astype(dtype)).ravel()
            flips = np.not_equal.outer(flips, signs < 0).ravel()
        yield targets, flips


def _all_at_once(size: int, links: Iterable[Link], signed: bool) -> tuple[Array, Array]:
    if not signed:
        roots = orbit_labels(size, (targets for targets, _ in links))
        return _numbered(roots, np.ones(size, np.int8))
    doubled = (np.stack([2 * to + flips, 2 * to + ~flips], axis=1).ravel() for to, flips in links)
    return _numbered_with_signs(orbit_labels(2 * size, doubled))


def _numbered_with_signs(roots: Array) -> tuple[Array, Array]:
    """Each tuple's orbit and sign, from the classes of signed points.

    Tuple t is the point 2t, and its negative is the point 2t + 1.
    """
    plus, minus = roots.reshape(-1, 2).T
    return _numbered(plus // 2, np.sign(minus - plus).astype(np.int8))


def _numbered(roots: Array, signs: Array) -> tuple[Array, Array]:
    first = (roots == np.arange(len(roots), dtype=roots.dtype)) & (signs != 0)
    return (np.cumsum(first, dtype=roots.dtype) - 1)[roots] * (signs != 0), signs


def _row_by_row(shape: tuple[int, int], rows: list[Link], columns: list[Link]) -> tuple[Array, Array]:
    """The orbits on a table of tuples, whose rows and columns the generators permute. It needs no temporary
    as large as the table, and reads each row once for each generator.
    """
    index = np.empty(shape, np.int32 if prod(shape) < 2**31 else np.int64)
    signs = np.empty(shape, np.int8)
    seen, count = np.zeros(shape[0], bool), 0
    for first in range(shape[0]):
        if seen[first]:
            continue
        reached, roots = _carry_row(first, index, seen, rows, columns)
        own_index, own_signs = _numbered_with_signs(roots)
        point_index = np.repeat(np.where(own_signs, own_index + count, 0), 2)
        point_signs = np.outer(own_signs, np.array([1, -1], np.int8)).ravel()
        for row in reached:
            signs[row] = point_signs[index[row]]
            index[row] = point_index[index[row]]
        count += int(own_index.max()) + 1 if own_signs.any() else 0
    return index.ravel(), signs.ravel()


def _carry_row(
    first: int, table: Array, seen: Array, rows: list[Link], columns: list[Link]
) -> tuple[list[int], Array]:
    """The orbit of the row `first`, and the classes of that row's signed points under its stabiliser.

    Each entry of the rows that are reached becomes the signed point of `first` that was carried there. A
    second way to a row differs from the first by an element of the stabiliser, and such elements generate it
    (Schreier's lemma): so the two points that arrive at one entry are joined.
    """
    roots = np.arange(2 * table.shape[1], dtype=table.dtype)
    table[first], seen[first] = roots[::2], True
    reached, carried = [first], np.empty_like(table[first])
    for row in reached:
        report("joining orbits", len(reached) / len(table))
        for (to_row, row_flips), (to_column, column_flips) in zip(rows, columns, strict=True):
            target = int(to_row[row])
            carried[to_column] = table[row] ^ (column_flips ^ row_flips[row])
            if not seen[target]:
                table[target], seen[target] = carried, True
                reached.append(target)
            elif not np.array_equal(roots.take(carried), roots.take(table[target])):
                for sign in (0, 1):
                    roots = merged(roots, roots[carried ^ sign], roots[table[target] ^ sign])
    return reached, roots
