"""Derivatives of one value with respect to another, `divergence`, and `stop_gradient`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value, labels_of
from emlpc.expansion.outer import in_outer_order
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, Labels, Shape
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.sets import Lattice
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks, joining
from emlpc.layers.op import LayerOp, layer, spread
from emlpc.layers.pointwise import Pointwise
from emlpc.layers.reference import Reference, Vector


@layer("grad")
def grad(place: Place, y: Node, x: Node) -> Node:
    """The derivative of y with respect to the earlier value x, in `typeof(y) * typeof(x).T`."""
    joining.refuse_points([y], "`grad`")
    if y.per:
        message = f"`grad` differentiates a value per sample, but this is per `{y.per}`"
        raise Fault(Code.GRAD, message, joining.how_to_move(y.per, None))
    if x.labels:
        raise Fault(Code.GRAD, "labels have no derivative", "differentiate by their embedding, a `linear`")
    if x not in in_order([y]):
        hint = "name the value with `let`, compute y from that name, then write `grad(y, name)`"
        raise Fault(Code.GRAD, "the first argument of `grad` is not computed from the second", hint)
    if y.rep == Rep.scalar(y.rep.group):
        return Node(Grad(), (y, x), x.rep.dual, place, x.per)
    Limit.LAYERS.check(y.rep.size * len(in_order([y])), "a backward pass for each coordinate of this value")
    return Node(Grad(), (y, x), y.rep * x.rep.dual, place, x.per)


@layer("divergence")
def divergence(place: Place, v: Node, x: Node) -> Node:
    """The sum of ∂vᵢ/∂xᵢ over a sample, for v and x of one rep and set. Its cost grows with that size."""
    if x.labels:
        raise Fault(Code.GRAD, "labels have no derivative", "differentiate by their embedding, a `linear`")
    hint = f"map it with `linear({x.rep})`; `grad(y, x)` differentiates any value per sample"
    checks.require_equal(v.rep, x.rep, "`divergence` needs its first argument to be", hint)
    joining.require_per(v, x.per, "`divergence` needs as its first argument")
    earlier = in_order([v])
    if x not in earlier:
        hint = "name the value with `let`, compute v from that name, then write `divergence(v, name)`"
        raise Fault(Code.GRAD, "the first argument of `divergence` is not computed from the second", hint)
    if x.per and any(
        isinstance(y.op, Divergence) and y.inputs[1].per for y in downstream(earlier, {x}.__contains__)
    ):
        raise Fault(Code.GRAD, "a `divergence` over a set cannot be taken through another")
    cells = prod(x.per.definition.sizes) if x.per and isinstance(x.per.definition, Lattice) else 1
    Limit.TUPLES.check((cells * x.rep.size) ** 2, "a backward pass for each coordinate of this value")
    return Node(Divergence(), (spread(place, v, x.per), x), Rep.scalar(x.rep.group), place)


@layer("stop_gradient")
def stop_gradient(place: Place, x: Node) -> Node:
    """x, with no derivative: neither `grad` nor training looks through it."""
    return Pointwise("stop_gradient").node(place, [x], x.rep, point=x.point)


@dataclass(frozen=True)
class Grad(LayerOp):
    """The gradient of the first input by the second, whose blocks `split` has wrapped in `Watch`."""

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        left, right = (source.rep for source in node.inputs)
        if left == Rep.scalar(left.group):
            [y] = xs[0].values()
            return {kind.dual: b.block(blocks.Grad(), [y, x], x.shape) for kind, x in xs[1].items()}
        parts = {
            (first, second.dual): _jacobian(b, y, x)
            for first, y in xs[0].items()
            for second, x in xs[1].items()
        }
        return in_outer_order(b, left, right.dual, parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        raise AssertionError("a derivative needs the function, not its value, so the oracle takes it")


@dataclass(frozen=True)
class Divergence(Grad):
    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        terms = []
        for kind, x in xs[1].items():
            diagonal = b.block(blocks.Grad(diagonal=True), [xs[0][kind], x], x.shape)
            terms.append((1.0, b.couple([(diagonal, labels_of(x.shape))], Labels(), {})))
        total, per = b.combine(*terms) if terms else b.sum([], Shape(1)), node.inputs[1].per
        while per:
            total, per = b.pool(total, per, "sum"), per.parent
        return {SCALAR: total}


def _jacobian(b: Builder, y: Block, x: Block) -> Block:
    """A gradient for each coordinate of y, with the axes of the outer product of the two."""
    rows, columns = labels_of(y.shape, "i", "row", "left"), labels_of(x.shape, "j", "column", "right")
    every = rows.copies + rows.sites + rows.fibre
    coordinates = b.couple([(y, rows)], Labels(every), {})
    scalars = [b.take(coordinates, range(k, k + 1)) for k in range(y.shape.size)]
    gradients = b.join([b.block(blocks.Grad(), [scalar, x], x.shape) for scalar in scalars])
    sizes = dict(zip(every, (y.shape.copies, *y.shape.sites, y.shape.fibre), strict=True))
    stacked = replace(columns, copies=(*every, "j"))
    result = Labels(("i", "j"), rows.sites + columns.sites, ("left", "right"))
    return b.couple([(gradients, stacked)], result, sizes | {"j": x.shape.copies})
