"""From a block graph to the tensors that native code computes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.program import Program
from emlpc.ir.rewriting import transformed
from emlpc.ir.scalers import Scaler
from emlpc.ir.signature import Role, Signature
from emlpc.ir.sizes import BATCH, Size, Symbol
from emlpc.ir.tensors import DType, Tensor
from emlpc.loops.plan.shapes import rows_of
from emlpc.loops.plan.simplify import Results
from emlpc.loops.plan.stages import TargetSets
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.fourier import without_spectra
from emlpc.lower.messages import scaled_before_coupling
from emlpc.lower.pair_attention import attention_by_pairs
from emlpc.lower.program import Lowering, lower
from emlpc.lower.regroup import fold_products
from emlpc.lower.reverse import gradients
from emlpc.lower.tables import KNOTS, TableRule, tabulated_blocks
from emlpc.lower.visitor import Rule

FEW_ROWS = 6  # a model without sets takes up to so many one by one
_MANY_SITES = 32


def _layout(graph: BlockGraph, costs: Costs) -> Layout:
    """Channels are stored last, unless the model has an axis of many sites, which vectors can run along."""
    has_many_sites = any(size >= _MANY_SITES for block in graph.blocks for size in block.shape.sites)
    return (Layout.batch_last if has_many_sites else Layout.batch_first)(graph, costs)


# A tile's numbers are in cache, and a kernel is a plain call.
NATIVE = Lowering(
    Costs(element=6.0, operation=2e4, gather=60.0, many_sites=_MANY_SITES),
    layout=_layout,
    rules=(attention_by_pairs, scaled_before_coupling),
    tensor_passes=(
        fold_products,
        without_spectra,
    ),
)
# For one row, reading the weights costs most, so they are seldom multiplied out into kernels.
ONE_ROW = replace(NATIVE, costs=replace(NATIVE.costs, batch=1, operation=500.0, weight_work=0.0))


def tabulated_program(
    graph: BlockGraph,
    scalers: Mapping[str, Scaler] | None,
    *,
    training: bool = False,
    differentiated: bool = False,
) -> Program | None:
    """Return the program with tables, if any part gets one. The options are those of `TableRule`.

    It is for float32, as no table is good to float64.
    """
    if not tabulated_blocks(graph):
        return None
    tables: Rule = partial(TableRule, training=training, differentiated=differentiated)
    program = lower(graph, scalers, replace(NATIVE, rules=(*NATIVE.rules, tables)))
    return program if any(s.tensor.op == t.Argument(KNOTS) for s in program.statements) else None


def target_sets(signature: Signature) -> TargetSets:
    """The set that holds the targets of each set of edges, and of attention's pairs."""
    return {rows: Symbol(index.into) for rows, index in signature.parents.items() if index.into != BATCH}


def gradients_by_key(y: Tensor, shapes: Mapping[str, tuple[Size, ...]]) -> dict[str, Tensor]:
    """The gradients of the sum of y, by some of a call's arrays. Several leaves may read one, or none."""
    leaves = [x for x in in_order([y]) if _key_of(x) in shapes]
    terms: dict[str, list[Tensor]] = {key: [] for key in shapes}
    for x, gradient in zip(leaves, gradients(y, leaves), strict=True):
        terms[_key_of(x)].append(build.reshape(gradient, shapes[_key_of(x)]))
    return {key: reduce(build.add, terms[key] or [build.filled(0.0, shapes[key])]) for key in shapes}


def _key_of(x: Tensor) -> str:
    match x.op:
        case t.Argument(name):
            return name
        case t.Parameter(name):
            return Role.WEIGHT.of(name)
        case t.Noise(_, stream):
            return Role.NOISE.of(stream)
    return ""


def folded(results: Results, weights: Mapping[str, Array]) -> tuple[Results, dict[str, Array]]:
    """Do the work on the weights alone, in float64. Return the other work, and the arrays that it reads."""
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
    machine = Interpreter(weights, {})
    machine.run(in_order(parts))
    return results, {Role.WEIGHT.of(number): machine.values[x] for number, x in enumerate(parts)}
