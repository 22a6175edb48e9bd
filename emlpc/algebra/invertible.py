"""The checks on any square matrix that a user gives: a generator, an image, a change of coordinates."""

import numpy as np

from emlpc.algebra.matrices import Matrix, entries, inverse, largest, tidy
from emlpc.algebra.scaling import equilibration, scaled
from emlpc.diagnostics import Code, Fault

LARGEST_ENTRY = 1e100  # products of a few such entries are still finite
LARGEST_CONDITION = 1e13  # beyond it, rounding leaves no digit of the inverse that can be trusted


def check_matrix(matrix: Matrix, size: int, what: str, code: Code, invertible: bool, hint: str = "") -> None:
    """Refuse a wrong shape, an entry that is not finite, and a singular matrix, for which `hint` is."""
    if tuple(matrix.shape) != (size, size) or size == 0:
        shape = "×".join(map(str, matrix.shape))
        message = f"{what} is {shape}, but it must be {size}×{size}"
        raise Fault(code, message, hint=f"give {size} rows of {size} numbers")
    if not largest(matrix) <= LARGEST_ENTRY:
        message = f"{what} has an entry of size {largest(matrix):g}"
        raise Fault(code, message, hint=f"entries must be finite, and at most {LARGEST_ENTRY:g}")
    if invertible and not is_invertible(tidy(matrix)):
        raise Fault(code, f"{what} is singular", hint=hint or "give a matrix that has an inverse")


def is_invertible(matrix: Matrix) -> bool:
    """Skeel's condition number ‖ |M⁻¹| |M| ‖ decides, once the scales of rows and columns are out."""
    rows, columns, _ = entries(matrix)
    size = matrix.shape[0]
    if not (np.bincount(rows, minlength=size).all() and np.bincount(columns, minlength=size).all()):
        return False
    matrix = scaled(matrix, *equilibration(matrix))
    try:
        with np.errstate(all="ignore"):
            condition = abs(inverse(matrix)) @ (abs(matrix) @ np.ones(size))
    except np.linalg.LinAlgError:
        return False
    return bool(condition.max() <= LARGEST_CONDITION)
