"""`differences`, between every two of a group's own sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from emlpc.algebra.groups.group import Group
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value, labels_of
from emlpc.ir.typed import Node, Place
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
        first = summand.legs.index(summand.sites[0])
        terms.append((copies, Summand.of(summand.legs[: first + 1] + summand.legs[first:])))
    return Differences().node(place, [x], Rep.of(x.rep.group, terms), point=False)


def _has_a_lone_site(group: Group) -> bool:
    """Under S(1) the one site is a factor of size 1 that nothing moves, which a summand does not record."""
    bases = (Leg.base(group, k) for k, factor in enumerate(group.factors) if factor.size == 1)
    return any(base.is_trivial for base in bases)


@dataclass(frozen=True)
class Differences(LayerOp):
    """Differences along the first site axis, which the result has twice."""

    keeps_units = True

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
            parts.append((Summand((kind.legs[0], *kind.legs)), b.combine((1.0, first), (-1.0, second))))
        return b.collect(parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        copies = ref.copies(xs[0], node.inputs[0].rep)
        return ref.from_copies(
            [x[:, None] - x[None] if kind.sites else x - x for kind, x in copies], node.rep
        )
