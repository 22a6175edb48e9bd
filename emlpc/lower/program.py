"""From the block graph to the tensor program, by the passes that a target lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.program import Program
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.couplings import expand_couplings
from emlpc.lower.narrow import narrow
from emlpc.lower.regroup import fold_products
from emlpc.lower.sets import Rows
from emlpc.lower.visitor import Rule, Visitor, block_by_block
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
    lowering = _legacy(lowering) if isinstance(lowering, Costs) else lowering or Lowering()
    costs = lowering.costs
    with stage("lower"):
        for graph_pass in lowering.graph_passes:
            graph = graph_pass(graph)
        rows = lowering.rows(graph, lowering.layout(graph, costs), costs)
        program = lowering.walk(Visitor(graph, scalers or {}, rows, costs, lowering.rules))
        for tensor_pass in lowering.tensor_passes:
            program = tensor_pass(program, costs)
    return program


def _legacy(costs):
    """Until every caller passes a `Lowering`."""
    from dataclasses import replace
    from functools import partial

    from emlpc.ir.blocks import Attend
    from emlpc.lower.messages import padded_rows, sums_in_tiles
    from emlpc.lower.pair_attention import attend_by_pairs
    from emlpc.lower.regroup import merge_products
    from emlpc.lower.tables import Tables

    def by_pairs(visitor):
        def rule(block):
            if isinstance(block.op, Attend) and visitor.rows.route(block.op.per, "sample"):
                xs = [visitor.values[x] for x in block.inputs]
                return attend_by_pairs(block, block.op.per, xs, visitor.rows)
            return None

        return rule

    def tabled(visitor):
        tables = Tables(visitor.graph, costs.tables, costs.quick_tables)
        return lambda block: tables.value(block, visitor.general(block).sorted())

    expand = partial(expand_couplings, machine=costs.machine)
    return Lowering(
        replace(costs, weight_work=0.0) if costs.fixed_weights else costs,
        (narrow,) * costs.narrow,
        Layout.batch_last if costs.batch_last else Layout.batch_first,
        padded_rows if costs.pads else exact_rows,
        (sums_in_tiles,) + (by_pairs,) * costs.attend_by_pairs + (tabled,) * costs.tables,
        block_by_block,
        (expand,) * costs.expand_couplings + (fold_products,) * costs.fold + (merge_products,) * costs.merge,
    )
