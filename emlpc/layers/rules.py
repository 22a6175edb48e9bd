"""The typing rule of each built-in layer. A rule gives a node, or raises a `Fault` that offers the fix.

`LAYERS` maps a name in the language to its rule. After `place`, a rule's parameters are the layer's.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import product as pairs_of
from math import isfinite

import numpy as np

from emlpc import algebra
from emlpc.algebra import matrices
from emlpc.algebra.matrices import Matrix
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.ir import ops
from emlpc.ir.typed import Node, Place, in_order
from emlpc.layers import checks
from emlpc.layers.pairing import pairings, pooled_axes, shared_sites


def model_input(place: Place, R: Rep) -> Node:
    checks.require_real(R)
    return Node(ops.Input(), (), R, place)


def model_output(place: Place, x: Node, R: Rep) -> Node:
    """`x` under its declared rep. Later lines use this node."""
    checks.require_real(R)
    checks.require_equal(x.rep, R, f"`{place.name}` is declared as", f"end with `|> linear({R})`")
    return Node(ops.Concat(), (x,), R, place)


def linear(
    place: Place, x: Node, R: Rep, bias: bool = True, support: int | None = None, relax: float = 0.0
) -> Node:
    checks.require_target(R, x.rep)
    if support is not None:
        checks.require_window(support, x.rep, R)
    if not (isfinite(relax) and relax >= 0):
        raise Fault(Code.BAD_VALUE, f"`relax` must be 0 or more, not {relax}", "try `relax=0.01`")
    if relax and support is not None:
        message = "`relax` adds a map between all cells, which `support` forbids"
        raise Fault(Code.SUPPORT, message, "add a second `linear` with `relax` alone")
    return Node(ops.Linear(bias, support, float(relax)), (x,), R, place)


def param(place: Place, R: Rep) -> Node:
    checks.require_real(R)
    return Node(ops.Param(), (), R, place)


def fixed(place: Place, x: Node, M: Matrix, R: Rep) -> Node:
    checks.require_target(R, x.rep)
    if M.shape != (R.size, x.rep.size):
        found = "×".join(map(str, M.shape))
        message = f"a map from `{x.rep}` to `{R}` is a {R.size}×{x.rep.size} matrix, but this is {found}"
        raise Fault(Code.BAD_VALUE, message, "give a row for each coordinate of the result")
    matrix = matrices.tidy(M)
    if np.iscomplexobj(matrix) or not isfinite(matrices.largest(matrix)):
        raise Fault(Code.BAD_VALUE, "the matrix of `fixed` must be real and finite")
    checks.require_equivariant(matrix, x.rep, R)
    return Node(ops.Fixed(matrix), (x,), R, place)


def bilinear(place: Place, x: Node) -> Node:
    return Node(ops.Bilinear(), (x,), x.rep, place)


def product(place: Place, x: Node, y: Node, R: Rep) -> Node:
    checks.require_target(R, x.rep)
    offered = []
    for (a, m), (b, n) in pairs_of(x.rep.kinds.items(), y.rep.kinds.items()):
        offered.append(shared_sites(a, b, "product"))
        if m != n and 1 not in (m, n):
            raise Fault(
                Code.COPIES,
                f"`product` pairs copies one to one, but there are {m} of `{a}` and {n} of `{b}`",
                hint="bring every summand of both sides to one count with `linear` first",
            )
    for kind in R.kinds:
        if offered and Summand(kind.sites) not in offered:
            raise Fault(
                Code.SITES,
                f"`product` keeps the sites `{offered[0]}`, but `{kind}` has `{Summand(kind.sites)}`",
                hint="ask for a result on the factors' sites, then move it with `linear`, `sum` or `mean`",
            )
    return Node(ops.Product(), (x, y), R, place)


def outer(place: Place, x: Node, y: Node) -> Node:
    return Node(ops.Outer(), (x, y), x.rep * y.rep, place)


def inner(place: Place, x: Node, y: Node | None = None) -> Node:
    parts = pairings(x.rep, y.rep if y else None)
    rep = Rep.of(x.rep.group, ((part.copies, part.sites) for part in parts))
    if not rep.terms:
        raise Fault(
            Code.NOT_EQUIVARIANT,
            f"{rep.group} has no invariant pairing of `{x.rep}` with " + (f"`{y.rep}`" if y else "itself"),
            hint=f"pair it with a value of `{x.rep.dual}`, as in `inner(x, y)`",
        )
    return Node(ops.Inner(), (x, y) if y else (x,), rep, place)


def norm(place: Place, x: Node) -> Node:
    checks.require_orthogonal(x.rep, "norm")
    lengths = ((copies, Summand(summand.sites)) for copies, summand in x.rep.terms)
    return Node(ops.Norm(), (x,), Rep.of(x.rep.group, lengths), place)


def differences(place: Place, x: Node) -> Node:
    terms = []
    for copies, summand in x.rep.terms:
        if not summand.sites:
            hint = "give the points a permutation factor, as in `V[0] * V[1]` under `S(n) * O(3)`"
            raise Fault(Code.SITES, f"`differences` compares sites, and `{summand}` has none", hint)
        first = summand.atoms.index(summand.sites[0])
        terms.append((copies, Summand.of(summand.atoms[: first + 1] + summand.atoms[first:])))
    return Node(ops.Differences(), (x,), Rep.of(x.rep.group, terms), place)


def _pooling(name: str) -> Callable[..., Node]:
    def pool(place: Place, x: Node, Sites: Rep) -> Node:
        checks.require_target(Sites, x.rep)
        if Sites.copies != 1 or not Sites.terms[0].summand.fibre.is_scalar:
            message = f"`{name}` pools over sites, and `{Sites}` is not a product of permutation reps"
            raise Fault(
                Code.SITES, message, "name one factor, such as `V[0]`; `linear` mixes copies and fibres"
            )
        sites, terms = Sites.terms[0].summand, []
        for copies, summand in x.rep.terms:
            axes = pooled_axes(summand, sites)
            if axes is None:
                hint = "pool the values that have these sites, and `concat` the others afterwards"
                raise Fault(Code.SITES, f"`{summand}` has no factor `{Sites}` to pool", hint)
            places = [k for k, atom in enumerate(summand.atoms) if atom.is_permutation]
            gone = [places[axis] for axis in axes]
            terms.append((copies, Summand.of(a for k, a in enumerate(summand.atoms) if k not in gone)))
        return Node(ops.Pool(sites, name == "mean"), (x,), Rep.of(x.rep.group, terms), place)

    return pool


def gate(place: Place, x: Node, R: Rep) -> Node:
    checks.require_target(R, x.rep)
    hint = f"write `linear(gated({R}))` before it"
    checks.require_equal(x.rep, algebra.gated(R), f"`gate({R})` takes", hint)
    return Node(ops.Gate(), (x,), R, place)


def _pointwise(name: str) -> Callable[..., Node]:
    def function(place: Place, x: Node) -> Node:
        checks.require_scalar_fibres(x.rep, f"`{name}`", odd=name in ops.ODD_FUNCTIONS)
        return Node(ops.Function(name), (x,), x.rep, place)

    return function


def layernorm(place: Place, x: Node) -> Node:
    checks.require_orthogonal(x.rep, "layernorm")
    return Node(ops.LayerNorm(), (x,), x.rep, place)


def dropout(place: Place, x: Node, p: float) -> Node:
    if not 0 <= p < 1:
        raise Fault(
            Code.BAD_VALUE, f"a dropout rate is at least 0 and below 1, not {p}", "try `dropout(0.1)`"
        )
    return Node(ops.Dropout(float(p)), (x,), x.rep, place)


def grad(place: Place, y: Node, x: Node) -> Node:
    if y.rep != Rep.scalar(y.rep.group):
        hint = "end the first argument with `|> linear(Scalar)`, or pool it with `sum`"
        raise Fault(Code.GRAD, f"`grad` differentiates one `Scalar`, but found `{y.rep}`", hint)
    if x not in in_order([y]):
        hint = "name the value with `let`, compute the scalar from that name, then write `grad(scalar, name)`"
        raise Fault(Code.GRAD, "the first argument of `grad` is not computed from the second", hint)
    return Node(ops.Grad(), (y, x), x.rep.dual, place)


def concat(place: Place, *xs: Node) -> Node:
    if not xs:
        raise Fault(Code.ARGUMENTS, "`concat` needs at least one value")
    return Node(ops.Concat(), xs, Rep.sum(xs[0].rep.group, [x.rep for x in xs]), place)


def residual(place: Place, x: Node, y: Node) -> Node:
    """`x` plus `y`, the result of the stack."""
    hint = f"end the stack with `linear({x.rep})`, or bring the value to the stack's rep before it"
    checks.require_equal(y.rep, x.rep, "a `residual` stack must give back", hint)
    return replace(x, op=ops.Combination((1.0, 1.0)), inputs=(x, y), place=place)


LAYERS: dict[str, Callable[..., Node]] = {
    **{rule.__name__: rule for rule in (linear, param, fixed, bilinear, product, outer, inner, norm)},
    **{rule.__name__: rule for rule in (differences, gate, layernorm, dropout, grad, concat)},
    **{name: _pooling(name) for name in ("sum", "mean")},
    **{name: _pointwise(name) for name in ops.FUNCTIONS},
}
