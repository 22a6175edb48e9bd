"""The paper's matrix-free solver, with conjugate gradients in place of its gradient descent.

Minimising |Cx|² from a random x leaves the part of x that is invariant. The number of trial vectors doubles
until they hold nothing new. One more run, on the rest of the space, then measures the spectral gap.
"""

from itertools import islice
from math import log

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.solve.cache import stored
from emlpc.solve.certify import Margins
from emlpc.solve.linalg import adjoint, conjugate_gradients
from emlpc.solve.prepare.constraints import Constraints
from emlpc.solve.progress import report

ITERATIONS = 20_000
PRECISION = 1e-14
BATCH = 2**15  # coordinates that are iterated together, and stay in the processor's cache


class OverBudget(Exception):
    """Finishing would take more products with CᴴC than the caller allows."""


@stored
def null_rows(legs: tuple[Leg, ...], budget: float) -> tuple[Array]:
    """Orthonormal rows that span the invariants, within `budget` products of CᴴC with a vector."""
    constraints = Constraints.unitarised(legs)
    margins = Margins.of(legs, constraints.growth)
    margins.check_separable()
    return (_Search(constraints, margins, budget).run(),)


def first_trial(size: int) -> Array:
    """The row whose invariant part is the first vector found. One draw, the probe, comes before it."""
    return np.random.default_rng(0).standard_normal((2, size))[1:]


class _Search:
    def __init__(self, constraints: Constraints, margins: Margins, budget: float) -> None:
        self.constraints, self.margins, self.budget = constraints, margins, budget
        self.rng = np.random.default_rng(0)
        self.found = np.zeros((0, constraints.size), constraints.dtype)
        self.products = 0
        self.expected = 1.0  # the dimension, as far as can be told
        probe = self._random(1)
        self.length = float(np.linalg.norm(constraints.gram(probe)) / np.linalg.norm(probe))

    def run(self) -> Array:
        count = 1
        while len(self.found) < self.constraints.size:
            before = self.products
            trials = self._invariant_part(self._random(count))
            # The squared length of a random vector's invariant part is about the dimension.
            left = np.vdot(trials, trials).real / count
            self.expected = len(self.found) + left
            self._check_cost(len(self.found) + left - 3 * np.sqrt(2 * left), (self.products - before) / count)
            # A short direction is magnified with its errors, so it goes through again.
            new = _span(self._invariant_part(_span(trials, 1e-3)), 0.5)
            self.found = np.concatenate([self.found, new])
            if len(new) < count and (gap := self._gap()) > self.margins.noise:
                self.margins.check_gap(np.array([gap]))
                break
            if not len(new):
                raise _stalled()
            count = min(2 * count, max(int(left) - len(new), 0) + 3)
        return self.found

    def _check_cost(self, dimension: float, products_each: float) -> None:
        if self.products + (dimension - len(self.found)) * products_each > self.budget:
            raise OverBudget
        size = self.found.itemsize * self.constraints.size * int(dimension)
        Limit.DENSE_BYTES.check(size, f"a basis of about {self.expected:.0f} vectors, without structure,")

    def _random(self, count: int) -> Array:
        Limit.DENSE_BYTES.check(self.found.itemsize * count * self.constraints.size, "the trial vectors")
        rows = self.rng.standard_normal((count, self.constraints.size)).astype(self.found.dtype)
        return self._outside(rows)

    def _outside(self, rows: Array) -> Array:
        return rows - adjoint(self.found @ adjoint(rows)) @ self.found

    def _invariant_part(self, rows: Array) -> Array:
        """The projection of each row on the invariants that are not yet found."""
        rows, step = np.ascontiguousarray(rows), max(1, BATCH // self.constraints.size)
        for start in range(0, len(rows), step):
            batch = rows[start : start + step]
            floor = PRECISION * self.length * np.linalg.norm(batch)
            iterates = conjugate_gradients(self.constraints.gram, batch, -self.constraints.gram(batch))
            for residual, _ in islice(iterates, ITERATIONS):
                # Stopping at the noise spares the vectors that inexact generators move a little.
                if residual <= max(floor, self.margins.noise**2 * np.linalg.norm(batch)):
                    break
                self.products += len(batch)
                if self.products > self.budget:
                    raise OverBudget
                converged = 1 - min(1.0, log(residual / floor) / -log(PRECISION))
                done = len(self.found) + start + converged * len(batch)
                report("Krylov iteration", min(1.0, done / (self.expected + 1)))
            else:
                raise _stalled()
        return self._outside(rows)

    def _gap(self) -> float:
        """The least singular value of C beyond what is found: the Lanczos estimate that CG's steps give."""
        if len(self.found) == self.constraints.size:
            return np.inf

        def operator(rows: Array) -> Array:
            return self.constraints.gram(rows) + self.length * (rows - self._outside(rows))

        probe, history = self._random(1), []
        for residual, step in islice(conjugate_gradients(operator, np.zeros_like(probe), probe), ITERATIONS):
            history.append((residual, step))
            # The probe has a part near 1 along every singular vector, which stays until that is found.
            if residual < 1e-6 or step * self.margins.noise**2 > 1 or step * PRECISION * self.length > 1:
                break
        else:
            return 0.0
        residuals, steps = np.array(history).T
        # The Lanczos matrix is BᵀB for this bidiagonal B.
        diagonal = steps[1:] ** -0.5
        lanczos = np.diag(diagonal) + np.diag(diagonal[:-1] * residuals[1:-1] / residuals[:-2], 1)
        least = np.linalg.svd(lanczos, compute_uv=False)[-1]
        return float(least) if least**2 > PRECISION * self.length else 0.0


def _span(rows: Array, threshold: float) -> Array:
    """Orthonormal rows for the directions in which these are longer than a threshold."""
    squared, turn = np.linalg.eigh(rows @ adjoint(rows))
    kept = squared > threshold**2
    return adjoint(turn[:, kept] / np.sqrt(squared[kept])) @ rows


def _stalled() -> Fault:
    return Fault(
        Code.UNCERTIFIED,
        "the Krylov iteration cannot separate the invariant vectors from the others: the constraints are "
        "too badly conditioned",
        hint="try `--solver svd`, a lower tensor rank, or better-scaled generators",
    )
