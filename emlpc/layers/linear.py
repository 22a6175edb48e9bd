"""`linear` and `param`: a learned sum over a basis of the equivariant maps, for each pair of kinds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite, prod

import numpy as np

from emlpc import solve
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value, all_axes
from emlpc.expansion.ports import shape_of
from emlpc.expansion.scales import basis_gain
from emlpc.ir.bases import MapBasis, Orbits, Partitions
from emlpc.ir.blocks import Block, Shape, Term, Weight
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks, hints
from emlpc.layers.fixed import Constant, invariant_column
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
    local: bool = False,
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
    if local and (relax or support is not None):
        message = f"`{'relax' if relax else 'support'}` adds maps between sites, which `local` forbids"
        raise Fault(Code.SITES, message, "leave one of the two out")
    if local:
        _require_same_sites(x.rep, R)
    return Linear(bias, support, float(relax), local).node(place, checks.with_labels([x], by), R)


def _is_at(source: Summand, target: Summand) -> bool:
    """Whether a local map leads from one to the other. A value without sites is at every site."""
    return source.sites in ((), target.sites)


def _require_same_sites(x: Rep, result: Rep) -> None:
    unread = [kind for kind in x.kinds if not any(_is_at(kind, target) for target in result.kinds)]
    unreached = [kind for kind in result.kinds if not any(_is_at(source, kind) for source in x.kinds)]
    if x.terms and result.terms and (unread or unreached):
        source, target = [*unread, *x.kinds][0], [*unreached, *result.kinds][0]
        message = f"a `local` layer keeps each site to itself, but `{source}` and `{target}` differ in sites"
        kept = Rep.of(x.group, [(result.kinds[target], Summand(source.sites) * target.fibre)])
        hint = f"ask for a result on x's sites, such as `{kept}`, or leave `local` out to pool or mix them"
        raise Fault(Code.SITES, message, hint)


@dataclass(frozen=True)
class Linear(LayerOp):
    """A bias is a map from the constant 1. `relax` adds an unconstrained map beside each equivariant one.

    With labels as a second input, it maps onehot ⊗ x, and the bias is a map from the one-hot vector.
    A `local` layer has only the maps between fibres, and applies them at every site.
    """

    bias: bool
    support: int | None
    relax: float
    local: bool = False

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
            bases = self._bases(b, source, target, self.support)
            terms += _learned(b, b.name(source, "->", target), block, bases, copies, 1.0, b.name(target))
            if self.relax:
                name, pool = b.name("relax/", source, "->", target), b.name("relax/", target)
                free = [_all_maps(block.shape, shape)]
                terms += _learned(b, name, block, free, copies, self.relax, pool, penalised=True)
        if self.bias:
            terms += _learned(b, b.name("bias/", target), one, self._bases(b, SCALAR, target), copies, 0.0)
        if self.bias and self.relax:
            free = [_all_maps(one.shape, shape)]
            terms += _learned(b, b.name("relax/bias/", target), one, free, copies, 0.0, penalised=True)
        return b.sum(terms, shape, power=1.0)

    def _bases(
        self, b: Builder, source: Summand, target: Summand, support: int | None = None
    ) -> list[MapBasis]:
        if not self.local:
            return _maps(b, source, target, support)
        if not _is_at(source, target):
            return []
        new_sites = () if source.sites else target.sites
        repeats = [Partitions((), (k,), False, site.size, ((0,),)) for k, site in enumerate(new_sites)]
        of_fibres = solve.maps(b.graph.kinds[source].fibre, b.graph.kinds[target].fibre)
        return [(*repeats, *basis) for basis in of_fibres]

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
            spelt = ref.graph.kinds[source], ref.graph.kinds[target]
            basis = _dense_local_maps(*spelt) if self.local else dense_maps(*spelt, support)
            y = y + _weighted(ref, node, block, basis, target, name)
            if self.relax:
                units = np.eye(target.size * source.size).reshape(-1, target.size, source.size)
                y = y + _weighted(ref, node, block, units, target, ("relax/", *name))
        return y


def _dense_local_maps(source: Summand, target: Summand) -> Array:
    if not _is_at(source, target):
        return np.zeros((0, target.size, source.size))
    sites = Summand(target.sites).size
    between_sites = np.eye(sites) if source.sites else np.ones((sites, 1))
    return np.kron(between_sites[None], dense_maps(source.fibre, target.fibre))


@layer("param")
def param(place: Place, R: Rep, init: float | None = None) -> Node:
    """A learned invariant vector of R. With `init`, every coordinate starts at that number."""
    checks.require_real(R)
    if not init and R.terms and not checks.has_invariants(R):
        message = f"`param({R})` could only ever be 0, since {R.group} moves every other vector of `{R}`"
        hint = "give such a direction as an input, and learn its size, as in `x * param(Scalar)`"
        raise Fault(Code.NOT_EQUIVARIANT, message, hint)
    if init is None:
        return Param().node(place, [], R)
    hint = "leave `init` out, or write `init=0`"
    for kind in R.kinds:
        if kind.fibre.legs and all(leg.permutations is not None for leg in kind.fibre.legs):
            hint = hints.unsigned_hint(kind.fibre)
    return Param(Constant(invariant_column(R, init, f"{init:g} in every coordinate", hint))).node(
        place, [], R
    )


@dataclass(frozen=True)
class Param(LayerOp):
    """A learned invariant vector. With a `start`, the weights hold the change from it, and so begin at 0."""

    start: Constant | None = None

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        result = {}
        rms = 0.0 if self.start else 1.0
        for kind, copies in node.rep.kinds.items():
            terms = _learned(b, b.name(kind), b.one, _maps(b, SCALAR, kind), copies, rms, b.name(kind))
            result[kind] = b.sum(terms, shape_of(copies, kind), power=1.0)
        if not self.start:
            return result
        start = self.start.expand(b, node, xs)
        return {kind: b.combine((1.0, start[kind]), (1.0, change)) for kind, change in result.items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        parts = []
        for kind in node.rep.kinds:
            basis = dense_maps(SCALAR, ref.graph.kinds[kind])
            parts.append((kind, _weighted(ref, node, ref.xp.ones((1, 1)), basis, kind, [kind])))
        learned = ref.from_blocks(parts, node.rep)
        return self.start.meaning(ref, node, xs) + learned if self.start else learned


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
