"""The Lie algebra of a factor: its Lie generators, closed under brackets and conjugation.

Many matrices are held as the rows of one, so that a large sparse algebra takes few operations.
"""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from emlpc.algebra.groups.group import Factor
from emlpc.algebra.matrices import (
    Array,
    Matrix,
    entries,
    from_entries,
    gram_schmidt,
    identity,
    inverse,
    kron,
    largest,
    to_dense,
    to_sparse,
)
from emlpc.algebra.memo import memoised
from emlpc.diagnostics.limits import Limit


class Derivation(NamedTuple):
    """An element of the algebra: a Lie generator, or a generator's action on an earlier element."""

    generator: int
    parent: int | None


@dataclass(frozen=True)
class Algebra:
    """Row j of `elements` is the flattened matrix of `derivations[j]`, divided by `lengths[j]` to norm 1.

    `basis` is those rows orthonormalised in order, over the reals. A vector within `threshold` of
    their span lies in it.
    """

    derivations: tuple[Derivation, ...]
    lengths: Array
    elements: Matrix
    basis: Matrix
    threshold: float

    def clear_part(self) -> "Algebra":
        """The leading elements that are clearly independent: the next may differ from their span by error."""
        outside = (self.elements * self.basis.conj()).sum(axis=1).real
        kept = slice(np.logical_and.accumulate(outside > 4 * self.threshold).sum())
        parts = self.derivations[kept], self.lengths[kept], self.elements[kept], self.basis[kept]
        return Algebra(*parts, self.threshold)

    def coordinates(self, rows: Matrix) -> Matrix:
        return (rows @ self.basis.conj().T).real


@memoised
def lie_algebra(factor: Factor, most: int | None) -> Algebra:
    """The whole algebra, or as much of it as is found before its dimension passes `most`."""
    derivations: list[Derivation] = []
    lengths: list[float] = []
    elements = basis = flattened(identity(factor.size))[:0]

    def extend(candidates: Matrix, sources: list[Derivation], scale: Array | float, threshold: float) -> None:
        nonlocal elements, basis
        new, kept = _new_directions(basis, _divided(candidates, scale), threshold)
        if kept:
            norms = row_norms(candidates[kept])
            derivations.extend(sources[k] for k in kept)
            lengths.extend(norms)
            elements, basis = stacked([elements, _divided(candidates[kept], norms)]), stacked([basis, new])

    lie = [k for k, generator in enumerate(factor.generators) if generator.lie and largest(generator.matrix)]
    depth, done, threshold = 1, 0, _threshold(factor, 1)
    if lie:
        given = stacked([flattened(factor.generators[k].matrix) for k in lie])
        extend(given, [Derivation(k, None) for k in lie], row_norms(given), threshold)
    while done < len(derivations) and (most is None or len(derivations) <= most):
        parents, frontier = range(done, len(derivations)), elements[done:]
        depth, done = depth + 1, len(derivations)
        threshold = _threshold(factor, depth)
        for k, generator in enumerate(factor.generators):
            if (k in lie or not generator.lie) and (most is None or len(derivations) <= most):
                moved = acted(generator.matrix, generator.lie, frontier)
                scale = row_norms(flattened(generator.matrix) if generator.lie else moved)
                extend(moved, [Derivation(k, parent) for parent in parents], scale, threshold)
    return Algebra(tuple(derivations), np.array(lengths), elements, basis, threshold)


def _threshold(factor: Factor, depth: int) -> float:
    return max(1e-10, 2 * sqrt(factor.size) * factor.tolerance * min(depth, 8))


def acted(matrix: Matrix, lie: bool, rows: Matrix) -> Matrix:
    """Each row B as [X, B] for a Lie generator X, or as h B h⁻¹ for a discrete generator h."""
    count, size = rows.shape[0], matrix.shape[0]
    if isinstance(rows, np.ndarray):
        matrix, stack = to_dense(matrix), rows.reshape(count, size, size)
        left = matrix @ stack
    else:
        matrix, stack = to_sparse(matrix), to_sparse(rows.reshape((count * size, size)))
        left = to_sparse(kron(identity(count), matrix)) @ stack
    right = matrix if lie else inverse(matrix)
    moved = (left - stack @ right if lie else left @ right).reshape((count, size * size))
    return moved if isinstance(rows, np.ndarray) else to_sparse(moved)


def flattened(matrix: Matrix) -> Matrix:
    row = matrix.reshape((1, int(matrix.shape[0]) ** 2))
    return row if isinstance(row, np.ndarray) else to_sparse(row)


def stacked(parts: list[Matrix]) -> Matrix:
    """Rows from several matrices, sparse if any of them is."""
    Limit.DENSE_BYTES.check(sum(part.size * part.dtype.itemsize for part in parts), "the Lie algebra")
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    from scipy.sparse import vstack

    return vstack([to_sparse(part) for part in parts], format="csr")


def row_norms(rows: Matrix) -> Array:
    return np.sqrt((abs(rows) ** 2).sum(axis=1))


def _divided(rows: Matrix, scale: Array | float) -> Matrix:
    divided = rows * (1 / np.broadcast_to(scale, rows.shape[:1]))[:, None]
    return divided if isinstance(rows, np.ndarray) else to_sparse(divided)


def _new_directions(basis: Matrix, candidates: Matrix, threshold: float) -> tuple[Matrix, list[int]]:
    """Orthonormal rows for what the candidates add to a basis over the reals, and which candidates add it."""
    outside = np.flatnonzero(row_norms(candidates) > threshold)
    candidates = candidates[outside]
    for _ in range(2):
        candidates = candidates - (candidates @ basis.conj().T).real @ basis
        left = np.flatnonzero(row_norms(candidates) > threshold)
        outside, candidates = outside[left], candidates[left]
    support = np.unique(entries(candidates)[1])
    block = np.ascontiguousarray(to_dense(candidates[:, support]))
    real_rows, kept = gram_schmidt(block.view(np.float64), threshold)
    rows, columns, values = entries(real_rows.view(block.dtype))
    shape = len(kept), candidates.shape[1]
    if isinstance(candidates, np.ndarray):
        new = np.zeros(shape, block.dtype)
        new[rows, support[columns]] = values
    else:
        new = from_entries(rows, support[columns], values, shape)
    return new, outside[kept].tolist()
