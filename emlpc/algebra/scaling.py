"""Diagonal scalings that bring a matrix's entries near 1, and arithmetic that does not depend on them.

Multiplying rows and columns by numbers changes no entry's relative error. So sums and products are as
accurate in any units, but pivots, norms and thresholds are not: they need the scaling taken out first.
"""

import numpy as np

from emlpc.algebra import matrices
from emlpc.algebra.matrices import ROUNDING, Array, Matrix, entries, from_entries

EVEN = 1e3  # a matrix whose rows' and columns' sizes lie within this ratio needs no scaling
LAST_DIGITS = 2e-15  # the relative rounding of one sum or product of matrices
NEWTON_STEPS = 200


def scaled(matrix: Matrix, rows: Array | None, columns: Array | None) -> Matrix:
    """`diag(rows) @ matrix @ diag(columns)`, where None stands for ones."""
    if rows is None and columns is None:
        return matrix
    i, j, values = entries(matrix)
    factors = (1.0 if rows is None else rows[i]) * (1.0 if columns is None else columns[j])
    return matrices.tidy(from_entries(i, j, values * factors, matrix.shape))


def reciprocal(scales: Array | None) -> Array | None:
    return None if scales is None else 1 / scales


def without_small(matrix: Matrix, bound: float) -> Matrix:
    """The matrix without its entries of size `bound` or less."""
    rows, columns, values = entries(matrix)
    kept = np.abs(values) > bound
    if kept.all():
        return matrix
    return matrices.tidy(from_entries(rows[kept], columns[kept], values[kept], matrix.shape))


def without_cancelled(result: Matrix, terms: Matrix, error: float) -> Matrix:
    """A computed matrix, with 0 wherever its terms cancel to rounding. `terms` sums their absolute values."""
    if isinstance(result, np.ndarray):
        cancelled = np.isfinite(result) & (np.abs(result) <= error * matrices.to_dense(terms))
        return np.where(cancelled, 0, result)
    return result.multiply((abs(result) > error * terms) + (abs(result) > np.finfo(float).max)).tocsr()


def exact_product(a: Matrix, b: Matrix) -> Matrix:
    """`a @ b`, with zeros where it would leave rounding, which might pass for an entry in small units."""
    return without_cancelled(a @ b, abs(a) @ abs(b), LAST_DIGITS)


def inverse(matrix: Matrix) -> Matrix:
    """The inverse of an invertible matrix, equally accurate in any units."""
    rows, columns = equilibration(matrix)
    even = scaled(matrix, rows, columns)
    inverted = matrices.inverse(even)
    if isinstance(inverted, np.ndarray) and matrices.count_entries(even) < even.shape[0] ** 2:
        terms = abs(inverted) @ abs(even) @ abs(inverted)  # bounds the rounding in each entry
        noise = (np.abs(inverted) <= 1e-15 * terms) & (np.abs(inverted) <= ROUNDING * np.abs(inverted).max())
        inverted = np.where(noise, 0, inverted)
    return scaled(inverted, columns, rows)


def determinant(matrix: Matrix) -> complex:
    """The determinant, equally accurate in any units."""
    rows, columns = equilibration(matrix)
    if rows is None or columns is None:
        return matrices.determinant(matrix)
    return matrices.determinant(scaled(matrix, rows, columns)) * np.exp2(-np.log2(rows * columns).sum())


def equilibration(matrix: Matrix) -> tuple[Array | None, Array | None]:
    """Powers of two for the rows and the columns that make the entries of each about 1 in mean square.

    The scaled matrix is the same, to a factor of two, however the rows and columns were scaled before.
    """
    height, width = matrix.shape
    rows, columns, values = entries(matrix)
    sizes = np.abs(values)
    peaks = np.zeros(height + width)
    np.maximum.at(peaks, rows, sizes)
    np.maximum.at(peaks, height + columns, sizes)
    if not len(sizes) or peaks.max() <= EVEN * peaks[peaks > 0].min():
        return None, None
    logs = least_scaled(np.log(sizes), [(rows, 1), (height + columns, 1)], height + width, pull=1.0)
    scales = np.exp2(np.round(logs / np.log(2)))
    return scales[:height], scales[height:]


def least_scaled(logs: Array, incidence: list[tuple[Array, Array | int]], count: int, pull: float) -> Array:
    """The `count` numbers z that minimise Σ exp(2x)/2 − pull·x over the entries, where x = logs + B z.

    x is the logarithm of an entry's size after scaling. Each (unknowns, signs) of `incidence` puts
    `signs[e]` at `B[e, unknowns[e]]`. With no pull this is the least Frobenius norm (Osborne's balancing).
    A pull keeps entries from being scaled away: it draws them to a mean square of 1, and an entry that is
    only rounding draws no harder than any other. The problem is convex, and is solved by Newton's method.
    """

    def spread(z: Array) -> Array:
        return np.sum([signs * z[unknowns] for unknowns, signs in incidence], axis=0)

    def newton_step(gradient: Array, curvature: Array) -> Array:
        """Solves Bᵀ diag(curvature) B step = −Bᵀ gradient. A slight ridge fixes what no entry depends on."""
        right = -np.sum([np.bincount(k, signs * gradient, count) for k, signs in incidence], axis=0)
        parts = [(j, k, s * t * curvature) for j, s in incidence for k, t in incidence]
        diagonal = np.sum([np.bincount(k, curvature, count) for k, _ in incidence], axis=0)
        parts.append((np.arange(count), np.arange(count), 1e-11 * diagonal + 1e-300))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        hessian = from_entries(rows, columns, values, (count, count))
        if isinstance(hessian, np.ndarray):
            return np.linalg.solve(hessian, right)
        from scipy.sparse.linalg import spsolve

        return spsolve(hessian.tocsc(), right)

    def objective(x: Array) -> float:
        with np.errstate(over="ignore"):
            return float((np.exp(2 * x) / 2 - pull * x).sum())

    z = newton_step(logs, np.ones(len(logs)))  # least squares of the logarithms: the same start in any units
    for _ in range(NEWTON_STEPS):
        x = logs + spread(z)
        squares = np.exp(2 * np.minimum(x, 300))
        step = newton_step(squares - pull, 2 * squares + 1e-9 * pull)
        change = spread(step)
        length = min(1.0, 8 / np.abs(change).max(initial=1e-300))
        while length > 1e-6 and objective(x + length * change) > objective(x) * (1 + 1e-14):
            length /= 2
        z += length * step
        if np.abs(length * change * np.minimum(np.sqrt(squares), 1)).max(initial=0.0) < 1e-9:
            break
    return z
