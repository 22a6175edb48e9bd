"""Periodic grids. A map that commutes with shifts depends only on the offset between two cells."""

from collections.abc import Sequence
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array, distance, from_permutation, identity
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.atom import Atom
from emlpc.diagnostics.limits import Limit


@memoised
def grid_of(atom: Atom) -> tuple[int, ...] | None:
    """The shape of the grid whose cells these are, if they are."""
    if len(atom.support) != 1 or not atom.is_permutation:
        return None
    [index] = atom.support
    factor = atom.group.factors[index]
    is_base = factor.grid and factor.size == atom.size and atom == Atom.base(atom.group, index)
    return factor.grid if is_base else None


@memoised
def turns(cells: Atom) -> tuple[Array | None, ...] | None:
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
def ignores_shifts(cells: Atom, atom: Atom) -> bool:
    """Whether the cells' factor acts on `atom` through the linear parts alone.

    Walk the group of linear parts: any two ways to one of them must give the same image.
    """
    linear = turns(cells)
    assert linear is not None
    group = cells.group
    own = [k for k, owner in enumerate(group.owners) if owner in cells.support]
    if any(group.generators[k].lie and atom.images[k] is not None for k in own):
        return False
    grid = grid_of(cells) or ()
    steps = np.ravel_multi_index(tuple(np.eye(len(grid), dtype=int)), grid, mode="wrap")
    seen = {steps.tobytes(): identity(atom.size)}
    waiting = [(steps, 1)]
    for steps, length in waiting:  # a linear part is known by where it sends the unit steps
        Limit.ELEMENTS.check(len(seen), "the grid's point group")
        for k in (k for k in own if not group.generators[k].lie):
            turn = linear[k]
            moved, image = steps if turn is None else turn[steps], seen[steps.tobytes()] @ atom.image(k)
            if moved.tobytes() not in seen:
                seen[moved.tobytes()] = image
                waiting.append((moved, length + 1))
            elif distance(image, seen[moved.tobytes()]) > 2 * length * atom.slack(k):
                return False
    return True


def is_convolution(cells: Atom, others: Sequence[Atom]) -> bool:
    return turns(cells) is not None and all(ignores_shifts(cells, atom) for atom in others)


def offsets(cells: Atom, window: tuple[int, ...], centred: bool = True) -> tuple[Atom, Array]:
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
    return Atom.of(cells.group, "offsets", count, images), kept


def relative(cells: Atom, atoms: Sequence[Atom], origin: int) -> Array:
    """Each index tuple's number once its cells are measured from that of axis `origin`, which is dropped."""
    grid = grid_of(cells)
    assert grid
    Limit.TUPLES.check(prod(atom.size for atom in atoms), "listing the orbits")
    shape = [atom.size for atom in atoms if atom.size > 1]
    axes = iter(np.indices(shape, np.int32, sparse=True))
    indices = [next(axes) if atom.size > 1 else np.zeros((), np.int32) for atom in atoms]
    number = np.zeros((), np.int32)
    for axis, (atom, index) in enumerate(zip(atoms, indices, strict=True)):
        if atom != cells:
            number = number * atom.size + index
        elif axis != origin:
            for k, length in enumerate(grid):
                stride = prod(grid[k + 1 :])
                number = number * length + (index // stride - indices[origin] // stride) % length
    return np.broadcast_to(number, shape).ravel()
