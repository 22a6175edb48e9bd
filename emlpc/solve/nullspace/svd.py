"""The paper's dense solver: the null space of the stacked constraints, by singular values.

Coordinates that no constraint links are solved apart. A sparse group has many such blocks.
"""

import numpy as np

from emlpc.algebra.components import components
from emlpc.algebra.matrices import Array, Matrix, to_dense, to_sparse
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics.limits import Limit
from emlpc.solve.cache import stored
from emlpc.solve.certify import Margins
from emlpc.solve.linalg import adjoint, generic
from emlpc.solve.prepare.constraints import Constraints
from emlpc.solve.progress import report

SMALL = 400  # coordinates: up to here, finding the blocks costs more than it saves
BLOCK = 64  # smaller blocks are solved together
NEAR = 1e-4  # eigenvalues of CᴴC up to this share of the largest may be 0
SPARE = 8  # trial vectors that must be left over, as a sign that none is missing


def blocks(constraints: Constraints) -> tuple[Matrix, list[Array]]:
    """C, and sets of its columns that share no row."""
    size = constraints.size
    if size <= SMALL:
        return constraints.dense(), [np.arange(size)]
    Limit.DENSE_BYTES.check(24 * max(constraints.entries, size), "the constraint matrix")
    matrix = constraints.sparse()
    return matrix, linked(matrix)


def linked(matrix: Matrix) -> list[Array]:
    """Sets of columns that share no row."""
    by_rows = to_sparse(matrix)
    firsts = by_rows.indices[np.repeat(by_rows.indptr[:-1], np.diff(by_rows.indptr))]
    roots = components(matrix.shape[1], firsts, by_rows.indices)
    order = np.argsort(roots, kind="stable")
    starts = np.flatnonzero(np.diff(roots[order], prepend=-1))
    _, first_in_stretch = np.unique(starts // BLOCK, return_index=True)
    return np.split(order, starts[first_in_stretch][1:])


def workspace(matrix: Matrix, parts: list[Array]) -> int:
    """The bytes that LAPACK takes, in one array, for the widest block."""
    return 2 * matrix.dtype.itemsize * max(map(len, parts)) ** 2


@stored
def null_blocks(legs: tuple[Leg, ...]) -> tuple[Array, ...]:
    constraints = Constraints.unitarised(legs)
    margins = Margins.of(legs, constraints.growth)
    margins.check_separable()
    return solved(*blocks(constraints), margins)


def solved(matrix: Matrix, parts: list[Array], margins: Margins) -> tuple[Array, ...]:
    """For each block that has invariants: its coordinates, then orthonormal rows on them."""
    Limit.DENSE_BYTES.check(workspace(matrix, parts), f"the SVD of {max(map(len, parts)):,} coordinates")
    total, done = sum(len(part) ** 3 for part in parts), 0
    found: list[Array] = []
    for part in parts:
        report("singular values", done / total)
        block = matrix[:, part]
        if not isinstance(block, np.ndarray):
            block = block.tocsr()
            block = block[np.flatnonzero(np.diff(block.indptr))]
        if len(rows := null_rows(block, margins)):
            found += [part, rows]
        done += len(part) ** 3
    return tuple(found)


def null_rows(block: Matrix, margins: Margins) -> Array:
    """CᴴC is quick but loses small singular values, so it only says where to look for them."""
    if not isinstance(block, np.ndarray) and 20 * block.nnz > block.shape[0] * block.shape[1]:
        block = to_dense(block)
    vectors = lowest(to_dense(block.conj().T @ block), margins)
    return null_among(vectors, block @ vectors, margins)


def null_among(vectors: Array, moved: Array, margins: Margins) -> Array:
    """Orthonormal rows for the combinations of some columns that C, which makes them `moved`, sends to 0."""
    _, values, turn = np.linalg.svd(np.linalg.qr(moved, mode="r"))
    values = np.pad(values, (0, len(turn) - len(values)))
    margins.check_gap(values)
    return (vectors @ adjoint(turn[values <= margins.noise])).T


def lowest(gram: Array, margins: Margins) -> Array:
    """The eigenvectors of CᴴC whose values are near the margins, or are a small share of the largest.

    Where they are few, inverse iteration finds them in a tenth of the time that all eigenvectors take.
    """
    size, count, bound = len(gram), 4 * SPARE, 4 * margins.floor**2
    if size > SMALL and gram.any():
        from scipy.linalg import cho_factor, cho_solve

        length = np.linalg.norm(gram, axis=0).max()
        factor = cho_factor(gram + 1e-11 * length * np.eye(size), overwrite_a=True, check_finite=False)
        while count <= size / 4:
            trials = generic(size, count)
            for _ in range(4):
                trials = np.linalg.qr(cho_solve(factor, trials, check_finite=False))[0]
            squared, turn = np.linalg.eigh(adjoint(trials) @ gram @ trials)
            if squared[-SPARE] > max(NEAR * length, 100 * bound):
                return trials @ turn[:, squared <= max(NEAR * length, bound)]
            count *= 3
    squared, vectors = np.linalg.eigh(gram)
    return vectors[:, squared <= max(NEAR * squared[-1], bound)]
