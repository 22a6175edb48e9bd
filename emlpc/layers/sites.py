"""The layers that move data between a group's own sites: `differences`, `sum` and `mean`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from emlpc.algebra.groups.group import Group
from emlpc.algebra.reps.atom import Atom
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value, labels_of
from emlpc.ir.blocks import Reduction
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks, hints
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector


@layer("differences")
def differences(place: Place, x: Node) -> Node:
    """`x[i] - x[j]` for every pair of sites."""
    terms = []
    for copies, summand in x.rep.terms:
        if not summand.sites and _has_a_lone_site(x.rep.group):
            terms.append((copies, summand))
            continue
        if not summand.sites:
            hint = "give the points a permutation factor, as in `V[0] * V[1]` under `S(n) * O(3)`"
            raise Fault(Code.SITES, f"`differences` compares sites, and `{summand}` has none", hint)
        first = summand.atoms.index(summand.sites[0])
        terms.append((copies, Summand.of(summand.atoms[: first + 1] + summand.atoms[first:])))
    return Differences().node(place, [x], Rep.of(x.rep.group, terms))


def _has_a_lone_site(group: Group) -> bool:
    """Under S(1) the one site is a factor of size 1 that nothing moves, which a summand does not record."""
    bases = (Atom.base(group, k) for k, factor in enumerate(group.factors) if factor.size == 1)
    return any(base.is_trivial for base in bases)


@dataclass(frozen=True)
class Differences(LayerOp):
    """Along the first site axis, which the result has twice."""

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        parts = []
        for kind, x in xs[0].items():
            if not kind.sites:  # a lone site, minus itself
                parts.append((kind, b.combine((1.0, x), (-1.0, x))))
                continue
            rows = labels_of(x.shape)
            columns = replace(rows, sites=("other", *rows.sites[1:]))
            pairs = replace(rows, sites=(rows.sites[0], *columns.sites))
            sizes = dict.fromkeys(pairs.sites[:2], x.shape.sites[0])
            first = b.couple([(x, rows)], pairs, sizes)
            second = b.couple([(x, columns)], pairs, sizes)
            parts.append((Summand((kind.atoms[0], *kind.atoms)), b.combine((1.0, first), (-1.0, second))))
        return b.collect(parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        copies = ref.copies(xs[0], node.inputs[0].rep)
        return ref.from_copies(
            [x[:, None] - x[None] if kind.sites else x - x for kind, x in copies], node.rep
        )


@layer("sum")
def total(place: Place, x: Node, Sites: Rep) -> Node:
    """Adds over a factor of sites, which leaves the rep."""
    return pool_sites(place, x, Sites, "sum")


@layer("mean")
def mean(place: Place, x: Node, Sites: Rep) -> Node:
    """Averages over a factor of sites, which leaves the rep."""
    return pool_sites(place, x, Sites, "mean")


def pool_sites(place: Place, x: Node, over: Rep, how: Reduction) -> Node:
    checks.require_target(over, x.rep)
    if over.copies != 1 or not over.terms[0].summand.fibre.is_scalar:
        message = f"`{how}` pools over sites, and `{over}` is not a product of permutation reps"
        raise Fault(Code.SITES, message, "name one factor, such as `V[0]`; `linear` mixes copies and fibres")
    sites, terms = over.terms[0].summand, []
    for copies, summand in x.rep.terms:
        if pooled_axes(summand, sites) is None:
            hint = "pool the values that have these sites, and `concat` the others afterwards"
            raise Fault(
                Code.SITES, f"`{summand}` has no factor `{over}` to pool", hints.pooled_hint(x, over) or hint
            )
        terms.append((copies, _without(summand, sites)))
    return PoolSites(sites, how).node(place, [x], Rep.of(x.rep.group, terms))


@dataclass(frozen=True)
class PoolSites(LayerOp):
    sites: Summand
    how: Reduction

    @property
    def title(self) -> str:
        return self.how

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        pooled = {kind: b.reduce(x, self._axes(kind), self.how) for kind, x in xs[0].items()}
        cursor = Cursor(b, pooled)
        terms = node.inputs[0].rep.terms
        return b.collect((_without(s.kind, self.sites), cursor.next(copies, s)) for copies, s in terms)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        reduce = getattr(ref.xp, self.how)
        copies = ref.copies(xs[0], node.inputs[0].rep)
        return ref.from_copies([reduce(x, self._axes(kind)) for kind, x in copies], node.rep)

    def _axes(self, kind: Summand) -> tuple[int, ...]:
        return tuple(pooled_axes(kind, self.sites) or ())


def pooled_axes(summand: Summand, sites: Summand) -> list[int] | None:
    """Which site axes `sum(x, sites)` takes away: the last that match. None if some factor is missing."""
    axes: list[int] = []
    for wanted in reversed(sites.atoms):
        matching = [k for k, site in enumerate(summand.sites) if site == wanted and k not in axes]
        if not matching:
            return None
        axes.append(matching[-1])
    return sorted(axes)


def _without(summand: Summand, sites: Summand) -> Summand:
    """What is left of a summand after pooling."""
    places = [k for k, atom in enumerate(summand.atoms) if atom.is_permutation]
    gone = [places[axis] for axis in pooled_axes(summand, sites) or ()]
    return Summand.of(atom for k, atom in enumerate(summand.atoms) if k not in gone)
