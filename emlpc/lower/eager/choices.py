"""The passes for a runtime that does one op at a time. Each tries its options, and keeps the cheapest."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from emlpc.ir.blocks import BlockGraph
from emlpc.ir.graphs import in_order
from emlpc.ir.program import Program
from emlpc.ir.tensors import Tensor
from emlpc.lower.contractions import EagerMachine
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.couplings import every_form, with_forms
from emlpc.lower.eager.prices import blank, price
from emlpc.lower.eager.rows_last import with_rows_last
from emlpc.lower.program import Lowering, lower
from emlpc.lower.regroup import fold_products

_Pass = Callable[[Program, Costs], Program]

_WORTH = 0.8  # of the price with the batch first, which suits a single sample better
_WORTH_WITHOUT_STARTS = 0.6  # the same for a large batch, if the batch last costs an ordinary one no more


def eager_lowering(machine: EagerMachine, *last_passes: _Pass) -> Lowering:
    passes: tuple[_Pass, ...] = (
        partial(_expand_couplings, machine),
        fold_products,
        *last_passes,
        partial(with_rows_last, machine),
    )
    trial = Lowering(graph_passes=(), tensor_passes=passes)

    def layout(graph: BlockGraph, costs: Costs) -> Layout:
        """The batch comes last if few copies would leave the loops short."""

        def prices(chosen: Layout) -> list[float]:
            program = lower(graph, None, replace(trial, layout=lambda *_: chosen))
            tensors = [statement.tensor for statement in program.statements]
            return [
                price(tensors, own, graph.sets) for own in (machine, replace(machine, start=0, transpose=0))
            ]

        first, last = Layout.batch_first(graph, costs), Layout.batch_last(graph, costs)
        if last == first:
            return first
        ordinary, large = (a / (b or 1) for a, b in zip(prices(last), prices(first), strict=True))
        return last if ordinary < _WORTH or (ordinary < 1.05 and large < _WORTH_WITHOUT_STARTS) else first

    return Lowering(layout=layout, tensor_passes=passes)


def _expand_couplings(machine: EagerMachine, program: Program, costs: Costs) -> Program:
    def cheapest(z: Tensor) -> tuple[Tensor, str]:
        forms = every_form(replace(z, inputs=tuple(map(blank, z.inputs))))
        prices = [price(in_order([y]), machine, program.graph.sets) for y, _ in forms]
        return every_form(z)[prices.index(min(prices))]

    return with_forms(program, cheapest)
