"""The SVD on the weight-zero part of a tensor product alone.

An invariant is fixed by a torus, so in that torus's eigenvectors it only has entries on index tuples whose
weights sum to 0. With few, large factors those are a tiny share: 1,000 of the 10⁶ in SO(1000)'s `V**2`.
Nothing here needs the rep to split, so it also serves SE(n) and its like.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array, Matrix, entries
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics.limits import Limit
from emlpc.solve.cache import stored
from emlpc.solve.certify import LEAST_FLOOR, Margins
from emlpc.solve.nullspace import svd
from emlpc.solve.nullspace.torus import Torus, WeightBasis, find_torus
from emlpc.solve.prepare.constraints import Constraints
from emlpc.solve.prepare.generators import kappas
from emlpc.solve.progress import report
from emlpc.solve.spaces import Listed, Space, Turned, Within, scattered

LEG_UP_TO = 2000  # coordinates: the torus is diagonalised densely
ENTRIES_UP_TO = 10**7
KEPT_UP_TO = 1e-4  # a weight this near to 0 is left to the SVD, which keeps the eigenvectors' errors harmless


@dataclass(frozen=True, eq=False)
class Reduced:
    """A tensor product's weight-zero `tuples`, by their row-major numbers, and the constraints on them."""

    legs: tuple[Leg, ...]
    torus: Torus
    tuples: Array

    @property
    def bases(self) -> list[WeightBasis]:
        return [self.torus.bases[leg.digest] for leg in self.legs]

    @property
    def others(self) -> tuple[int, ...]:
        """The discrete operators outside the torus. They are dense here, so they come second."""
        discrete = np.flatnonzero(kappas(self.legs[0].group)).tolist()
        return tuple(k for k in discrete if k not in self.torus.discrete)

    @cached_property
    def strides(self) -> list[int]:
        return [prod(leg.size for leg in self.legs[axis + 1 :]) for axis in range(len(self.legs))]

    def indices(self, axis: int) -> Array:
        return self.tuples // self.strides[axis] % self.legs[axis].size

    @cached_property
    def columns(self) -> Matrix:
        """An orthonormal basis of the tuples' span. In a real problem, it is real in the legs' own bases."""
        from scipy.sparse import csr_array

        own, shape = np.arange(len(self.tuples)), (len(self.tuples),) * 2
        mirrored = (basis.partner[self.indices(k)] * self.strides[k] for k, basis in enumerate(self.bases))
        partner = np.searchsorted(self.tuples, sum(mirrored))
        values = np.where(own == partner, 0.5, np.sqrt(0.5)) * np.where(own > partner, 1j, 1)
        places = np.concatenate([own, partner]), np.concatenate([own, own])
        return csr_array((np.concatenate([values, values.conj()]), places), shape=shape)

    @cached_property
    def blocks(self) -> tuple[Matrix, list[Array]]:
        """The constraints of the Lie operators and the torus on `columns`, as `svd.blocks` gives them."""
        from scipy.sparse import csr_array, diags_array, vstack

        kappa, count = kappas(self.legs[0].group), len(self.tuples)
        parts = [csr_array((1, count)), *map(self._lie_operator, np.flatnonzero(kappa == 0).tolist())]
        for element, k in enumerate(self.torus.discrete, -len(self.torus.discrete)):
            total = sum(basis.weights[element, self.indices(axis)] for axis, basis in enumerate(self.bases))
            parts.append(diags_array(_wrapped(np.asarray(total)) / kappa[k]))
        matrix = vstack(parts, format="csr") @ self.columns
        if not any(leg.is_complex for leg in self.legs):
            matrix = vstack([matrix.real, matrix.imag])
        matrix = matrix.tocsc()
        matrix.eliminate_zeros()
        return matrix, svd.linked(matrix)

    @property
    def is_sure_to_overflow(self) -> bool:
        """Whether the Lie operators leave more vectors than `_null_within` can give to the `others`."""
        matrix, _ = self.blocks
        unconstrained = matrix.shape[1] - len(np.unique(entries(matrix)[1]))
        return bool(self.others) and 16 * unconstrained**2 > Limit.DENSE_BYTES.current

    def _lie_operator(self, k: int) -> Matrix:
        """The operator's columns at the tuples, without its empty rows."""
        from scipy.sparse import csr_array

        found = []
        for axis, basis in enumerate(self.bases):
            sources = self.indices(axis)
            columns, targets, values = entries(csr_array(basis.operators[k].T)[sources])
            found.append(
                (self.tuples[columns] + (targets - sources[columns]) * self.strides[axis], columns, values)
            )
        rows, columns, values = map(np.concatenate, zip(*found, strict=True))
        reached, rows = np.unique(rows, return_inverse=True)
        return csr_array((values, (rows, columns)), shape=(len(reached), len(self.tuples)))


@memoised
def reduced(legs: tuple[Leg, ...]) -> Reduced | None:
    """The problem on the tuples of weight 0; None if there is no exact torus, or it leaves too much."""
    kappa, margins, widest = kappas(legs[0].group), Margins.of(legs), max(leg.size for leg in legs)
    if widest > LEG_UP_TO or len(kappa) * widest**2 > ENTRIES_UP_TO or margins.noise > LEAST_FLOOR / 3:
        return None
    torus = find_torus(legs)
    # A vector that rounded generators nearly fix may lie outside the tuples, where nothing would notice it.
    if torus is None or (margins.floor > LEAST_FLOOR and len(torus.discrete) < len(kappa)):
        return None
    bases = [torus.bases[leg.digest] for leg in legs]
    if prod(int((~basis.weights.any(axis=0)).sum()) for basis in bases) > ENTRIES_UP_TO:
        return None  # the coordinates that the torus does not move make too many tuples by themselves
    kept = np.ones(prod(leg.size for leg in legs), bool)
    for weights in zip(*(basis.weights for basis in bases), strict=True):
        kept &= np.abs(_wrapped(reduce(np.add.outer, weights).ravel())) <= max(KEPT_UP_TO, margins.floor)
    per_tuple = sum(np.count_nonzero(basis.operators[kappa == 0]) / len(basis.vectors) for basis in bases)
    if np.count_nonzero(kept) * max(1.0, per_tuple) > ENTRIES_UP_TO:
        return None
    return Reduced(legs, torus, np.flatnonzero(kept))


def _wrapped(weights: Array) -> Array:
    """Logarithms, up to whole turns. For a Lie element that only keeps a few tuples too many."""
    return weights - 2j * np.pi * np.round(weights.imag / (2 * np.pi))


def null_space(problem: Reduced) -> Space:
    """The invariants, in unitarised coordinates."""
    legs = problem.legs
    dtype = complex if any(leg.is_complex for leg in legs) else float
    if not len(problem.tuples):
        return scattered(prod(leg.size for leg in legs), (), dtype)
    inner = scattered(len(problem.tuples), _null_blocks(legs), dtype)
    space = Turned(inner, problem.columns, problem.tuples, [basis.vectors for basis in problem.bases])
    if not problem.others or not space.dimension:
        return space
    constraints = Constraints.unitarised(legs, problem.others)
    margins = Margins.of(legs, constraints.growth)
    margins.check_separable()
    return (
        Within(space, Listed(_null_within(space, constraints, margins))) if constraints.operators else space
    )


def _null_within(space: Space, constraints: Constraints, margins: Margins) -> Array:
    """The coefficients of the vectors in a space that the constraints send to 0."""
    count, step = space.dimension, max(1, 2**20 // space.size)
    Limit.DENSE_BYTES.check(2 * space.dtype.itemsize * count**2, f"the SVD of {count:,} coordinates")
    gram = np.empty((count, count), space.dtype)
    for start in range(0, count, step):
        report("discrete generators", start / count)
        units = np.eye(min(step, count - start), count, start)
        gram[:, start : start + step] = space.measure(constraints.gram(space.expand(units))).T
    candidates = svd.lowest(gram, margins)
    needed = space.dtype.itemsize * space.size * candidates.shape[1] * len(constraints.operators)
    Limit.DENSE_BYTES.check(needed, f"checking {candidates.shape[1]:,} vectors of size {space.size:,}")
    if not candidates.size:
        return candidates.T
    rows = space.expand(candidates.T)
    moved = np.concatenate([constraints.apply(k, rows) for k in range(len(constraints.operators))], axis=1)
    return svd.null_among(candidates, moved.T, margins)


@stored
def _null_blocks(legs: tuple[Leg, ...]) -> tuple[Array, ...]:
    problem = reduced(legs)
    assert problem
    return svd.solved(*problem.blocks, Margins.of(legs))
