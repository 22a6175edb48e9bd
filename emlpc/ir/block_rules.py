"""What each op of the block graph needs of its inputs' shapes and its own, so that lowering can trust it."""

from dataclasses import replace
from math import prod
from typing import assert_never

from emlpc.ir import blocks
from emlpc.ir.bases import Dense, Irreducible, MapFactor, Orbits, Partitions, Stencil
from emlpc.ir.blocks import Block, BlockGraph, Labels, Shape, Slot, Term


def block_fits(block: Block, graph: BlockGraph) -> bool:
    op, shape, shapes = block.op, block.shape, [x.shape for x in block.inputs]
    alike = all(replace(other, copies=shape.copies) == shape for other in shapes)
    match op:
        case blocks.Read(port, piece):
            pieces = graph.inputs[port].pieces if port in graph.inputs else ()
            return not shapes and piece < len(pieces) and pieces[piece].shape == shape
        case blocks.Linear(terms):
            pairs = zip(terms, shapes, strict=True)
            return len(terms) == len(shapes) and all(_term_fits(*pair, shape, graph) for pair in pairs)
        case blocks.Couple():
            return _couple_fits(op, shapes, shape)
        case blocks.Pointwise() | blocks.Watch():
            return shapes == [shape]
        case blocks.Take(copies):
            if len(shapes) != 1 or not alike or len(copies) != shape.copies:
                return False
            ends = (copies[0], copies[-1]) if isinstance(copies, range) else (copies.min(), copies.max())
            return ends[0] >= 0 and ends[1] < shapes[0].copies
        case blocks.Join():
            return alike and sum(other.copies for other in shapes) == shape.copies
        case blocks.Noise(rate, stream):
            return not shapes and shape == Shape(shape.copies) and 0 <= rate < 1 and stream < 2**32
        case blocks.Grad():
            return shapes == [Shape(1), shape] and isinstance(block.inputs[1].op, blocks.Watch)
    assert_never(op)


def _couple_fits(op: blocks.Couple, operands: list[Shape], result: Shape) -> bool:
    def names(labels: Labels) -> tuple[str, ...]:
        return labels.copies + labels.sites + labels.fibre

    if len(operands) != len(op.operands) or len(operands) > 2:
        return False
    for labels, shape in zip((*op.operands, op.result), (*operands, result), strict=True):
        distinct = len(set(names(labels))) == len(names(labels))
        if not distinct or set(names(labels)) - op.sizes.keys() or labels.shape(op.sizes) != shape:
            return False
    if op.tensor is None:
        return True
    read = [names(labels) for labels in op.operands]
    return (
        [labels.fibre for labels in (*op.operands, op.result)] == [("left",), ("right",), ("out",)]
        and set(names(op.result)) == {*read[0][:-1], *read[1][:-1], "path", "out"}
        and not {*read[0][:-1], *read[1][:-1]} & set(blocks.TENSOR_LABELS)
        and op.tensor.shape == tuple(op.sizes[name] for name in blocks.TENSOR_LABELS)
    )


def _term_fits(term: Term, source: Shape, target: Shape, graph: BlockGraph) -> bool:
    if isinstance(term.mixing, float):
        return source == target and not term.basis
    # The sizes of the axes that no factor has taken yet. The fibre is axis -1.
    reads, writes = (dict(enumerate(shape.sites)) | {-1: shape.fibre} for shape in (source, target))
    for factor in term.basis:
        ins = [reads.pop(k, 0) for k in factor.inputs + (-1,) * factor.fibre]
        outs = [writes.pop(k, 0) for k in factor.outputs + (-1,) * factor.fibre]
        if 0 in ins + outs or not _factor_fits(factor, ins, outs):
            return False
    if list(reads.values()) != list(writes.values()):
        return False
    needed = source.copies * prod(factor.dimension for factor in term.basis) * target.copies
    if not isinstance(term.mixing, Slot):
        return term.mixing.size == needed
    slot = term.mixing
    if slot.weight not in graph.weights or len(shape := graph.weights[slot.weight].shape) != 3:
        return False
    return slot.start + slot.count <= shape[1] and shape[0] * slot.count * shape[2] == needed


def _factor_fits(factor: MapFactor, ins: list[int], outs: list[int]) -> bool:
    match factor:
        case Dense(elements=elements):
            return elements.size > 0 and elements.shape[1:] == (prod(outs), prod(ins))
        case Orbits(index=index, values=values):
            shaped = index.shape == values.shape == (prod(outs), prod(ins))
            return shaped and index.min() >= 0 and index.max() < index.size
        case Irreducible(into=into, onto=onto, ends=ends):
            d = ends.shape[1]
            shapes = into.shape[1:], onto.shape[1:], ends.shape[2]
            return factor.dimension * d > 0 and shapes == ((d, prod(ins)), (d, prod(outs)), d)
        case Partitions(size=size, patterns=patterns):
            return set(ins + outs) == {size} and set(map(len, patterns)) == {len(ins + outs)}
        case Stencil(grid=grid, window=window, kernel=kernel):
            if not (factor.inputs and factor.outputs and 0 < len(grid) == len(window)):
                return False
            inside = all(w == n or (w < n and w % 2) for w, n in zip(window, grid, strict=True))
            cells = ins[0] == outs[0] == prod(grid)
            return inside and cells and _factor_fits(kernel, [*window, *ins[1:]], outs[1:])
    assert_never(factor)
