"""The warning for a function that is taken where it has no finite value, or no derivative, on every input."""

from collections.abc import Iterator

from emlpc.diagnostics import Code, Diagnostic
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.learned import weight_names
from emlpc.ir.typed import TypedGraph
from emlpc.passes.diagonals import EVERYWHERE, diagonal_numbers
from emlpc.passes.reach import Reach

_PAIRS_HINT = (
    "put the points in a `set Atom`, and use `set Pair = pairs(Atom)`, which pairs no element with itself; "
    "or keep this away from 0, as in `d + 1e-3`"
)
_ROOT_HINT = "for a length use `norm`, whose derivative is 0 there; or "


def singular_functions(graph: TypedGraph, reach: Reach) -> Iterator[Diagnostic]:
    numbers = diagonal_numbers(reach.graph)
    reported = set()
    for block in reach.graph.blocks:
        if not isinstance(block.op, blocks.Pointwise) or not reach.read[block]:
            continue
        zeros = [diagonal for diagonal, values in numbers[block.inputs[0]].items() if (values == 0).any()]
        place = graph.nodes[block.layer].place
        if not zeros or place.span in reported or not (problem := _problem(reach.graph, block, block.op)):
            continue
        reported.add(place.span)
        if EVERYWHERE in zeros:
            where, label = "on every input", "its argument is always 0"
            hint = "keep it away from 0, as in `d + 1e-3`"
        else:
            where, label = "where a site is paired with itself", "`differences` is 0 there, on every input"
            hint = _PAIRS_HINT
        if "derivative" in problem:
            hint = _ROOT_HINT + hint
        yield Diagnostic(Code.SINGULAR, f"{problem} {where}", place.span, label, hint, place.calls)


def _problem(graph: BlockGraph, block: Block, op: blocks.Pointwise) -> str:
    """What goes wrong when the function's argument is 0, if anything."""
    if op.function == "log":
        return "this takes the logarithm of 0"
    if op.function not in ("power", "sqrt"):
        return ""
    exponent = 0.5 if op.function == "sqrt" else op.exponent
    if exponent < 0:
        return "this divides by 0"
    if exponent % 1 and exponent < _derivatives(graph, block):
        return "this root has an infinite derivative"
    return ""


def _derivatives(graph: BlockGraph, block: Block) -> int:
    """How often the block is differentiated: once if a `grad` passes it, and once if training does."""
    ancestors = in_order([block])
    by_grad = any(
        isinstance(other.op, blocks.Grad)
        and other.inputs[1] in ancestors
        and block in in_order(other.inputs[:1])
        for other in graph.blocks
    )
    # At 0, a guarded power passes no derivative on.
    learned = downstream(ancestors, weight_names, lambda x: x.op != blocks.Pointwise("guarded_power", 0.5))
    return by_grad + (block in learned)
