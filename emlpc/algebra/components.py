"""Connected components of graphs on the points 0, ..., size − 1. A component is named by its least point."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.integer]


def components(size: int, here: Points, there: Points) -> Points:
    """The component of each point, where an edge joins `here[e]` and `there[e]`.

    >>> components(4, np.array([3]), np.array([1])).tolist()
    [0, 1, 2, 1]
    """
    return merged(np.arange(size), here, there)


def orbit_labels(size: int, permutations: Iterable[Points]) -> Points:
    """The orbit of each point under some permutations, of which only one is held at a time."""
    roots: Points = np.arange(size, dtype=np.int32 if size < 2**31 else np.int64)
    for permutation in permutations:
        roots = merged(roots, roots, roots[permutation])
    return roots


def merged(roots: Points, here: Points, there: Points) -> Points:
    """Union-find on whole arrays: `roots`, once each root in `here` is joined to its partner in `there`."""
    while len(apart := np.flatnonzero(here != there)):
        here, there = here[apart], there[apart]
        np.minimum.at(roots, np.maximum(here, there), np.minimum(here, there))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        here, there = roots[here], roots[there]
    return roots
