"""The coordinates in which a set of matrices is as near to normal as it can be.

They minimise the sum of squared norms over all changes of basis (Kempf and Ness). There a compact group is
unitary, and a reductive Lie algebra is closed under the conjugate transpose. Units, which are a diagonal
change of basis of any size, are already out (`algebra/units.py`); this step handles skew axes.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np

from emlpc.algebra.groups.group import DEFAULT_TOLERANCE
from emlpc.algebra.matrices import Array
from emlpc.solve.linalg import adjoint, conjugate_gradients, hermitian, squares

UNITARISED_UP_TO = 200  # rows
STEPS = 60


class Unitarisation(NamedTuple):
    """The new coordinates are `change @ x`; None keeps the old ones."""

    change: Array | None
    is_minimum: bool


def unitarise(operators: Array, lie: Array, tolerance: float) -> Unitarisation:
    """Newton's method, on `exp(S) @ operators @ exp(-S)` with S Hermitian.

    Where the rep does not split there is no minimum: the steps shrink its shears without end, until rounding
    fakes one. Then stop at the first coordinates in which no operator is much longer than its eigenvalues.
    """
    lengths = np.linalg.norm(operators, axis=(1, 2))
    rates = np.sqrt(np.abs(np.einsum("kij,kji->k", operators, operators)))  # the same in all coordinates
    roughness = tolerance - DEFAULT_TOLERANCE
    nilpotent = lie & (rates <= np.sqrt(tolerance + 4 * operators.shape[-1] * roughness) * lengths)
    units = np.where(nilpotent, lengths, np.where(lie, rates, 1.0))
    operators = operators / np.where(units > 0, units, 1.0)[:, None, None]
    modest = np.where(
        nilpotent, np.inf, 3 * np.sqrt(operators.shape[-1]) * np.where(lie, 1, np.maximum(rates, 1))
    )
    precision = max(roughness, 1e-15)
    start, change, step = np.linalg.norm(operators), np.eye(operators.shape[-1]), np.inf
    fallback: list[Array | None] = []
    for count in range(STEPS):
        if not fallback and (np.linalg.norm(operators, axis=(1, 2)) <= modest).all():
            fallback.append(change if count else None)
        moment = (operators @ adjoint(operators) - adjoint(operators) @ operators).sum(axis=0)
        total = squares(operators).sum()
        if step < 1e-9 or np.linalg.norm(moment) <= precision * total:
            if step < 0.05 or not count:
                return Unitarisation(change if count else None, True)
            break
        error = max(1e-16, roughness) * np.linalg.cond(change) * start / np.sqrt(total)
        if (
            count
            and step > 0.05
            and error > min(max(1e-7, np.sqrt(roughness)), np.linalg.norm(moment) / total / 100)
        ):
            break
        values, vectors = np.linalg.eigh(_newton_step(operators, moment, precision * total / 10))
        step = np.abs(values).max()
        growth = np.exp(values / max(1.0, 2 * step))
        forward, back = (vectors * growth) @ adjoint(vectors), (vectors / growth) @ adjoint(vectors)
        operators, change = forward @ operators @ back, forward @ change
    return Unitarisation(fallback[0] if fallback else change, False)


def _newton_step(operators: Array, moment: Array, negligible: float) -> Array:
    adjoints = adjoint(operators)

    def hessian(step: Array) -> Array:
        brackets = step @ operators - operators @ step
        return hermitian((brackets @ adjoints - adjoints @ brackets).sum(axis=0))

    enough = max(1e-4 * float(np.linalg.norm(moment)), negligible)
    step = np.zeros_like(moment)
    for residual, _ in islice(conjugate_gradients(hessian, step, -moment / 2), 20 * len(moment)):
        if residual <= enough:
            break
    return step
