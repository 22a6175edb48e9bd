"""The layers that measure lengths: `norm`, `layernorm` and `rmsnorm`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value, labels_of
from emlpc.ir.blocks import Block, Labels, Shape
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import checks
from emlpc.layers.forms import Form, form_of
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.over import Over, OverSet, resolved
from emlpc.layers.reference import Reference, Vector

_EPSILON = 1e-6  # added to a mean square before its root is taken


@layer("norm")
def norm(place: Place, x: Node) -> Node:
    """The Euclidean length of each fibre."""
    checks.require_orthogonal(x.rep, "norm")
    lengths = ((copies, Summand(summand.sites)) for copies, summand in x.rep.terms)
    return Norm().node(place, [x], Rep.of(x.rep.group, lengths))


@dataclass(frozen=True)
class Norm(LayerOp):
    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        lengths = {}
        for kind, x in xs[0].items():
            labels = labels_of(x.shape)
            squares = b.couple([(x, labels), (x, labels)], replace(labels, fibre=()), {})
            lengths[kind] = b.pointwise(squares, "guarded_power", 0.5)
            b.powers[lengths[kind]] = b.powers[x] * x.shape.fibre
        # The lengths of several kinds are all scalars now, and must follow the written order.
        cursor = Cursor(b, lengths)
        terms = node.inputs[0].rep.terms
        return b.collect((Summand(summand.sites), cursor.next(copies, summand)) for copies, summand in terms)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        squares = [ref.xp.sum(x * x, -1) for _, x in ref.copies(xs[0], node.inputs[0].rep)]
        return ref.from_copies([ref.function("guarded_power", square, 0.5) for square in squares], node.rep)


@layer("layernorm")
def layernorm(place: Place, x: Node, over: Rep | Elements | None = None) -> Node:
    """Divides by the RMS length over copies, and `over` a set or sites; then a gain for each copy."""
    checks.require_orthogonal(x.rep, "layernorm")
    if over is None:
        return LayerNorm().node(place, [x], x.rep)
    x, resolution = resolved(place, x, over, "layernorm")
    return LayerNorm(resolution).node(place, [x], x.rep)


@dataclass(frozen=True)
class LayerNorm(LayerOp):
    """Each kind alone. Scalars are centred first, and get a learned shift at the end."""

    over: Over | None = None

    @property
    def reads_whole_sets(self) -> bool:
        return isinstance(self.over, OverSet)

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return {kind: self._block(b, kind, x) for kind, x in xs[0].items()}

    def _block(self, b: Builder, kind: Summand, x: Block) -> Block:
        labels, copies = labels_of(x.shape), x.shape.copies

        def mean(z: Block) -> Block:
            z = b.reduce(z, (), "mean", copies=True)
            return self.over.statistic(b, kind, z, "mean") if self.over else z

        if kind.fibre.is_scalar:
            x = b.combine((1.0, x), (-1.0, b.broadcast(mean(x), x.shape)))
        square = mean(b.couple([(x, labels), (x, labels)], replace(labels, fibre=()), {}))
        square = b.combine((1.0, square), (1.0, b.constant(_EPSILON, square.shape)))
        scale, gain = b.pointwise(square, "power", -0.5), b.per_copy(b.name("gain/", kind), copies, 1.0)
        if self.over:  # the scale is then the same for many entries, so x needs only one product
            x = b.times(x, b.times(b.broadcast(scale, replace(x.shape, fibre=1)), gain))
        else:
            x = b.times(b.times(x, scale), gain)
        if kind.fibre.is_scalar:
            shift = b.per_copy(b.name("shift/", kind), copies, 0.0)
            x = b.combine((1.0, x), (1.0, b.broadcast(shift, x.shape)))
        b.powers[x] = 1 / x.shape.fibre
        return x

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        parts = [(kind, self._result(ref, node, kind, x)) for kind, x in ref.blocks(xs[0], node.rep).items()]
        return ref.from_blocks(parts, node.rep, xs[0].shape[:-1])

    def _result(self, ref: Reference, node: Node, kind: Summand, x: Vector) -> Vector:
        rest = len(kind.sites) + 1  # the axes after the copies

        def per_copy(name: str) -> Vector:
            return ref.named_weight(node, (1, 1, node.rep.kinds[kind]), name, kind).reshape(-1, *[1] * rest)

        def mean(z: Vector) -> Vector:
            z = z.mean(-1 - rest, keepdims=True)
            return self.over.reference(ref, kind, z, "mean") if self.over else z

        if kind.fibre.is_scalar:
            x = x - mean(x)
        square = mean((x * x).sum(-1, keepdims=True))
        y = per_copy("gain/") * x / ref.xp.sqrt(square + _EPSILON)
        return y + per_copy("shift/") if kind.fibre.is_scalar else y


@layer("rmsnorm")
def rmsnorm(place: Place, x: Node) -> Node:
    """All of x over one number: its fibres' RMS length, under the group's own metric. It has no weights."""
    forms = tuple(form_of(kind.fibre, "rmsnorm") for kind in x.rep.kinds)
    for kind, form in zip(x.rep.kinds, forms, strict=True):
        if not form.is_symmetric:
            message = f"`rmsnorm` needs a symmetric form, and that of `{kind.fibre}` is antisymmetric"
            hint = "it gives every vector the length 0; divide by an invariant instead, as in "
            raise Fault(Code.NOT_ORTHOGONAL, message, hint + "`x / sqrt(1 + linear(inner(x), Scalar)**2)`")
    return RmsNorm(forms).node(place, [x], x.rep)


@dataclass(frozen=True)
class RmsNorm(LayerOp):
    """`forms` has one for each kind."""

    forms: tuple[Form, ...]

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        [value] = xs
        count = sum(x.shape.size // x.shape.fibre for x in value.values())
        terms = [(1.0, b.constant(_EPSILON, Shape(1)))]
        for x, form in zip(value.values(), self.forms, strict=True):
            terms.append((1 / count, self._total_square(b, x, form)))
        factor = b.pointwise(b.combine(*terms), "power", -0.5)
        result = {kind: b.times(x, factor) for kind, x in value.items()}
        for kind, y in result.items():
            b.powers[y] = (
                b.powers[value[kind]] * count / sum(b.powers[x] * x.shape.size for x in value.values())
            )
        return result

    def _total_square(self, b: Builder, x: Block, form: Form) -> Block:
        labels = labels_of(x.shape)
        if form.matrix is None:
            return b.couple([(x, labels), (x, labels)], Labels(), {})
        squares = b.couple([(x, labels), (form.applied(b, x), labels)], replace(labels, fibre=()), {})
        return b.reduce(b.pointwise(squares, "abs"), range(len(x.shape.sites)), "sum", copies=True)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        squares = [np.zeros(0)]
        for x, form in zip(ref.blocks(xs[0], node.rep).values(), self.forms, strict=True):
            squares.append(ref.xp.einsum("...a,ab,...b->...", x, form.dense(x.shape[-1]), x).reshape(-1))
        return xs[0] / ref.xp.sqrt(_EPSILON + ref.function("abs", ref.xp.concatenate(squares)).mean())
