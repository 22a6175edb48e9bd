"""How a group acts on a tensor product, in balanced coordinates, with bounds on the error."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from emlpc.algebra.atom import Atom
from emlpc.algebra.group import DEFAULT_TOLERANCE, Group
from emlpc.algebra.matrices import Array, Matrix, largest
from emlpc.solve.balance import BALANCED_UP_TO, balance
from emlpc.solve.generators import commute, dense_stack, recipe
from emlpc.solve.memo import memoised


@dataclass(frozen=True, eq=False)
class Action:
    """An atom's moves (None where a factor does not act), in the coordinates `change @ x`.

    `noise` bounds the error of a move. If all are `normal`, each one's adjoint is a polynomial in it, on any
    tensor product too: so the orthogonal complement of an invariant subspace is invariant, and reps split.
    """

    size: int
    moves: tuple[Matrix | None, ...]
    change: Array | None
    noise: float
    normal: bool


@memoised
def action(atom: Atom) -> Action:
    group, moves, gain = atom.group, [], 1.0
    for index, factor in enumerate(group.factors):
        steps = recipe(factor)
        if index in atom.support:
            moves += steps.moves([atom.image(k) for k, owner in enumerate(group.owners) if owner == index])
            gain = max(gain, steps.gain)
        else:
            moves += [None] * len(steps.kappa)
    moving = [k for k, move in enumerate(moves) if move is not None]
    tolerance = max((group.factors[index].tolerance for index in atom.support), default=DEFAULT_TOLERANCE)
    rounding = 4e-16 * max([1.0, *(largest(moves[k]) for k in moving)])

    def noise(condition: float) -> float:
        entry = DEFAULT_TOLERANCE + gain * condition * max(tolerance - DEFAULT_TOLERANCE, rounding)
        return 2 * np.sqrt(atom.size) * entry

    def normal(slack: float) -> bool:
        return all(largest(m) <= slack or commute(m, m.conj().T, slack) for m in (moves[k] for k in moving))

    change, error = None, noise(1.0)
    if atom.size <= BALANCED_UP_TO and not normal(error):
        stack = dense_stack([moves[k] for k in moving])
        if (change := balance(stack, tolerance)) is not None:
            for k, move in zip(moving, change @ stack @ np.linalg.inv(change), strict=True):
                moves[k] = move
            error = noise(np.linalg.cond(change))
    return Action(atom.size, tuple(moves), change, error, normal(error))


@memoised
def kappas(group: Group) -> Array:
    return np.concatenate([recipe(factor).kappa for factor in group.factors])


@memoised
def torus(group: Group) -> Array:
    return np.concatenate([recipe(factor).torus for factor in group.factors])


@dataclass(frozen=True, eq=False)
class Margins:
    """What is at most `noise` counts as zero, what is over `floor` does not, and the rest is in doubt."""

    noise: float
    floor: float

    @staticmethod
    def of(atoms: Sequence[Atom]) -> "Margins":
        noise = sum(action(atom).noise for atom in atoms) or DEFAULT_TOLERANCE
        factors = [atom.group.factors[index] for atom in atoms for index in atom.support]
        doubts = [recipe(factor).doubt for factor in factors if factor.tolerance <= DEFAULT_TOLERANCE]
        return Margins(noise, max([1e-7, 3 * noise, *doubts]))


def along_axes(matrices: Sequence[Matrix | None], sizes: Sequence[int], rows: Array) -> Array:
    """The Kronecker product of square matrices (None for I) applied to each row."""
    for axis, matrix in enumerate(matrices):
        if matrix is not None:
            rows = along_axis(matrix, prod(sizes[axis + 1 :]), rows)
    return rows


def along_axis(matrix: Matrix, stride: int, array: Array) -> Array:
    """A square matrix applied to the axis of a row-major array that has this stride."""
    size = matrix.shape[0]
    if not array.size:
        return array
    if stride == 1:
        return (array.reshape(-1, size) @ matrix.T).reshape(array.shape)
    blocks = array.reshape(-1, size, stride)
    if isinstance(matrix, np.ndarray):
        return (matrix @ blocks).reshape(array.shape)
    moved = matrix @ blocks.swapaxes(0, 1).reshape(size, -1)
    return moved.reshape(size, -1, stride).swapaxes(0, 1).reshape(array.shape)
