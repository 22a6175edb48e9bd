"""From the block graph to the tensor program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import assert_never

import numpy as np

from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block, BlockGraph, Piece, Port, Scaler
from emlpc.ir.tensors import BATCH, Tensor
from emlpc.lower import build, named
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.couple import lower_couple
from emlpc.lower.linear import LinearLowering
from emlpc.lower.named import Axis, Named
from emlpc.lower.narrow import narrow
from emlpc.lower.regroup import folded_products, merged_products
from emlpc.lower.reverse import gradient
from emlpc.lower.schedule import Statement, schedule


@dataclass(frozen=True, eq=False)
class Program:
    """`statements` holds every tensor once, layer by layer and after its inputs.

    Each output is (BATCH, size). `ways` says in a few words how each layer was lowered.
    """

    graph: BlockGraph
    statements: tuple[Statement, ...]
    outputs: Mapping[str, Tensor]
    ways: Mapping[int, tuple[str, ...]]


def lower(
    graph: BlockGraph, scalers: Mapping[str, Scaler] | None = None, costs: Costs | None = None
) -> Program:
    """`scalers` takes the named inputs from the data's units, and the named outputs to them."""
    costs, scalers = costs or Costs(), scalers or {}
    graph = narrow(graph) if costs.narrow else graph
    layout = Layout.choose(graph, costs)
    linear = LinearLowering(layout, costs, graph.weights)
    arguments = {name: _argument(name, port, scalers.get(name)) for name, port in graph.inputs.items()}
    values: dict[Block, Named] = {}
    ways: dict[int, set[str]] = {}
    for block in graph.blocks:
        xs, axes = [values[source] for source in block.inputs], layout.axes(block.shape)
        how: set[str] = set()
        match block.op:
            case blocks.Read(name, piece):
                y = _read(arguments[name], graph.inputs[name].pieces[piece], layout)
            case blocks.Linear():
                y, how = linear.lower(block, xs, graph.layers[block.layer].name)
            case blocks.Couple():
                y, word = lower_couple(block, xs, layout, costs)
                how = {word}
            case blocks.Pointwise(function, exponent):
                y = Named(build.apply(function, xs[0].tensor, exponent), xs[0].axes)
            case blocks.Take(copies):
                y = xs[0].taken(axes.copy.resized(block.inputs[0].shape.copies), copies, axes.copy)
            case blocks.Join():
                owns = (axes.copy.resized(source.shape.copies) for source in block.inputs)
                y = named.concat(list(zip(xs, owns, strict=True)), axes.copy)
            case blocks.Noise(rate, stream):
                y = Named.of(
                    Tensor(t.Noise(rate, stream), (), (BATCH, axes.copy.size)), [layout.batch, axes.copy]
                )
            case blocks.Watch():
                every = named.stored([layout.batch, *axes.all])
                full = xs[0].full(every)
                y = Named(Tensor(t.Variable(), (full,), full.shape), tuple(every))
            case blocks.Grad():
                y, how = Named(gradient(xs[0].tensor, xs[1].tensor), xs[1].axes), {"reverse mode"}
            case _:
                assert_never(block.op)
        values[block] = y.sorted()
        ways.setdefault(block.layer, set()).update(how - {""})

    marks = [Statement(values[block].tensor, block.layer, block.rep) for block in graph.blocks]
    outputs = {}
    for name, port in graph.outputs.items():
        outputs[name] = _result(
            [values[block] for block in graph.results[name]], port, scalers.get(name), layout
        )
    marks += [Statement(y, len(graph.layers)) for y in outputs.values()]
    statements, outputs = schedule(marks, outputs, {})
    if costs.fold and (folded := folded_products(statements, costs)):
        statements, outputs = schedule(statements, outputs, folded)
    if costs.merge and (merged := merged_products(statements)):
        statements, outputs = schedule(statements, outputs, merged)
    return Program(graph, statements, outputs, {layer: tuple(sorted(how)) for layer, how in ways.items()})


def _row(values: np.ndarray) -> Tensor:
    return build.constant(values.flat[0] if np.ptp(values) == 0 else values.reshape(1, -1))


def _argument(name: str, port: Port, scaler: Scaler | None) -> Tensor:
    x = Tensor(t.Argument(name), (), (BATCH, port.size))
    if scaler and port.size:
        x = build.multiply(build.add(x, _row(-scaler.shift)), _row(1 / scaler.scale))
    return x if port.shuffle is None else build.gather(x, 1, port.shuffle)


def _piece_axes(piece: Piece, layout: Layout) -> tuple[list[Axis], list[Axis], Axis]:
    """The axes of a piece as it is written; those that make up its fibre; and the fibre."""
    axes = layout.axes(piece.shape)
    atoms = axes.fibre.split(*((f"atom{k}", piece.dims[k]) for k in piece.order[1 + len(axes.sites) :]))
    written = dict(zip(piece.order, [axes.copy, *axes.sites, *atoms], strict=True))
    return [layout.batch, *(written[k] for k in range(len(written)))], atoms, axes.fibre


def _read(x: Tensor, piece: Piece, layout: Layout) -> Named:
    written, atoms, fibre = _piece_axes(piece, layout)
    return Named.of(build.part(x, 1, piece.start, piece.start + prod(piece.dims)), written).regrouped(
        atoms, [fibre]
    )


def _result(values: Sequence[Named], port: Port, scaler: Scaler | None, layout: Layout) -> Tensor:
    if not port.pieces:
        return build.part(build.reshape(Tensor(t.Blank(), (), (BATCH,)), (BATCH, 1)), 1, 0, 0)
    parts = []
    for piece, value in sorted(zip(port.pieces, values, strict=True), key=lambda pair: pair[0].start):
        written, atoms, fibre = _piece_axes(piece, layout)
        parts.append(build.reshape(value.regrouped([fibre], atoms).full(written), (BATCH, prod(piece.dims))))
    y = build.concat(parts, 1)
    y = y if port.shuffle is None else build.gather(y, 1, np.argsort(port.shuffle))
    return build.add(build.multiply(y, _row(scaler.scale)), _row(scaler.shift)) if scaler else y
