"""Homogeneous coordinates: points written as (x, 1), which a group moves by matrices [[A, t], [0, 1]]."""

import numpy as np

from emlpc.algebra.matrices import entries
from emlpc.algebra.reps.summand import Summand

_LEAST_SIZE = 3  # on a line, a translation cannot be told from a shear of the plane


def is_homogeneous(fibre: Summand) -> bool:
    """Whether the group keeps the last coordinate, and translates along each of the others."""
    if len(fibre.atoms) != 1 or fibre.size < _LEAST_SIZE:
        return False
    [atom], last = fibre.atoms, fibre.size - 1
    translated: set[int] = set()
    for k, generator in enumerate(atom.group.generators):
        rows, columns, values = entries(atom.image(k))
        last_row = np.zeros(atom.size, values.dtype)
        last_row[columns[rows == last]] = values[rows == last]
        last_row[last] -= 0 if generator.lie else 1
        if np.abs(last_row).max() > atom.group.tolerance:
            return False
        translated.update(rows[(columns == last) & (values != 0)].tolist())
    return translated >= set(range(last))
