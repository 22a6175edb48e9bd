"""How a group acts on one atom, in balanced coordinates, with a bound on the error."""

from dataclasses import dataclass

import numpy as np

from emlpc.algebra.groups.group import DEFAULT_TOLERANCE
from emlpc.algebra.matrices import Array, Matrix, largest
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.atom import Atom
from emlpc.solve.linalg import dense_stack, is_normal
from emlpc.solve.prepare.balance import BALANCED_UP_TO, balance
from emlpc.solve.prepare.generators import kappas, recipe


@dataclass(frozen=True, eq=False)
class Action:
    """An atom's moves (None where a factor does not act), in the coordinates `change @ x`.

    `noise` bounds the error of a move. If all are `normal`, each one's adjoint is a polynomial in it, on any
    tensor product too: so the orthogonal complement of an invariant subspace is invariant, and reps split.
    """

    moves: tuple[Matrix | None, ...]
    change: Array | None
    noise: float
    normal: bool

    @property
    def back(self) -> Array | None:
        """From balanced coordinates to the written ones."""
        return None if self.change is None else np.linalg.inv(self.change)


@memoised
def action(atom: Atom) -> Action:
    group = atom.group
    moves: list[Matrix | None] = []
    for index, factor in enumerate(group.factors):
        if index in atom.support:
            moves += recipe(factor).moves([atom.image(k) for k in group.generators_of(index)])
        else:
            moves += [None] * len(recipe(factor).kappa)
    moving = {k: move for k, move in enumerate(moves) if move is not None}
    factors = [group.factors[index] for index in atom.support]
    tolerance = max([DEFAULT_TOLERANCE, *(factor.tolerance for factor in factors)])
    gain = max([1.0, *(recipe(factor).gain for factor in factors)])
    magnitude = max([atom.rank, *map(largest, moving.values())])
    error = gain * magnitude * max(tolerance - DEFAULT_TOLERANCE, 4e-16)
    spread = 2 * np.sqrt(atom.size * max(1, len(moving) / 8))  # from entries to all the moves' norms

    change, noise = None, spread * (DEFAULT_TOLERANCE + error)
    if not all(is_normal(move, noise) for move in moving.values()) and atom.size <= BALANCED_UP_TO:
        change = _change(atom, moving, tolerance)
    if change is not None:
        moving = dict(
            zip(moving, change @ dense_stack([*moving.values()]) @ np.linalg.inv(change), strict=True)
        )
        noise = spread * (DEFAULT_TOLERANCE + error * np.linalg.cond(change))
    normal = all(is_normal(move, noise) for move in moving.values())
    return Action(tuple(map(moving.get, range(len(moves)))), change, noise, normal)


def _change(atom: Atom, moves: dict[int, Matrix], tolerance: float) -> Array | None:
    """V and V.T take one balance between them. Where there is no best one, two would not fit together."""
    for index in atom.support:
        base, change = Atom.base(atom.group, index), recipe(atom.group.factors[index]).balance.change
        if atom.digest == base.digest:
            return change
        if atom.size == base.size and atom == base.dual:
            return None if change is None else np.linalg.inv(change).T
    return balance(dense_stack([*moves.values()]), kappas(atom.group)[[*moves]] == 0, tolerance).change
