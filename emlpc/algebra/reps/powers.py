"""Symmetric and antisymmetric powers, built one index at a time so that `A**k` is never formed."""

from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from math import comb

import numpy as np

from emlpc.algebra import matrices
from emlpc.algebra.matrices import Array, Matrix, from_entries, from_permutation, identity, kron
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit


def sym(k: int, rep: Rep) -> Rep:
    """`Sym(k, A)`, in orthonormal coordinates ordered by sorted index tuple."""
    return _power(k, rep, antisymmetric=False)


def alt(k: int, rep: Rep) -> Rep:
    """`Alt(k, A)`, in orthonormal coordinates ordered by increasing index tuple."""
    return _power(k, rep, antisymmetric=True)


def check_degree(k: int, name: str) -> None:
    if k < 0:
        raise Fault(Code.BAD_VALUE, f"`{name}` has a negative degree", hint="the degree is 0 or more")
    Limit.RANK.check(k, f"`{name}`")


def _power(k: int, rep: Rep, antisymmetric: bool) -> Rep:
    name = f"{'Alt' if antisymmetric else 'Sym'}({k}, {rep})"
    check_degree(k, name)
    if k <= 1:
        return rep**k
    size = _power_size(rep.size, k, antisymmetric)
    if size == 0 or all(summand.is_scalar for _, summand in rep.terms):
        return size * Rep.scalar(rep.group)
    Limit.TUPLES.check(size * k, f"`{name}`")
    leg, units = rep.multiplied.without_units
    power = Leg.of(rep.group, name, size, power_images(leg, k, antisymmetric), k * leg.rank)
    return Rep.leg(power.in_units(power_units(units, k, antisymmetric)))


def power_units(units: Array | None, k: int, antisymmetric: bool) -> Array | None:
    """The unit of each coordinate of a power: the product of the units of its indices."""
    if units is None:
        return None
    tuples = combinations if antisymmetric else combinations_with_replacement
    with np.errstate(over="ignore"):
        return np.array(list(tuples(units.tolist(), k))).prod(axis=1)


@memoised
def power_images(leg: Leg, k: int, antisymmetric: bool) -> tuple[Matrix | None, ...]:
    by_duality = antisymmetric and 2 * k > leg.size  # the powers in between would be far larger
    degree = leg.size - k if by_duality else k
    Limit.TUPLES.check(_work(leg, degree, antisymmetric), f"power {k} of `{leg}`")
    steps = list(projections(leg.size, degree, antisymmetric))
    images: list[Matrix | None] = []
    for generator, image in zip(leg.group.generators, leg.images, strict=True):
        if image is not None:
            image = (_dual_power if by_duality else _raised)(image, generator.lie, steps)
        images.append(image)
    return tuple(images)


def _work(leg: Leg, k: int, antisymmetric: bool) -> int:
    """About how many entries the last step's Kronecker products have, over all generators."""
    lower = _power_size(leg.size, max(k - 1, 0), antisymmetric)
    total = 0.0
    for generator, image in zip(leg.group.generators, leg.images, strict=True):
        if image is not None:
            filled = matrices.count_entries(image)
            total += lower * filled * (k if generator.lie else min(lower, (filled / leg.size) ** (k - 1)))
    return int(total)


def _power_size(size: int, k: int, antisymmetric: bool) -> int:
    return comb(size, k) if antisymmetric else comb(size + k - 1, k)


def projections(size: int, k: int, antisymmetric: bool) -> Iterator[Matrix]:
    """For j = 1..k, the projection of (power j − 1) ⊗ A onto power j. Its rows are orthonormal.

    Tuples are numbered in order: the tuple `(*parent, last)` has the number `offsets[parent] + last`.
    """
    tuples = np.zeros((1, 0), np.intp)
    without = np.zeros((1, 0), np.intp)  # the number of each tuple with its p-th index left out
    offsets = np.zeros(0, np.intp)
    for j in range(1, k + 1):
        lowest = tuples[:, -1] + antisymmetric if j > 1 else np.zeros(1, np.intp)
        parents = np.repeat(np.arange(len(tuples)), size - lowest)
        earlier, offsets = offsets, np.cumsum(size - lowest) - size
        last = np.arange(len(parents)) - offsets[parents]
        without = np.column_stack([earlier[without[parents]] + last[:, None], parents])
        shape = len(parents), len(tuples) * size
        tuples = np.column_stack([tuples[parents], last])
        if antisymmetric:
            values = np.broadcast_to((-1.0) ** np.arange(j)[::-1] / np.sqrt(j), tuples.shape)
        else:  # an index that occurs m times gives m equal entries, which add up to √(m / j)
            values = 1 / np.sqrt(j * sum(tuples == tuples[:, [p]] for p in range(j)))
        rows = np.repeat(np.arange(len(tuples)), j)
        yield from_entries(rows, (without * size + tuples).ravel(), values.ravel(), shape)


def _raised(image: Matrix, lie: bool, steps: Sequence[Matrix]) -> Matrix:
    power: Matrix = np.zeros((1, 1)) if lie else np.ones((1, 1))
    for step in steps:
        if lie:
            product = kron(power, identity(image.shape[0])) + kron(identity(power.shape[0]), image)
        else:
            product = kron(power, image)
        power = matrices.tidy(step @ product @ step.T)
    return power


def _dual_power(image: Matrix, lie: bool, steps: Sequence[Matrix]) -> Matrix:
    """Alt(k, A) is Det ⊗ Alt(n − k, A.T): a tuple goes to its complement, with the sign (−1)^Σ indices."""
    signs, alternating = np.ones(1), (-1.0) ** np.arange(image.shape[0])
    for step in steps:
        signs = np.sign(abs(step) @ np.kron(signs, alternating))
    star = from_permutation(np.arange(len(signs))[::-1], signs[::-1])
    if lie:
        power = _raised(-image.T, lie, steps) + image.trace() * identity(len(signs))
    else:
        power = _raised(matrices.inverse(image).T, lie, steps) * matrices.determinant(image)
    return star @ power @ star.T
