"""One basis for a span, whichever basis it came in: the reduced row echelon form, or an orthonormal one."""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.scaling import without_cancelled


def echelon(
    rows: Array, tolerance: float = 1e-10, *, rank: int | None = None, units: Array | None = None
) -> tuple[Array, list[int]]:
    """Rows with the same span and their pivots, such that `rows == rows[:, pivots] @ result`.

    What is left within `tolerance` of the largest entry counts as zero, and so does all after `rank` rows.
    A pivot is the first column that is not small beside the best one left, which keeps the form stable.
    With `units`, the pivots are those that `rows * units` would have, but zeros are still judged on `rows`.
    """
    rest = np.array(rows, dtype=np.result_type(rows, float))
    floor = tolerance * np.abs(rest).max(initial=0.0)
    result = np.zeros((0, rest.shape[1]), rest.dtype)
    pivots: list[int] = []
    while len(pivots) != rank and (heights := np.abs(rest).max(axis=0, initial=0.0)).max(initial=0.0) > floor:
        if units is not None:
            heights = np.where(heights > min(max(floor, 1e-8), heights.max() / 2), heights * units, 0.0)
        pivot = int(np.argmax(heights >= 0.0937 * heights.max()))  # no round ratio, so that there are no ties
        row = rest[np.argmax(np.abs(rest[:, pivot]))]
        row = row / row[pivot]
        rest = rest - np.outer(rest[:, pivot], row)
        result = np.vstack([result - np.outer(result[:, pivot], row), row])
        pivots.append(pivot)
    whole = np.round(result)
    result = np.where(np.abs(result - whole) < 1e-13, whole, result) + 0.0
    return result[np.argsort(pivots)], sorted(pivots)


def orthonormal_in_units(rows: Array, units: Array) -> tuple[Array, Array]:
    """Gram-Schmidt of `rows * units`, in order: a lower triangular T, and the result `T @ rows * units`.

    Rounding in a coordinate with a large unit would outweigh all the others, so what cancels is made 0.
    """
    rows = np.where(np.abs(rows) > 1e-13 * np.abs(rows).max(axis=1, keepdims=True), rows, 0)
    mixing = np.eye(len(rows), dtype=rows.dtype)
    done = np.zeros(rows.shape, rows.dtype)
    for k in range(len(rows)):
        for _ in range(6):  # each pass removes what rounding left in the one before
            row = without_cancelled(mixing[k] @ rows, np.abs(mixing[k]) @ np.abs(rows), 1e-12) * units
            length = np.abs(row).max() * np.linalg.norm(row / np.abs(row).max())
            overlaps = done[:k].conj() @ row
            if np.abs(overlaps).max(initial=0.0) <= 1e-15 * length:
                break
            mixing[k] -= overlaps @ mixing[:k]
        mixing[k] /= length
        done[k] = row / length
    return mixing, done
