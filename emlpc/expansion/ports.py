"""Where each summand of an input or output lies among its written coordinates."""

from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Multiple, Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.ir.blocks import Piece, Port, Shape


def shape_of(copies: int, summand: Summand) -> Shape:
    return Shape(copies, tuple(site.size for site in summand.sites), summand.fibre.size)


def port(rep: Rep) -> Port:
    """One piece for each term. Coordinates are shuffled only if slices and transposes cannot do it."""
    if rep.layout:
        found = [_strided(term, positions) for term, positions in rep.term_positions()]
        if all(found):
            return Port(str(rep), tuple(piece for piece in found if piece), units=rep.units)
    pieces, start = [], 0
    for term in rep.terms:
        pieces.append(_piece(term, start, list(range(len(_dims(term))))))
        start += term.size
    return Port(str(rep), tuple(pieces), rep.positions() if rep.layout else None, rep.units)


def _dims(term: Multiple) -> list[int]:
    return [term.copies, *(leg.size for leg in term.summand.legs if leg.size > 1)]


def _piece(term: Multiple, start: int, stored: list[int]) -> Piece:
    """`stored` lists the term's axes (copies, *legs), from the slowest to the fastest."""
    dims = _dims(term)
    is_fibre = [False, *(not leg.is_permutation for leg in term.summand.legs if leg.size > 1)]
    order = tuple(stored.index(axis) for axis in sorted(range(len(dims)), key=is_fibre.__getitem__))
    return Piece(start, tuple(dims[axis] for axis in stored), order, shape_of(*term))


def _strided(term: Multiple, positions: Array) -> Piece | None:
    dims = _dims(term)
    flat = positions.ravel()
    strides = [flat[prod(dims[axis + 1 :])] - flat[0] if size > 1 else 0 for axis, size in enumerate(dims)]
    stored = sorted(range(len(dims)), key=lambda axis: -strides[axis])
    if not np.array_equal(flat.reshape(dims).transpose(stored).ravel(), flat[0] + np.arange(term.size)):
        return None
    return _piece(term, int(flat[0]), stored)
