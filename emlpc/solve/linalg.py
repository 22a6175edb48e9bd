"""Dense linear algebra whose answers depend on a subspace alone, and not on the basis that gave it."""

from collections.abc import Callable, Iterator

import numpy as np

from emlpc.algebra.matrices import Array

# A pivot is the first candidate within this fraction of the best. Exact ties are everywhere in group
# theory, so the best itself would be chosen by rounding; no ratio of structure constants equals 1/e.
NEARLY = np.exp(-1)
ROUNDING = 2e-14


def adjoint(stack: Array) -> Array:
    return stack.conj().swapaxes(-1, -2)


def hermitian(stack: Array) -> Array:
    return (stack + adjoint(stack)) / 2


def squares(array: Array) -> Array:
    return (array * array.conj()).real


def generic(*shape: int) -> Array:
    """Numbers with no relation among them, the same on every call."""
    return np.random.default_rng(2104).standard_normal(shape)


def pivot(scores: Array) -> int:
    return int(np.argmax(scores >= NEARLY * scores.max()))


def cleaned(array: Array) -> Array:
    """A read-only copy, with the entries that are 0 or ±1 but for rounding made exact."""
    whole = np.round(array)
    exact = np.abs(array - whole) <= ROUNDING * np.abs(array).max(initial=0.0)
    array = np.ascontiguousarray(np.where(exact, whole, array)) + 0.0
    array.flags.writeable = False
    return array


def triangular(rows: Array, orbit: Callable[[Array], Array] = np.atleast_2d) -> Array:
    """The orthonormal echelon basis of the span of orthonormal rows.

    `orbit` gives the orthonormal rows that a chosen row stands for; the others are not chosen.
    """
    chosen, left = [], len(rows)
    while left > 0:
        column = rows[:, pivot(squares(rows).sum(axis=0))]
        chosen.append(column.conj() @ rows / np.linalg.norm(column))
        taken = orbit(chosen[-1])
        rows = rows - (rows @ adjoint(taken)) @ taken
        left -= len(taken)
    return np.reshape(chosen, (-1, rows.shape[1]))


def echelon(rows: Array) -> Array:
    """The reduced echelon basis of the span of real orthonormal rows, each of length 1.

    Pivots go to the lightest columns: those are where few of the sparsest vectors meet.
    """
    if not len(rows):
        return rows
    weights = squares(rows).sum(axis=0)
    columns = np.flatnonzero(weights > 1e-3 * weights.max() / len(rows))
    if np.linalg.matrix_rank(rows[:, columns], tol=1e-3) < len(rows):
        columns = np.flatnonzero(weights > 1e-3 / rows.shape[1])
    levels = np.round(np.log(weights[columns]) * 1e3 + NEARLY)  # equal weights must sort as equal
    columns = columns[np.argsort(levels, kind="stable")]
    left, pivots = rows[:, columns] / np.sqrt(weights[columns]), []
    for _ in rows:
        pivots.append(pivot(np.linalg.norm(left, axis=0)))
        direction = left[:, pivots[-1]] / np.linalg.norm(left[:, pivots[-1]])
        left -= np.outer(direction, direction @ left)
    reduced = np.linalg.solve(rows[:, np.sort(columns[pivots])], rows)
    return reduced / np.linalg.norm(reduced, axis=1, keepdims=True)


def conjugate_gradients(
    operator: Callable[[Array], Array], start: Array, residual: Array
) -> Iterator[tuple[Array, float, float]]:
    """The iterates for a semi-definite system, from `start` and its residual `b - operator(start)`.

    Each comes with its residual's norm and the step that led to it. The caller stops.
    """
    solution, direction = start.copy(), residual.copy()
    norm, step = np.vdot(residual, residual).real, 0.0
    while True:
        yield solution, float(np.sqrt(norm)), step
        image = operator(direction)
        curvature = np.vdot(direction, image).real
        if curvature <= 0:
            return
        step = norm / curvature
        solution += step * direction
        residual = residual - step * image
        norm, previous = np.vdot(residual, residual).real, norm
        direction *= norm / previous
        direction += residual
