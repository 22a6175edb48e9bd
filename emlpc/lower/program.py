"""From the block graph to the tensor program: each block in turn, and then the rewrites."""

from collections import defaultdict
from collections.abc import Mapping
from typing import assert_never

from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block, BlockGraph, Scaler
from emlpc.ir.program import Program, Statement
from emlpc.ir.tensors import Tensor
from emlpc.lower import named, ports
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.couplings import expanded_couplings, lower_couple
from emlpc.lower.linear.block import LinearLowering
from emlpc.lower.named import Named
from emlpc.lower.narrow import narrow
from emlpc.lower.regroup import folded_products, merged_products
from emlpc.lower.reverse import gradients
from emlpc.lower.schedule import rewritten


def lower(
    graph: BlockGraph, scalers: Mapping[str, Scaler] | None = None, costs: Costs | None = None
) -> Program:
    """`scalers` takes the named inputs from the data's units, and the named outputs to them."""
    costs = costs or Costs()
    lowering = _Lowering(narrow(graph) if costs.narrow else graph, scalers or {}, costs)
    program = lowering.program()
    ways = lowering.ways
    if costs.expand_couplings:
        program = rewritten(program, expanded_couplings(program.statements, costs, ways))
    if costs.fold:
        program = rewritten(program, folded_products(program.statements, costs))
    if costs.merge:
        program = rewritten(program, merged_products(program.statements))
    words = {layer: tuple(sorted(used)) for layer, used in ways.items()}
    return Program(program.graph, program.statements, program.outputs, words)


class _Lowering:
    def __init__(self, graph: BlockGraph, scalers: Mapping[str, Scaler], costs: Costs) -> None:
        self.graph, self.scalers = graph, scalers
        self.layout = Layout.choose(graph, costs)
        self.linear = LinearLowering(self.layout, costs, graph.weights)
        self.arguments = {
            name: ports.argument(name, port, scalers.get(name), self.layout.batch)
            for name, port in graph.inputs.items()
        }
        self.values: dict[Block, Named] = {}
        self.ways: dict[int, set[str]] = defaultdict(set)

    def program(self) -> Program:
        graph = self.graph
        for block in graph.blocks:
            self.values[block] = self._value(block).sorted()
        outputs = {}
        for name, port in graph.outputs.items():
            pieces = [self.values[block] for block in graph.results[name]]
            outputs[name] = ports.result(pieces, port, self.scalers.get(name), self.layout, self.layout.batch)
        marks = [Statement(self.values[block].tensor, block.layer, block.rep) for block in graph.blocks]
        marks += [Statement(y, len(graph.layers)) for y in outputs.values()]
        return rewritten(Program(graph, tuple(marks), outputs, {}), None)

    def _value(self, block: Block) -> Named:
        xs = [self.values[source] for source in block.inputs]
        layout, axes = self.layout, self.layout.axes(block.shape)
        match block.op:
            case blocks.Read(name, piece):
                return ports.read(
                    self.arguments[name], self.graph.inputs[name].pieces[piece], layout, layout.batch
                )
            case blocks.Linear():
                y, ways = self.linear.lower(block, xs, self.graph.layers[block.layer].name)
                self.ways[block.layer] |= ways
                return y
            case blocks.Couple(tensor=tensor):
                if len(xs) == 2 and tensor is None:
                    self.ways[block.layer].add("einsum")
                return lower_couple(block, xs, layout)
            case blocks.Pointwise(function, exponent):
                return xs[0].mapped(function, exponent)
            case blocks.Take(copies):
                return xs[0].taken(axes.copy.resized(block.inputs[0].shape.copies), copies, axes.copy)
            case blocks.Join():
                owns = (axes.copy.resized(source.shape.copies) for source in block.inputs)
                return named.concat(list(zip(xs, owns, strict=True)), axes.copy)
            case blocks.Noise(rate, stream):
                noise = Tensor(t.Noise(rate, stream), (), (layout.batch.size, axes.copy.size))
                return Named.of(noise, [layout.batch, axes.copy])
            case blocks.Watch():
                x = xs[0].having([layout.batch, *axes.all])  # every entry has a derivative of its own
                return Named(Tensor(t.Variable(), (x.tensor,), x.tensor.shape), x.axes)
            case blocks.Grad():
                self.ways[block.layer].add("reverse mode")
                [slope] = gradients(xs[0].tensor, [xs[1].tensor])
                return Named(slope, xs[1].axes)
        assert_never(block.op)
