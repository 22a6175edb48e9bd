"""The layers that treat each fibre or site alone, as blocks."""

from dataclasses import replace
from math import prod

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.ir import blocks, ops
from emlpc.ir.blocks import Block, Labels, Shape
from emlpc.layers.arithmetic import scaled_runs
from emlpc.layers.pairing import pooled_axes
from emlpc.passes.builder import Builder, Cursor, Value, labels_of
from emlpc.passes.split_linear import per_copy


def gate(b: Builder, x: Value, rep: Rep) -> Value:
    cursor = Cursor(b, x)
    values = [cursor.next(*term) for term in rep.terms]
    parts = []
    for (copies, summand), value in zip(rep.terms, values, strict=True):
        if summand.fibre.is_scalar:
            parts.append((summand, b.pointwise(value, "silu")))
        else:
            gates = cursor.next(copies, Summand(summand.sites))
            parts.append((summand, b.times(value, b.pointwise(gates, "sigmoid"))))
    return b.collect(parts)


def scale(b: Builder, op: ops.Scale, x: Value, s: Value, rep: Rep, factor: Rep) -> Value:
    if op.divide:
        s = {kind: b.pointwise(block, "power", -1.0) for kind, block in s.items()}
    if factor.copies == 1:
        return {kind: b.times(block, *s.values()) for kind, block in x.items()}
    values, factors = Cursor(b, x), Cursor(b, s)
    runs = scaled_runs(rep, factor)
    return b.collect((a, b.times(values.next(n, a), factors.next(n, c))) for n, a, c in runs)


def combination(b: Builder, op: ops.Combination, *xs: Value) -> Value:
    result = {}
    for kind, first in xs[0].items():
        terms = [(coefficient, x[kind]) for coefficient, x in zip(op.coefficients, xs, strict=True)]
        if op.shift:
            terms.append((1.0, b.constant(op.shift, first.shape)))
        result[kind] = b.combine(*terms)
    return result


def norm(b: Builder, x: Value, rep: Rep) -> Value:
    lengths = {}
    for kind, block in x.items():
        labels = labels_of(block.shape)
        squares = b.couple([(block, labels)] * 2, replace(labels, fibre=()), {})
        lengths[kind] = b.pointwise(squares, "guarded_power", 0.5)
        b.powers[lengths[kind]] = b.powers[block] * block.shape.fibre
    cursor = Cursor(b, lengths)
    return b.collect((Summand(summand.sites), cursor.next(copies, summand)) for copies, summand in rep.terms)


def differences(b: Builder, x: Value) -> Value:
    parts = []
    for kind, block in x.items():
        rows = labels_of(block.shape)
        columns = replace(rows, sites=("other", *rows.sites[1:]))
        pairs = replace(rows, sites=(rows.sites[0], *columns.sites))
        sizes = dict.fromkeys(pairs.sites[:2], block.shape.sites[0])
        first, second = (b.couple([(block, labels)], pairs, sizes) for labels in (rows, columns))
        parts.append((Summand((kind.atoms[0], *kind.atoms)), b.combine((1.0, first), (-1.0, second))))
    return b.collect(parts)


def pool(b: Builder, op: ops.Pool, x: Value, rep: Rep) -> Value:
    pooled, kinds = {}, {}
    for kind, block in x.items():
        axes, labels = pooled_axes(kind, op.sites), labels_of(block.shape)
        assert axes is not None
        kept = replace(labels, sites=tuple(site for k, site in enumerate(labels.sites) if k not in axes))
        factor = 1 / prod(block.shape.sites[k] for k in axes) if op.mean else 1.0
        pooled[kind] = b.couple([(block, labels)], kept, {}, factor)
        kinds[kind] = Summand.of(atom for k, atom in enumerate(kind.atoms) if k not in axes)
    cursor = Cursor(b, pooled)
    return b.collect((kinds[summand.kind], cursor.next(copies, summand)) for copies, summand in rep.terms)


def layernorm(b: Builder, x: Value) -> Value:
    return {kind: _normalised(b, kind, block) for kind, block in x.items()}


def _normalised(b: Builder, kind: Summand, x: Block) -> Block:
    labels, copies = labels_of(x.shape), x.shape.copies
    sites = Labels(sites=labels.sites)
    sizes = {"copy": copies, **dict(zip(labels.sites, x.shape.sites, strict=True)), "fibre": x.shape.fibre}
    if kind.fibre.is_scalar:
        centre = b.couple([(x, labels)], sites, {}, 1 / copies)
        x = b.combine((1.0, x), (-1.0, b.couple([(centre, sites)], labels, sizes)))
    square = b.couple([(x, labels)] * 2, sites, {}, 1 / copies)
    square = b.combine((1.0, square), (1.0, b.constant(ops.LAYERNORM_EPSILON, square.shape)))
    x = b.times(x, b.pointwise(square, "power", -0.5))
    x = b.times(x, per_copy(b, b.name("gain/", kind), copies, 1.0))
    if kind.fibre.is_scalar:
        shift = per_copy(b, b.name("shift/", kind), copies, 0.0)
        x = b.combine((1.0, x), (1.0, b.couple([(shift, Labels(labels.copies))], labels, sizes)))
    b.powers[x] = 1 / x.shape.fibre
    return x


def dropout(b: Builder, op: ops.Dropout, x: Value) -> Value:
    result = {}
    for kind, block in x.items():
        noise = blocks.Noise(op.rate, stream=len(b.powers))  # no two blocks are made at one count
        result[kind] = b.times(block, b.block(noise, [], Shape(block.shape.copies)))
    return result
