"""From the block graph to the tensor program: each block in turn, and then the rewrites."""

from collections import defaultdict
from collections.abc import Mapping
from typing import assert_never

from emlpc.ir import blocks, functions
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block, BlockGraph, Scaler
from emlpc.ir.program import Program, Statement
from emlpc.ir.tensors import Tensor
from emlpc.lower import lattices, named
from emlpc.lower.attention import lower_attend
from emlpc.lower.convolutions import Convolutions, is_convolution
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.couplings import expanded_couplings, lower_couple
from emlpc.lower.linear.block import LinearLowering
from emlpc.lower.linear.operands import Choice, Operands
from emlpc.lower.messages import sum_in_tiles, tiled_sets
from emlpc.lower.named import Axis, Named
from emlpc.lower.narrow import narrow
from emlpc.lower.packing.layers import Packing
from emlpc.lower.pair_attention import attend_by_pairs
from emlpc.lower.ports import Ports
from emlpc.lower.regroup import folded_products, merged_products
from emlpc.lower.reverse import gradients
from emlpc.lower.schedule import rewritten
from emlpc.lower.sets import Rows
from emlpc.lower.tables import Tables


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
    return Program(program.graph, program.statements, program.outputs, words, costs.gpu)


class _Lowering:
    def __init__(self, graph: BlockGraph, scalers: Mapping[str, Scaler], costs: Costs) -> None:
        self.graph = graph
        self.layout = Layout.choose(graph, costs)
        self.rows = Rows(graph.sets, self.layout, costs.pads, tiled_sets(graph, costs))
        self.ports = Ports(graph, scalers, self.layout, self.rows)
        self.packing = Packing(graph, self.rows, costs)
        self.values = self.packing.values
        self.operands = Operands(self.values, self.rows, costs)
        self.linear = LinearLowering(self.layout, costs, graph.weights, self.operands)
        self.convolutions = Convolutions(graph, self.values, self.rows, self.linear)
        self.tables = Tables(graph, costs.tables, costs.quick_tables)
        self.by_pairs = costs.attend_by_pairs
        self.ways: dict[int, set[str]] = defaultdict(set)

    def program(self) -> Program:
        graph = self.graph
        for block in self.packing.other_blocks():
            self.values[block] = self.tables.value(block, self._value(block).sorted())
        outputs = {
            name: self.ports.result(name, [self.values[block] for block in pieces])
            for name, pieces in graph.results.items()
        }
        marks = [Statement(x.tensor, block.layer, block.rep) for block, x in self.values.items()]
        marks = sorted([*self.packing.marks, *marks], key=lambda mark: mark.layer)
        marks += [Statement(y, len(graph.layers)) for y in outputs.values()]
        return rewritten(
            Program(graph, tuple(marks), outputs, {}), self.packing.kernels.replacements() or None
        )

    def _value(self, block: Block) -> Named:
        xs = [self.values[source] for source in block.inputs]
        layout, axes = self.layout, self.layout.axes(block.shape)
        match block.op:
            case blocks.Read(name) if self.graph.inputs[name].labels:
                return self._labels(block, self.ports.labels(name))
            case blocks.Read(name, piece):
                return self.ports.read(name, piece)
            case blocks.Gather(per, end) if block.inputs[0] in self.operands.choices:
                return self._labels(
                    block, self.rows.gather(self.operands.choices[block.inputs[0]].index, per, end)
                )
            case blocks.Gather(per, end):
                return self.rows.gather(xs[0], per, end)
            case blocks.Pool(per, "sum" | "mean" as how) if per in self.rows.tiled:
                total = sum_in_tiles(block.inputs[0], per, self.values, self.rows, self.operands.costs)
                return total if how == "sum" else self.rows.averaged(total, per)
            case blocks.Pool(per, how):
                return self.rows.pool(xs[0], per, how)
            case blocks.Attend(per) if self.by_pairs and self.rows.route(per, "sample"):
                return attend_by_pairs(block, per, xs, self.rows)
            case blocks.Attend(per):
                self.ways[block.layer].add("einsum")
                return lower_attend(block, per, xs, self.rows)
            case blocks.Shifts(per):
                return self.rows.shifts(per, axes.copy)
            case blocks.Windows():
                return lattices.copied_windows(xs[0], block, self.rows)
            case blocks.Resample():
                return lattices.resampled(xs[0], block.op, self.rows)
            case blocks.Linear() if is_convolution(block):
                y, ways = self.convolutions.lower(block)
                self.ways[block.layer] |= ways
                return y
            case blocks.Linear():
                y, ways = self.linear.lower(block, self.graph.layers[block.layer].name)
                self.ways[block.layer] |= ways
                return y
            case blocks.Couple(tensor=tensor):
                if len(xs) == 2 and tensor is None:
                    self.ways[block.layer].add("einsum")
                return lower_couple(block, xs, layout)
            case blocks.Reduce(how, sites, copies):
                own = layout.axes(block.inputs[0].shape)
                gone = [*own.some(sites, False), own.copy] if copies else own.some(sites, False)
                return xs[0].reduced(gone, how).renamed([a for a in own.sites if a not in gone], axes.sites)
            case blocks.Pointwise(function, exponent):
                # At 1, padding has finite values and derivatives, which its zero cotangent then cancels.
                singular = functions.lookup(function, exponent).singular
                return (self.rows.masked(xs[0], 1.0) if singular else xs[0]).mapped(function, exponent)
            case blocks.Take(copies):
                return xs[0].taken(axes.copy.resized(block.inputs[0].shape.copies), copies, axes.copy)
            case blocks.Join():
                owns = (axes.copy.resized(source.shape.copies) for source in block.inputs)
                return named.concat(list(zip(xs, owns, strict=True)), axes.copy)
            case blocks.Noise(rate, stream, per):
                drawn = [*self.rows.given_axes(per), axes.copy]  # so that tiles do not change what is dropped
                noise = Tensor(t.Noise(rate, stream), (), tuple(axis.size for axis in drawn))
                return self.rows.from_given(Named.of(noise, drawn), per)
            case blocks.Watch(per):
                x = xs[0].having([*self.rows.axes(per), *axes.all])  # every entry has a derivative of its own
                return Named(Tensor(t.Variable(), (x.tensor,), x.tensor.shape), x.axes)
            case blocks.Grad():
                self.ways[block.layer].add("reverse mode")
                [slope] = gradients(xs[0].tensor, [xs[1].tensor])
                return Named(slope, xs[1].axes)
        assert_never(block.op)

    def _labels(self, block: Block, index: Named) -> Named:
        """The one-hot value of labels. Linear blocks read the index instead, and then this is never made."""
        copy, count = self.layout.axes(block.shape).copy, block.shape.copies
        label = Axis("label", count, self.layout.batch.rank)
        self.operands.choices[block] = Choice(label, index)
        return Named.of(Tensor(t.Eye(), (), (count, count)), [label, copy]).gathered(label, index)
