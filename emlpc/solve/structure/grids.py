"""Periodic grids. A map that commutes with shifts depends only on the offset between two cells."""

from collections.abc import Sequence
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array, distance, from_permutation, identity
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics.limits import Limit


@memoised
def grid_of(leg: Leg) -> tuple[int, ...] | None:
    """The shape of the grid whose cells these are, if they are."""
    if len(leg.support) != 1 or not leg.is_permutation:
        return None
    [index] = leg.support
    factor = leg.group.factors[index]
    is_base = factor.grid and factor.size == leg.size and leg == Leg.base(leg.group, index)
    return factor.grid if is_base else None


@memoised
def turns(cells: Leg) -> tuple[Array | None, ...] | None:
    """Each generator's linear part, as a permutation of offsets (None for a shift), if all are affine."""
    grid = grid_of(cells)
    assert grid
    places = np.indices(grid).reshape(len(grid), -1)

    def cell(place: Array) -> Array:
        return np.ravel_multi_index(tuple(place), grid, mode="wrap")

    found: list[Array | None] = []
    for image in cells.permutations or ():
        turn = None
        if image is not None:
            moved = places[:, image[0]]
            turn = cell(moved - moved[:, :1])
            for step in np.eye(len(grid), dtype=int)[:, :, None]:
                if (turn[cell(places + step)] != cell(places[:, turn] + places[:, turn[cell(step)]])).any():
                    return None
        found.append(None if turn is None or (turn == np.arange(cells.size)).all() else turn)
    return tuple(found)


@memoised
def ignores_shifts(cells: Leg, leg: Leg) -> bool:
    """Whether the cells' factor acts on `leg` through the linear parts alone.

    Walk the group of linear parts: any two ways to one of them must give the same image.
    """
    linear = turns(cells)
    assert linear is not None
    group = cells.group
    own = [k for k, owner in enumerate(group.owners) if owner in cells.support]
    if any(group.generators[k].lie and leg.images[k] is not None for k in own):
        return False
    grid = grid_of(cells) or ()
    steps = np.ravel_multi_index(tuple(np.eye(len(grid), dtype=int)), grid, mode="wrap")
    seen = {steps.tobytes(): identity(leg.size)}
    waiting = [(steps, 1)]
    for steps, length in waiting:  # a linear part is known by where it sends the unit steps
        Limit.ELEMENTS.check(len(seen), "the grid's point group")
        for k in (k for k in own if not group.generators[k].lie):
            turn = linear[k]
            moved, image = steps if turn is None else turn[steps], seen[steps.tobytes()] @ leg.image(k)
            if moved.tobytes() not in seen:
                seen[moved.tobytes()] = image
                waiting.append((moved, length + 1))
            elif distance(image, seen[moved.tobytes()]) > 2 * length * leg.slack(k):
                return False
    return True


def is_convolution(cells: Leg, others: Sequence[Leg]) -> bool:
    return turns(cells) is not None and all(ignores_shifts(cells, leg) for leg in others)


def offsets(cells: Leg, window: tuple[int, ...], centred: bool = True) -> tuple[Leg, Array]:
    """The offsets that no element takes out of the window, as sites, and their places in the window."""
    grid, linear = grid_of(cells), turns(cells)
    assert grid and linear is not None
    places = np.indices(window).reshape(len(window), -1) - centred * (np.array(window)[:, None] // 2)
    inside = np.ravel_multi_index(tuple(places), grid, mode="wrap")
    kept, count = np.arange(prod(window)), 0
    while count != len(kept):
        count = len(kept)
        number = np.full(cells.size, -1)
        number[inside[kept]] = np.arange(count)
        for turn in linear:
            if turn is not None:
                kept = kept[number[turn[inside[kept]]] >= 0]
    images = (None if turn is None else from_permutation(number[turn[inside[kept]]]) for turn in linear)
    return Leg.of(cells.group, "offsets", count, images), kept


def relative(cells: Leg, legs: Sequence[Leg], origin: int) -> Array:
    """Each index tuple's number once its cells are measured from that of axis `origin`, which is dropped."""
    grid = grid_of(cells)
    assert grid
    Limit.TUPLES.check(prod(leg.size for leg in legs), "listing the orbits")
    shape = [leg.size for leg in legs if leg.size > 1]
    axes = iter(np.indices(shape, np.int32, sparse=True))
    indices = [next(axes) if leg.size > 1 else np.zeros((), np.int32) for leg in legs]
    number = np.zeros((), np.int32)
    for axis, (leg, index) in enumerate(zip(legs, indices, strict=True)):
        if leg != cells:
            number = number * leg.size + index
        elif axis != origin:
            for k, length in enumerate(grid):
                stride = prod(grid[k + 1 :])
                number = number * length + (index // stride - indices[origin] // stride) % length
    return np.broadcast_to(number, shape).ravel()
