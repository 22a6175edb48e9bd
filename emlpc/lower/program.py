"""From the block graph to the tensor program, by the passes that a target lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from emlpc.ir.blocks import BlockGraph
from emlpc.ir.program import Program
from emlpc.ir.scalers import Scaler
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.couplings import expand_couplings
from emlpc.lower.narrow import narrow
from emlpc.lower.regroup import fold_products
from emlpc.lower.sets import Rows
from emlpc.lower.visitor import Rule, Visitor, block_by_block
from emlpc.passes.barriers import with_barriers
from emlpc.passes.lengths import with_scaled_lengths
from emlpc.system.timing import stage


def exact_rows(graph: BlockGraph, layout: Layout, costs: Costs) -> Rows:
    """Each set has one row for each of its elements, and no padding."""
    return Rows(graph.sets, layout, pads=False)


@dataclass(frozen=True)
class Lowering:
    """A target's costs, and its passes in the order in which they run. The defaults suit the interpreter."""

    costs: Costs = field(default_factory=Costs)
    graph_passes: tuple[Callable[[BlockGraph], BlockGraph], ...] = (narrow,)
    layout: Callable[[BlockGraph, Costs], Layout] = Layout.batch_last  # the order of a block's axes
    rows: Callable[[BlockGraph, Layout, Costs], Rows] = exact_rows  # how a set's elements are held
    rules: tuple[Rule, ...] = ()  # for blocks that the target computes in its own way
    walk: Callable[[Visitor], Program] = block_by_block
    tensor_passes: tuple[Callable[[Program, Costs], Program], ...] = (expand_couplings, fold_products)


def lower(
    graph: BlockGraph, scalers: Mapping[str, Scaler] | None = None, lowering: Lowering | None = None
) -> Program:
    """Run the passes. `scalers` takes inputs from the data's units, and outputs to them."""
    lowering = lowering or Lowering()
    costs = lowering.costs
    with stage("lower"):
        for graph_pass in with_barriers, *lowering.graph_passes, with_scaled_lengths:
            graph = graph_pass(graph)
        rows = lowering.rows(graph, lowering.layout(graph, costs), costs)
        program = lowering.walk(Visitor(graph, scalers or {}, rows, costs, lowering.rules))
        for tensor_pass in lowering.tensor_passes:
            program = tensor_pass(program, costs)
    return program
