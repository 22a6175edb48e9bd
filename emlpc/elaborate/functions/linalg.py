"""Arithmetic on matrices, dense or sparse. Each operation pays for its time and memory before it runs."""

from collections.abc import Sequence
from math import isfinite

import numpy as np

from emlpc.algebra import matrices, scaling
from emlpc.algebra.invertible import is_invertible
from emlpc.algebra.matrices import Array, Matrix
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.state.session import Session
from emlpc.elaborate.state.values import LISTS, Value, as_vector, is_matrix, is_nested, shape_of, wrong_kind

# Exchange rates that make a step worth about the same time, or memory, whatever is computed.
STEPS_PER_DENSE_CALL = 120
STEPS_PER_SPARSE_CALL = 400
ENTRIES_PER_STEP = 4
PRODUCTS_PER_STEP = 2000


def pay_dense(session: Session, rows: int, columns: int, products: int = 0) -> None:
    Limit.DENSE_BYTES.check(8 * rows * columns, f"a {rows}×{columns} matrix")
    session.spend(STEPS_PER_DENSE_CALL + rows * columns // ENTRIES_PER_STEP + products // PRODUCTS_PER_STEP)


def pay_sparse(session: Session, rows: int, filled: int) -> None:
    """Charge the session for a matrix that is stored by its entries, unless it is small."""
    if rows <= matrices.DENSE_UP_TO:
        session.spend(STEPS_PER_DENSE_CALL + rows * rows // (8 * ENTRIES_PER_STEP))
    else:
        session.spend(STEPS_PER_SPARSE_CALL + rows // (2 * ENTRIES_PER_STEP) + filled)


def pay_copy(session: Session, *operands: Matrix) -> None:
    """Charge the session for one pass over matrices of one shape."""
    rows, columns = map(int, operands[0].shape)
    if max(rows, columns) > matrices.DENSE_UP_TO and any(isinstance(m, np.ndarray) for m in operands):
        pay_dense(session, rows, columns)
    else:
        pay_sparse(session, max(rows, columns), sum(map(stored, operands)))


def pay_factoring(session: Session, matrix: Matrix) -> None:
    """Charge the session for inverting a square matrix.

    A sparse one is dense only within its independent blocks.
    """
    size = int(matrix.shape[0])
    session.spend(STEPS_PER_DENSE_CALL)
    pay_copy(session, matrix)
    if stored(matrix) > size:
        pay_blocks(session, matrices.block_widths(matrix, diagonal=False), 1)


def pay_blocks(session: Session, widths: Array, products: int) -> None:
    """Charge the session for so many products of dense blocks of these widths."""
    entries, work = (int((widths.astype(float) ** power).sum()) for power in (2, 3))
    pay_dense(session, int(widths.max()), entries // int(widths.max()), products * work)


def stored(matrix: Matrix) -> int:
    return matrix.size if isinstance(matrix, np.ndarray) else int(matrix.nnz)


def as_matrix(value: Value, session: Session) -> Matrix:
    if is_matrix(value):
        return value
    if not is_nested(value):
        flat = isinstance(value, LISTS) and len(value) > 0 and isinstance(value[0], int | float | complex)
        hint = "a matrix is a list of rows; `diag` puts a list on a diagonal, and `perm` makes a permutation"
        raise wrong_kind("a matrix", value, hint * flat)
    width = len(value[0])
    session.spend(STEPS_PER_DENSE_CALL + len(value) * (width + 10))
    for k, row in enumerate(value):
        if not isinstance(row, LISTS):
            raise wrong_kind(f"a list as row {k} of this matrix", row)
        if len(row) != width:
            message = f"row {k} of this matrix has length {len(row)}, but row 0 has length {width}"
            raise Fault(Code.BAD_VALUE, message, "give every row the same number of entries")
    return np.array([as_vector(row) for row in value])


def finite(matrix: Matrix) -> Matrix:
    if not isfinite(matrices.largest(matrix)):
        raise Fault(Code.BAD_VALUE, "this matrix has entries too large for a float")
    return matrix


def square(matrix: Matrix, what: str) -> int:
    if matrix.shape[0] != matrix.shape[1]:
        raise Fault(Code.BAD_VALUE, f"{what} needs a square matrix, but this is {shape_of(matrix)}")
    return int(matrix.shape[0])


def add(session: Session, a: Matrix, b: Matrix, operator: str) -> Matrix:
    if a.shape != b.shape:
        message = f"`{operator}` needs matrices of one shape, but these are {shape_of(a)} and {shape_of(b)}"
        raise Fault(Code.BAD_VALUE, message, "`blockdiag` pads a matrix to a larger size")
    pay_copy(session, a, b)
    total = finite(a + b if operator == "+" else a - b)
    return scaling.without_cancelled(total, abs(a) + abs(b), scaling.LAST_DIGITS)


def scale(session: Session, matrix: Matrix, factor: complex) -> Matrix:
    pay_copy(session, matrix)
    return finite(matrix * (factor if isinstance(factor, complex) else float(factor)))


def multiply(session: Session, a: Matrix, b: Matrix) -> Matrix:
    if a.shape[1] != b.shape[0]:
        message = f"a {shape_of(a)} matrix cannot multiply a {shape_of(b)} matrix"
        raise Fault(Code.BAD_VALUE, message, "the first needs a column for each row of the second")
    rows, columns = int(a.shape[0]), int(b.shape[1])
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        pay_dense(session, rows, columns, min(stored(a) * columns, rows * stored(b)))
    else:
        a, b = matrices.to_sparse(a), matrices.to_sparse(b)
        pay_sparse(session, rows, int(np.diff(b.indptr)[a.indices].sum()))
    return finite(scaling.exact_product(a, b))


def inverse(session: Session, matrix: Matrix) -> Matrix:
    square(matrix, "an inverse")
    pay_factoring(session, matrix)
    if not is_invertible(matrix):
        raise Fault(Code.BAD_VALUE, "this matrix is singular, so it has no inverse")
    inverted = finite(scaling.inverse(matrix))
    pay_copy(session, inverted)
    return inverted


def power(session: Session, matrix: Matrix, exponent: int) -> Matrix:
    size = square(matrix, "`**`")
    pay_sparse(session, size, size)
    result, base = matrices.identity(size), inverse(session, matrix) if exponent < 0 else matrix
    for bit in bin(abs(exponent))[2:]:
        result = multiply(session, result, result)
        if bit == "1":
            result = multiply(session, result, base)
    return result


def select(session: Session, matrix: Matrix, rows: Sequence[int], columns: Sequence[int]) -> Matrix:
    if isinstance(matrix, np.ndarray):
        pay_dense(session, len(rows), len(columns))
        return matrix[np.ix_(rows, columns)]
    pay_copy(session, matrix)
    return matrices.to_sparse(matrix)[np.asarray(rows)][:, np.asarray(columns)]


def to_lists(session: Session, matrix: Matrix) -> list[list[Value]]:
    session.spend(int(matrix.shape[0]) * int(matrix.shape[1]))
    dense: Array = matrices.to_dense(matrix)
    return dense.tolist()


def matrices_in(session: Session, value: Value) -> list[Matrix] | Matrix:
    """One matrix, or a list of them."""
    if isinstance(value, LISTS) and not is_nested(value):
        if value and isinstance(value[0], int | float | complex):
            raise wrong_kind("a matrix or a list of them", value, "write `perm([...])` or `diag([...])`")
        return [as_matrix(item, session) for item in value]
    return as_matrix(value, session)
