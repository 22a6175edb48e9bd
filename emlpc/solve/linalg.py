"""Numerical building blocks. Their choices depend on a subspace alone, not on the basis that gave it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array, Matrix, distance, largest, to_dense
from emlpc.diagnostics.limits import Limit

# A pivot is the first candidate within this fraction of the best. Exact ties are everywhere in group
# theory, so the best itself would be chosen by rounding; no ratio of structure constants equals 1/e.
NEARLY = np.exp(-1)
ROUNDING = 2e-14
FEW_GENERIC = 1000


def adjoint(stack: Array) -> Array:
    return stack.conj().swapaxes(-1, -2)


def hermitian(stack: Array) -> Array:
    return (stack + adjoint(stack)) / 2


def squares(array: Array) -> Array:
    return (array * array.conj()).real


def dense_stack(matrices: Sequence[Matrix]) -> Array:
    size = int(matrices[0].shape[0])
    Limit.DENSE_BYTES.check(8 * len(matrices) * size**2, f"a stack of generators of size {size}")
    return np.array([to_dense(matrix) for matrix in matrices])


def real_vectors(stack: Array) -> Array:
    """Matrices as real vectors: a Lie algebra is a real space."""
    return np.ascontiguousarray(stack).reshape(len(stack), -1).view(np.float64)


def commute(a: Matrix, b: Matrix, slack: float) -> bool:
    return distance(a @ b, b @ a) <= slack * largest(a) * largest(b)


def is_normal(matrix: Matrix, slack: float) -> bool:
    return largest(matrix) <= slack or commute(matrix, matrix.conj().T, slack)


def _drawn(count: int) -> Array:
    return np.random.default_rng(2104).standard_normal(count)


@cache
def _first_drawn() -> Array:
    """Seeding a generator takes longer than most small solves' other steps."""
    return _drawn(FEW_GENERIC)


def generic(*shape: int) -> Array:
    """Numbers with no relation among them, the same on every call."""
    count = prod(shape)
    return (_first_drawn()[:count].copy() if count <= FEW_GENERIC else _drawn(count)).reshape(shape)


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


def sparsest(rows: Array, size: int) -> Array:
    """A reduced echelon basis of the span of real orthonormal rows, each of length 1.

    Pivots go to the lightest columns: those are where few of the sparsest vectors meet. Columns of zeros
    may be left out: `size` counts them too.
    """
    if not len(rows):
        return rows
    if np.count_nonzero(rows, axis=0).max() == 1:  # disjoint supports, as orbits have
        return rows
    weights = squares(rows).sum(axis=0)
    columns = np.flatnonzero(weights > NEARLY / 100 / size)  # the others cannot hide a whole row
    levels = np.round(np.log(weights[columns]) * 1e3 + NEARLY)  # equal weights must sort as equal
    columns = columns[np.argsort(levels, kind="stable")]
    pivots = _independent(rows[:, columns] / np.sqrt(weights[columns]))
    reduced = np.linalg.solve(rows[:, np.sort(columns[pivots])], rows)
    return reduced / np.linalg.norm(reduced, axis=1, keepdims=True)


def _independent(columns: Array) -> list[int]:
    """A basis among unit columns: each time the first that is not nearly in the span of those before."""
    outside, taken = np.ones(columns.shape[1]), np.zeros((len(columns), len(columns)))
    pivots = []
    for count, direction in enumerate(taken):
        pivots.append(int(np.argmax(outside >= NEARLY / 40 * outside.max())))
        direction += columns[:, pivots[-1]]
        for _ in range(2):
            direction -= (taken[:count] @ direction) @ taken[:count]
        direction /= np.linalg.norm(direction)
        outside -= (direction @ columns) ** 2
    return pivots


def conjugate_gradients(
    operator: Callable[[Array], Array], solution: Array, residual: Array
) -> Iterator[tuple[float, float]]:
    """Improve `solution` in place, from its residual `b - operator(solution)` in a semi-definite system.

    Yields the residual's norm and the step that led to it (0 at the start). The caller stops.
    """
    direction = residual.copy()
    norm, step = np.vdot(residual, residual).real, 0.0
    while True:
        yield float(np.sqrt(norm)), step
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


def along_axes(matrices: Sequence[Matrix | None], sizes: Sequence[int], rows: Array) -> Array:
    """The Kronecker product of square matrices (None for I) applied to each row."""
    for axis, matrix in enumerate(matrices):
        if matrix is not None:
            rows = along_axis(matrix, prod(sizes[axis + 1 :]), rows)
    return rows


def along_axis(matrix: Matrix, stride: int, array: Array) -> Array:
    """A square matrix applied to the axis of a row-major array that has this stride."""
    size = matrix.shape[0]
    if stride == 1:
        return (array.reshape(-1, size) @ matrix.T).reshape(array.shape)
    blocks = array.reshape(-1, size, stride)
    if isinstance(matrix, np.ndarray):
        return (matrix @ blocks).reshape(array.shape)
    moved = matrix @ blocks.swapaxes(0, 1).reshape(size, -1)
    return moved.reshape(size, -1, stride).swapaxes(0, 1).reshape(array.shape)
