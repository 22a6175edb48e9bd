"""How a group acts on one leg, in unitarised coordinates, with a bound on the error."""

from dataclasses import dataclass

import numpy as np

from emlpc.algebra.groups.group import DEFAULT_TOLERANCE
from emlpc.algebra.matrices import Array, Matrix, largest
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.solve.linalg import dense_stack, is_normal
from emlpc.solve.prepare.generators import kappas, recipe
from emlpc.solve.prepare.unitarise import UNITARISED_UP_TO, unitarise


@dataclass(frozen=True, eq=False)
class Action:
    """A leg's operators (None where a factor does not act), in the coordinates `change @ x`.

    `noise` bounds the error of an operator. If all are `normal`, each one's adjoint is a polynomial in it,
    on any tensor product too. So the orthogonal complement of an invariant subspace is invariant: reps split.
    """

    operators: tuple[Matrix | None, ...]
    change: Array | None
    noise: float
    normal: bool

    @property
    def back(self) -> Array | None:
        """The matrix from unitarised coordinates to the leg's own."""
        return None if self.change is None else np.linalg.inv(self.change)


@memoised
def action(leg: Leg) -> Action:
    group = leg.group
    operators: list[Matrix | None] = []
    for index, factor in enumerate(group.factors):
        if index in leg.support:
            operators += recipe(factor).operators([leg.image(k) for k in group.generators_of(index)])
        else:
            operators += [None] * len(recipe(factor).kappa)
    moving = {k: operator for k, operator in enumerate(operators) if operator is not None}
    factors = [group.factors[index] for index in leg.support]
    tolerance = max([DEFAULT_TOLERANCE, *(factor.tolerance for factor in factors)])
    gain = max([1.0, *(recipe(factor).gain for factor in factors)])
    magnitude = max([leg.rank, *map(largest, moving.values())])
    error = gain * magnitude * max(tolerance - DEFAULT_TOLERANCE, 4e-16)
    spread = 2 * np.sqrt(leg.size * max(1, len(moving) / 8))  # from entries to all the operators' norms

    change, noise = None, spread * (DEFAULT_TOLERANCE + error)
    if not all(is_normal(operator, noise) for operator in moving.values()) and leg.size <= UNITARISED_UP_TO:
        change = _change(leg, moving, tolerance)
    if change is not None:
        moving = dict(
            zip(moving, change @ dense_stack([*moving.values()]) @ np.linalg.inv(change), strict=True)
        )
        noise = spread * (DEFAULT_TOLERANCE + error * np.linalg.cond(change))
    normal = all(is_normal(operator, noise) for operator in moving.values())
    return Action(tuple(map(moving.get, range(len(operators)))), change, noise, normal)


def _change(leg: Leg, operators: dict[int, Matrix], tolerance: float) -> Array | None:
    """V and V.T share one change of basis. Where there is no best one, two would not fit together."""
    for index in leg.support:
        base, change = Leg.base(leg.group, index), recipe(leg.group.factors[index]).unitarisation.change
        if leg.balanced.digest == base.balanced.digest:
            return change
        if leg.size == base.size and leg.balanced == base.dual.balanced:
            return None if change is None else np.linalg.inv(change).T
    return unitarise(
        dense_stack([*operators.values()]), kappas(leg.group)[[*operators]] == 0, tolerance
    ).change
