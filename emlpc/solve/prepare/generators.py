"""A well-scaled set of generators for each factor of a group, as a recipe that any rep can follow.

The solvers work with constraint *operators*: a Lie generator's image A, or (h - I) / κ for a discrete one's
image h. A vector is invariant exactly when every operator sends it to 0. On a tensor product an operator is
`M ⊗ I + I ⊗ M' + κ M ⊗ M'`, with κ = 0 for a Lie generator.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emlpc.algebra.groups.group import Factor, Group
from emlpc.algebra.matrices import Array, Matrix, identity, largest
from emlpc.algebra.memo import memoised
from emlpc.solve.linalg import commute, dense_stack, generic, is_normal
from emlpc.solve.prepare.lie import lie_steps, parity
from emlpc.solve.prepare.steps import Step
from emlpc.solve.prepare.thinning import MANY
from emlpc.solve.prepare.unitarise import UNITARISED_UP_TO, Unitarisation, unitarise


@dataclass(frozen=True, eq=False)
class Recipe:
    """The Lie images go through `steps`, in order.

    `kappa` has an entry for each operator: the discrete ones, then the Lie ones. `torus` weighs a generic
    combination of operators that commute. `gain` is how much an operator magnifies a generator's error.
    `unitarisation` is that of the base rep.
    """

    lie: Array
    steps: tuple[Step, ...]
    kappa: Array
    torus: Array
    gain: float
    unitarisation: Unitarisation

    def operators(self, images: Sequence[Matrix]) -> list[Matrix]:
        discrete, algebra = _kept(images, ~self.lie), _kept(images, self.lie)
        for step in self.steps:
            algebra = step(algebra)
        shifted = [(h - identity(h.shape[0])) / kappa for h, kappa in zip(discrete, self.kappa, strict=False)]
        return shifted + algebra


@memoised
def recipe(factor: Factor) -> Recipe:
    slack = factor.least_step
    lie = np.array([generator.lie for generator in factor.generators], bool)
    unit = identity(factor.size)
    given = [g.matrix / g.scale if g.lie else g.matrix - unit for g in factor.generators]
    unitarised = Unitarisation(None, True)
    plain = all(parity(m, slack) for m in _kept(given, lie))
    if not (plain and all(is_normal(m, slack) for m in _kept(given, ~lie))):
        unitarised = Unitarisation(None, False)
        if factor.size <= UNITARISED_UP_TO:
            unitarised = unitarise(dense_stack(given), lie, factor.tolerance)
    if (change := unitarised.change) is not None:
        given = list(change @ dense_stack(given) @ np.linalg.inv(change))
        slack = max(slack, 1e-15 * np.linalg.cond(change) ** 2)

    steps = lie_steps(_kept(given, lie), slack)
    errors = [*map(largest, _kept(given, lie))]
    for step in steps:
        errors = step.errors(errors)
    strides = [min(stride, 1.0) if stride > slack else 1.0 for stride in map(largest, _kept(given, ~lie))]
    kappa = np.array(strides + [0.0] * len(errors))
    gain = max([1.0, *(1 / stride for stride in strides), *errors])
    draft = Recipe(lie, tuple(steps), kappa, np.zeros(0), gain, unitarised)
    operators = draft.operators([m if is_lie else m + unit for m, is_lie in zip(given, lie, strict=True)])

    # The draft is for Lie generators that are divided by their scales.
    units = Step((), tuple({k: 1 / g.scale} for k, g in enumerate(g for g in factor.generators if g.lie)))
    return replace(draft, steps=(units, *steps), torus=_torus(operators, kappa, slack))


@memoised
def kappas(group: Group) -> Array:
    return np.concatenate([recipe(factor).kappa for factor in group.factors])


@memoised
def torus(group: Group) -> Array:
    return np.concatenate([recipe(factor).torus for factor in group.factors])


def _kept(matrices: Sequence[Matrix], mask: Array) -> list[Matrix]:
    return [matrices[k] for k in np.flatnonzero(mask).tolist()]


def _torus(operators: list[Matrix], kappa: Array, slack: float) -> Array:
    chosen: list[int] = []
    for k in np.argsort(kappa > 0, kind="stable"):  # Lie generators first: they tell more vectors apart
        wanted = len(chosen) < MANY and largest(operators[k]) > slack
        if wanted and all(commute(operators[k], operators[j], slack) for j in chosen):
            chosen.append(k)
    weights = np.zeros(len(operators))
    weights[chosen] = 1 + np.tanh(generic(len(chosen))) / 2
    return weights
