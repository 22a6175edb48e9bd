"""`linear` and `param`: a learned sum over a basis of the equivariant maps, for each pair of kinds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite, prod

import numpy as np

from emlpc import solve
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value, all_axes
from emlpc.expansion.ports import shape_of
from emlpc.expansion.scales import basis_gain
from emlpc.ir.bases import MapBasis, Orbits
from emlpc.ir.blocks import Block, Shape, Term, Weight
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector, dense_maps

Terms = list[tuple[Block, Term]]


@layer("linear")
def linear(
    place: Place,
    x: Node,
    R: Rep,
    bias: bool = True,
    support: int | None = None,
    relax: float = 0.0,
    by: Node | None = None,
) -> Node:
    """Every equivariant affine map to R, with one weight for each basis element."""
    checks.require_target(R, x.rep)
    if support is not None:
        checks.require_window(support, x.rep, R)
    if not (isfinite(relax) and relax >= 0):
        raise Fault(Code.BAD_VALUE, f"`relax` must be 0 or more, not {relax}", "try `relax=0.01`")
    if relax and support is not None:
        message = "`relax` adds a map between all cells, which `support` forbids"
        raise Fault(Code.SUPPORT, message, "add a second `linear` with `relax` alone")
    return Linear(bias, support, float(relax)).node(place, checks.with_labels([x], by), R)


@dataclass(frozen=True)
class Linear(LayerOp):
    """A bias is a map from the constant 1. `relax` adds an unconstrained map beside each equivariant one.

    With labels as a second input, it maps onehot ⊗ x, and the bias is a map from the one-hot vector.
    """

    bias: bool
    support: int | None
    relax: float

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        spelt = b.graph.kinds
        solve.check_maps([spelt[kind] for kind in xs[0]], [spelt[kind] for kind in node.rep.kinds])
        x, one = xs[0], b.one
        if len(xs) > 1:
            [one] = xs[1].values()
            x = {kind: b.by_label(block, one) for kind, block in x.items()}
        return {kind: self._block(b, x, one, kind, copies) for kind, copies in node.rep.kinds.items()}

    def _block(self, b: Builder, x: Value, one: Block, target: Summand, copies: int) -> Block:
        shape = shape_of(copies, target)
        terms: Terms = []
        for source, block in x.items():
            bases = _maps(b, source, target, self.support)
            terms += _learned(b, b.name(source, "->", target), block, bases, copies, 1.0, b.name(target))
            if self.relax:
                name, pool = b.name("relax/", source, "->", target), b.name("relax/", target)
                free = [_all_maps(block.shape, shape)]
                terms += _learned(b, name, block, free, copies, self.relax, pool, penalised=True)
        if self.bias:
            terms += _learned(b, b.name("bias/", target), one, _maps(b, SCALAR, target), copies, 0.0)
        if self.bias and self.relax:
            free = [_all_maps(one.shape, shape)]
            terms += _learned(b, b.name("relax/bias/", target), one, free, copies, 0.0, penalised=True)
        return b.sum(terms, shape, power=1.0)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        one = xs[1] if len(xs) > 1 else ref.xp.ones(1)
        x = {kind: ref.by_label(block, one) for kind, block in ref.blocks(xs[0], node.inputs[0].rep).items()}
        return ref.from_blocks(
            [(kind, self._result(ref, node, x, one, kind)) for kind in node.rep.kinds], node.rep
        )

    def _result(
        self, ref: Reference, node: Node, x: Mapping[Summand, Vector], one: Vector, target: Summand
    ) -> Vector:
        y = ref.xp.zeros((node.rep.kinds[target], target.size))
        terms: list[tuple[Summand, Vector, int | None, tuple[str | Summand, ...]]]
        terms = [(source, block, self.support, (source, "->", target)) for source, block in x.items()]
        if self.bias:
            terms.append((SCALAR, one, None, ("bias/", target)))
        for source, block, support, name in terms:
            basis = dense_maps(ref.graph.kinds[source], ref.graph.kinds[target], support)
            y = y + _weighted(ref, node, block, basis, target, name)
            if self.relax:
                units = np.eye(target.size * source.size).reshape(-1, target.size, source.size)
                y = y + _weighted(ref, node, block, units, target, ("relax/", *name))
        return y


@layer("param")
def param(place: Place, R: Rep) -> Node:
    """A learned invariant vector of R."""
    checks.require_real(R)
    return Param().node(place, [], R)


@dataclass(frozen=True)
class Param(LayerOp):
    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        result = {}
        for kind, copies in node.rep.kinds.items():
            terms = _learned(b, b.name(kind), b.one, _maps(b, SCALAR, kind), copies, 1.0, b.name(kind))
            result[kind] = b.sum(terms, shape_of(copies, kind), power=1.0)
        return result

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        parts = []
        for kind in node.rep.kinds:
            basis = dense_maps(SCALAR, ref.graph.kinds[kind])
            parts.append((kind, _weighted(ref, node, ref.xp.ones((1, 1)), basis, kind, [kind])))
        return ref.from_blocks(parts, node.rep)


def _weighted(
    ref: Reference, node: Node, x: Vector, basis: Vector, target: Summand, name: Sequence[str | Summand]
) -> Vector:
    """y[o] = Σ w[i, k, o] · basis[k] · x[i], over the copies i and the basis elements k."""
    copies = node.rep.kinds[target]
    if not len(basis):
        return ref.xp.zeros((copies, target.size))
    w = ref.named_weight(node, (len(x), len(basis), copies), *name)
    return ref.xp.einsum("iko,kba,ia->ob", w, basis, x.reshape(len(x), -1), optimize=True)


def _maps(b: Builder, source: Summand, target: Summand, support: int | None = None) -> list[MapBasis]:
    return list(solve.maps(b.graph.kinds[source], b.graph.kinds[target], support))


def _all_maps(source: Shape, target: Shape) -> MapBasis:
    """The basis of unconstrained maps, in which each entry is an element of its own."""
    Limit.DENSE_BYTES.check(8 * source.size * target.size, "the unconstrained map of `relax`")
    size = target.size // target.copies, source.size // source.copies
    return (Orbits(*all_axes(source, target), np.arange(prod(size)).reshape(size), np.ones(size)),)


def _learned(
    b: Builder,
    name: str,
    x: Block,
    bases: list[MapBasis],
    copies: int,
    rms: float,
    pool: str = "",
    penalised: bool = False,
) -> Terms:
    """One weight for all the bases, scaled so that the terms of its `pool` together start at this `rms`."""
    if not bases:
        return []
    fan_in = x.shape.copies * b.powers[x]
    runs = [(prod(factor.dimension for factor in basis), fan_in * basis_gain(basis)) for basis in bases]
    weight = Weight((x.shape.copies, sum(count for count, _ in runs), copies), rms, penalised=penalised)
    slots = b.slots(name, weight, runs, pool)
    return [(x, Term(slot, basis)) for slot, basis in zip(slots, bases, strict=True)]
