"""The paper's dense solver: the null space of the stacked constraints, by singular values.

Coordinates that no constraint links are solved apart. A sparse group has many such blocks.
"""

from collections.abc import Iterator

import numpy as np

from emlpc.algebra.atom import Atom
from emlpc.algebra.matrices import Array, Matrix, to_dense, to_sparse
from emlpc.diagnostics.limits import Limit
from emlpc.solve.cache import stored
from emlpc.solve.certify import Margins
from emlpc.solve.constraints import Constraints
from emlpc.solve.linalg import adjoint
from emlpc.solve.orbits import join
from emlpc.solve.progress import report

SMALL = 400  # coordinates: up to here, finding the blocks costs more than it saves
BLOCK = 64  # smaller blocks are solved together


def blocks(constraints: Constraints) -> tuple[Matrix, list[Array]]:
    """C, and sets of its columns that share no row."""
    size = constraints.size
    if size <= SMALL:
        return constraints.dense(), [np.arange(size)]
    Limit.DENSE_BYTES.check(24 * max(constraints.entries, size), "the constraint matrix")
    matrix = constraints.sparse()
    by_rows = to_sparse(matrix)
    firsts = by_rows.indices[np.repeat(by_rows.indptr[:-1], np.diff(by_rows.indptr))]
    roots = join(np.arange(size), firsts, by_rows.indices)
    order = np.argsort(roots, kind="stable")
    starts = np.flatnonzero(np.diff(roots[order], prepend=-1))
    _, first_in_stretch = np.unique(starts // BLOCK, return_index=True)
    return matrix, np.split(order, starts[first_in_stretch][1:])


def workspace(width: int, constraints: Constraints) -> int:
    """The bytes that LAPACK takes, in one array, for a block of this width."""
    return 2 * constraints.dtype.itemsize * width**2


@stored
def null_blocks(atoms: tuple[Atom, ...]) -> tuple[Array, ...]:
    """For each block that has invariants: its coordinates, then orthonormal rows on them."""
    constraints = Constraints.balanced(atoms)
    margins = Margins.of(atoms, constraints.growth)
    margins.check_separable()
    matrix, parts = blocks(constraints)
    widest = max(map(len, parts))
    Limit.DENSE_BYTES.check(workspace(widest, constraints), f"the SVD of {widest} coordinates")
    return tuple(_solved(matrix, parts, margins))


def _solved(matrix: Matrix, parts: list[Array], margins: Margins) -> Iterator[Array]:
    total, done = sum(len(part) ** 3 for part in parts), 0
    for part in parts:
        report("singular values", done / total)
        block = matrix[:, part]
        if not isinstance(block, np.ndarray):
            block = block.tocsr()[np.unique(block.indices)]
        if len(rows := _null_rows(block, margins)):
            yield from (part, rows)
        done += len(part) ** 3


def _null_rows(block: Matrix, margins: Margins) -> Array:
    """CᴴC is quick but loses small singular values, so it only says where to look for them."""
    if not isinstance(block, np.ndarray) and 20 * block.nnz > block.shape[0] * block.shape[1]:
        block = to_dense(block)
    squared, vectors = np.linalg.eigh(to_dense(block.conj().T @ block))
    vectors = vectors[:, squared <= max(1e-4 * squared[-1], 4 * margins.floor**2)]
    _, values, turn = np.linalg.svd(np.linalg.qr(block @ vectors, mode="r"))
    values = np.pad(values, (0, len(turn) - len(values)))
    margins.check_gap(values)
    return (vectors @ adjoint(turn[values <= margins.noise])).T
