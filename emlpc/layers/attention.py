"""`attention`, over a set's elements, along edges, or over a group's own sites.

Once the form is applied to the keys, a head's part of q, k or v is a plain vector of numbers, and all the
summands go through one product. With 4 heads, `32*Scalar + 8*V` of size 4 gives each head 8 + 2·4 numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.heads import from_heads, to_heads
from emlpc.ir import blocks, sets
from emlpc.ir.blocks import Block, Labels
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import checks, joining
from emlpc.layers.forms import Form, form_of
from emlpc.layers.op import LayerOp, layer, spread
from emlpc.layers.over import OverSet, OverSites, resolved
from emlpc.layers.pooling import softmax_of
from emlpc.layers.reference import Reference, Vector

_ENDS: tuple[sets.End, ...] = "target", "source", "source"  # where an edge reads q, k and v


@layer("attention")
def attention(
    place: Place, q: Node, k: Node, v: Node, S: Rep | Elements, heads: int = 1, bias: Node | None = None
) -> Node:
    """For each element or site, the softmax-weighted sum of v: over all of S, or over a target's sources."""
    given = [q, k, v, bias] if bias else [q, k, v]
    joining.refuse_points(given, "`attention`")
    forms = _forms(q.rep, k.rep)
    _require_heads(heads, q.rep, "q")
    _require_heads(heads, v.rep, "v")

    if isinstance(S, Rep):
        *_, (_, sites) = (resolved(place, x, S, "attention") for x in (q, k, v))
        _require_bias(bias, heads * (S * S), "pair of sites")
        return Attention(sites, heads, forms).node(place, given, v.rep)

    if bias and not isinstance(S.definition, sets.Edges):
        S = _pairs_of(S, bias)
    _require_bias(bias, heads * Rep.scalar(v.rep.group), "edge")
    op = Attention(OverSet(S), heads, forms)
    if not isinstance(S.definition, sets.Edges):
        return op.node(place, [resolved(place, x, S, "attention")[0] for x in given], v.rep)
    for x, name, end in zip((q, k, v), "qkv", _ENDS, strict=True):
        if x.per != S:
            joining.require_per(x, S.at(end), f"as {name}, `attention` along `{S}` takes")
    if bias:
        joining.require_per(bias, S, f"as `bias`, `attention` along `{S}` takes")
    return Node(op, tuple(spread(place, x, S) for x in given), v.rep, place, S.parent)


def _forms(q: Rep, k: Rep) -> tuple[Form, ...]:
    """One for each of q's kinds."""
    if k == q.dual:
        return (Form(),) * len(q.kinds)
    checks.require_equal(k, q, "`attention` needs k to be the dual of q, or", f"map it with `linear({q})`")
    hint = f"give k the dual rep, which always pairs with q: `linear({q.dual})`"
    return tuple(form_of(kind.fibre, "attention", hint) for kind in q.kinds)


def _require_heads(heads: int, rep: Rep, name: str) -> None:
    if heads < 1:
        raise Fault(Code.BAD_VALUE, f"`attention` needs at least one head, not {heads}", "try `heads=1`")
    if not rep.terms:
        raise Fault(Code.COPIES, f"`attention` needs at least one copy in {name}")
    for kind, copies in rep.kinds.items():
        if copies % heads:
            message = f"{heads} heads cannot share the {copies} of `{kind}` in {name} evenly"
            rounded = Rep.of(rep.group, [(count + -count % heads, one) for one, count in rep.kinds.items()])
            fewer = gcd(heads, *rep.kinds.values())
            hint = f"a head takes whole copies: map {name} with `linear({rounded})`, or write `heads={fewer}`"
            raise Fault(Code.COPIES, message, hint)


def _require_bias(bias: Node | None, wanted: Rep, each: str) -> None:
    if bias:
        what = f"`bias` has a number for each head and {each}, so it must be"
        checks.require_equal(bias.rep, wanted, what, f"map it with `linear({wanted})`")


def _pairs_of(elements: Elements, bias: Node) -> Elements:
    """A bias needs edges to lie on. For a plain set, those are all its pairs."""
    if not isinstance(elements.definition, sets.Plain):
        message = f"`bias` has a value for each edge, and the lattice `{elements}` has none"
        raise Fault(Code.SETS, message, "leave it out, and give q and k a `convolve` of their surroundings")
    if bias.per and bias.per.definition == sets.Pairs(elements.definition.name, loops=True):
        return bias.per
    hint = f"declare `set Pair = pairs({elements}, loops=true)`, and compute the bias per `Pair`"
    raise Fault(Code.SETS, f"`bias` has a value for each edge, and `{elements}` is not a set of edges", hint)


@dataclass(frozen=True)
class Attention(LayerOp):
    """Attention of q, k, v and perhaps a bias.

    Along edges, each of them is per the edges or per its own end.
    """

    over: OverSet | OverSites
    heads: int
    forms: tuple[Form, ...]

    @property
    def reads_whole_sets(self) -> bool:
        return isinstance(self.over, OverSet)

    @property
    def _edges(self) -> Elements | None:
        if isinstance(self.over, OverSet) and isinstance(self.over.elements.definition, sets.Edges):
            return self.over.elements
        return None

    def _axes(self, kind: Summand) -> tuple[int, ...]:
        """The site axes that attend to each other, in the order of S's factors."""
        if isinstance(self.over, OverSet):
            return ()
        free = list(self.over.axes(kind))
        chosen = []
        for wanted in self.over.sites.legs:
            chosen.append(next(axis for axis in free if kind.sites[axis] == wanted))
            free.remove(chosen[-1])
        return tuple(chosen)

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        queries, keys, values = ([(x, self._axes(kind)) for kind, x in value.items()] for value in xs[:3])
        keys = [(form.applied(b, x), axes) for form, (x, axes) in zip(self.forms, keys, strict=True)]
        q, k, v = (to_heads(b, parts, self.heads) for parts in (queries, keys, values))
        q = b.combine((q.shape.copies**-0.5, q))
        bias = [x for value in xs[3:] for x in value.values()]

        if isinstance(self.over, OverSites):
            y = self._by_scores(b, self.over.sites * self.over.sites, q, k, v, bias)
        elif edges := self._edges:
            ends = zip((q, k, v), node.inputs, _ENDS, strict=False)
            q, k, v = (x if source.per == edges else b.gather(x, edges, end) for x, source, end in ends)
            y = b.pool(self._by_scores(b, SCALAR, q, k, v, bias), edges, "sum")
        else:
            y = b.block(blocks.Attend(b.graph.set_names[self.over.elements]), [q, k, v], v.shape)
        return dict(zip(xs[2], from_heads(b, y, values), strict=True))

    def _by_scores(self, b: Builder, kind: Summand, q: Block, k: Block, v: Block, bias: list[Block]) -> Block:
        """The scores are a block of that kind, with a copy for each head. Any sites of v are summed over."""
        count = len(q.shape.sites) - 1
        here, there = (tuple(f"{name}{axis}" for axis in range(count)) for name in ("here", "there"))
        at_query, at_key = (Labels(("feature",), ("head", *sites)) for sites in (here, there))
        at_pair = Labels(("head",), here + there)
        scores = b.couple([(q, at_query), (k, at_key)], at_pair, {})
        scores = b.combine(*((1.0, term) for term in (scores, *bias)))
        weights = softmax_of(b, self.over, kind, scores)
        return b.couple([(weights, at_pair), (v, at_key)], at_query, {})

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        """The reference lists the (target, source) pairs, whatever it is over."""
        q, k, v = (self._rows(x, source.rep) for x, source in zip(xs[:3], node.inputs, strict=False))
        if edges := self._edges:
            members = ref.members(edges)
            targets, count = ref.parents(edges)
            ends = zip(node.inputs, _ENDS, strict=False)
            at = [np.arange(members.count) if x.per == edges else getattr(members, end) for x, end in ends]
        else:
            count = len(q[0])
            targets, sources = np.indices((count, count)).reshape(2, count * count)
            at = [targets, sources, sources]

        scores = ref.xp.zeros((len(targets), self.heads))
        for query, key, form in zip(q, k, self.forms, strict=True):
            matrix = form.dense(query.shape[-1])
            scores = scores + ref.xp.einsum("ehca,ab,ehcb->eh", query[at[0]], matrix, key[at[1]])
        scores = scores / np.sqrt(sum(prod(query.shape[2:]) for query in q))
        if len(xs) > 3:
            [bias] = ref.blocks(xs[3], node.inputs[3].rep).values()
            scores = scores + (bias[..., 0] if edges else bias.reshape(self.heads, -1).T)

        sums: list[list[Vector]] = [[] for _ in v]
        for target in range(count):
            own = np.flatnonzero(targets == target)
            weights = ref.xp.exp(scores[own] - scores[own].real.max(0, initial=-np.inf))
            for rows, value in zip(sums, v, strict=True):
                rows.append(ref.xp.einsum("eh,ehca->hca", weights / weights.sum(0), value[at[2][own]]))
        results = [ref.rows(rows, value.shape[1:]) for rows, value in zip(sums, v, strict=True)]
        return self._from_rows(ref, results, node.rep)

    def _positions(self, rep: Rep) -> list[Vector]:
        """For each kind, where its numbers are written: (attending sites, heads, fibres of a head, fibre)."""
        found = []
        for kind, positions in rep.kind_positions().items():
            axes = [1 + axis for axis in self._axes(kind)]
            sites = prod(positions.shape[axis] for axis in axes)
            moved = np.moveaxis(positions, axes, range(len(axes)))
            found.append(moved.reshape(sites, self.heads, -1, kind.fibre.size))
        return found

    def _rows(self, x: Vector, rep: Rep) -> list[Vector]:
        """For each kind, an array (elements or sites, heads, fibres of a head, fibre)."""
        return [x[:, places[0]] if self.reads_whole_sets else x[places] for places in self._positions(rep)]

    def _from_rows(self, ref: Reference, parts: Sequence[Vector], rep: Rep) -> Vector:
        positions = self._positions(rep)
        leading = parts[0].shape[:1] if self.reads_whole_sets else ()
        flat = [part.reshape(*leading, places.size) for part, places in zip(parts, positions, strict=True)]
        return ref.xp.concatenate(flat, -1)[..., np.argsort(np.concatenate(positions, axis=None))]
