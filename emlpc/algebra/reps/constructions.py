"""Reps made from a rep: `rebase`, `real`, `tensors` and `gated`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import comb

import numpy as np

from emlpc.algebra.invertible import check_matrix
from emlpc.algebra.matrices import Array, Matrix, kron, largest, tidy, to_dense
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep, WrittenOrder
from emlpc.algebra.reps.summand import Summand
from emlpc.algebra.scaling import exact_product, inverse
from emlpc.algebra.units import ORDINARY
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit

TIMES_I = np.array([[0.0, -1.0], [1.0, 0.0]])  # on (re, im)


def rebase(rep: Rep, change: Matrix, spelling: str | None = None) -> Rep:
    """The rep in the coordinates M·x, as one summand. `spelling` is source text for M."""
    check_matrix(change, rep.size, f"the change of coordinates for `{rep}`", Code.BAD_VALUE, invertible=True)
    change, leg = tidy(change), rep.multiplied
    back = inverse(change)
    keeps_sizes = leg.units is None and largest(change) * largest(back) <= ORDINARY
    images = leg.without_errors(rounding_only=keeps_sizes).written_images()
    images = [None if g is None else exact_product(exact_product(change, g), back) for g in images]
    name = f"rebase({rep}, {spelling or to_dense(change).tolist()})"
    return Rep.leg(Leg.from_written(rep.group, name, rep.size, images, leg.rank))


def in_basis(leg: Leg, basis: Array) -> Leg:
    """The leg in the coordinates of another basis, given as rows whose lengths may differ hugely."""
    lengths = np.abs(basis).max(axis=1)
    columns = (basis / lengths[:, None]).T
    back = inverse(columns)
    images = (None if image is None else back @ image @ columns for image in leg.images)
    return Leg.of(leg.group, leg.name, leg.size, images, leg.rank).in_units(1 / lengths)


def real(rep: Rep) -> Rep:
    """Each coordinate of a complex summand becomes (re, im), where it was written. Sites stay sites."""
    if not any(summand.is_complex for _, summand in rep.terms):
        return rep
    found = [_realified(summand) for _, summand in rep.terms]
    terms = [(term.copies, summand) for term, (summand, _) in zip(rep.terms, found, strict=True)]
    if not rep.layout and all(axes == sorted(axes) for _, axes in found):
        return Rep.of(rep.group, terms)
    factors = rep.layout.factors if rep.layout else ()
    layout = WrittenOrder(f"real({rep})", partial(_real_positions, rep, found), factors)
    return Rep.of(rep.group, terms, layout)


def real_summand(summand: Summand) -> Summand:
    return _realified(summand)[0]


def _realified(summand: Summand) -> tuple[Summand, list[int]]:
    """The real summand, and the order in which it holds the legs: the complex part of the fibre is last."""
    legs = summand.legs
    first = next((k for k, leg in enumerate(legs) if leg.is_complex), len(legs))
    merged = [k for k in range(first, len(legs)) if not legs[k].is_permutation]
    kept = [k for k in range(len(legs)) if k not in merged]
    if not merged:
        return summand, kept
    fibre = Summand(tuple(legs[k] for k in merged))
    leg = fibre.multiplied
    images, size, units = list(leg.images), leg.size, leg.units
    if leg.is_complex:
        images = [g if g is None else kron(g.real, np.eye(2)) + kron(g.imag, TIMES_I) for g in images]
        size, units = 2 * size, None if units is None else np.repeat(units, 2)
    last = Leg.of(leg.group, f"real({fibre})", size, images, leg.rank).in_units(units)
    return Summand.of([*(legs[k] for k in kept), replace(last, realifies=fibre.legs)]), kept + merged


def _real_positions(rep: Rep, found: Sequence[tuple[Summand, list[int]]]) -> Array:
    widths, parts = np.empty(rep.size, np.intp), []
    for ((copies, summand), positions), (realified, axes) in zip(rep.term_positions(), found, strict=True):
        widths[positions] = width = realified.size // summand.size
        positions = positions.reshape(copies, *(leg.size for leg in summand.legs))
        parts.append((positions.transpose(0, *(axis + 1 for axis in axes)).reshape(-1, 1), width))
    starts = np.cumsum(widths) - widths
    return np.concatenate([starts[positions] + np.arange(width) for positions, width in parts], axis=None)


def tensors(width: int, rep: Rep) -> Rep:
    """`width` coordinates, shared about evenly among the tensor ranks that fit, in increasing rank."""
    size = rep.size
    if size <= 1:
        message = f"`tensors` needs a rep of size 2 or more, but `{rep}` has size {size}"
        raise Fault(Code.BAD_VALUE, message, hint="write the copies out, as in `16*Scalar + 8*V`")
    if width < 2 * size:
        raise Fault(
            Code.BAD_VALUE,
            f"a width of {width} is too small for the tensors of `{rep}`, which has size {size}",
            hint=f"use a width of at least {2 * size}, or write the copies out, as in `16*Scalar + 8*V`",
        )
    top = 0
    while (top + 2) * size ** (top + 1) <= width:
        top += 1
        Limit.RANK.check(top, f"`tensors({width})`")
    counts: Counter[int] = Counter()
    for highest in range(top, -1, -1):  # a round gives size**highest coordinates to each rank up to it
        rounds, width = divmod(width, (highest + 1) * size**highest)
        counts.update({rank: rounds * size ** (highest - rank) for rank in range(highest + 1)})
    dual = rep.dual
    parts = []
    for rank in range(top + 1):
        parts_of_rank = [counts[rank]] if dual == rep else _binomial_split(counts[rank], rank)
        parts += [count * (rep ** (rank - q) * dual**q) for q, count in enumerate(parts_of_rank) if count]
    return Rep.sum(rep.group, parts)


def _binomial_split(count: int, rank: int) -> list[int]:
    """How many of the tensors have q dual indices. Leftovers go by largest remainder, ties to smaller q."""
    exact = [divmod(count * comb(rank, q), 2**rank) for q in range(rank + 1)]
    leftover = count - sum(whole for whole, _ in exact)
    lucky = sorted(range(rank + 1), key=lambda q: -exact[q][1])[:leftover]
    return [whole + (q in lucky) for q, (whole, _) in enumerate(exact)]


def gated(rep: Rep) -> Rep:
    """The rep, then one copy of the sites for each copy of a summand whose fibre is not `Scalar`."""
    gates = [(copies, Summand(summand.sites)) for copies, summand in rep.terms if summand.fibre.legs]
    return rep + Rep.of(rep.group, gates) if gates else rep
