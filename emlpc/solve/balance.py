"""The coordinates in which a set of matrices is as near to normal as it can be.

They minimise the sum of squared norms over all changes of basis (Kempf and Ness). There a compact group is
unitary, and a reductive Lie algebra is closed under the conjugate transpose.
"""

from itertools import islice

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.solve.linalg import adjoint, conjugate_gradients, hermitian, squares

BALANCED_UP_TO = 200  # rows
STEPS = 48


def balance(stack: Array, tolerance: float) -> Array | None:
    """P such that `P @ stack @ inv(P)` is balanced; None if it is already, or if no P will do.

    Newton's method, for `exp(S) @ stack @ exp(-S)` with S Hermitian. Where the matrices do not split
    into irreducibles there is no minimum, and the steps never shrink.
    """
    change, length = np.eye(stack.shape[-1]), np.inf
    for _ in range(STEPS):
        moment = (stack @ adjoint(stack) - adjoint(stack) @ stack).sum(axis=0)
        negligible = tolerance / 1000 * squares(stack).sum()
        if np.linalg.norm(moment) <= negligible or length < 1e-9:
            break
        values, vectors = np.linalg.eigh(_newton_step(stack, moment, negligible / 10))
        length = np.abs(values).max()
        growth = np.exp(values / max(1.0, 2 * length))
        forward, back = (vectors * growth) @ adjoint(vectors), (vectors / growth) @ adjoint(vectors)
        stack, change = forward @ stack @ back, forward @ change
    return change if length < 0.05 else None


def _newton_step(stack: Array, moment: Array, negligible: float) -> Array:
    adjoints = adjoint(stack)

    def hessian(step: Array) -> Array:
        brackets = step @ stack - stack @ step
        return hermitian((brackets @ adjoints - adjoints @ brackets).sum(axis=0))

    enough = max(1e-4 * float(np.linalg.norm(moment)), negligible)
    iterates = conjugate_gradients(hessian, np.zeros_like(moment), -moment / 2)
    for step, residual, _ in islice(iterates, 10 * len(moment)):  # noqa: B007
        if residual <= enough:
            break
    return step
