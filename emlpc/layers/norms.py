"""The layers that measure lengths: `norm`, `layernorm` and `rmsnorm`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value, labels_of
from emlpc.ir.blocks import Block, Labels
from emlpc.ir.graphs import in_order
from emlpc.ir.sizes import Reduction
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import checks
from emlpc.layers.forms import Form, form_of
from emlpc.layers.op import AS_RELEASED, LayerOp, layer, op_of
from emlpc.layers.over import Over, OverSet, resolved
from emlpc.layers.reference import Reference, Vector


def _epsilon(x: Node) -> float:
    """What is added to x's mean square before its root is taken, so that the result is smooth at 0.

    Weights choose their own scale, so for a learned x that assumes no unit. For the data's own it would.
    """
    is_plain_data = all(op_of(node).keeps_units for node in in_order([x]))
    return 0.0 if is_plain_data and not AS_RELEASED.get() else 1e-6


def _squares(b: Builder, x: Block) -> Block:
    labels = labels_of(x.shape)
    return b.couple([(x, labels), (x, labels)], replace(labels, fibre=()), {})


def _lengths(b: Builder, x: Block) -> Block:
    """`passes/lengths.py` looks for this form, and keeps its square within range."""
    return b.pointwise(_squares(b, x), "guarded_power", 0.5)


def _divided(b: Builder, x: Block, size: Block) -> Block:
    """x in a unit in which its squares can neither overflow nor vanish. The unit cancels later.

    It divides by the root twice, since a tiny number's reciprocal may overflow too.
    """
    root = b.pointwise(size, "guarded_power", -0.5)
    return b.times(b.times(x, root), root)


def _over_root(b: Builder, terms: list[tuple[float, Block]], epsilon: float) -> Block:
    """1 / √(Σ terms + ε), and 0 where that is 1 / 0."""
    if not epsilon:
        return b.pointwise(b.combine(*terms), "guarded_power", -0.5)
    return b.pointwise(b.combine(*terms, (1.0, b.constant(epsilon, terms[0][1].shape))), "power", -0.5)


@layer("norm")
def norm(place: Place, x: Node) -> Node:
    """The Euclidean length of each fibre."""
    checks.require_orthogonal(x.rep, "norm")
    lengths = ((copies, Summand(summand.sites)) for copies, summand in x.rep.terms)
    return Norm().node(place, [x], Rep.of(x.rep.group, lengths))


@dataclass(frozen=True)
class Norm(LayerOp):
    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        lengths = {}
        for kind, x in xs[0].items():
            lengths[kind] = _lengths(b, x)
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
        return LayerNorm(_epsilon(x)).node(place, [x], x.rep)
    x, resolution = resolved(place, x, over, "layernorm")
    return LayerNorm(_epsilon(x), resolution).node(place, [x], x.rep)


@dataclass(frozen=True)
class LayerNorm(LayerOp):
    """Each kind alone. Scalars are centred first, and get a learned shift at the end."""

    epsilon: float
    over: Over | None = None

    @property
    def reads_whole_sets(self) -> bool:
        return isinstance(self.over, OverSet)

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return {kind: self._block(b, kind, x) for kind, x in xs[0].items()}

    def _block(self, b: Builder, kind: Summand, x: Block) -> Block:
        copies = x.shape.copies

        def pooled(z: Block, how: Reduction = "mean") -> Block:
            z = b.reduce(z, (), how, copies=True)
            return self.over.statistic(b, kind, z, how) if self.over else z

        def minus(z: Block, statistic: Block) -> Block:
            return b.combine((1.0, z), (-1.0, b.broadcast(statistic, z.shape)))

        if kind.fibre.is_scalar:
            # The mean of equal numbers may be off by a rounding, which would be magnified.
            if not self.epsilon:
                x = minus(x, pooled(b.pointwise(x, "stop_gradient"), "max"))
            x = minus(x, pooled(x))
        if not self.epsilon:
            x = _divided(b, x, pooled(_lengths(b, b.pointwise(x, "stop_gradient")), "max"))
        scale = _over_root(b, [(1.0, pooled(_squares(b, x)))], self.epsilon)
        gain = b.per_copy(b.name("gain/", kind), copies, 1.0)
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
        y = per_copy("gain/") * x * ref.function("guarded_power", square + self.epsilon, -0.5)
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
    return RmsNorm(forms, _epsilon(x)).node(place, [x], x.rep)


@dataclass(frozen=True)
class RmsNorm(LayerOp):
    """`forms` has one for each kind."""

    forms: tuple[Form, ...]
    epsilon: float

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        [value] = xs
        count = sum(x.shape.size // x.shape.fibre for x in value.values())
        if not value:
            return {}
        scaled = dict(value)
        if not self.epsilon:
            lengths = (_lengths(b, b.pointwise(x, "stop_gradient")) for x in value.values())
            longest = b.join([b.reduce(x, range(len(x.shape.sites)), "max", copies=True) for x in lengths])
            size = b.reduce(longest, (), "max", copies=True)
            scaled = {kind: _divided(b, x, size) for kind, x in value.items()}
        pairs = zip(scaled.values(), self.forms, strict=True)
        factor = _over_root(b, [(1 / count, self._total_square(b, *pair)) for pair in pairs], self.epsilon)
        result = {kind: b.times(x, factor) for kind, x in scaled.items()}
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
        square = ref.function("abs", ref.xp.concatenate(squares)).mean()
        return xs[0] * ref.function("guarded_power", square + self.epsilon, -0.5)
