"""`+ - * / **` where an operand is a model's value, and `residual`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isfinite

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value
from emlpc.expansion.matrices import repeated
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks, hints, joining
from emlpc.layers.op import LayerOp
from emlpc.layers.pointwise import Pointwise
from emlpc.layers.reference import Reference, Vector

_SCALARS = "take scalars first, with `inner` or `norm`"


def negate(place: Place, x: Node) -> Node:
    return _combine(place, x, -1.0)


def binary(place: Place, operator: str, left: Node | float, right: Node | float) -> Node:
    """`left operator right`, where at least one is a node and any other is a real number."""
    sign = -1.0 if operator == "-" else 1.0
    match operator, left, right:
        case "+" | "-", Node() as x, Node() as y:
            return _added(place, x, sign, y, common_rep(x, y, f"`{operator}` needs its right side to be"))
        case "+" | "-", Node() as x, int() | float() as number:
            return _shift(place, x, 1.0, sign * _finite(number))
        case "+" | "-", int() | float() as number, Node() as x:
            return _shift(place, x, sign, _finite(number))
        case ("*", Node() as x, int() | float() as number) | ("*", int() | float() as number, Node() as x):
            return _combine(place, x, _finite(number))
        case "/", Node() as x, int() | float() as number:
            if number == 0:
                raise Fault(Code.BAD_VALUE, "division by zero")
            return _combine(place, x, _finite(1 / _finite(number)))
        case "/", int() | float() as number, Node() as x:
            checks.require_scalar_fibres(x.rep, "dividing by a value", instead=_SCALARS)
            return _combine(place, Pointwise("power", -1.0).node(place, [x], x.rep), _finite(number))
        case "**", Node() as x, int() | float() as number:
            checks.require_scalar_fibres(x.rep, "a power", instead=_SCALARS)
            return Pointwise("power", _finite(number)).node(place, [x], x.rep)
        case "*", Node() as s, Node() as x if _scale_fault(s.rep, x.rep) and not _scale_fault(x.rep, s.rep):
            return Scale(divide=False).node(place, [x, s], x.rep)
        case "*" | "/", Node() as x, Node() as s:
            if fault := _scale_fault(x.rep, s.rep):
                if hint := hints.pooled_hint(s, x.rep) or hints.pooled_hint(x, s.rep):
                    [error] = fault.diagnostics
                    raise Fault(error.code, error.message, hint)
                raise fault
            return Scale(divide=operator == "/").node(place, [x, s], x.rep)
    hint = "values take `+ - * /`, and `**` with a number as the exponent"
    raise Fault(Code.OPERAND, f"`{operator}` does not apply to a model's values in this way", hint)


def residual(place: Place, x: Node, y: Node) -> Node:
    """`x` plus `y`, the result of the stack."""
    hint = f"end the stack with `linear({x.rep})`, or bring the value to the stack's rep before it"
    checks.require_equal(
        y.rep, x.rep, "a `residual` stack must give back", hints.pooled_hint(y, x.rep) or hint
    )
    return _added(place, x, 1.0, y, x.rep)


def common_rep(x: Node, y: Node, what: str) -> Rep:
    """The rep of both values, or that of several copies if the other is a single one of them."""
    single, several = sorted((y.rep, x.rep), key=lambda rep: rep.copies)
    if single.copies == len(several.terms) == 1 and single.terms[0].summand == several.terms[0].summand:
        return several
    if x.rep != y.rep:
        hint = f"map it with `linear({x.rep})`, or join the two with `concat`"
        hint = hints.pooled_hint(y, x.rep) or hints.pooled_hint(x, y.rep) or hint
        checks.require_equal(y.rep, x.rep, what, hint)
    return x.rep


def _added(place: Place, x: Node, sign: float, y: Node, rep: Rep) -> Node:
    """x ± y. A shift of all points moves it by `moves` times that shift, which must be 0 or 1."""
    moves = x.point + sign * y.point
    if moves not in (0, 1):
        message = "two points cannot be added" if sign > 0 else "a point cannot be subtracted from a vector"
        raise Fault(Code.POINT, message, joining.POINT_HINT)
    return Combination((1.0, sign)).node(place, [x, y], rep, point=moves == 1)


@dataclass(frozen=True)
class Combination(LayerOp):
    """`shift` plus the inputs times their `coefficients`. A single copy is added to each of several."""

    coefficients: tuple[float, ...]
    shift: float = 0.0

    @property
    def keeps_units(self) -> bool:
        return not self.shift

    @property
    def title(self) -> str:
        return "add" if len(self.coefficients) > 1 else "affine"

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        result = {}
        for kind, copies in node.rep.kinds.items():
            parts = [repeated(b, x[kind], copies) for x in xs]
            terms = list(zip(self.coefficients, parts, strict=True))
            if self.shift:
                terms.append((1.0, b.constant(self.shift, parts[0].shape)))
            result[kind] = b.combine(*terms)
        return result

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        y = self.shift
        for coefficient, x, source in zip(self.coefficients, xs, node.inputs, strict=True):
            copies = [copy for _, copy in ref.copies(x, source.rep)]  # equal types may differ in layout
            y = y + coefficient * ref.from_copies(copies * (node.rep.copies // (len(copies) or 1)), node.rep)
        return y


@dataclass(frozen=True)
class Scale(LayerOp):
    """The first input times, or over, the second: one factor for all its copies, or one for each."""

    divide: bool

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        x, factors = xs
        if self.divide:
            factors = {kind: b.pointwise(block, "power", -1.0) for kind, block in factors.items()}
        if node.inputs[1].rep.copies == 1:
            return {kind: b.times(block, *factors.values()) for kind, block in x.items()}
        left, right = Cursor(b, x), Cursor(b, factors)
        runs = scaled_runs(node.rep, node.inputs[1].rep)
        return b.collect((a, b.times(left.next(count, a), right.next(count, s))) for count, a, s in runs)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        values = [x for _, x in ref.copies(xs[0], node.rep)]
        factors = [s for _, s in ref.copies(xs[1], node.inputs[1].rep)]
        factors *= len(values) // len(factors)
        pairs = zip(values, factors, strict=True)
        return ref.from_copies([x / s if self.divide else x * s for x, s in pairs], node.rep)


def _finite(number: float) -> float:
    if abs(number) > 1e308 or not isfinite(number):
        raise Fault(Code.BAD_VALUE, "this number is too large for a model to compute with")
    return float(number)


def _combine(place: Place, x: Node, coefficient: float) -> Node:
    return Combination((coefficient,)).node(place, [x], x.rep)


def _shift(place: Place, x: Node, coefficient: float, shift: float) -> Node:
    if not all(kind.fibre.is_scalar for kind in x.rep.kinds):
        hint = "no direction is special, so add a value of the same rep, such as `x * param(Scalar)`"
        hint = f"for a learned shift, add `param({x.rep})`" if checks.has_invariants(x.rep) else hint
        checks.require_scalar_fibres(x.rep, "adding a number", instead=hint)
    point = True if x.point and coefficient == 1 else None  # a number is a `Scalar`, and may move a point
    return Combination((coefficient,), shift).node(place, [x], x.rep, point)


def _scale_fault(x: Rep, s: Rep) -> Fault | None:
    """Why `s` cannot scale `x`, if it cannot."""
    for _, summand in s.terms:
        if not summand.fibre.is_scalar:
            hint = "couple two such values with `product`, `inner` or `outer`; `norm` gives scalars"
            return Fault(
                Code.NOT_POINTWISE, f"a factor or divisor needs `Scalar` fibres, not `{summand}`", hint
            )
    if s.copies not in (1, x.copies):
        message = f"`{x}` takes one factor or {x.copies}, one for each copy, but `{s}` has {s.copies}"
        fitting = Rep.of(s.group, [(x.copies, summand) for _, summand in s.terms[:1]])
        hint = f"bring the factor to that many copies, as with `linear({fitting})`"
        return Fault(Code.COPIES, message, hint)
    for _, a, b in scaled_runs(x, s):
        if b.sites and b.sites != a.sites:
            hint = "a factor lies on the value's sites or on none; `outer` spreads one over more sites"
            return Fault(Code.SITES, f"`{b}` cannot scale `{a}`, whose sites differ", hint)
    return None


def scaled_runs(x: Rep, s: Rep) -> Iterator[tuple[int, Summand, Summand]]:
    """Runs of copies in `x * s`, in order: their number, x's summand and s's."""
    factors = iter(s.terms if s.copies > 1 else [(x.copies, summand) for _, summand in s.terms])
    left = 0
    for copies, summand in x.terms:
        while copies:
            if not left:
                left, factor = next(factors)
            run = min(copies, left)
            yield run, summand, factor
            copies, left = copies - run, left - run
