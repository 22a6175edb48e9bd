"""Generators of a Lie algebra that are orthogonal or few, and each skew or Hermitian where that can be."""

from typing import TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array, Matrix, distance, largest
from emlpc.solve.linalg import adjoint, dense_stack, generic, pivot, real_vectors
from emlpc.solve.prepare.steps import Step, combination
from emlpc.solve.prepare.thinning import thinning

Brackets: TypeAlias = list[tuple[Array, Array]]


def lie_steps(algebra: list[Matrix], slack: float) -> list[Step]:
    """The steps from these generators to better ones of the same algebra."""
    lengths = np.array([largest(matrix) for matrix in algebra])
    scaled = Step((), tuple({k: 1 / lengths[k]} for k in np.flatnonzero(lengths).tolist()))
    parities = np.array([parity(matrix, slack) for matrix in algebra])[lengths > 0]
    if parities.all() and (thin := thinning(scaled(algebra), parities, slack)):
        return [scaled, thin]
    if slack > 1e-6 or not len(parities):  # orthogonalising rough generators would magnify their errors
        return [scaled]
    stack = dense_stack(algebra)
    brackets: Brackets = []
    mix = _orthonormal(real_vectors(stack), slack * np.sqrt(stack.shape[-1]))
    cartan = None if parities.all() else _cartan(stack, mix, slack)
    if cartan:
        brackets, mix, parities = cartan
    pairs = tuple((combination(left), combination(right)) for left, right in brackets)
    step = Step(pairs, tuple(map(combination, np.sqrt(2) * mix)))  # a plane's rotation has the entries ±1
    thin = thinning(step(algebra), parities, slack) if cartan else None
    return [step, thin] if thin else [step]


def parity(matrix: Matrix, slack: float) -> int:
    """1 for a Hermitian matrix, -1 for a skew one, else 0."""
    adjoints, bound = matrix.conj().T, slack * largest(matrix)
    return next((sign for sign in (-1, 1) if distance(matrix, sign * adjoints) <= bound), 0)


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
    brackets: Brackets = []
    while True:
        basis = np.tensordot(mix, stack, 1)
        span, adjoints = real_vectors(basis), real_vectors(adjoint(basis))
        involution = adjoints @ span.T
        if np.abs(adjoints - involution @ span).max() <= slack:
            break
        left, right = generic(len(brackets) + 1, 2, len(mix))[-1] @ mix / np.sqrt(len(mix))
        a, b = np.tensordot(left, stack, 1), np.tensordot(right, stack, 1)
        stack = np.concatenate([stack, [a @ b - b @ a]])
        new = real_vectors(stack[-1:])[0]
        length = np.linalg.norm(new - (span @ new) @ span)
        if length <= np.sqrt(slack) / 10:
            return None
        brackets.append((left, right))
        mix = np.block([[mix, np.zeros((len(mix), 1))], [-(span @ new) @ mix / length, 1 / length]])
    parts = []
    for sign in (-1, 1):
        projector = (np.eye(len(mix)) + sign * involution) / 2
        projector[np.linalg.norm(projector, axis=1) ** 2 < 0.1 / len(mix)] = 0
        parts.append(_orthonormal(projector, 1e-3 + slack) @ projector @ mix)
    return brackets, np.concatenate(parts), np.repeat([-1, 1], [len(part) for part in parts])
