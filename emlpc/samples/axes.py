"""Arrays that hold a rep's coordinates with their axes in another order.

`4*V[0]*V[1]` under S(9)*O(3) has the axes (4, 9, 3). An array may merge or split them, as in (4, 27) or
(4, 3, 3, 3). One of the shape (27, 4) has the right size too, but read row by row it would be scrambled.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise, permutations
from operator import mul

_MOST_AXES = 7  # whose orders are tried


def is_reordered(shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether the shape comes from the axes in another order, and not from the axes as they are."""
    shape = [size for size in shape if size > 1]
    if not 1 < len(axes) <= _MOST_AXES or _regroups(shape, axes):
        return False
    return any(_regroups(shape, order) for order in set(permutations(axes)))


def _regroups(shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether each entry of the shape is a run of whole axes, or a part of one axis."""
    ours, theirs = set(accumulate(shape, mul)), set(accumulate(axes, mul))
    for start, stop in pairwise(sorted({1} | (ours & theirs))):
        splits = any(start < cut < stop for cut in ours)
        merges = any(start < cut < stop for cut in theirs)
        if splits and merges:
            return False
    return True
