"""Hints for type errors whose usual fix would lead to another model than the one that is meant."""

import re

from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.ir.typed import Node

POINT_HINT = (
    "leave the translations out of the group, as in `O(3)` for `E(3)`, and declare positions as `Point(V)`, "
    "which adds that symmetry; `norm` then measures their `differences`"
)


def unsigned_hint(fibre: Summand) -> str:
    """A hint for a spread or a size of each coordinate of a signed permutation, such as a robot's joints."""
    leg = fibre.multiplied
    permutations = [permutation[0] for permutation in leg.permutations or () if permutation]
    if all((index == range(leg.size)).all() for index in permutations):
        return f"for a size for each coordinate, compute it as `{leg.size}*Scalar` in place of `{fibre}`"
    hint = "for a size for each coordinate, declare the same permutations without their signs"
    if len(leg.group.factors) == 1 and leg == Leg.base(leg.group, 0):
        hint += f", `rep Unsigned on {leg.size} from g = [[abs(a) for a in row] for row in g]`,"
    else:
        hint += f", as a rep `Unsigned` on {leg.size},"
    return f"{hint} and compute it as `Unsigned` in place of `{fibre}`"


def pooled_hint(value: Node, wanted: Rep) -> str:
    """A hint on keeping the sites of `wanted`, if a layer such as `mlp` pooled them out of `value`.

    Spreading the pooled value over the sites again would pass the checker, with one value for all of them.
    """
    if any(kind.sites for kind in value.rep.kinds):
        return ""
    wanted_sites = {site for kind in wanted.kinds for site in kind.sites}
    first = value  # of the run of layers without sites
    while first.inputs and not any(kind.sites for source in first.inputs for kind in source.rep.kinds):
        first = first.inputs[0]
    if not first.inputs or not re.search(r"(^|/)mlp\d+/", first.place.name):
        return ""
    for kind in first.inputs[0].rep.kinds:
        if not wanted_sites.isdisjoint(kind.sites):
            sites = Summand(kind.sites)
            kept = Rep.of(wanted.group, [(first.rep.copies, sites)])
            return (
                f"`mlp` pools all of `{sites}` into one `{first.rep}`; "
                f"to keep the sites, write `linear({kept}) |> silu` in its place"
            )
    return ""
