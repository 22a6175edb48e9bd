"""Each layer's reps, blocks, weights, cost and lowering."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import log2, prod

from emlpc.algebra.reps.lattice_subgroup import lattice_subgroup
from emlpc.backends.interface import interface_of
from emlpc.explain.calls import Call, calls
from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block, BlockGraph, Port
from emlpc.ir.learned import weight_names
from emlpc.ir.overview import spelt_type
from emlpc.ir.program import Program
from emlpc.ir.sets import Lattice
from emlpc.ir.signature import probe_slots
from emlpc.ir.sizes import BATCH, Part, known, per_row, symbols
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
    With steerable kernels, equivariance may be proved only under a `subgroup`.
    """

    model: str
    group: str
    subgroup: str | None
    inputs: list[Slice]
    outputs: list[Slice]
    layers: list[Row]
    weights: int
    flops: int
    flops_per: dict[str, int]
    flat: bool
    losses: dict[str, str]


def summarise(typed: TypedGraph, analysis: Analysis, program: Program, unfold: bool = True) -> Summary:
    """It has a row for each of the `calls`."""
    graph = analysis.blocks
    live, everything, held = (_by_layer(g.blocks) for g in (graph, analysis.unpruned, program.graph))
    flops: dict[int, Counter[str]] = defaultdict(Counter)
    for statement in program.statements:
        flops[statement.layer][_rows(statement.tensor)] += _flops(statement.tensor)
    total = sum(flops.values(), Counter[str]())
    numbers = {node: k for k, node in enumerate(typed.nodes)}

    def dropped(node: Node) -> list[str]:
        if isinstance(node.op, Concat | Input) or not any(block.rep for block in everything[numbers[node]]):
            return []
        kept = {block.rep for block in live[numbers[node]] if not _is_zero(block)}
        written = (str(node.rep.of(typed.group, [(n, kind)])) for kind, n in node.rep.kinds.items())
        return [rep for rep in written if rep not in kept]

    def row(call: Call) -> Row:
        inside, results = [numbers[node] for node in call.nodes], call.results
        names = {name for k in inside for block in live[k] for name in weight_names(block)}
        work = sum((flops[k] for k in inside), Counter[str]())
        dense = {node.place.name: _dense(node) for node in call.nodes if isinstance(node.op, Linear)}
        return Row(
            call.name,
            results[-1].op.title if results[-1].place.name == call.name else "layer",
            ", ".join(spelt_type(str(x.rep), _set_name(x, typed), x.point, x.labels) for x in results),
            sum(node.rep.size for node in results),
            [
                _shape(block)
                for x in results
                for block in held[numbers[x]]
                if block.rep and not _is_zero(block)
            ],
            [rep for node in results for rep in dropped(node)],
            sum(prod(graph.weights[name].shape) for name in names),
            sum(dense.values()) if dense else None,
            work[BATCH.name],
            _on_elements(work),
            sorted({way for k in inside for way in program.ways.get(k, ())}),
        )

    subgroup = lattice_subgroup(typed.group, [x.sizes for x in graph.sets.values() if isinstance(x, Lattice)])
    weights = sum(prod(weight.shape) for weight in graph.weights.values())
    interface = interface_of(graph)
    inputs = _slices(graph, graph.inputs, interface.inputs)
    outputs = _slices(graph, without_losses(graph).outputs, interface.outputs)
    return Summary(
        graph.name,
        graph.group,
        str(subgroup.group) if subgroup else None,
        inputs,
        outputs,
        [row(call) for call in calls(typed, unfold)],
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
    rows = list(dict.fromkeys(symbol for shape in shapes for symbol in symbols(shape)))
    if passes := [x for x in rows if x == probe_slots(x.owner)]:  # a divergence takes one for each element
        return " × ".join([*(x.owner for x in rows if x not in (*passes, BATCH)), passes[0].owner])
    slots = max(([x for x in symbols(shape) if x.part is Part.SLOT] for shape in [y.shape, *shapes]), key=len)
    if slots:  # a slot of a tile or a table holds one element
        return " × ".join(x.owner for x in slots)
    return " × ".join(x.name for x in rows)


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


def _dense(node: Node) -> int:
    assert isinstance(node.op, Linear)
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
        case t.Convolve():  # real transforms of each channel, and a complex product at half the frequencies
            *grid, ins, outs = map(known, y.inputs[1].shape)
            return round(size / outs * (2.5 * (ins + outs) * log2(prod(grid)) + 4 * ins * outs))
        case t.Correlate():
            return 2 * size * per_row(y.inputs[1].shape[:-1])
        case t.Reduce() | t.Segment():
            return per_row(y.inputs[0].shape)
        case t.Add() | t.Multiply() | t.Scale() | t.Map() | t.Select() if not y.op.is_stored:
            return size
    return 0
