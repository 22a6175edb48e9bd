"""The linear layers as blocks: one term for each pair of kinds and each part of their basis."""

from math import prod

import numpy as np

from emlpc import solve
from emlpc.algebra import matrices
from emlpc.algebra.echelon import echelon
from emlpc.algebra.matrices import Matrix
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics.limits import Limit
from emlpc.ir import ops
from emlpc.ir.bases import Dense, MapBasis, Orbits
from emlpc.ir.blocks import Block, Shape, Term, Weight
from emlpc.passes.builder import Builder, Value
from emlpc.passes.ports import shape_of
from emlpc.passes.scales import basis_gain

Terms = list[tuple[Block, Term]]


def linear(b: Builder, op: ops.Linear, x: Value, rep: Rep) -> Value:
    result = {}
    for target, copies in rep.kinds.items():
        shape, terms = shape_of(copies, target), []
        for source, block in x.items():
            bases = _maps(b, source, target, op.support)
            terms += _learned(b, b.name(source, "->", target), block, bases, copies, 1.0, b.name(target))
            if op.relax:
                name, free = b.name("relax/", source, "->", target), [_all_maps(block.shape, shape)]
                terms += _learned(b, name, block, free, copies, op.relax, b.name("relax/", target), True)
        if op.bias:
            terms += _learned(b, b.name("bias/", target), b.one, _maps(b, SCALAR, target), copies, 0.0)
            if op.relax:
                name, free = b.name("relax/bias/", target), [_all_maps(b.one.shape, shape)]
                terms += _learned(b, name, b.one, free, copies, 0.0, penalised=True)
        result[target] = b.sum(terms, shape, power=1.0)
    return result


def param(b: Builder, rep: Rep) -> Value:
    result = {}
    for kind, copies in rep.kinds.items():
        terms = _learned(b, b.name(kind), b.one, _maps(b, SCALAR, kind), copies, 1.0, b.name(kind))
        result[kind] = b.sum(terms, shape_of(copies, kind), power=1.0)
    return result


def per_copy(b: Builder, name: str, copies: int, initial: float) -> Block:
    """A learned number for each copy."""
    [slot] = b.slots(name, Weight((1, 1, copies), 0.0, initial), [(1, 0.0)])
    return b.sum([(b.one, Term(slot))], Shape(copies), power=1.0)


def fixed(b: Builder, matrix: Matrix, x: Value, source: Rep, target: Rep) -> Value:
    """Each block of the matrix, as a few maps of one summand and constants that mix the copies."""
    result, columns = {}, source.kind_positions()
    for kind, rows in target.kind_positions().items():
        shape, terms = shape_of(len(rows), kind), []
        for other, block in x.items():
            part = matrices.to_dense(matrix[rows.ravel()][:, columns[other].ravel()])
            part = part.reshape(shape.copies, kind.size, block.shape.copies, other.size)
            part = part.transpose(2, 0, 1, 3).reshape(-1, kind.size * other.size)
            elements, pivots = echelon(part, 1e-14)
            if pivots:
                mixing = part[:, pivots].reshape(block.shape.copies, shape.copies, -1).swapaxes(1, 2)
                basis = Dense(*_all_axes(block.shape, shape), elements.reshape(-1, kind.size, other.size))
                terms.append((block, Term(mixing, (basis,))))
        result[kind] = b.sum(terms, shape)
    return result


def _maps(b: Builder, source: Summand, target: Summand, support: int | None = None) -> list[MapBasis]:
    return list(solve.maps(b.graph.kinds[source], b.graph.kinds[target], support))


def _all_axes(source: Shape, target: Shape) -> tuple[tuple[int, ...], tuple[int, ...], bool]:
    return tuple(range(len(source.sites))), tuple(range(len(target.sites))), True


def _all_maps(source: Shape, target: Shape) -> MapBasis:
    size = target.size // target.copies, source.size // source.copies
    Limit.DENSE_BYTES.check(8 * source.size * target.size, "the unconstrained map of `relax`")
    return (Orbits(*_all_axes(source, target), np.arange(prod(size)).reshape(size), np.ones(size)),)


def _learned(
    b: Builder,
    name: str,
    x: Block,
    bases: list[MapBasis],
    copies: int,
    rms: float,
    pool: str = "",
    penalised: bool = False,
) -> Terms:
    """One weight for all the bases, scaled so that its pool starts at this `rms`."""
    if not bases:
        return []
    fan = x.shape.copies * b.powers[x]
    runs = [(prod(factor.dimension for factor in basis), fan * basis_gain(basis)) for basis in bases]
    weight = Weight((x.shape.copies, sum(count for count, _ in runs), copies), rms, penalised=penalised)
    slots = b.slots(name, weight, runs, pool)
    return [(x, Term(slot, basis)) for slot, basis in zip(slots, bases, strict=True)]
