"""`select`: the part of a value that has certain summands."""

from collections.abc import Sequence
from dataclasses import dataclass

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector


@layer("select")
def select(place: Place, x: Node, A: Rep) -> Node:
    """All of x's copies of the summands that A has, in x's order."""
    checks.require_target(A, x.rep)
    terms = [(copies, summand) for copies, summand in x.rep.terms if summand.kind in A.kinds]
    if not terms:
        message = f"`{x.rep}` has no summand of `{A}` to select"
        raise Fault(Code.REP_MISMATCH, message, f"to map it to other summands, write `linear({A})`")
    return Select().node(place, [x], Rep.of(x.rep.group, terms), point=x.point)


@dataclass(frozen=True)
class Select(LayerOp):
    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return {kind: xs[0][kind] for kind in node.rep.kinds}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        copies = ref.copies(xs[0], node.inputs[0].rep)
        return ref.from_copies([x for kind, x in copies if kind in node.rep.kinds], node.rep)
