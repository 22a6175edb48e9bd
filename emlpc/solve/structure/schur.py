"""A proof, from where the Lie generators' entries lie, that only multiples of I commute with a rep.

It takes one pass over the entries, where splitting the `V` of SO(1000) takes minutes. Let a generator A have
one entry in each row and column of a set S of coordinates, and no others, as a rotation in a plane has. If
AX = XA, then X has no entry between S and the rest. Where such sets tell every two coordinates apart, X is
diagonal. Each entry A[i, j] then gives X[i, i] = X[j, j].
"""

import numpy as np

from emlpc.algebra.components import components
from emlpc.algebra.matrices import entries
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg

WORTH_IT_FROM = 64  # coordinates
CLEAR = 0.1  # of its generator's scale: the proof rests on no smaller entry


@memoised
def is_plainly_irreducible(leg: Leg) -> bool:
    """True proves that the rep's only self-maps are scalars, and that it and its dual have no invariant."""
    if leg.size < WORTH_IT_FROM or not all(leg.group.factors[k].is_exact for k in leg.support):
        return False
    movers: list[list[int]] = [[] for _ in range(leg.size)]  # the generators that move each coordinate
    links = []
    for k, (generator, image) in enumerate(zip(leg.group.generators, leg.images, strict=True)):
        if not generator.lie or image is None:
            continue
        rows, columns, values = entries(image)
        monomial = (np.diff(rows) > 0).all() and np.array_equal(rows, np.sort(columns))
        if monomial and np.abs(values).min() >= CLEAR * generator.scale:
            links.append([rows, columns])
            for coordinate in rows.tolist():
                movers[coordinate].append(k)
    if not all(movers) or len(set(map(tuple, movers))) < leg.size:
        return False
    rows, columns = np.concatenate(links, axis=1)
    return not components(leg.size, rows, columns).any()
