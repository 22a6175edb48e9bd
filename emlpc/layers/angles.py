"""`atan2`, the one pointwise function of two values."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi

from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.matrices import repeated
from emlpc.ir.blocks import Block
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.arithmetic import common_rep
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector


@layer("atan2")
def atan2(place: Place, y: Node, x: Node) -> Node:
    """The angle of the point (x, y), from −π to π, on `Scalar` fibres. At the origin it is 0."""
    for value in y, x:
        checks.require_scalar_fibres(
            value.rep, "`atan2`", instead="take scalars first, with `inner` or `norm`"
        )
    return Atan2().node(place, [y, x], common_rep(y, x, "`atan2` needs its second value to be"))


@dataclass(frozen=True)
class Atan2(LayerOp):
    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        kinds = node.rep.kinds.items()
        return {kind: _angle(b, *(repeated(b, x[kind], copies) for x in xs)) for kind, copies in kinds}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        """The angle of the real parts, plus what an imaginary step turns the point by."""
        copies = (
            [copy for _, copy in ref.copies(z, own.rep)] for z, own in zip(xs, node.inputs, strict=True)
        )
        y, x = (ref.from_copies(some * (node.rep.copies // len(some)), node.rep) for some in copies)
        y0, x0 = (ref.function("stop_gradient", z) for z in (y, x))
        along = ref.xp.where((x0 == 0) & (y0 == 0), 1, x * x0 + y * y0)
        return ref.xp.arctan2(y0, x0) + ref.xp.arctan((y * x0 - x * y0) / along)


def _angle(b: Builder, y: Block, x: Block) -> Block:
    """The angle of the nearest half axis, plus the arctangent of a ratio that is at most 1."""
    one = b.constant(1.0, x.shape)

    def is_negative(z: Block) -> Block:
        return b.pointwise(b.combine((-1.0, z)), "step")

    def sign(z: Block) -> Block:
        return b.combine((1.0, one), (-2.0, is_negative(z)))

    steep = is_negative(b.combine((1.0, b.pointwise(x, "abs")), (-1.0, b.pointwise(y, "abs"))))
    flat = b.combine((1.0, one), (-1.0, steep))
    across = b.combine((1.0, b.times(flat, y)), (-1.0, b.times(steep, x)))
    along = b.combine((1.0, b.times(flat, x)), (1.0, b.times(steep, y)))
    side = sign(along)
    ratio = b.times(b.times(across, side), b.pointwise(b.times(along, side), "guarded_power", -1.0))
    axis = b.times(sign(y), b.combine((pi / 2, steep), (pi, b.times(flat, is_negative(x)))))
    angle = b.combine((1.0, axis), (1.0, b.pointwise(ratio, "atan")))
    b.powers[angle] = pi**2 / 3
    return angle
