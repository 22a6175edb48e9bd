"""Derivatives of one value with respect to another."""

from collections.abc import Sequence
from dataclasses import dataclass

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.ir import blocks
from emlpc.ir.typed import Node, Place, in_order
from emlpc.layers import joining
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector


@layer("grad")
def grad(place: Place, y: Node, x: Node) -> Node:
    """The gradient of the scalar y with respect to the earlier value x, in `typeof(x).T`."""
    if y.rep != Rep.scalar(y.rep.group):
        hint = "end the first argument with `|> linear(Scalar)`, or pool it with `sum`"
        raise Fault(Code.GRAD, f"`grad` differentiates one `Scalar`, but found `{y.rep}`", hint)
    joining.refuse_points([y], "`grad`")
    if y.per:
        message = f"`grad` differentiates a value per sample, but this is per `{y.per}`"
        raise Fault(Code.GRAD, message, joining.how_to_move(y.per, None))
    if x.labels:
        raise Fault(Code.GRAD, "labels have no derivative", "differentiate by their embedding, a `linear`")
    if x not in in_order([y]):
        hint = "name the value with `let`, compute the scalar from that name, then write `grad(scalar, name)`"
        raise Fault(Code.GRAD, "the first argument of `grad` is not computed from the second", hint)
    return Node(Grad(), (y, x), x.rep.dual, place, x.per)


@dataclass(frozen=True)
class Grad(LayerOp):
    """Of the first input with respect to the second, whose blocks `split` has wrapped in `Watch`."""

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        [y] = xs[0].values()
        return {kind.dual: b.block(blocks.Grad(), [y, x], x.shape) for kind, x in xs[1].items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        raise AssertionError("a derivative needs the function, not its value, so the oracle takes it")
