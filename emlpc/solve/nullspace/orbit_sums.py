"""The SVD on the sums over orbits, for a group some of whose generators only permute coordinates.

An invariant is constant, up to signs, on each orbit of those generators. The 13 million coordinates of
`V**4` under `wreath(SO(3), 20)` fall into 1,215 orbits of the permutations of the copies, and the rotations
are then constraints on that many unknowns.
"""

import numpy as np

from emlpc.algebra.matrices import Array, Matrix, entries, identity, signed_permutation, to_sparse
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics.limits import Limit
from emlpc.solve.certify import Margins
from emlpc.solve.linalg import ROUNDING, generic
from emlpc.solve.nullspace import krylov, svd
from emlpc.solve.prepare.action import action
from emlpc.solve.prepare.constraints import Constraints
from emlpc.solve.prepare.generators import kappas
from emlpc.solve.spaces import Labelled, Listed, Space, Within, scattered
from emlpc.solve.structure.orbits import AxisPermutations, tuple_orbits

ORBITS_UP_TO = 20_000


def null_space(legs: tuple[Leg, ...]) -> Space | None:
    """The invariants, in unitarised coordinates; None if the permutations leave too much."""
    permutations = _permutations(legs)
    if not permutations:
        return None
    others = [k for k in range(len(kappas(legs[0].group))) if k not in permutations]
    constraints = Constraints.unitarised(legs, others)
    if constraints.size > Limit.TUPLES.current or 24 * constraints.entries > Limit.DENSE_BYTES.current:
        return None
    index, signs = tuple_orbits([leg.size for leg in legs], list(permutations.values()))
    if not signs.any():
        return scattered(constraints.size, (), constraints.dtype)
    sums = Labelled(constraints.size, int(index.max()) + 1, lambda: (index, signs))
    if sums.dimension > ORBITS_UP_TO:
        return None
    margins = Margins.of(legs, constraints.growth)
    margins.check_separable()
    matrix = _on_sums(constraints, sums)
    parts = svd.linked(matrix)
    if svd.workspace(matrix, parts) > Limit.DENSE_BYTES.current:
        return None
    rows = scattered(sums.dimension, svd.solved(matrix, parts, margins), constraints.dtype).rows()
    rows[:, np.abs(rows).max(axis=0, initial=0.0) <= ROUNDING] = 0  # these orbits hold no invariant
    return Within(sums, Listed(_as_krylov_would(rows, sums)))


def _permutations(legs: tuple[Leg, ...]) -> dict[int, AxisPermutations]:
    """The operators whose generators are exactly signed permutations, on every leg."""
    found: dict[int, AxisPermutations] = {}
    for k in np.flatnonzero(kappas(legs[0].group) == 1).tolist():
        operators = [action(leg).operators[k] for leg in legs]
        images = [None if m is None else signed_permutation(m + identity(m.shape[0]), 0.0) for m in operators]
        if all(
            operator is None or image is not None for operator, image in zip(operators, images, strict=True)
        ):
            found[k] = images
    return found


def _on_sums(constraints: Constraints, sums: Labelled) -> Matrix:
    """C Q, where Q's columns are the orbit sums, in few rows."""
    from scipy.sparse import csr_array, vstack

    orbit, weight = sums.entries
    blocks = [csr_array((1, sums.dimension), dtype=constraints.dtype)]
    for operator in constraints.multiplied():
        rows, columns, values = entries(operator)
        renumbered = np.cumsum(np.diff(rows, prepend=-1) > 0) - 1
        shape = renumbered.max(initial=0) + 1, sums.dimension
        block = csr_array((values * weight[columns], (renumbered, orbit[columns])), shape=shape)
        blocks.append(_without_repeats(block))
    return vstack(blocks, format="csc")


def _without_repeats(matrix: Matrix) -> Matrix:
    """Each distinct row once, times the root of its count, which keeps the singular values and vectors."""
    _, firsts, counts = np.unique(matrix @ generic(matrix.shape[1]), return_index=True, return_counts=True)
    return to_sparse(matrix)[firsts].multiply(np.sqrt(counts)[:, None])


def _as_krylov_would(rows: Array, sums: Labelled) -> Array:
    """A weight must mean the same whichever of the two solvers found its map.

    `sparsest` sees to that for generic combinations of several vectors. A lone vector keeps its sign, so it
    takes the one that `krylov` gives it: that of its overlap with the first trial vector.
    """
    if len(rows) != 1:
        return np.linalg.qr(generic(len(rows), len(rows)))[0] @ rows
    overlap = np.vdot(rows, sums.measure(krylov.first_trial(sums.size)))
    return rows * overlap / abs(overlap)
