"""Matrices that are dense when small or full, and sparse otherwise.

SciPy is imported only once a large matrix appears: it would double the time of a small `check`.
"""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import sha256
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from emlpc.algebra.components import components, orbit_labels
from emlpc.diagnostics.limits import Limit

Array: TypeAlias = np.ndarray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    Matrix: TypeAlias = Array | csr_array
else:
    Matrix = Any

DENSE_UP_TO = 64  # rows
ROUNDING = 1e-14  # the relative error of a short computation in float64


def to_dense(matrix: Matrix) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix
    rows, columns = matrix.shape
    Limit.DENSE_BYTES.check(int(rows) * int(columns) * matrix.dtype.itemsize, f"a {rows}×{columns} matrix")
    return matrix.toarray()


def to_sparse(matrix: Any) -> csr_array:
    from scipy.sparse import csr_array

    return csr_array(matrix)


def entries(matrix: Matrix) -> tuple[Array, Array, Array]:
    """The rows, columns and values of the non-zero entries, row by row."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        return rows, columns, matrix[rows, columns]
    matrix = matrix.tocsr()
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    rows, kept = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), matrix.data != 0
    return rows[kept], matrix.indices[kept].astype(np.intp), matrix.data[kept]


def count_entries(matrix: Matrix) -> int:
    return int(np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.count_nonzero())


def from_entries(rows: Any, columns: Any, values: Any, shape: tuple[int, int]) -> Matrix:
    """The matrix with these entries; repeated ones add up."""
    values = np.asarray(values)
    values = values.astype(np.result_type(values, np.float64))
    if max(shape) <= DENSE_UP_TO:
        matrix = np.zeros(shape, values.dtype)
        np.add.at(matrix, (rows, columns), values)
        return matrix
    from scipy.sparse import csr_array

    return csr_array((values, (rows, columns)), shape=shape)


def from_permutation(index: Any, signs: Any = None) -> Matrix:
    """The matrix of `(g x)[i] = signs[i] * x[index[i]]`."""
    size = len(index)
    return from_entries(np.arange(size), index, np.ones(size) if signs is None else signs, (size, size))


def identity(size: int) -> Matrix:
    Limit.TUPLES.check(size, "an identity matrix")
    return from_permutation(np.arange(size))


def tidy(matrix: Any) -> Matrix:
    """The one storage of a value: float64 unless it is complex, and sparse if large and mostly zero."""
    if np.iscomplexobj(matrix) and largest(matrix.imag) == 0:
        matrix = matrix.real
    matrix = matrix.astype(np.result_type(matrix.dtype, np.float64))
    rows, columns = matrix.shape
    if max(rows, columns) > DENSE_UP_TO and 4 * count_entries(matrix) < int(rows) * int(columns):
        matrix = to_sparse(matrix)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix
    dense = np.ascontiguousarray(to_dense(matrix)) + 0.0  # -0.0 would change the digest
    dense.flags.writeable = False
    return dense


def largest(matrix: Matrix) -> float:
    """The largest absolute value of an entry."""
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    return float(np.abs(values).max(initial=0.0))


def distance(a: Matrix, b: Matrix) -> float:
    """The largest difference between two entries."""
    return largest(a - b)


def signed_permutation(matrix: Matrix, tolerance: float) -> tuple[Array, Array] | None:
    """`(index, signs)` as in `from_permutation`, if the matrix is within `tolerance` of one."""
    rows, columns, values = entries(matrix)
    kept = np.abs(values) > tolerance
    rows, columns, values = rows[kept], columns[kept], values[kept]
    size = matrix.shape[0]
    if len(rows) != size or (rows != np.arange(size)).any() or np.bincount(columns).max() > 1:
        return None
    signs = np.where(values.real < 0, -1, 1)
    return (columns, signs) if np.abs(values - signs).max() <= tolerance else None


def inverse(matrix: Matrix) -> Matrix:
    """The inverse; raises `np.linalg.LinAlgError` if the matrix is exactly singular."""
    rows, columns, values = entries(matrix)
    size = matrix.shape[0]
    if len(rows) == size and (rows == np.arange(size)).all() and np.bincount(columns).max() == 1:
        return from_entries(columns, rows, 1 / values, (size, size))
    if isinstance(matrix, np.ndarray):
        return np.linalg.inv(matrix)
    parts = [(columns, rows, np.linalg.inv(stack)) for rows, columns, stack in blocks(matrix, False)]
    return _from_blocks(parts, size)


def exponential(matrix: Matrix) -> Matrix:
    """The matrix exponential, by Taylor's series and squaring, block by block."""
    squarings = max(0, int(np.frexp(abs(matrix).sum(axis=1).max())[1]))
    parts = []
    for rows, columns, stack in blocks(matrix / 2.0**squarings, True):
        total = unit = np.eye(stack.shape[-1])
        for power in range(18, 0, -1):  # the norm is now below 1, and 1/19! is below rounding
            total = unit + stack @ total / power
        for _ in range(squarings):
            total = total @ total
        parts.append((rows, columns, total))
    return tidy(_from_blocks(parts, matrix.shape[0]))


def blocks(matrix: Matrix, diagonal: bool) -> Iterator[tuple[Array, Array, Array]]:
    """A square matrix's independent blocks, size by size: rows (count, k), columns, entries (count, k, k).

    With `diagonal`, each block has the same rows as columns. Without it, the blocks of a singular
    matrix may not be square, which raises `np.linalg.LinAlgError`. A dense matrix is one block.
    """
    size = matrix.shape[0]
    if isinstance(matrix, np.ndarray):
        yield np.arange(size)[None], np.arange(size)[None], matrix[None]
        return
    sides = _block_labels(matrix, diagonal)
    widths, column_widths = (np.bincount(side, minlength=np.max(sides) + 1) for side in sides)
    if (widths != column_widths).any():
        raise np.linalg.LinAlgError
    orders = [np.argsort(side, kind="stable") for side in sides]
    for width in np.unique(widths).tolist():
        own_rows, own_columns = (
            order[widths[side[order]] == width] for order, side in zip(orders, sides, strict=True)
        )
        Limit.DENSE_BYTES.check(
            len(own_rows) * width * matrix.dtype.itemsize, f"a block of {width} coordinates"
        )
        gathered_rows, gathered_columns, gathered = entries(matrix[own_rows][:, own_columns])
        stack = np.zeros((len(own_rows), width), matrix.dtype)
        stack[gathered_rows, gathered_columns % width] = gathered
        yield own_rows.reshape(-1, width), own_columns.reshape(-1, width), stack.reshape(-1, width, width)


def block_widths(matrix: Matrix, diagonal: bool) -> Array:
    """The number of rows in each of `blocks`: what an inverse or an exponential will cost."""
    if isinstance(matrix, np.ndarray):
        return np.array([len(matrix)])
    return np.bincount(_block_labels(matrix, diagonal)[0])


def _block_labels(matrix: Matrix, diagonal: bool) -> tuple[Array, Array]:
    """The block of each row, and of each column."""
    size, (rows, columns, _) = matrix.shape[0], entries(matrix)
    shift = 0 if diagonal else size  # of the columns' nodes
    _, labels = np.unique(components(size + shift, rows, columns + shift), return_inverse=True)
    return labels[:size], labels[shift:]


def _from_blocks(parts: list[tuple[Array, Array, Array]], size: int) -> Matrix:
    spread = [
        np.broadcast_arrays(rows[:, :, None], columns[:, None], stack) for rows, columns, stack in parts
    ]
    rows, columns, values = (np.concatenate(part, axis=None) for part in zip(*spread, strict=True))
    return from_entries(rows, columns, values, (size, size))


def determinant(matrix: Matrix) -> complex:
    """The determinant, which is real for a real matrix."""
    if isinstance(matrix, np.ndarray):
        return np.linalg.det(matrix)
    from scipy.sparse.linalg import splu

    factors = splu(matrix.tocsc())
    swaps = sum(len(order) - len(cycle_lengths(order)) for order in (factors.perm_r, factors.perm_c))
    return (-1) ** swaps * factors.U.diagonal().prod()


def cycle_lengths(index: Array) -> Array:
    """The length of each cycle of a permutation."""
    return np.unique(orbit_labels(len(index), [index]), return_counts=True)[1]


def snapped(matrix: Matrix, scale: float = 1.0) -> Matrix:
    """A computed matrix without the rounding in its entries that are zero, or whole multiples of `scale`."""
    if largest(matrix) > 1e4 * scale:  # beside such entries, tiny ones may be meant
        return tidy(matrix)
    if np.iscomplexobj(matrix):
        return tidy(snapped(matrix.real, scale) + 1j * snapped(matrix.imag, scale))
    matrix = matrix.copy()
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    whole = np.round(values / scale) * scale
    np.copyto(values, whole, where=np.abs(values - whole) <= ROUNDING * scale)
    return tidy(matrix)


def gram_schmidt(rows: Array, threshold: float) -> tuple[Array, list[int]]:
    """Orthonormalise rows in order, skipping those within `threshold` of the span. Also gives those kept."""
    basis = np.zeros((min(rows.shape), rows.shape[1]), rows.dtype)
    kept: list[int] = []
    for position, row in enumerate(rows):
        known = basis[: len(kept)]
        for _ in range(2):  # the second pass removes what rounding left in the first
            row = row - (known @ row.conj()).conj() @ known
        if len(kept) < len(basis) and (length := np.linalg.norm(row)) > threshold:
            basis[len(kept)] = row / length
            kept.append(position)
    return basis[: len(kept)], kept


def kron(a: Matrix, b: Matrix) -> Matrix:
    shape = int(a.shape[0]) * int(b.shape[0]), int(a.shape[1]) * int(b.shape[1])
    if max(shape) <= DENSE_UP_TO:
        return np.kron(to_dense(a), to_dense(b))
    (a_rows, a_columns, a_values), (b_rows, b_columns, b_values) = entries(a), entries(b)
    Limit.TUPLES.check(max(*shape, len(a_values) * len(b_values)), "a Kronecker product")
    if 4 * len(a_values) * len(b_values) >= shape[0] * shape[1]:
        return np.kron(to_dense(a), to_dense(b))
    return from_entries(
        np.add.outer(a_rows * b.shape[0], b_rows).ravel(),
        np.add.outer(a_columns * b.shape[1], b_columns).ravel(),
        np.multiply.outer(a_values, b_values).ravel(),
        shape,
    )


def digest(matrix: Matrix | None) -> bytes:
    """A hash of a tidy matrix's exact value."""
    if matrix is None:
        return bytes(32)
    hashed = sha256(repr(tuple(map(int, matrix.shape))).encode())
    for part in (matrix,) if isinstance(matrix, np.ndarray) else entries(matrix):
        hashed.update(part.tobytes())
    return hashed.digest()
