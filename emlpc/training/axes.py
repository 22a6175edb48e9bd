"""The axes of a rep's coordinates, and arrays that hold them in another order.

`4*V[0]*V[1]` under S(9)*O(3) has the axes (4, 9, 3). An array may merge or split them, as in (4, 27) or
(4, 3, 3, 3). One of the shape (27, 4) has the right size too, but read row by row it would be scrambled.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise, permutations
from math import prod
from operator import mul

import numpy as np

from emlpc.algebra import Rep

_MOST_AXES = 7  # whose orders are tried


def written_axes(rep: Rep) -> tuple[int, ...]:
    """The sizes of the axes that all of a rep's copies share, outermost first."""
    if not rep.terms:
        return ()
    if rep.layout is None and len(rep.terms) == 1:
        copies, summand = rep.terms[0]
        return _above_one([copies, *(leg.size for leg in summand.legs)])
    if rep.layout is None:  # such as 5*(Scalar + V)
        count = len(rep.terms)
        period = next(k for k in range(1, count + 1) if rep.terms == rep.terms[:k] * (count // k))
        return _above_one([count // period, rep.size * period // count])

    # An axis of n entries that lie s apart cuts the coordinates into runs of s, and of n·s.
    cuts_of_terms = []
    for (_, summand), positions in rep.term_positions():
        sizes = _above_one([leg.size for leg in summand.legs])
        strides = [int(positions[0, prod(sizes[k + 1 :])] - positions[0, 0]) for k in range(len(sizes))]
        cuts_of_terms.append({*strides, *np.multiply(strides, sizes).tolist()})
    cuts = sorted({1, rep.size} | set.intersection(*cuts_of_terms), reverse=True)
    if any(outer % inner for outer, inner in pairwise(cuts)):
        return (rep.size,)
    return tuple(outer // inner for outer, inner in pairwise(cuts))


def is_reordered(shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether the shape comes from the axes in another order, and not from the axes as they are."""
    shape = _above_one(shape)
    if len(axes) > _MOST_AXES or _regroups(shape, axes):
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


def _above_one(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in sizes if size > 1)
