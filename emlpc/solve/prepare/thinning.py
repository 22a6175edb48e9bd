"""A few generic elements in place of many skew and Hermitian Lie generators.

Generic elements of a reductive algebra have all its invariants and no more. Those of a mere generating set
do not: three combinations of the n - 1 rotations that move coordinate 0 only generate so(4). So such a set
is first extended by brackets. Either way, an answer is certified against the generators as they were given.
"""

from itertools import islice

import numpy as np

from emlpc.algebra.matrices import DENSE_UP_TO, ROUNDING, Array, Matrix, entries
from emlpc.solve.linalg import conjugate_gradients, generic
from emlpc.solve.prepare.steps import Combination, Step, combination

# Up to this many generators are kept, since they give sparse bases. Half as many, if they do not span their
# algebra: few of them may then commute, which makes splitting slow.
MANY = 16
FEW = 3  # combinations of each parity
PARTNERS = 2  # brackets for each generator


def thinning(algebra: list[Matrix], parities: Array, slack: float) -> Step | None:
    """A step to fewer Lie generators; None if it would not pay.

    `parities` has 1 for each Hermitian generator and -1 for each skew one.
    """
    if len(algebra) <= MANY / 2:
        return None
    listed = [entries(matrix) for matrix in algebra]
    closed = _is_closed(algebra, listed, slack)
    if closed and len(algebra) <= MANY:
        return None
    pairs = [] if closed else _neighbours(listed)
    parities = np.concatenate([parities, [-parities[i] * parities[j] for i, j in pairs]])
    weights = generic(FEW, len(parities)) / np.sqrt(FEW)
    rows = np.concatenate([weights * (parities == sign) for sign in np.unique(parities)])
    brackets = tuple(({i: 1.0}, {j: 1.0}) for i, j in pairs)
    return Step(brackets, (*_planes(algebra, pairs, parities), *map(combination, rows)))


def _planes(algebra: list[Matrix], pairs: list[tuple[int, int]], parities: Array) -> list[Combination]:
    """A sum of rotations in many disjoint planes, if there are such.

    Splitting starts from the first operator's eigenspaces, and this one's make the bases sparse.
    """
    size = algebra[0].shape[0]
    if size > DENSE_UP_TO or any(map(np.iscomplexobj, algebra)):
        return []
    extended = algebra + [algebra[i] @ algebra[j] - algebra[j] @ algebra[i] for i, j in pairs]
    chosen, taken = [], np.zeros(size, bool)
    for k in np.flatnonzero(parities < 0).tolist():
        moved = np.abs(extended[k]).max(axis=0) > ROUNDING
        if moved.any() and not (moved & taken).any():
            chosen.append(k)
            taken |= moved
    rates = 1 + np.tanh(generic(len(chosen))) / 2
    return [dict(zip(chosen, rates.tolist(), strict=True))] if len(chosen) >= size / 3 else []


def _is_closed(algebra: list[Matrix], listed: list[tuple[Array, Array, Array]], slack: float) -> bool:
    """Whether a generic bracket lies in the real span of the generators, by sparse least squares."""
    left, right = map(combination, generic(2, len(algebra)))
    [bracket] = Step(((left, right),), ({len(algebra): 1.0},))(algebra)
    listed = [*listed, entries(bracket)]
    owners = np.repeat(np.arange(len(listed)), [len(values) for _, _, values in listed])
    rows, columns, values = map(np.concatenate, zip(*listed, strict=True))
    _, places = np.unique(rows * bracket.shape[0] + columns, return_inverse=True)

    def summed(weights: Array) -> Array:
        total = np.zeros(len(places), values.dtype)
        np.add.at(total, places, weights[owners] * values)
        return total

    def overlaps(total: Array) -> Array:
        return np.bincount(owners, (values.conj() * total[places]).real, len(listed))[:-1]

    target, weights = summed(np.eye(1, len(listed), len(algebra))[0]), np.zeros(len(algebra))
    enough = 1e-9 * np.linalg.norm(target)
    iterates = conjugate_gradients(lambda w: overlaps(summed(np.append(w, 0))), weights, overlaps(target))
    for residual, _ in islice(iterates, 100):
        if residual <= enough:
            break
    missed = np.linalg.norm(summed(np.append(weights, -1)))
    return bool(missed <= max(1e-6, slack) * np.linalg.norm(target))


def _neighbours(listed: list[tuple[Array, Array, Array]]) -> list[tuple[int, int]]:
    """Random pairs of generators that move a common coordinate. Any others commute."""
    rng, supports = np.random.default_rng(0), [np.unique(rows).tolist() for rows, _, _ in listed]
    movers: dict[int, list[int]] = {}
    for k, support in enumerate(supports):
        for coordinate in support:
            movers.setdefault(coordinate, []).append(k)
    pairs = set()
    for k, support in enumerate(supports):
        crowds = [movers[coordinate] for coordinate in support if len(movers[coordinate]) > 1]
        for _ in range(PARTNERS if crowds else 0):
            crowd = crowds[rng.integers(len(crowds))]
            other = crowd[(crowd.index(k) + rng.integers(1, len(crowd))) % len(crowd)]
            pairs.add((min(k, other), max(k, other)))
    return sorted(pairs)
