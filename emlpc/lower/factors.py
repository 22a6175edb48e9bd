"""Sparse coupling coefficients as a short sum of products: C[o, i, j] = Σₜ W[t, o] · A[t, i] · B[t, j].

The coupling is then z = Wᵀ((A x) ∘ (B y)), and nothing larger than one number for each term t is made.
There is a term for each pair of indices that occurs, and the third index takes the coefficients.
For example, z = 2·x₀y₀ + 3·x₁y₀ + x₁y₁ has two pairs (o, j), and is (2·x₀ + 3·x₁)·y₀ + (x₁)·y₁.
"""

from collections.abc import Sequence

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.lower import named
from emlpc.lower.named import Axis, Named, size_of

_OUTERMOST = (-1,)  # with the terms there, each matrix is applied by one large product


def count_terms(coefficients: Array) -> int:
    return min(int(np.count_nonzero(coefficients.any(axis))) for axis in range(3))


def factors(coefficients: Array, order: Sequence[int]) -> list[Array]:
    """Return a matrix (terms, size) for each of the three axes. Two of them only pick an index.

    Ties follow `order`. A coupling's derivatives turn its axes round, and so can still share its terms.
    """
    dense = min(order, key=lambda axis: np.count_nonzero(coefficients.any(axis)))
    first, second = (axis for axis in order if axis != dense)
    table = coefficients.transpose(first, second, dense)
    pairs = np.argwhere(table.any(2))
    rows = table[tuple(pairs.T)]
    along_dense = np.argsort((rows != 0).argmax(1), kind="stable")  # a permutation becomes the identity
    pairs, rows = pairs[along_dense], rows[along_dense]
    found = {
        first: np.eye(table.shape[0])[pairs[:, 0]],
        second: np.eye(table.shape[1])[pairs[:, 1]],
        dense: rows,
    }
    return [found[axis] for axis in range(3)]


def to_terms(x: Named, axes: Sequence[Axis], matrix: Array) -> Named:
    """Apply the matrix, (terms, size), to these axes of x."""
    entry, term = Axis("entry", size_of(axes), _OUTERMOST), Axis("term", len(matrix), _OUTERMOST)
    x = x.regrouped(axes, [entry]).sorted()
    picked = matrix.argmax(1)
    if np.array_equal(matrix, np.eye(matrix.shape[1])[picked]):
        return x.taken(entry, picked, term)
    return named.transform(x, matrix, [entry], [term])


def from_terms(z: Named, axes: Sequence[Axis], matrix: Array) -> Named:
    """Apply the transposed matrix, from the terms to these axes."""
    entry, term = Axis("entry", size_of(axes), _OUTERMOST), Axis("term", len(matrix), _OUTERMOST)
    return named.transform(z, matrix.T, [term], [entry]).regrouped([entry], axes)
