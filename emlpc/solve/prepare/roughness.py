"""Signs that generators were rounded or learned, although their group declares no tolerance.

Taken as exact, such generators make a far larger group than was meant, which has too few invariants.
"""

import numpy as np

from emlpc.algebra.groups.group import Factor
from emlpc.algebra.matrices import entries, identity
from emlpc.algebra.memo import memoised
from emlpc.solve.linalg import dense_stack, generic, is_normal, real_vectors
from emlpc.solve.prepare.generators import recipe
from emlpc.solve.prepare.unitarise import UNITARISED_UP_TO

ROUGH = 0.02  # a relative error, up to which a property was surely meant to hold


@memoised
def rounding(factor: Factor) -> float | None:
    """The last decimal place of generators that look typed, else 0; None if they are surely exact.

    A declared tolerance, binary fractions and a rep that is far from splitting are signs of that.
    """
    if _is_trusted(factor):
        return None
    values = _values(factor)
    for places in range(1, 9):
        if (np.round(values, places) == values).all():
            return 10.0 ** -max(places, 2)
    operators = (g.matrix if g.lie else g.matrix - identity(factor.size) for g in factor.generators)
    return (
        0.0
        if recipe(factor).unitarisation.is_minimum or all(is_normal(m, ROUGH) for m in operators)
        else None
    )


@memoised
def bracket_error(factor: Factor) -> float:
    """The amount by which the Lie generators fail to span an algebra, if they nearly do; else 0."""
    algebra = [g.matrix / g.scale for g in factor.generators if g.lie]
    if len(algebra) < 2 or max(factor.size, len(algebra)) > UNITARISED_UP_TO or _is_trusted(factor):
        return 0.0
    stack = dense_stack(algebra)
    _, lengths, span = np.linalg.svd(real_vectors(stack), full_matrices=False)
    span, lengths = span[lengths > 1e-10 * lengths[0]], lengths[lengths > 1e-10 * lengths[0]]
    partner = np.tensordot(generic(len(stack)), stack, 1)
    brackets = real_vectors(stack @ partner - partner @ stack)
    longest = np.linalg.norm(brackets, axis=1).max()
    if longest < ROUGH or lengths[-1] < 5 * ROUGH * lengths[0]:  # in skew coordinates, all look alike
        return 0.0
    error = np.linalg.norm(brackets - brackets @ span.T @ span, axis=1).max() / longest
    return float(error) if 1e-10 < error < ROUGH else 0.0


def _values(factor: Factor) -> np.ndarray:
    """The generators' entries. Taking units out rounds the last digits, so those are rounded back."""
    values = np.concatenate([np.zeros(0), *(entries(g.matrix)[2].view(float) for g in factor.generators)])
    return values if factor.units is None else np.round(values, 13)


def _is_trusted(factor: Factor) -> bool:
    return not factor.is_exact or bool((_values(factor) * 2**16 % 1 == 0).all())
