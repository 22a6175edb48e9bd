"""Checking that a checkpoint's parts fit each other, so that lowering can trust them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import assert_never

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Checkpoint, Weights
from emlpc.checkpoint.forms import Damaged, require
from emlpc.diagnostics.limits import Limit
from emlpc.ir import blocks
from emlpc.ir.bases import Dense, Irreducible, MapFactor, Orbits, Partitions, Stencil
from emlpc.ir.blocks import Block, BlockGraph, Labels, Port, Shape, Slot, Term, Weight


def validate(checkpoint: Checkpoint) -> None:
    graph = checkpoint.graph
    _check_ports(checkpoint)
    for k, block in enumerate(graph.blocks):
        Limit.RANK.check(len(block.shape.sites), "a block of this checkpoint")
        Limit.DENSE_BYTES.check(4 * block.shape.size, "a block of this checkpoint")
        in_order = block.layer < len(graph.layers) and all(x.layer <= block.layer for x in block.inputs)
        if not (in_order and _fits(block, graph)):
            raise Damaged("a block does not fit its inputs", "graph", "blocks", k)
    run = checkpoint.run
    for weights in (
        checkpoint.weights,
        *([run.latest, run.first_moments, run.second_moments] if run else []),
    ):
        _check_weights(weights, graph.weights)
    require(not run or run.history, "the run has no history")


def _check_weights(weights: Weights, table: Mapping[str, Weight]) -> None:
    require(weights.keys() == table.keys(), "the weights are not those of the model")
    for name, value in weights.items():
        fits = value.ndim == 3 and value.shape == table[name].shape and table[name].scale >= 0
        require(fits and value.dtype in (np.float32, np.float64), f"`{name}` has the wrong shape or type")
        require(np.isfinite(value).all(), f"`{name}` is not finite")


def _check_ports(checkpoint: Checkpoint) -> None:
    graph = checkpoint.graph
    ports, reps = {**graph.inputs, **graph.outputs}, {**checkpoint.inputs, **checkpoint.outputs}
    names = [*checkpoint.inputs], [*checkpoint.outputs], [*graph.results]
    require(names == ([*graph.inputs], [*graph.outputs], [*graph.outputs]), "the ports' names differ")
    require(graph.outputs and len(ports) == len(graph.inputs) + len(graph.outputs), "an output is missing")
    for name, port in ports.items():
        rep = reps[name]
        Limit.TUPLES.check(port.size, "a port of this checkpoint")
        require(port.size == rep.size and _is_tiled(port), f"`{name}` does not fit its rep")
        for order in port.shuffle, rep.layout.positions() if rep.layout else None:
            require(order is None or _is_permutation(order, port.size), f"`{name}` has a broken layout")
    for name, results in graph.results.items():
        wanted = [piece.shape for piece in graph.outputs[name].pieces]
        require([block.shape for block in results] == wanted, f"`{name}` does not fit its blocks")
    for name, scaler in checkpoint.scalers.items():
        fits = name in ports and {scaler.shift.shape, scaler.scale.shape} <= {(), (ports[name].size,)}
        require(fits and (scaler.scale > 1e-300).all(), f"the scaler of `{name}` does not fit it")


def _is_permutation(order: Sequence[int] | Array, size: int) -> bool:
    return len(order) == size and bool((np.sort(order) == np.arange(size)).all())


def _is_tiled(port: Port) -> bool:
    start = 0
    for piece in sorted(port.pieces, key=lambda piece: piece.start):
        if piece.start != start or not _is_permutation(piece.order, len(piece.dims)):
            return False
        dims, shape = [piece.dims[k] for k in piece.order], piece.shape
        if dims[: 1 + len(shape.sites)] != [shape.copies, *shape.sites] or prod(dims) != shape.size:
            return False
        start += shape.size
    return True


def _fits(block: Block, graph: BlockGraph) -> bool:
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
