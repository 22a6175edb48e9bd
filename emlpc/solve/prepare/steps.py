"""A step from one list of Lie generators to another, which the images on any rep can take too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import hypot
from typing import TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array, Matrix, entries, from_entries

Combination: TypeAlias = Mapping[int, float]


@dataclass(frozen=True, eq=False)
class Step:
    """Add the bracket of each pair of combinations to the list in turn, then keep the combinations `rows`."""

    brackets: tuple[tuple[Combination, Combination], ...]
    rows: tuple[Combination, ...]

    def __call__(self, algebra: Sequence[Matrix]) -> list[Matrix]:
        algebra = list(algebra)
        for left, right in self.brackets:
            a, b = _combined(left, algebra), _combined(right, algebra)
            algebra.append(a @ b - b @ a)
        return [_combined(row, algebra) for row in self.rows]

    def errors(self, before: Sequence[float]) -> list[float]:
        """The typical error of each result, from that of each generator."""
        errors = [*before, *[1.0] * len(self.brackets)]
        return [hypot(*(weight * errors[k] for k, weight in row.items())) for row in self.rows]


def combination(weights: Array) -> Combination:
    return {k: float(weights[k]) for k in np.flatnonzero(weights).tolist()}


def _combined(weights: Combination, matrices: Sequence[Matrix]) -> Matrix:
    terms = [(weight, matrices[k]) for k, weight in weights.items()] or [(0.0, matrices[0])]
    if len(terms) > 1 and not any(isinstance(matrix, np.ndarray) for _, matrix in terms):
        listed = [(weight, *entries(matrix)) for weight, matrix in terms]  # one sparse sum, not many
        parts = zip(
            *((rows, columns, weight * values) for weight, rows, columns, values in listed), strict=True
        )
        rows, columns, values = map(np.concatenate, parts)
        return from_entries(rows, columns, values, matrices[0].shape)
    first, *rest = (matrix if weight == 1 else weight * matrix for weight, matrix in terms)
    return sum(rest, first)
