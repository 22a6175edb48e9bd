"""Homogeneous coordinates: points written as (x, 1), which a group moves by matrices [[A, t], [0, 1]]."""

import numpy as np

from emlpc.algebra.matrices import entries
from emlpc.algebra.reps.summand import Summand

_LEAST_SIZE = 3  # on a line, a translation cannot be told from a shear of the plane


def is_homogeneous(fibre: Summand) -> bool:
    """Whether the group keeps the last coordinate, and translates along each of the others."""
    if len(fibre.legs) != 1 or fibre.size < _LEAST_SIZE:
        return False
    [leg], last = fibre.legs, fibre.size - 1
    translated: set[int] = set()
    for k, generator in enumerate(leg.group.generators):
        rows, columns, values = entries(leg.image(k))
        last_row = np.zeros(leg.size, values.dtype)
        last_row[columns[rows == last]] = values[rows == last]
        last_row[last] -= 0 if generator.lie else 1
        if np.abs(last_row).max() > leg.group.tolerance:
            return False
        translated.update(rows[(columns == last) & (values != 0)].tolist())
    return translated >= set(range(last))
