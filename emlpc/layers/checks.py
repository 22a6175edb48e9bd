"""Conditions that several typing rules share. Each raises a `Fault` that offers the fix."""

from emlpc import solve
from emlpc.algebra.reps.homogeneous import is_homogeneous
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics import Code, Fault
from emlpc.ir.typed import Node
from emlpc.layers import hints


def require_real(rep: Rep) -> None:
    for _, summand in rep.terms:
        if summand.is_complex:
            raise Fault(
                Code.COMPLEX_REP,
                f"`{summand}` is complex under {rep.group}, and models are real",
                hint=f"write `real({summand})`, which holds the real and imaginary parts interleaved",
            )


def require_target(rep: Rep, x: Rep) -> None:
    """`rep` can be the result of a layer that reads `x`."""
    if rep.group != x.group:
        raise Fault(
            Code.REP_MISMATCH,
            f"`{rep}` is a rep of {rep.group}, but the model is over {x.group}",
            hint="write the rep inside the model, or bind it with `rep`",
        )
    require_real(rep)


def require_equal(found: Rep, wanted: Rep, what: str, hint: str) -> None:
    if found == wanted:
        return
    label = f"this has size {found.size}, not {wanted.size}"
    if found.size == wanted.size:
        same = found.kinds == wanted.kinds
        label = "the same summands, in another order" if same else f"{found.group} acts on them differently"
    raise Fault(Code.REP_MISMATCH, f"{what} `{wanted}`, but found `{found}`", hint, label)


def require_scalar_fibres(rep: Rep, what: str, odd: bool = False, instead: str = "") -> None:
    """`what` works coordinate by coordinate, so the group may only move coordinates (and negate, if odd)."""
    for _, summand in rep.terms:
        fibre = summand.fibre
        signed = all(leg.permutations is not None for leg in fibre.legs)
        if fibre.is_scalar or (odd and signed):
            continue
        hint = f"write `linear(gated({rep})) |> gate({rep})`"
        if signed:
            label = f"the group flips signs in `{fibre}`"
            hint = (
                f"{hints.unsigned_hint(fibre)}; between layers, {hint}, or use an odd function such as `tanh`"
            )
        else:
            label = f"{_movers(fibre)} the coordinates of `{fibre}`"
        hint = instead or hint
        raise Fault(
            Code.NOT_POINTWISE, f"{what} is not equivariant on `{summand}` under {rep.group}", hint, label
        )


def _movers(fibre: Summand) -> str:
    leg = next(leg for leg in fibre.legs if leg.permutations is None)
    if not leg.is_orthogonal:
        return "the group mixes or rescales"
    turns = any(
        g.lie and image is not None for g, image in zip(leg.group.generators, leg.images, strict=True)
    )
    return "rotations mix" if turns else "the group mixes"


def stretched_fibre(rep: Rep) -> Summand | None:
    """The first fibre whose Euclidean lengths the group does not keep, if there is one."""
    return next((summand.fibre for _, summand in rep.terms if not keeps_lengths(summand.fibre)), None)


def keeps_lengths(fibre: Summand) -> bool:
    return all(leg.is_orthogonal for leg in fibre.legs) or fibre == fibre.dual


def require_orthogonal(rep: Rep, layer: str) -> None:
    if fibre := stretched_fibre(rep):
        message = f"`{layer}` needs Euclidean lengths, which {rep.group} does not keep on `{fibre}`"
        hint = "use `inner`, which pairs fibres under the group's own metric"
        raise Fault(Code.NOT_ORTHOGONAL, message, hints.POINT_HINT if is_homogeneous(fibre) else hint)


def has_invariants(rep: Rep) -> bool:
    """Whether the group leaves any vector but 0 in place."""
    return any(kind.fibre.is_scalar or list(solve.maps(SCALAR, kind)) for kind in rep.kinds)


def require_window(support: int, *reps: Rep) -> None:
    group = reps[0].group
    grids = [(Leg.base(group, k), factor.grid) for k, factor in enumerate(group.factors) if factor.grid]
    if not grids:
        hint = "declare `grid [n, n]` in the group, or use one that has it, such as `p4(n)` or `Z(n)`"
        raise Fault(Code.SUPPORT, f"`support` needs a grid, and {group} has none", hint)
    if support < 1 or support % 2 == 0:
        hint = f"write `support={max(1, support + 1)}`"
        raise Fault(Code.SUPPORT, f"`support` must be odd and positive, not {support}", hint)
    for _, summand in (term for rep in reps for term in rep.terms):
        if sum(site == cells for site in summand.sites for cells, _ in grids) != 1:
            raise Fault(
                Code.SUPPORT,
                f"`support` needs the grid once in every summand, which is not so in `{summand}`",
                hint=f"write summands such as `8*{grids[0][0]}`; to pool the grid away, leave `support` out",
            )


def with_labels(inputs: list[Node], by: Node | None) -> list[Node]:
    """The inputs of a layer that has separate weights for each label: the labels come last."""
    if by and not by.labels:
        message = "`by` takes an input's labels, as they are or at one end of an edge"
        hint = 'declare the input with labels, as in `input species: OneOf(["H", "O"]) per Atom`'
        raise Fault(Code.OPERAND, message, hint)
    return [*inputs, by] if by else inputs
