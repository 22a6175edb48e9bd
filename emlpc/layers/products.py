"""`product`, `inner` and `outer`: the layers that multiply two values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product as pairs_of
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value, labels_of
from emlpc.expansion.fibres import with_sites
from emlpc.expansion.matrices import mapped_fibre
from emlpc.expansion.outer import in_outer_order
from emlpc.expansion.ports import shape_of
from emlpc.expansion.scales import basis_gain
from emlpc.ir.bases import MapBasis
from emlpc.ir.blocks import Block, Labels, Term, Weight
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.op import AS_RELEASED, LayerOp, layer
from emlpc.layers.pairing import Pairing, coupling_paths, pairings, require_pairs
from emlpc.layers.reference import Reference, Vector, dimensions
from emlpc.solve.irreps.couplings import Part, joined, split_couplings


@layer("product")
def product(place: Place, x: Node, y: Node, R: Rep, by: Node | None = None) -> Node:
    """Site by site and copy by copy, every equivariant bilinear map of x and y, mixed into R."""
    checks.require_target(R, x.rep)
    require_pairs(x.rep, y.rep, R, "product")
    return Product().node(place, checks.with_labels([x, y], by), R)


@dataclass(frozen=True)
class Product(LayerOp):
    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        result = {}
        for (kind, copies), found in zip(node.rep.kinds.items(), _paths(b.graph.kinds, node), strict=True):
            terms = []
            for first, second, tensor, split in found:
                left, right = xs[0][first], xs[1][second]
                one_to_one = left.shape.copies == right.shape.copies
                parts: list[tuple[Block, MapBasis]]
                if split:
                    parts = [(_coupled_parts(b, left, right, part), (part.onto,)) for part in split]
                else:
                    whole = coupled(b, left, right, tensor, one_to_one=one_to_one)
                    parts = [(with_sites(b, whole, shape_of(1, kind).sites), ())]
                pairs, runs = max(left.shape.copies, right.shape.copies), []
                for z, basis in parts:
                    count = z.shape.copies // pairs * prod(factor.dimension for factor in basis)
                    runs.append((count, z.shape.copies * b.powers[z] * basis_gain(basis)))
                labels = [*xs[2].values()] if len(xs) > 2 else []
                weight = Weight((pairs * prod(x.shape.copies for x in labels), len(tensor), copies), 1.0)
                slots = b.slots(b.name(first, ",", second, "->", kind), weight, runs, b.name(kind))
                for (z, basis), slot in zip(parts, slots, strict=True):
                    terms.append((b.by_label(z, *labels) if labels else z, Term(slot, basis)))
            result[kind] = b.sum(terms, shape_of(copies, kind), power=1.0)
        return result

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        x, y = (ref.blocks(value, source.rep) for value, source in zip(xs[:2], node.inputs, strict=False))
        onehot = xs[2] if len(xs) > 2 else ref.xp.ones(1)
        parts = []
        for (kind, copies), found in zip(node.rep.kinds.items(), _paths(ref.graph.kinds, node), strict=True):
            z = ref.xp.zeros((copies, *dimensions(kind)))
            for a, b, tensor, _ in found:
                count = max(len(x[a]), len(y[b]))
                w = ref.named_weight(node, (len(onehot) * count, len(tensor), copies), a, ",", b, "->", kind)
                w = ref.xp.tensordot(onehot, w.reshape(len(onehot), count, *w.shape[1:]), 1)
                for i in range(count):
                    left, right = x[a][i % len(x[a])], y[b][i % len(y[b])]
                    z = z + ref.xp.einsum("ko,kcab,...a,...b->o...c", w[i], tensor, left, right).reshape(
                        z.shape
                    )
            parts.append((kind, z))
        return ref.from_blocks(parts, node.rep)


class _Paths(NamedTuple):
    """Two kinds and their Clebsch–Gordan tensor. With `split`, it is computed on their irreducibles."""

    left: Summand
    right: Summand
    tensor: Array
    split: tuple[Part, ...]


def _paths(spelt: Mapping[Summand, Summand], node: Node) -> Iterator[list[_Paths]]:
    """For each kind of the result, the pairs of kinds that couple to it."""
    kinds = [list(value.rep.kinds) for value in (*node.inputs[:2], node)]
    lefts, rights, targets = (tuple(spelt[kind] for kind in side) for side in kinds)
    for target, paths in zip(targets, coupling_paths(lefts, rights, targets), strict=True):
        found = []
        for i, j, tensor, given in paths:
            fibres = lefts[i].fibre, rights[j].fibre, target.fibre
            split = () if given.sites or AS_RELEASED.get() else split_couplings(tensor, *fibres)
            found.append(_Paths(kinds[0][i], kinds[1][j], joined(split) if split else tensor, split))
        yield found


def _coupled_parts(b: Builder, x: Block, y: Block, part: Part) -> Block:
    """The couplings of every two copies of the part's irreducibles within each pair of copies."""
    operands, sizes = [], {"copy": max(x.shape.copies, y.shape.copies)}
    for value, rows, side in (x, part.left, "left"), (y, part.right, "right"):
        copies = ("copy",) * (value.shape.copies > 1) + (f"{side} copy",)
        operands.append((mapped_fibre(b, value, rows), Labels(copies, labels_of(value.shape).sites, (side,))))
        sizes[f"{side} copy"] = len(rows)
    sites = max((labels.sites for _, labels in operands), key=len)
    result = Labels(("copy", "left copy", "right copy", "path"), sites, ("out",))
    return b.couple(operands, result, sizes, tensor=part.tensor)


def coupled(b: Builder, x: Block, y: Block, tensor: Array, *, one_to_one: bool) -> Block:
    """Site by site, z[path] = tensor[path] · (x ⊗ y), for equally numbered copies or for every pair."""
    copies = ("copy",) if one_to_one else ("i", "j")
    left = labels_of(x.shape, copies[0], fibre="left")
    right = labels_of(y.shape, copies[-1], fibre="right")
    result = Labels((*copies, "path"), left.sites or right.sites, ("out",))
    return b.couple([(x, left), (y, right)], result, {}, tensor=tensor)


@layer("inner")
def inner(place: Place, x: Node, y: Node | None = None) -> Node:
    """Every invariant pairing of a fibre of x with one of y: a scalar for each site."""
    parts = pairings(x.rep, y.rep if y else None)
    rep = Rep.of(x.rep.group, ((part.copies, part.sites) for part in parts))
    if not rep.terms:
        raise Fault(
            Code.NOT_EQUIVARIANT,
            f"{rep.group} has no invariant pairing of `{x.rep}` with " + (f"`{y.rep}`" if y else "itself"),
            hint=f"pair it with a value of `{x.rep.dual}`, as in `inner(x, y)`",
        )
    return Inner().node(place, [x, y] if y else [x], rep)


@dataclass(frozen=True)
class Inner(LayerOp):
    """The pairings of two inputs, or of one with itself."""

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        parts = []
        for pairing in _pairings(node):
            left, right = xs[0][pairing.left], xs[-1][pairing.right]
            paired = coupled(b, left, right, pairing.forms[:, None], one_to_one=False)
            if pairing.above is not None:
                forms = len(pairing.forms)
                paired = b.take(paired, np.add.outer(pairing.pairs() * forms, np.arange(forms)).ravel())
            parts.append((pairing.sites, paired))
        return b.collect(parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        x, y = ref.blocks(xs[0], node.inputs[0].rep), ref.blocks(xs[-1], node.inputs[-1].rep)
        parts = [
            (p.sites, ref.xp.sum((x[p.left][i] @ form) * y[p.right][j], -1))
            for p in _pairings(node)
            for i, j in np.ndindex(p.counts)
            if p.above is None or j >= i + p.above
            for form in p.forms
        ]
        return ref.from_blocks(parts, node.rep)


def _pairings(node: Node) -> Iterator[Pairing]:
    first, *second = node.inputs
    return pairings(first.rep, second[0].rep if second else None)


@layer("outer")
def outer(place: Place, x: Node, y: Node) -> Node:
    """The tensor product of two values. It has no weights."""
    return Outer().node(place, [x, y], x.rep * y.rep)


@dataclass(frozen=True)
class Outer(LayerOp):
    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        left, right = (source.rep for source in node.inputs)
        Limit.TUPLES.check(left.copies * right.copies, "`outer`")
        parts = {}
        for (first, x), (second, y) in pairs_of(xs[0].items(), xs[1].items()):
            i, j = labels_of(x.shape, "i", "row", "left"), labels_of(y.shape, "j", "column", "right")
            result = Labels(("i", "j"), i.sites + j.sites, ("left", "right"))
            parts[first, second] = b.couple([(x, i), (y, j)], result, {})
        return in_outer_order(b, left, right, parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return ref.xp.outer(xs[0], xs[1]).reshape(-1)
