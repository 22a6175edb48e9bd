"""Making groups: from generators, and from other groups."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from emlpc.algebra.groups import cayley
from emlpc.algebra.groups.group import DEFAULT_TOLERANCE, Factor, Generator, Group
from emlpc.algebra.invertible import check_matrix
from emlpc.algebra.matrices import distance, entries, from_entries, from_permutation, identity
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.units import balanced, to_written
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit

LARGEST_TOLERANCE = 0.1


def declare_group(
    name: str,
    size: int,
    generators: Sequence[Generator],
    tolerance: float | None = None,
    grid: tuple[int, ...] | None = None,
) -> Group:
    if size < 1:
        raise Fault(Code.BAD_VALUE, f"{name} would act on {size} coordinates", hint="a group needs 1 or more")
    Limit.TUPLES.check(size, f"the base rep of {name}")
    if tolerance is not None and not 0 <= tolerance <= LARGEST_TOLERANCE:
        message = f"a tolerance must be from 0 to {LARGEST_TOLERANCE}, not {tolerance:g}"
        raise Fault(
            Code.BAD_VALUE, message, hint="for entries typed to three decimals, write `tolerance 1e-3`"
        )
    for generator in generators:
        check_generator(generator, size)
    factor = _factor(name, size, generators, max(tolerance or 0.0, DEFAULT_TOLERANCE), grid)
    _check_distinct_from_identity(factor)
    if grid is not None:
        _check_grid(factor, grid)
    return Group(name, (factor,))


def _factor(
    name: str, size: int, written: Sequence[Generator], tolerance: float, grid: tuple[int, ...] | None = None
) -> Factor:
    scales = [None if generator.lie else 1.0 for generator in written]
    found = balanced([generator.matrix for generator in written], scales, tolerance)
    generators = (replace(own, matrix=matrix) for own, matrix in zip(written, found.matrices, strict=True))
    return Factor(name, size, tuple(generators), tolerance, grid, found.units)


def _check_distinct_from_identity(factor: Factor) -> None:
    """A small turn generates far more than the identity does, so the two must not be confused."""
    for generator in factor.generators:
        if generator.lie:
            continue
        step = distance(generator.matrix, identity(factor.size))
        if factor.tolerance * (1 + 1e-9) < step <= factor.least_step:
            raise Fault(
                Code.UNCERTIFIED,
                f"the generator `{generator.name}` differs from the identity by {step:.2g}: more than the "
                f"tolerance {factor.tolerance:g}, but too little to tell what it generates",
                hint="give more digits and a smaller `tolerance`, or a power of it that is further from the "
                "identity; if it is meant to do nothing, leave it out",
            )


def check_generator(generator: Generator, size: int) -> None:
    hint = "a discrete generator is a group element, so it has an inverse; a Lie generator is written `lie`"
    what = f"the generator `{generator.name}`"
    check_matrix(generator.matrix, size, what, Code.GENERATOR, not generator.lie, hint)


def _check_grid(factor: Factor, grid: tuple[int, ...]) -> None:
    """The shift by one cell along each axis must be a word in the discrete generators."""
    if not grid or min(grid) < 1 or prod(grid) != factor.size:
        message = f"the grid {list(grid)} does not have the {factor.size} cells that {factor.name} acts on"
        raise Fault(Code.GRID, message, hint=f"give positive lengths whose product is {factor.size}")
    Limit.RANK.check(len(grid), "this grid")
    letters = [generator.matrix for generator in factor.generators if not generator.lie]
    cells, slack = np.arange(factor.size).reshape(grid), 4 * factor.tolerance
    walk = None
    for axis in (axis for axis, length in enumerate(grid) if length > 1):
        shift = from_permutation(np.roll(cells, 1, axis).ravel())
        if any(distance(letter, way) <= slack for letter in letters for way in (shift, shift.T)):
            continue
        walk = walk or cayley.walk(letters, factor.size, factor.tolerance, Limit.ELEMENTS.current)
        word = walk.candidate(shift)
        if word is None or distance(cayley.multiply(letters, word, factor.size), shift) > slack * len(word):
            searched = "in" if walk.is_complete else f"among the first {len(walk.table):,} elements of"
            raise Fault(
                Code.GRID,
                f"the shift along axis {axis} of the grid {list(grid)} is not {searched} {factor.name}",
                hint="cells are numbered row by row; add the shift by one cell as a `discrete` generator",
            )


def embed(group: Group, size: int) -> Group:
    """The group on the first of `size` coordinates. It leaves the others in place."""
    if size < group.size:
        message = f"{group} acts on {group.size} coordinates, so it cannot be embedded in {size}"
        raise Fault(Code.BAD_VALUE, message, hint=f"give a size of at least {group.size}")
    name = f"embed({group}, {size})"
    Limit.TUPLES.check(size, f"the base rep of {name}")
    grid = group.factors[0].grid if group.factors[0].size == size else None
    generators = _distinct(_on_first_coordinates(group, size))
    return Group(name, (_factor(name, size, generators, group.tolerance, grid),))


def wreath(group: Group, copies: int) -> Group:
    """The group's generators on the first copy of V, and the permutations of the copies."""
    if copies < 1:
        raise Fault(Code.BAD_VALUE, f"`wreath` needs 1 or more copies, not {copies}")
    name, size = f"wreath({group}, {copies})", group.size * copies
    Limit.TUPLES.check(size, f"the base rep of {name}")
    blocks = np.arange(size).reshape(copies, -1)
    orders = {
        "swap_copies": np.concatenate([blocks[1::-1], blocks[2:]]),
        "cycle_copies": np.roll(blocks, 1, 0),
    }
    permutations = [
        Generator(label, False, from_permutation(order.ravel())) for label, order in orders.items()
    ]
    generators = _distinct([*_on_first_coordinates(group, size), permutations])
    return Group(name, (_factor(name, size, generators, group.tolerance),))


def _on_first_coordinates(group: Group, size: int) -> list[list[Generator]]:
    """Each factor's generators, as they act on V's written coordinates, in the corner of larger matrices."""
    base, generators = Rep.base(group).multiplied, []
    for k, generator in enumerate(group.generators):
        fixed = np.arange(size if generator.lie else group.size, size)
        parts = zip(
            entries(to_written(base.image(k), base.units)), (fixed, fixed, np.ones(len(fixed))), strict=True
        )
        rows, columns, values = map(np.concatenate, parts)
        generators.append(replace(generator, matrix=from_entries(rows, columns, values, (size, size))))
    return [[generators[k] for k in group.generators_of(factor)] for factor in range(len(group.factors))]


def _distinct(families: Iterable[Sequence[Generator]]) -> tuple[Generator, ...]:
    """All the generators. A name that an earlier family has taken gains `_2`, `_3`, ..."""
    taken: set[str] = set()
    generators = []
    for family in families:
        stems = set()
        for generator in family:
            stem, bracket, index = generator.name.partition("[")
            spellings = (stem if count == 1 else f"{stem}_{count}" for count in range(1, len(taken) + 2))
            stem = next(spelling for spelling in spellings if spelling not in taken)
            stems.add(stem)
            generators.append(replace(generator, name=stem + bracket + index))
        taken |= stems
    return tuple(generators)
