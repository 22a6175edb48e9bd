"""Generators of a Lie algebra that are orthogonal or few, and each skew or Hermitian where that can be."""

from typing import TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array, Matrix, distance, largest
from emlpc.solve.linalg import adjoint, dense_stack, generic, pivot

MANY = 16  # beyond this many generators, a few generic combinations generate the same algebra
FEW = 3

Brackets: TypeAlias = tuple[tuple[Array, Array], ...]


def lie_recipe(algebra: list[Matrix], slack: float) -> tuple[Brackets, Array]:
    """Pairs of combinations whose brackets extend the list, and the combinations of it to use."""
    lengths = np.array([largest(matrix) for matrix in algebra])
    parities = np.array([parity(matrix, slack) for matrix in algebra])
    if parities.all() and len(algebra) > MANY:
        return (), _thinned(parities) / np.where(lengths > 0, lengths, 1.0)
    if slack > 1e-6 or not algebra:  # orthogonalising rough generators would magnify their errors
        return (), np.eye(len(algebra))[lengths > 0] / lengths[lengths > 0, None]
    stack = dense_stack(algebra)
    brackets: Brackets = ()
    mix = _orthonormal(_flat(stack), slack * np.sqrt(stack.shape[-1]))
    if not parities.all() and (cartan := _cartan(stack, mix, slack)):
        brackets, mix, parities = cartan
        if len(mix) > MANY:
            mix = _thinned(parities) @ mix
    return brackets, np.sqrt(2) * mix  # so that a rotation in one plane has the entries ±1


def parity(matrix: Matrix, slack: float) -> int:
    """1 for a Hermitian matrix, -1 for a skew one, else 0."""
    flipped, bound = matrix.conj().T, slack * largest(matrix)
    return next((sign for sign in (-1, 1) if distance(matrix, sign * flipped) <= bound), 0)


def _thinned(parities: Array) -> Array:
    weights = generic(FEW, len(parities)) / np.sqrt(FEW)
    return np.concatenate([weights * (parities == sign) for sign in np.unique(parities)])


def _flat(stack: Array) -> Array:
    """Matrices as real vectors: a Lie algebra is a real space."""
    return np.ascontiguousarray(stack).reshape(len(stack), -1).view(np.float64)


def _orthonormal(flat: Array, slack: float) -> Array:
    """The combinations of the rows that Gram-Schmidt makes; rows that are orthogonal stay apart."""
    lengths = np.linalg.norm(flat, axis=1)
    mix = np.diag(np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0))
    flat, chosen = mix @ flat, []
    while (lengths := np.linalg.norm(flat, axis=1)).max() > slack:
        best = pivot(lengths)
        row, weights = flat[best] / lengths[best], mix[best] / lengths[best]
        chosen.append(weights)
        overlaps = flat @ row
        met = np.flatnonzero(overlaps)
        flat[met] -= np.outer(overlaps[met], row)
        mix[met] -= np.outer(overlaps[met], weights)
    return np.reshape(chosen, (-1, len(mix)))


def _cartan(stack: Array, mix: Array, slack: float) -> tuple[Brackets, Array, Array] | None:
    """Brackets that complete the algebra, and a skew and Hermitian basis with its parities, if it has one."""
    brackets: list[tuple[Array, Array]] = []
    while True:
        basis = np.tensordot(mix, stack, 1)
        span, flipped = _flat(basis), _flat(adjoint(basis))
        flip = flipped @ span.T
        if np.abs(flipped - flip @ span).max() <= slack:
            break
        left, right = generic(len(brackets) + 1, 2, len(mix))[-1] @ mix / np.sqrt(len(mix))
        a, b = np.tensordot(left, stack, 1), np.tensordot(right, stack, 1)
        stack = np.concatenate([stack, [a @ b - b @ a]])
        new = _flat(stack[-1:])[0]
        length = np.linalg.norm(new - (span @ new) @ span)
        if length <= np.sqrt(slack) / 10:
            return None
        brackets.append((left, right))
        mix = np.block([[mix, np.zeros((len(mix), 1))], [-(span @ new) @ mix / length, 1 / length]])
    parts = []
    for sign in (-1, 1):
        projector = (np.eye(len(mix)) + sign * flip) / 2
        projector[np.linalg.norm(projector, axis=1) ** 2 < 0.1 / len(mix)] = 0
        parts.append(_orthonormal(projector, 1e-3 + slack) @ projector @ mix)
    return tuple(brackets), np.concatenate(parts), np.repeat([-1, 1], [len(part) for part in parts])
