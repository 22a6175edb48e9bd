"""From a block graph to the tensors that native code computes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from emlpc.algebra.matrices import Array
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.program import Program
from emlpc.ir.sets import Edges, Plain
from emlpc.ir.sizes import Symbol
from emlpc.ir.tensors import DType, Tensor
from emlpc.ir.typed import in_order
from emlpc.loops.shapes import rows_of
from emlpc.loops.simplify import Results, transformed
from emlpc.loops.stages import Homes
from emlpc.lower.costs import Costs
from emlpc.lower.program import lower

_MANY_SITES = 32


def native_program(
    graph: BlockGraph,
    scalers: Mapping[str, Scaler] | None,
    tables: bool,
    quick_tables: bool = False,
    one_row: bool = False,
) -> Program:
    """With `tables`, it has the argument `KNOTS` if any part is worth a table.

    For `one_row`, reading the weights costs most, so they are seldom multiplied out into kernels.
    Channels are stored last, unless the model has an axis of many sites, which vectors can run along.
    """
    has_many_sites = any(size >= _MANY_SITES for block in graph.blocks for size in block.shape.sites)
    costs = Costs(
        element=6.0,  # a tile's numbers are in cache,
        operation=2e4,  # and a kernel is a plain call
        gather=60.0,
        many_sites=_MANY_SITES,
        batch_last=has_many_sites,
        expand_couplings=False,
        tables=tables,
        quick_tables=quick_tables,
        attend_by_pairs=True,
    )
    if one_row:
        costs = replace(costs, batch=1, operation=500.0, fixed_weights=True)
    return lower(graph, scalers, costs)


def homes_of(graph: BlockGraph) -> Homes:
    """The targets of each set of edges, and of the pairs that attention over a plain set takes."""
    edges = {name: one.target for name, one in graph.sets.items() if isinstance(one, Edges)}
    pairs = {f"{name}.pair": name for name, one in graph.sets.items() if isinstance(one, Plain)}
    return {Symbol(name): Symbol(target) for name, target in (edges | pairs).items()}


def weight_name(name: str) -> str:
    """Of a weight, among a call's arrays."""
    return f"weight:{name}"


@dataclass(frozen=True)
class Folded:
    """Results whose work on the weights alone has been taken out. Each of its `parts` is now one weight."""

    results: Results
    parts: Mapping[str, Tensor]

    def values(self, weights: Mapping[str, Array]) -> dict[str, Array]:
        """In float64, under the names that a call knows them by."""
        machine = Interpreter(weights, {})
        machine.run(in_order(self.parts.values()))
        return {weight_name(name): machine.values[y] for name, y in self.parts.items()}


def folded(results: Results) -> Folded:
    fixed: set[Tensor] = set()
    parts: dict[Tensor, Tensor] = {}

    def as_weight(x: Tensor) -> Tensor:
        if x not in fixed or x.value is not None or x.dtype is DType.INDEX:
            return x
        return parts.setdefault(x, Tensor(t.Parameter(str(len(parts))), (), x.shape))

    def rule(y: Tensor) -> Tensor:
        if not rows_of(y) and not isinstance(y.op, t.Argument) and fixed.issuperset(y.inputs):
            fixed.add(y)
            return y
        return Tensor(y.op, tuple(map(as_weight, y.inputs)), y.shape, y.dtype)

    results = {name: as_weight(y) for name, y in transformed(results, rule).items()}
    return Folded(results, {str(number): x for number, x in enumerate(parts)})
