"""What happens wherever values meet: those per sample join those per element, and points are kept out."""

from collections.abc import Sequence

from emlpc.diagnostics import Code, Fault
from emlpc.ir import sets
from emlpc.ir.typed import Elements, Node

POINT_HINT = (
    "subtract a mean or a neighbour first, as in `x - mean(x, Atom)`, `source(x, Bond) - target(x, Bond)` "
    "or `offsets(Bond)`"
)


def refuse_points(xs: Sequence[Node], layer: str) -> None:
    if any(x.point for x in xs):
        message = f"{layer} cannot take a point: the result would depend on where the origin is"
        raise Fault(Code.POINT, message, POINT_HINT, "a point moves under translations")


def common_set(xs: Sequence[Node]) -> Elements | None:
    """The one set that some of the values are per, if any is."""
    met = list(dict.fromkeys(x.per for x in xs if x.per))
    if len(met) > 1:
        message = f"a value per `{met[0]}` meets one per `{met[1]}`"
        raise Fault(Code.SETS, message, how_to_move(met[0], met[1], either_way=True))
    return met[0] if met else None


def require_per(x: Node, wanted: Elements | None, what: str) -> None:
    """`x` is per that set, or per sample."""
    if x.per and x.per != wanted:
        message = f"{what} a value per {f'`{wanted}`' if wanted else 'sample'}, but this is per `{x.per}`"
        raise Fault(Code.SETS, message, how_to_move(x.per, wanted))


def how_to_move(found: Elements, wanted: Elements | None, either_way: bool = False) -> str:
    """A hint that takes a value x from one set to another."""
    if either_way and wanted and isinstance(found.definition, sets.Edges):
        found, wanted = wanted, found  # to the edges, which loses nothing
    if wanted and (ends := [end for end in ("source", "target") if wanted.at(end) == found]):
        calls = " or ".join(f"`{end}(x, {wanted})`" for end in ends)
        return f"bring the value per `{found}` to the edges with {calls}"
    if wanted and isinstance(found.definition, sets.Lattice) and isinstance(wanted.definition, sets.Lattice):
        return "bring the two to one size with `downsample` or `upsample`"
    pooled = f"sum(x, {found})"
    if (parent := found.parent) and parent != wanted:
        moved = wanted and any(wanted.at(end) == parent for end in ("source", "target"))
        pooled = f"target({pooled}, {wanted})" if moved else f"sum({pooled}, {parent})"
    return f"pool the value per `{found}` first, as in `{pooled}`; `mean` and `max` pool too"
