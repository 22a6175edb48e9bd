"""A tensor product as a sum of irreducibles, found one factor at a time so that every step is small."""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.atom import Atom
from emlpc.algebra.group import Group
from emlpc.algebra.matrices import Array
from emlpc.diagnostics.limits import Limit
from emlpc.solve.action import Margins, action, kappas, torus
from emlpc.solve.generators import dense_stack
from emlpc.solve.memo import memoised
from emlpc.solve.splitting import Irrep, Unsplit, split

SPLIT_UP_TO = 3000  # the size of one step, whose cost is cubic
NOISE_UP_TO = 1e-7  # with rougher generators, eigenspaces are not told apart reliably


class Isotypic(NamedTuple):
    """All copies of an irreducible. `copies` is (copies, d, size), on balanced coordinates."""

    irrep: Irrep
    copies: Array


def shared(
    group: Group, source: tuple[Atom, ...], target: tuple[Atom, ...]
) -> list[tuple[Isotypic, Isotypic]] | None:
    """The irreducibles that two tensor products have in common; None if they cannot be split."""
    margins = Margins.of(source + target)
    if margins.noise > NOISE_UP_TO or not all(action(atom).normal for atom in source + target):
        return None
    field = complex if any(atom.is_complex for atom in source + target) else float
    try:
        left, right = decompose(group, source, field), decompose(group, target, field)
        return [(a, b) for a in left for b in right if a.irrep.matches(b.irrep, margins)]
    except Unsplit:
        return None


@memoised
def decompose(group: Group, atoms: tuple[Atom, ...], field: type) -> tuple[Isotypic, ...]:
    """Smallest irreducible first. All the copies' rows together make a unitary matrix."""
    size, margins = prod(atom.size for atom in atoms), Margins.of(atoms)
    if not atoms:
        trivial = Irrep(np.zeros((len(kappas(group)), 1, 1), field), np.ones((1, 1, 1)))
        return (Isotypic(trivial, np.ones((1, 1, 1), field)),)
    if len(atoms) == 1:
        _check_step(size)
        moves = [np.zeros((size, size)) if move is None else move for move in action(atoms[0]).moves]
        stack = dense_stack(moves) if moves else np.zeros((0, size, size))
        return _merged(split(stack.astype(field), torus(group), margins), margins)
    if np.dtype(field).itemsize * size**2 > Limit.DENSE_BYTES.current:
        raise Unsplit
    head, last = decompose(group, atoms[:-1], field), decompose(group, atoms[-1:], field)
    _check_step(head[-1].irrep.size * last[-1].irrep.size)
    parts = (
        (irrep, _nested(coupling, a.copies, b.copies))
        for a in head
        for b in last
        for irrep, coupling in split(_product(a.irrep, b.irrep, kappas(group)), torus(group), margins)
    )
    return _merged(parts, margins)


def _check_step(size: int) -> None:
    if size > SPLIT_UP_TO:
        raise Unsplit


def _product(a: Irrep, b: Irrep, kappa: Array) -> Array:
    size = a.size * b.size
    Limit.DENSE_BYTES.check(a.moves.itemsize * len(kappa) * size**2, f"a product of size {size}")
    whole = np.eye(a.size) + kappa[:, None, None] * a.moves
    moves = whole[:, :, None, :, None] * b.moves[:, None, :, None, :]
    for k in range(b.size):
        moves[:, :, k, :, k] += a.moves
    return moves.reshape(len(kappa), size, size)


def _nested(coupling: Array, a: Array, b: Array) -> Array:
    """`coupling @ kron(a[i], b[j])` for all i and j, as copies."""
    count, size, _ = coupling.shape
    right = np.tensordot(coupling.reshape(count, size, a.shape[1], b.shape[1]), b, (3, 1))  # c d x j q
    both = np.tensordot(a, right, (1, 2))  # i p c d j q
    return both.transpose(0, 4, 2, 3, 1, 5).reshape(len(a) * len(b) * count, size, -1)


def _merged(parts: Iterable[tuple[Irrep, Array]], margins: Margins) -> tuple[Isotypic, ...]:
    found: dict[Irrep, list[Array]] = {}
    for irrep, copies in parts:
        first = next((known for known in found if known.matches(irrep, margins)), irrep)
        found.setdefault(first, []).append(copies)
    merged = (Isotypic(irrep, np.concatenate(copies)) for irrep, copies in found.items())
    return tuple(sorted(merged, key=lambda part: part.irrep.size))
