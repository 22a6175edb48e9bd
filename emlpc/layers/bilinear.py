"""`bilinear`, the EMLP paper's product: some of a value's summands act as matrices on the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.expansion.builder import Builder, Value
from emlpc.ir.blocks import Block, Labels, Term, Weight
from emlpc.ir.typed import Node, Place
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector, dimensions

_SCALE = 0.1  # the paper's factor on the result
_INITIAL_RMS = 0.04  # at 0.2, the products of a few layers extrapolate wildly from small data sets
_COUPLING_COST = 10  # of a multiply-add between two values, over one in a matrix product
_NOMINAL_SITES = 16  # so that the graph keeps its form as n changes


@layer("bilinear")
def bilinear(place: Place, x: Node) -> Node:
    """The EMLP bilinear layer, on whole summands, to `typeof(x)`."""
    return Bilinear().node(place, [x], x.rep)


@dataclass(frozen=True, eq=False)
class Partnership:
    """One term of `bilinear`: the first `count` copies of `partner` act as matrices from source to target.

    The partner is target ⊗ source*, with its legs in another order: its leg k is leg `order[k]` of that.
    Under O(3), say, `V**2` is the partner from `V` to `V`, and `V` the partner from `Scalar` to `V`.
    """

    source: Summand
    target: Summand
    partner: Summand
    order: tuple[int, ...]
    count: int


@dataclass(frozen=True)
class Bilinear(LayerOp):
    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        [x] = xs
        terms: dict[Summand, list[tuple[Block, Term]]] = {kind: [] for kind in node.rep.kinds}
        for partnership in partnerships(node.rep):
            terms[partnership.target].append(_term(b, x, partnership))
        return {kind: b.sum(terms[kind], x[kind].shape, power=_INITIAL_RMS**2) for kind in terms}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        x = ref.blocks(xs[0], node.rep)
        y = {kind: ref.xp.zeros((len(block), kind.size)) for kind, block in x.items()}
        for p in partnerships(node.rep):
            partners = x[p.partner][: p.count].reshape(p.count, *(leg.size for leg in p.partner.legs))
            partners = partners.transpose(0, *(1 + np.argsort(p.order)).tolist())
            maps = partners.reshape(p.count, p.target.size, -1) / prod(dimensions(p.source)[:-1])
            source = x[p.source].reshape(-1, p.source.size)
            w = ref.named_weight(node, (len(source), p.count, len(y[p.target])), p.source, "->", p.target)
            y[p.target] = y[p.target] + _SCALE * ref.xp.einsum("iko,kba,ia->ob", w, maps, source)
        return ref.from_blocks(list(y.items()), node.rep)


def partnerships(x: Rep) -> Iterator[Partnership]:
    by_size: dict[int, list[Summand]] = {}
    for kind in x.kinds:
        by_size.setdefault(kind.size, []).append(kind)
    for target, source in product(x.kinds, repeat=2):
        for partner in by_size.get(target.size * source.size, ()):
            order = _match(partner.legs, target.legs + source.dual.legs)
            if order is not None and not partner.is_scalar:
                yield Partnership(source, target, partner, order, min(x.kinds[partner], partner.size))
                break


def _match(legs: tuple[Leg, ...], wanted: tuple[Leg, ...]) -> tuple[int, ...] | None:
    """Where each leg stands in `wanted`. Legs of size 1 may be left over if they cancel (`Det*Det`)."""
    free = dict(enumerate(wanted))
    order = []
    for leg in legs:
        found = next((k for k, other in free.items() if other == leg), None)
        if found is None:
            return None
        order.append(found)
        del free[found]
    return tuple(order) if Summand.of(free.values()).is_scalar else None


def _term(b: Builder, x: Value, p: Partnership) -> tuple[Block, Term]:
    """y[o] = Σ w[i, k, o] · P[k] · x[i], for the partners P[k] and the source's copies x[i]."""
    source, copies = x[p.source], x[p.target].shape.copies
    partners = b.take(x[p.partner], range(p.count))

    # As a matrix, a partner has a row axis for each leg of the target, and a column axis for the source's.
    legs = p.target.legs + p.source.legs
    names = [f"axis{k}" for k in range(len(legs))]
    sizes = {"partner": p.count, "out": copies}
    sizes |= {name: leg.size for name, leg in zip(names, legs, strict=True)}
    rows, columns = names[: len(p.target.legs)], names[len(p.target.legs) :]
    matrix = partners, _labels(p.partner, [names[k] for k in p.order], "partner")
    scale = _SCALE / prod(source.shape.sites)

    fan_in = source.shape.copies * p.count * source.shape.fibre * b.powers[source] * b.powers[partners]
    weight = Weight((source.shape.copies, p.count, copies), _INITIAL_RMS / _SCALE)
    [slot] = b.slots(b.name(p.source, "->", p.target), weight, [(p.count, fan_in)], b.name(p.target))

    if _mixes_first(p, source.shape.copies, copies):
        mixed = b.sum([(source, Term(slot))], replace(source.shape, copies=p.count * copies))
        operands = [(mixed, _labels(p.source, columns, "partner", "out")), matrix]
        return b.couple(operands, _labels(p.target, rows, "out"), sizes, scale), Term(1.0)
    operands = [(source, _labels(p.source, columns, "in")), matrix]
    return b.couple(operands, _labels(p.target, rows, "in", "partner"), sizes, scale), Term(slot)


def _mixes_first(p: Partnership, inputs: int, outputs: int) -> bool:
    """Whether it is cheaper to apply the weights before the product than after it."""
    source, target = (kind.fibre.size * _NOMINAL_SITES ** len(kind.sites) for kind in (p.source, p.target))
    before = outputs * source * (inputs + _COUPLING_COST * target)
    after = inputs * target * (outputs + _COUPLING_COST * source)
    return before <= after


def _labels(kind: Summand, legs: list[str], *copies: str) -> Labels:
    return Labels(copies, tuple(legs[: len(kind.sites)]), tuple(legs[len(kind.sites) :]))
