"""Lowering one block: by a target's own rules, or else by the general ones here."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias, assert_never

from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.program import Program, Statement
from emlpc.ir.rewriting import rewritten
from emlpc.ir.scalers import Scaler
from emlpc.ir.tensors import Tensor
from emlpc.lower import lattices, named
from emlpc.lower.attention import lower_attend
from emlpc.lower.convolutions import Convolutions, copied_windows, is_convolution
from emlpc.lower.costs import Costs
from emlpc.lower.couplings import lower_couple
from emlpc.lower.divergence import lower_diagonal
from emlpc.lower.linear.block import LinearLowering
from emlpc.lower.linear.operands import Choice, Operands
from emlpc.lower.matrices import lower_matrix_function
from emlpc.lower.named import Axis, Named
from emlpc.lower.ports import Ports
from emlpc.lower.reverse import gradients
from emlpc.lower.sets import Rows

# A rule is started once for each graph. It is then offered each block, and gives its value or None.
BlockRule: TypeAlias = Callable[[Block], Named | None]
Rule: TypeAlias = Callable[["Visitor"], BlockRule]


class BlockValues(dict[Block, Named]):
    """Each block's value. One that is `deferred` is made when it is first read."""

    def __init__(self) -> None:
        self.deferred: dict[Block, Callable[[Block], Named]] = {}

    def __missing__(self, block: Block) -> Named:
        self[block] = self.deferred[block](block)
        return self[block]


class Visitor:
    """The state of one graph's lowering: the values so far, and the words on how each layer was lowered."""

    def __init__(
        self,
        graph: BlockGraph,
        scalers: Mapping[str, Scaler],
        rows: Rows,
        costs: Costs,
        rules: Iterable[Rule],
    ) -> None:
        self.graph, self.rows, self.layout, self.costs = graph, rows, rows.layout, costs
        self.values = BlockValues()
        self.ways: dict[int, set[str]] = defaultdict(set)
        self.ports = Ports(graph, scalers, self.layout, rows)
        self.operands = Operands(self.values, rows, costs)
        self.linear = LinearLowering(self.layout, costs, graph.weights, self.operands)
        self.convolutions = Convolutions(graph, self.values, rows, self.linear)
        self._rules = [*(rule(self) for rule in rules), self.general]

    def visit(self, some: Iterable[Block]) -> None:
        """Lower these blocks in turn, each by the first rule that takes it."""
        for block in some:
            offers = (rule(block) for rule in self._rules)
            self.values[block] = next(value for value in offers if value is not None).sorted()

    def program(self, others: Iterable[Statement] = ()) -> Program:
        """Assemble the outputs. The statements are only the blocks' values and these `others`."""
        graph = self.graph
        outputs = {
            name: self.ports.result(name, [self.values[block] for block in pieces])
            for name, pieces in graph.results.items()
        }
        marks = [Statement(x.tensor, block.layer, block.rep) for block, x in self.values.items()]
        marks = sorted([*others, *marks], key=lambda mark: mark.layer)
        marks += [Statement(y, len(graph.layers)) for y in outputs.values()]
        ways = {layer: tuple(sorted(words)) for layer, words in self.ways.items()}
        return Program(graph, tuple(marks), outputs, ways)

    def general(self, block: Block) -> Named:
        """Return the block's value, as any target can compute it."""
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
            case blocks.Reverse(per):
                return self.rows.reversed(xs[0], per)
            case blocks.Pool(per, how):
                return self.rows.pool(xs[0], per, how)
            case blocks.Attend(per):
                self.ways[block.layer].add("einsum")
                return lower_attend(block, per, xs, self.rows)
            case blocks.Shifts(per):
                return self.rows.shifts(per, axes.copy)
            case blocks.Windows():
                return copied_windows(xs[0], block, self.rows)
            case blocks.Resample():
                return lattices.resampled(xs[0], block.op, self.rows)
            case blocks.Roll():
                return lattices.rolled(xs[0], block.op, self.rows)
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
                return self.rows.mapped(xs[0], function, exponent)
            case blocks.MatrixFunction():
                return lower_matrix_function(block, xs[0], self.rows)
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
            case blocks.Grad(diagonal):
                self.ways[block.layer].add("reverse mode")
                if diagonal:
                    return lower_diagonal(block, xs[0], xs[1], self.rows)
                [gradient] = gradients(xs[0].tensor, [xs[1].tensor])
                return Named(gradient, xs[1].axes)
            case blocks.Given():
                raise AssertionError("training replaces what it gives to a loss before the graph is lowered")
        assert_never(block.op)

    def _labels(self, block: Block, index: Named) -> Named:
        """Return the one-hot value of labels. Linear blocks read the index instead, and leave this unmade."""
        copy, count = self.layout.axes(block.shape).copy, block.shape.copies
        label = Axis("label", count, self.layout.batch.rank)
        self.operands.choices[block] = Choice(label, index)
        return Named.of(Tensor(t.Eye(), (), (count, count)), [label, copy]).gathered(label, index)


def block_by_block(visitor: Visitor) -> Program:
    """The plain walk, in which each block becomes an array of its own."""
    visitor.visit(visitor.graph.blocks)
    return rewritten(visitor.program(), None)
