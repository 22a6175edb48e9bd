"""`orthonormalise`, which makes a frame of some vectors, and `combine`, which makes vectors in a frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emlpc.algebra.reps.constructions import TIMES_I
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value, labels_of
from emlpc.expansion.fibres import with_sites
from emlpc.expansion.matrices import mapped_fibre
from emlpc.expansion.ports import shape_of
from emlpc.ir.blocks import Block, Labels
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.forms import Form
from emlpc.layers.indices import Indexed
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.pairing import pairings
from emlpc.layers.reference import Reference, Vector
from emlpc.layers.vectors import sites_and_vector

_ROUNDINGS = 32  # a vector depends on the earlier ones if no more than so many roundings are left of it


def _one_summand(x: Node, layer: str) -> Summand:
    if len(x.rep.terms) != 1:
        message = f"`{layer}` takes copies of one summand, not `{x.rep}`"
        raise Fault(Code.REP_MISMATCH, message, "keep only the vectors, as with `select(V)`")
    return x.rep.terms[0].summand


@layer("orthonormalise")
def orthonormalise(place: Place, x: Node) -> Node:
    """Gram–Schmidt on x's copies, in order. Dependent vectors give values that are not finite."""
    summand = _one_summand(x, "orthonormalise")
    _, vector = sites_and_vector(x.rep)
    is_complex = Indexed.of(summand).is_complex
    if x.rep.copies > (most := vector.size // (1 + is_complex)):
        message = f"`{vector}` holds {most} independent vectors at most, but `{x.rep}` has {x.rep.copies}"
        raise Fault(Code.COPIES, message, f"keep the first, as in `x[0:{most * summand.size}]`")
    if not checks.stretched_fibre(vector):
        return Orthonormalise(Form(), is_complex).node(place, [x], x.rep)
    forms = [form for pairing in pairings(vector, None) for form in pairing.forms]
    if len(forms) != 1:
        message = (
            f"`orthonormalise` needs one symmetric form on `{vector}`, and {vector.group} has {len(forms)}"
        )
        raise Fault(
            Code.NOT_ORTHOGONAL, message, "`inner` gives every invariant pairing; `inv` gives a dual frame"
        )
    return Orthonormalise(Form(forms[0]), is_complex).node(place, [x], x.rep)


@dataclass(frozen=True)
class Orthonormalise(LayerOp):
    """Each result has the square ±1. If the vectors are complex, i times an earlier one is taken out too."""

    form: Form
    is_complex: bool

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        """The earlier vectors are taken out twice, which leaves the results orthogonal to rounding."""
        [(kind, x)] = xs[0].items()
        whole, x = x.shape, with_sites(b, x, shape_of(1, sites_and_vector(node.rep)[0]).sites)
        x = b.times(x, b.pointwise(b.pointwise(_dots(b, x, x), "guarded_power", 0.5), "power", -1.0))
        is_euclidean = self.form.matrix is None
        results: list[Block] = []
        frame, duals = list[Block](), list[Block]()
        for k in range(x.shape.copies):
            v = b.take(x, range(k, k + 1))
            for _ in range(2 * bool(k)):
                v = b.combine((1.0, v), (-1.0, _combined(b, b.join(frame), _dots(b, b.join(duals), v))))
            square = _dots(b, v, self.form.applied(b, v))
            size = square if is_euclidean else b.pointwise(square, "abs")
            # What is left must stand out from the rounding, which a frame of long vectors magnifies.
            noise = b.pointwise(_dots(b, v, v), "guarded_power", 0.5)
            if k and not is_euclidean:
                noise = b.times(
                    noise, b.reduce(_dots(b, b.join(frame), b.join(frame)), (), "sum", copies=True)
                )
            e = b.times(v, b.pointwise(b.times(size, _stands_out(b, size, noise)), "power", -0.5))
            b.powers[e] = 1 / x.shape.fibre
            results.append(e)
            turned = [mapped_fibre(b, e, _times_i(e.shape.fibre)[None])] if self.is_complex else []
            for one in e, *turned:
                frame.append(one)
                dual = self.form.applied(b, one)
                duals.append(dual if is_euclidean else b.times(dual, b.pointwise(square, "sign")))
        return {kind: with_sites(b, b.join(results), whole.sites)}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        size = sites_and_vector(node.rep)[1].size
        form, frame, results = self.form.dense(size), list[Vector](), []

        def dot(u: Vector, v: Vector) -> Vector:
            return ((u @ form) * v).sum(-1, keepdims=True)

        for _, x in ref.copies(xs[0], node.inputs[0].rep):
            v = x.reshape(-1, size)
            v = v - sum(e * dot(e, v) / dot(e, e) for e in frame)
            results.append(v / ref.function("abs", dot(v, v)) ** 0.5)
            frame += [results[-1], results[-1] @ _times_i(size).T] if self.is_complex else results[-1:]
        return ref.from_copies(results, node.rep)


def _times_i(size: int) -> Vector:
    return np.kron(np.eye(size // 2), TIMES_I)


def _dots(b: Builder, x: Block, y: Block) -> Block:
    """The sum of products over each fibre. y has x's copies, or one."""
    labels = labels_of(x.shape)
    own = labels if y.shape.copies == x.shape.copies else replace(labels, copies=())
    return b.couple([(x, labels), (y, own)], replace(labels, fibre=()), {})


def _stands_out(b: Builder, size: Block, noise: Block) -> Block:
    """1 if adding size/noise to `_ROUNDINGS` changes that number, and else 0."""
    ratio = b.pointwise(b.times(size, b.pointwise(noise, "guarded_power", -1.0)), "stop_gradient")
    start = b.constant(_ROUNDINGS, size.shape)
    total = b.pointwise(b.combine((1.0, start), (1.0, ratio)), "stored")
    return b.pointwise(b.combine((1.0, total), (-1.0, start)), "step")


def _combined(b: Builder, x: Block, s: Block) -> Block:
    labels = labels_of(x.shape)
    coefficients = Labels(("result", "copy"), labels_of(s.shape).sites)
    sizes = {"result": s.shape.copies // x.shape.copies}
    return b.couple([(x, labels), (s, coefficients)], replace(labels, copies=("result",)), sizes)


@layer("combine")
def combine(place: Place, x: Node, s: Node) -> Node:
    """From c copies and m·c `Scalar`s to m copies: result j is the sum of `s[j*c + i] * x[i]`."""
    summand, c = _one_summand(x, "combine"), x.rep.copies
    wanted = Rep.of(x.rep.group, [(c * max(s.rep.copies // c, 1), Summand(summand.sites))])
    if len(s.rep.kinds) != 1 or any(kind not in wanted.kinds and not kind.is_scalar for kind in s.rep.kinds):
        message = f"the coefficients of `combine` are `Scalar`s, on x's sites or on none, not `{s.rep}`"
        raise Fault(Code.REP_MISMATCH, message, f"make them with `linear({wanted})`")
    if s.rep.copies % c:
        message = f"each sum of `{x.rep}` takes {c} coefficients, but there are {s.rep.copies} in all"
        raise Fault(Code.COPIES, message, f"give a multiple of {c}, as with `linear({wanted})`")
    return Combine().node(place, [x, s], Rep.of(x.rep.group, [(s.rep.copies // c, summand)]))


@dataclass(frozen=True)
class Combine(LayerOp):
    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        [(kind, x)], [s] = xs[0].items(), xs[1].values()
        y = _combined(b, x, s)
        b.powers[y] = min(b.powers[y] * x.shape.copies, max(b.powers[y], 1e4))
        return {kind: y}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        x, s = ([copy for _, copy in ref.copies(z, own.rep)] for z, own in zip(xs, node.inputs, strict=True))
        sums = [sum(s[j + i] * x[i] for i in range(len(x))) for j in range(0, len(s), len(x))]
        return ref.from_copies(sums, node.rep)
