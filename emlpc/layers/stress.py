"""`stress`: the derivative of an energy by a symmetric strain, over the volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value, labels_of
from emlpc.ir.blocks import Labels
from emlpc.ir.graphs import in_order
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import checks
from emlpc.layers.arithmetic import binary
from emlpc.layers.derivatives import grad
from emlpc.layers.op import LAYERS, LayerOp, layer
from emlpc.layers.pointwise import Pointwise
from emlpc.layers.pooling import pool
from emlpc.layers.reference import Reference, Vector
from emlpc.layers.sets import Offsets, offsets


@layer("stress")
def stress(place: Place, energy: Node, Edges: Elements) -> Node:
    """The derivative of the energy by a symmetric strain, over the volume; tension is positive.

    A strain ε takes each vector x to x + εx, so the derivative is Σ x ⊗ ∂E/∂x, made symmetric.
    """
    scalar = Rep.scalar(energy.rep.group)
    checks.require_equal(
        energy.rep, scalar, "`stress` differentiates", "end the energy with `linear(Scalar)`"
    )
    position, *cell = offsets(place, Edges).inputs
    if position.rep.copies != 1:
        raise Fault(Code.COPIES, f"`stress` needs positions of one summand, not `{position.rep}`")
    virials = []
    for x in _strained(energy, [position, *cell]):
        checks.require_equal(
            x.rep, x.rep.copies * position.rep, "a strain moves", "use one rep for all positions"
        )
        virial = Virial().node(place, [x, grad(place, energy, x)], position.rep * position.rep, point=False)
        while virial.per:
            virial = pool(place, virial, virial.per, "sum")
        virials.append(virial)
    if not virials:
        hint = f"compute the energy from `offsets({Edges})`"
        raise Fault(Code.GRAD, "the first argument of `stress` is not computed from any position", hint)
    total = reduce(lambda a, b: binary(place, "+", a, b), virials)
    if not cell or cell[0].rep.copies < position.rep.size:
        return binary(place, "*", total, 0.0)

    volume = LAYERS["volume"](place, cell[0])
    return binary(place, "*", total, Pointwise("guarded_power", -1.0).node(place, [volume], volume.rep))


def _strained(energy: Node, geometry: Sequence[Node]) -> list[Node]:
    """The values through which a strain reaches the energy, none of them through another.

    Offsets serve best, where they are all that it reads: positions may be far from the origin, and their
    terms would then cancel to few digits.
    """
    sources = in_order([energy])
    apart = [node for node in sources if isinstance(node.op, Offsets)]
    inputs = {*geometry, *(x for node in apart for x in node.inputs)}
    if all(inputs.isdisjoint(node.inputs) for node in sources if node not in apart):
        return apart
    return [node for node in sources if node in inputs]


@dataclass(frozen=True)
class Virial(LayerOp):
    """½ Σ (x ⊗ g + g ⊗ x), over the copies of vectors x and of the energy's gradient g by them."""

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        [x], [g], [kind] = xs[0].values(), xs[1].values(), node.rep.kinds
        i, j = labels_of(x.shape, site="row", fibre="left"), labels_of(x.shape, site="column", fibre="right")
        result = Labels((), i.sites + j.sites, i.fibre + j.fibre)
        outer = b.couple([(x, i), (g, j)], result, {})
        sizes = {"left": x.shape.fibre, "right": x.shape.fibre}
        transposed = b.couple([(outer, Labels((), j.sites + i.sites, j.fibre + i.fibre))], result, sizes)
        return {kind: b.combine((0.5, outer), (0.5, transposed))}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        one = node.inputs[0].rep.of(node.rep.group, [(1, node.inputs[0].rep.terms[0].summand)])
        x, g = (
            ref.xp.stack([ref.from_copies([copy], one) for _, copy in ref.copies(value, source.rep)])
            for value, source in zip(xs, node.inputs, strict=True)
        )
        return ((x.T @ g + g.T @ x) / 2).reshape(-1)
