"""From the typed graph to the block graph: direct sums are split, and equal summands share a block."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import assert_never

from emlpc.diagnostics import CompileError, Diagnostic, Fault
from emlpc.ir import blocks, ops
from emlpc.ir.blocks import BlockGraph, Layer, Slot
from emlpc.ir.typed import Node, TypedGraph
from emlpc.passes import split_fibrewise as fibrewise
from emlpc.passes import split_linear, split_products
from emlpc.passes.builder import Builder, Cursor, Fan, Value
from emlpc.passes.ports import port, shape_of


@dataclass(frozen=True)
class Split:
    """Every block and weight, live or dead. A weight's `scale` is the RMS wanted of its pool."""

    graph: BlockGraph
    fans: Mapping[Slot, Fan]


def split(graph: TypedGraph) -> Split:
    b = Builder(graph)
    watched = {node.inputs[1] for node in graph.nodes if isinstance(node.op, ops.Grad)}
    names = {node: name for name, node in graph.inputs.items()}
    values: dict[Node, Value] = {}
    ports = {}
    errors: dict[object, Diagnostic] = {}
    for b.layer, node in enumerate(graph.nodes):
        try:
            if node in names or node in graph.outputs.values():
                ports[node] = port(node.rep)
            if node in names:
                value = _read(b, names[node], node, ports[node])
            else:
                value = _layer(b, node, [values[source] for source in node.inputs])
        except Fault as fault:
            errors.setdefault(fault.args, fault.at(node.place.span, node.place.calls))  # one cause, once
            value = {kind: b.sum([], shape_of(copies, kind)) for kind, copies in node.rep.kinds.items()}
        if node in watched:
            value = {kind: b.block(blocks.Watch(), [x], x.shape) for kind, x in value.items()}
        values[node] = {kind: b.labelled(value[kind], kind) for kind in node.rep.kinds}
    if errors:
        raise CompileError(errors.values())

    results = {}
    for name, node in graph.outputs.items():
        b.layer, cursor = graph.nodes.index(node), Cursor(b, values[node])
        results[name] = tuple(cursor.next(*term) for term in node.rep.terms)
    layers = tuple(Layer(node.place.name, ops.title(node.op), str(node.rep)) for node in graph.nodes)
    inputs, outputs = ({k: ports[node] for k, node in side.items()} for side in (graph.inputs, graph.outputs))
    return Split(
        BlockGraph(graph.name, str(graph.group), inputs, outputs, results, layers, b.weights), b.fans
    )


def _read(b: Builder, name: str, node: Node, port: blocks.Port) -> Value:
    pieces = (b.block(blocks.Read(name, k), [], piece.shape) for k, piece in enumerate(port.pieces))
    return b.collect((term.summand, piece) for term, piece in zip(node.rep.terms, pieces, strict=True))


def _layer(b: Builder, node: Node, xs: list[Value]) -> Value:
    op, rep, reps = node.op, node.rep, [source.rep for source in node.inputs]
    assert not isinstance(op, ops.Input)
    match op:
        case ops.Linear():
            return split_linear.linear(b, op, xs[0], rep)
        case ops.Param():
            return split_linear.param(b, rep)
        case ops.Fixed(matrix):
            return split_linear.fixed(b, matrix, xs[0], reps[0], rep)
        case ops.Bilinear():
            return split_products.bilinear(b, xs[0], rep)
        case ops.Product():
            return split_products.product(b, xs[0], xs[1], rep)
        case ops.Outer():
            return split_products.outer(b, xs[0], xs[1], reps[0], reps[1])
        case ops.Inner():
            return split_products.inner(b, xs[0], xs[-1], reps[0], reps[1] if len(xs) > 1 else None)
        case ops.Norm():
            return fibrewise.norm(b, xs[0], reps[0])
        case ops.Differences():
            return fibrewise.differences(b, xs[0])
        case ops.Pool():
            return fibrewise.pool(b, op, xs[0], reps[0])
        case ops.Gate():
            return fibrewise.gate(b, xs[0], rep)
        case ops.Combination():
            return fibrewise.combination(b, op, *xs)
        case ops.Scale():
            return fibrewise.scale(b, op, xs[0], xs[1], reps[0], reps[1])
        case ops.LayerNorm():
            return fibrewise.layernorm(b, xs[0])
        case ops.Dropout():
            return fibrewise.dropout(b, op, xs[0])
        case ops.Function(name):
            return {kind: b.pointwise(x, name) for kind, x in xs[0].items()}
        case ops.Power(exponent):
            return {kind: b.pointwise(x, "power", exponent) for kind, x in xs[0].items()}
        case ops.Grad():
            [y] = xs[0].values()
            return {kind.dual: b.block(blocks.Grad(), [y, x], x.shape) for kind, x in xs[1].items()}
        case ops.Concat():
            return b.collect(part for x in xs for part in x.items())
    assert_never(op)
