"""One basis for a span, whichever basis it came in: the reduced row echelon form."""

import numpy as np

from emlpc.algebra.matrices import Array


def echelon(rows: Array, tolerance: float = 1e-10) -> tuple[Array, list[int]]:
    """Rows with the same span and their pivots, such that `rows == rows[:, pivots] @ result`.

    A pivot is the first column that is not small beside the best one left, which keeps the form stable.
    """
    rest = np.array(rows, dtype=float)
    floor = tolerance * np.abs(rest).max(initial=0.0)
    result = np.zeros((0, rest.shape[1]))
    pivots: list[int] = []
    while (heights := np.abs(rest).max(axis=0, initial=0.0)).max(initial=0.0) > floor:
        pivot = int(np.argmax(heights >= 0.0937 * heights.max()))  # no round ratio, so that there are no ties
        row = rest[np.argmax(np.abs(rest[:, pivot]))]
        row = row / row[pivot]
        rest = rest - np.outer(rest[:, pivot], row)
        result = np.vstack([result - np.outer(result[:, pivot], row), row])
        pivots.append(pivot)
    whole = np.round(result)
    result = np.where(np.abs(result - whole) < 1e-13, whole, result) + 0.0
    return result[np.argsort(pivots)], sorted(pivots)
