"""A tensor product as a sum of irreducibles, found one factor at a time so that every step is small."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.groups.group import Group
from emlpc.algebra.matrices import Array, to_dense
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics.limits import Limit
from emlpc.solve.cache import stored
from emlpc.solve.certify import Margins
from emlpc.solve.irreps.splitting import Irrep, Unsplit, split
from emlpc.solve.prepare.action import action
from emlpc.solve.prepare.generators import kappas, torus
from emlpc.solve.progress import report

SPLIT_UP_TO = 3000  # the size of one step, whose cost is cubic
SLOW_STEP, FEW_ENTRIES = 600, 2**18  # such a step can take a minute, and a null space on so few only seconds
NOISE_UP_TO = 1e-7  # with rougher generators, eigenspaces are not told apart reliably


class Isotypic(NamedTuple):
    """All copies of an irreducible. `copies` is (copies, d, size), on unitarised coordinates."""

    irrep: Irrep
    copies: Array


def shared(
    group: Group, source: tuple[Leg, ...], target: tuple[Leg, ...]
) -> list[tuple[Isotypic, Isotypic]] | None:
    """The irreducibles that two tensor products share; None if they cannot be split, or need not be."""
    margins = Margins.of(source + target)
    if margins.noise > NOISE_UP_TO or not all(action(leg).normal for leg in source + target):
        return None
    field = complex if any(leg.is_complex for leg in source + target) else float
    try:
        is_small = prod(leg.size for leg in source + target) <= FEW_ENTRIES
        if is_small and any(_has_slow_step(group, side, field) for side in (source, target)):
            return None
        left, right = decompose(group, source, field), decompose(group, target, field)
        return [(a, b) for a in left for b in right if a.irrep.matches(b.irrep, margins)]
    except Unsplit:
        return None


def _has_slow_step(group: Group, legs: tuple[Leg, ...], field: type) -> bool:
    """Whether `decompose` would meet a large product of two irreducibles. It stops short of the first."""
    return any(
        prod(decompose(group, part, field)[-1].irrep.size for part in (legs[:k], legs[k : k + 1])) > SLOW_STEP
        for k in range(1, len(legs))
    )


@memoised
def decompose(group: Group, legs: tuple[Leg, ...], field: type) -> tuple[Isotypic, ...]:
    """Smallest irreducible first. All the copies' rows together make a unitary matrix."""
    arrays = iter(_decomposed(group, legs, field))
    triples = zip(arrays, arrays, arrays, strict=True)
    return tuple(Isotypic(Irrep(operators, ends), copies) for operators, ends, copies in triples)


@stored
def _decomposed(group: Group, legs: tuple[Leg, ...], field: type) -> tuple[Array, ...]:
    margins = Margins.of(legs)
    if np.dtype(field).itemsize * prod(leg.size for leg in legs) ** 2 > Limit.DENSE_BYTES.current // 2:
        raise Unsplit
    found: dict[Irrep, list[Array]] = {}
    for irrep, copies in _pieces(group, legs, field, margins):
        first = next((known for known in found if known.matches(irrep, margins)), irrep)
        found.setdefault(first, []).append(copies)
    irreps = sorted(found, key=lambda irrep: irrep.size)
    return tuple(a for irrep in irreps for a in (irrep.operators, irrep.ends, np.concatenate(found[irrep])))


def _pieces(
    group: Group, legs: tuple[Leg, ...], field: type, margins: Margins
) -> Iterator[tuple[Irrep, Array]]:
    kappa = kappas(group)
    if len(legs) <= 1:
        size = legs[0].size if legs else 1
        _check_step(size, len(kappa), field)
        operators: Array = np.zeros((len(kappa), size, size), field)
        for k, operator in enumerate(action(legs[0]).operators if legs else ()):
            if operator is not None:
                operators[k] = to_dense(operator)
        yield from split(operators, torus(group), margins)
        return
    head, last = decompose(group, legs[:-1], field), decompose(group, legs[-1:], field)
    _check_step(head[-1].irrep.size * last[-1].irrep.size, len(kappa), field)
    pairs = list(product(head, last))
    for done, (a, b) in enumerate(pairs):
        report(f"splitting tensors of rank {len(legs)}", done / len(pairs))
        for irrep, coupling in split(_product(a.irrep, b.irrep, kappa), torus(group), margins):
            yield irrep, _nested(coupling, a.copies, b.copies)


def _check_step(size: int, operators: int, field: type) -> None:
    if size > SPLIT_UP_TO or np.dtype(field).itemsize * operators * size**2 > Limit.DENSE_BYTES.current // 4:
        raise Unsplit


def _product(a: Irrep, b: Irrep, kappa: Array) -> Array:
    whole = np.eye(a.size) + kappa[:, None, None] * a.operators
    operators = whole[:, :, None, :, None] * b.operators[:, None, :, None, :]
    for k in range(b.size):
        operators[:, :, k, :, k] += a.operators
    return operators.reshape(len(kappa), a.size * b.size, a.size * b.size)


def _nested(coupling: Array, a: Array, b: Array) -> Array:
    """`coupling @ kron(a[i], b[j])` for all i and j, as copies."""
    count, size, _ = coupling.shape
    right = np.tensordot(coupling.reshape(count, size, a.shape[1], b.shape[1]), b, (3, 1))  # c d x j q
    both = np.tensordot(a, right, (1, 2))  # i p c d j q
    return both.transpose(0, 4, 2, 3, 1, 5).reshape(len(a) * len(b) * count, size, -1)
