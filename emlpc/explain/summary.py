"""Each layer's reps, blocks, weights, cost and lowering."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import log2, prod

from emlpc.backends.interface import interface_of
from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block, BlockGraph, Port, Slot
from emlpc.ir.overview import spelt_type
from emlpc.ir.program import Program
from emlpc.ir.sets import Lattice
from emlpc.ir.sizes import BATCH, known, per_row, symbols
from emlpc.ir.tensors import Tensor
from emlpc.ir.typed import Node, TypedGraph
from emlpc.layers.interface import Concat, Input
from emlpc.layers.lattice_symmetry import spelt
from emlpc.layers.linear import Linear
from emlpc.passes.losses import without_losses
from emlpc.pipeline import Analysis
from emlpc.samples import ports as samples


@dataclass(frozen=True)
class Slice:
    """An input or output, and where it lies in the flat `x` or `y`."""

    name: str
    rep: str
    start: int
    stop: int


@dataclass(frozen=True)
class Row:
    """`dense` counts the weights of an unconstrained linear layer. `flops` is for one sample, forwards.

    `flops_per` adds those for each element of each set.
    """

    name: str
    op: str
    rep: str
    size: int
    blocks: list[str]
    dropped: list[str]
    weights: int
    dense: int | None
    flops: int
    flops_per: dict[str, int]
    lowering: list[str]


@dataclass(frozen=True)
class Summary:
    """`weights` counts a shared weight once. A model with sets is not `flat`: it has no `x` and `y`.

    `losses` has the type of each loss. Their layers have rows, but no FLOPs, since only training runs them.
    """

    model: str
    group: str
    inputs: list[Slice]
    outputs: list[Slice]
    layers: list[Row]
    weights: int
    flops: int
    flops_per: dict[str, int]
    flat: bool
    losses: dict[str, str]


def summarise(typed: TypedGraph, analysis: Analysis, program: Program) -> Summary:
    graph = analysis.blocks
    live, everything, held = (_by_layer(g.blocks) for g in (graph, analysis.unpruned, program.graph))
    flops: dict[int, Counter[str]] = defaultdict(Counter)
    for statement in program.statements:
        flops[statement.layer][_rows(statement.tensor)] += _flops(statement.tensor)
    total = sum(flops.values(), Counter[str]())
    rows = []
    for k, (node, layer) in enumerate(zip(typed.nodes, graph.layers, strict=True)):
        terms = (term for b in live[k] if isinstance(b.op, blocks.Linear) for term in b.op.terms)
        names = {term.mixing.weight for term in terms if isinstance(term.mixing, Slot)}
        kept = {block.rep for block in live[k] if not _is_zero(block)}
        made = any(block.rep for block in everything[k])
        written = [str(node.rep.of(typed.group, [(n, kind)])) for kind, n in node.rep.kinds.items()]
        passed_on = isinstance(node.op, Concat | Input)
        rows.append(
            Row(
                layer.name,
                layer.op,
                spelt_type(layer.rep, _set_name(node, typed), node.point, node.labels),
                node.rep.size,
                [_shape(block) for block in held[k] if block.rep and not _is_zero(block)],
                [rep for rep in written if rep not in kept] if made and not passed_on else [],
                sum(prod(graph.weights[name].shape) for name in names),
                _dense(node),
                flops[k][BATCH.name],
                _on_elements(flops[k]),
                list(program.ways.get(k, ())),
            )
        )
    weights = sum(prod(weight.shape) for weight in graph.weights.values())
    interface = interface_of(graph)
    inputs = _slices(graph, graph.inputs, interface.inputs)
    outputs = _slices(graph, without_losses(graph).outputs, interface.outputs)
    return Summary(
        graph.name,
        graph.group,
        inputs,
        outputs,
        rows,
        weights,
        total[BATCH.name],
        _on_elements(total),
        not interface.sets,
        {name: _port_type(graph, graph.outputs[name]) for name in graph.losses},
    )


def _set_name(node: Node, typed: TypedGraph) -> str | None:
    if node.per and isinstance(node.per.definition, Lattice):
        return spelt(node.per.definition.sizes)
    return typed.set_names[node.per] if node.per else None


def _rows(y: Tensor) -> str:
    """Name what an op's work is proportional to. Pooling works on its input's rows."""
    pools = isinstance(y.op, t.Reduce | t.Segment)
    shapes = [x.shape for x in y.inputs] if pools or isinstance(y.op, t.Einsum) else [y.shape]
    return " × ".join(dict.fromkeys(symbol.name for shape in shapes for symbol in symbols(shape)))


def _on_elements(flops: Mapping[str, int]) -> dict[str, int]:
    return {rows: count for rows, count in flops.items() if count and rows != BATCH.name}


def _by_layer(some: list[Block]) -> dict[int, list[Block]]:
    found = defaultdict(list)
    for block in some:
        found[block.layer].append(block)
    return found


def _is_zero(block: Block) -> bool:
    return isinstance(block.op, blocks.Linear) and not block.op.terms


def _shape(block: Block) -> str:
    return "×".join(map(str, (block.shape.copies, *block.shape.sites, block.shape.fibre)))


def _port_type(graph: BlockGraph, port: Port) -> str:
    per = spelt(graph.cells(port)) if graph.cells(port) else port.per
    return spelt_type(port.rep, per, port.point, port.labels)


def _slices(graph: BlockGraph, ports: Mapping[str, Port], given: Mapping[str, samples.Port]) -> list[Slice]:
    slices, start = [], 0
    for name, port in ports.items():
        slices.append(Slice(name, _port_type(graph, port), start, start + given[name].size))
        start += given[name].size
    return slices


def _dense(node: Node) -> int | None:
    if not isinstance(node.op, Linear):
        return None
    return (node.inputs[0].rep.size + node.op.bias) * node.rep.size


def _flops(y: Tensor) -> int:
    """Count the work on one row. A multiply-add is two, and a function one. Weights alone cost nothing."""
    if not symbols(y.shape):
        return 0
    size = per_row(y.shape)
    match y.op:
        case t.Einsum(spec):
            left, right, _ = t.letters(spec)
            sizes = dict(zip(left + right, y.inputs[0].shape + y.inputs[1].shape, strict=True))
            terms = per_row(sizes.values())
            return 2 * terms if terms > size else size
        case t.Convolve(spectral):
            *window, ins, outs = map(known, y.inputs[1].shape)
            if spectral:  # real transforms of each channel, and a complex product at half the frequencies
                return round(size / outs * (2.5 * (ins + outs) * log2(prod(window)) + 4 * ins * outs))
            return 2 * size * prod(window) * ins
        case t.Correlate():
            return 2 * size * per_row(y.inputs[1].shape[:-1])
        case t.Reduce() | t.Segment():
            return per_row(y.inputs[0].shape)
        case t.Add() | t.Multiply() | t.Scale() | t.Map() | t.Select() if not y.op.is_stored:
            return size
    return 0
