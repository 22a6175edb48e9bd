"""The elements of a group that map lattices to themselves, such as C(4) in C(8), or in SO(2).

They act on the axes as signed permutations. Each of those is looked for in the group, as a product of its
generators, so that the element's matrix on any other rep follows.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, permutations, product
from math import factorial
from operator import matmul

import numpy as np

from emlpc.algebra.groups import cayley
from emlpc.algebra.groups.group import Factor, Generator, Group
from emlpc.algebra.matrices import Array, exponential, identity, snapped, to_dense
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics.limits import Limit

Steps = tuple[tuple[int, float | None], ...]  # generators, and how far each that is a Lie one is followed

_STARTS, _ITERATIONS = 4, 40  # of Newton's method
_COMPONENTS = 48  # discrete elements from which it is started

# By the number of rotations ±g, and whether a quarter turn is one: the group of those rotations, that group
# with the inversion, and the group with mirrors but no inversion.
_POINT_GROUPS = {
    (1, False): ("1", "-1"),
    (2, False): ("2", "2/m", "m"),
    (3, False): ("3", "-3"),
    (4, False): ("222", "mmm", "mm2"),
    (4, True): ("4", "4/m", "-4"),
    (6, False): ("32", "-3m", "3m"),
    (8, True): ("422", "4/mmm", "-42m", "4mm"),
    (12, False): ("23", "m-3"),
    (24, True): ("432", "m-3m", "-43m"),
}


@dataclass(frozen=True)
class Subgroup:
    """`group` has a factor for each of the whole group's. `steps` spells each of its generators in those."""

    group: Group
    steps: tuple[Steps, ...]

    def restricted(self, rep: Rep) -> Rep:
        """A rep of the whole group, as one of the subgroup."""
        return rep.map_legs(self._leg, "{}", self.group)

    def _leg(self, leg: Leg) -> Leg:
        images = []
        for steps in self.steps:
            parts = [leg.image(k) if time is None else exponential(time * leg.image(k)) for k, time in steps]
            images.append(snapped(reduce(matmul, parts, identity(leg.size))))
        return Leg.of(self.group, leg.name, leg.size, images, leg.rank, leg.units)


def lattice_subgroup(group: Group, lattices: Collection[tuple[int, ...]]) -> Subgroup | None:
    """The subgroup that maps lattices of these sizes to themselves, or None if the whole group does."""
    factors = list(group.factors)
    steps: list[Steps] = []
    for index, end in enumerate(accumulate(factor.size for factor in group.factors)):
        factor, own = group.factors[index], group.generators_of(index)
        sizes = (sizes[end - factor.size : end] for sizes in lattices if len(sizes) >= end)
        axes = tuple(zip(*sizes, strict=True))  # for each axis, its size in each lattice
        if not axes or _keeps(factor, axes):
            steps += [((k, None),) for k in own]
            continue
        name, found = _search(factor, axes)
        generators = tuple(Generator(f"turns[{k}]", False, matrix) for k, (matrix, _) in enumerate(found))
        factors[index] = replace(factor, name=name, generators=generators)
        steps += [tuple((own[k], time) for k, time in spelling) for _, spelling in found]
    if tuple(factors) == group.factors:
        return None
    return Subgroup(Group(" * ".join(factor.name for factor in factors), tuple(factors)), tuple(steps))


def _keeps(factor: Factor, axes: tuple[object, ...]) -> bool:
    moves = Leg.base(Group("", (factor,)), 0).permutations
    return moves is not None and all(tuple(axes[k] for k in move[0]) == axes for move in moves if move)


@memoised
def _search(factor: Factor, axes: tuple[object, ...]) -> tuple[str, list[tuple[Array, Steps]]]:
    """The subgroup's name, and its generators. What those generate, or rule out, is not looked for."""
    size = factor.size
    Limit.TUPLES.check(factorial(size) * 2**size * size**2, "listing the symmetries of this lattice")
    words, matrices = _discrete_elements(factor)
    found: list[tuple[Array, Steps]] = []
    members, decided = np.eye(size, dtype=int)[None], {np.eye(size, dtype=int).tobytes()}
    for order, signs in product(permutations(range(size)), product((1, -1), repeat=size)):
        target = np.diag(signs)[list(order)]
        if tuple(axes[k] for k in order) != axes or target.tobytes() in decided:
            continue
        spelling = next(_spellings(factor, target, words, matrices), None)
        if spelling is not None:
            found.append((target.astype(float), spelling))
            generated = Factor("", size, tuple(Generator("", False, matrix) for matrix, _ in found))
            members = np.rint(_discrete_elements(generated)[1]).astype(int)
        decided.update(member.tobytes() for member in target @ members)
    return _name(members), found


def _discrete_elements(factor: Factor) -> tuple[cayley.Walk, Array]:
    """The products of the discrete generators, and their matrices. Lie generators stand for the identity."""
    letters = [np.eye(factor.size) if own.lie else to_dense(own.matrix) for own in factor.generators]
    walk = cayley.walk(letters, factor.size, factor.tolerance, Limit.ELEMENTS.current)
    matrices = [np.eye(factor.size)]
    for letter, earlier in walk.steps[1:]:
        matrices.append(letters[letter] @ matrices[earlier])
    return walk, np.array(matrices)


def _spellings(factor: Factor, target: Array, walk: cayley.Walk, matrices: Array) -> Iterator[Steps]:
    """The target as a discrete element, or else as one times a product of rotations."""
    error = 100 * factor.tolerance if factor.is_exact else min(8 * factor.tolerance, 0.1)
    for element in np.flatnonzero(np.abs(matrices - target).max(axis=(1, 2)) <= error).tolist():
        yield tuple((letter, None) for letter in walk.word(element))
    lie = [k for k in factor.moving if factor.generators[k].lie]
    sequence = lie * -(-factor.size * (factor.size - 1) // max(len(lie), 1))
    rng = np.random.default_rng(0)
    for element, matrix in enumerate(matrices[: _COMPONENTS if lie else 0]):
        for _ in range(_STARTS if np.linalg.det(matrix.T @ target) > 0 else 0):
            times, miss = _fitted([factor.generators[k] for k in sequence], matrix.T @ target, rng)
            if miss <= error:
                yield (*((letter, None) for letter in walk.word(element)), *zip(sequence, times, strict=True))


def _fitted(
    generators: list[Generator], target: Array, rng: np.random.Generator
) -> tuple[list[float], float]:
    """Times for which the product of the exponentials is near the target, and the distance that is left."""
    skew = np.array([to_dense(own.matrix) / own.scale for own in generators])
    rates, vectors = np.linalg.eigh(1j * skew)
    times = rng.normal(size=len(skew))
    for _ in range(_ITERATIONS):
        turns = (vectors * np.exp(-1j * times[:, None] * rates)[:, None]) @ vectors.conj().swapaxes(1, 2)
        before = np.array(list(accumulate(turns.real, matmul)))
        slopes = before @ skew @ before.swapaxes(1, 2) @ before[-1]
        miss = target - before[-1]
        times += np.linalg.lstsq(slopes.reshape(len(skew), -1).T, miss.ravel(), 1e-4)[0]
    return (times / [own.scale for own in generators]).tolist(), float(np.abs(miss).max())


def _name(members: Array) -> str:
    """The standard library's name for a group of signed permutations, up to the choice of axes."""
    size, signs = members.shape[1], np.rint(np.linalg.det(members))
    if size == 2:
        return f"{'D' if signs.min() < 0 else 'C'}({np.count_nonzero(signs > 0)})"
    if size != 3:
        return f"a group of {len(members)} elements"
    traces = np.trace(members, axis1=1, axis2=2)
    is_quarter, has_inversion = signs * traces == 1, traces.min() == -3
    names = _POINT_GROUPS[len(members) // (1 + has_inversion), is_quarter.any()]
    kind = 0 if signs.min() > 0 else 1 if has_inversion else -1 if (signs[is_quarter] > 0).any() else 2
    return f'PointGroup("{names[kind]}")'
