"""The typing rules of `+ - * / **` where an operand is a model's value."""

from collections.abc import Iterator
from math import isfinite

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.ir import ops
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks

_SCALARS = "take scalars first, with `inner` or `norm`"


def negate(place: Place, x: Node) -> Node:
    return _combine(place, x, -1.0)


def binary(place: Place, operator: str, left: Node | float, right: Node | float) -> Node:
    """`left operator right`, where at least one is a node and any other is a real number."""
    sign = -1.0 if operator == "-" else 1.0
    match operator, left, right:
        case "+" | "-", Node() as x, Node() as y:
            hint = f"map it with `linear({x.rep})`, or join the two with `concat`"
            checks.require_equal(y.rep, x.rep, f"`{operator}` needs its right side to be", hint)
            return Node(ops.Combination((1.0, sign)), (x, y), x.rep, place)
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
            return _combine(place, Node(ops.Power(-1.0), (x,), x.rep, place), _finite(number))
        case "**", Node() as x, int() | float() as number:
            checks.require_scalar_fibres(x.rep, "a power", instead=_SCALARS)
            return Node(ops.Power(_finite(number)), (x,), x.rep, place)
        case "*", Node() as s, Node() as x if _scale_fault(s.rep, x.rep) and not _scale_fault(x.rep, s.rep):
            return Node(ops.Scale(divide=False), (x, s), x.rep, place)
        case "*" | "/", Node() as x, Node() as s:
            if fault := _scale_fault(x.rep, s.rep):
                raise fault
            return Node(ops.Scale(divide=operator == "/"), (x, s), x.rep, place)
    hint = "values take `+ - * /`, and `**` with a number as the exponent"
    raise Fault(Code.OPERAND, f"`{operator}` does not apply to a model's values in this way", hint)


def _finite(number: float) -> float:
    if abs(number) > 1e308 or not isfinite(number):
        raise Fault(Code.BAD_VALUE, "this number is too large for a model to compute with")
    return float(number)


def _combine(place: Place, x: Node, coefficient: float, shift: float = 0.0) -> Node:
    return Node(ops.Combination((coefficient,), shift), (x,), x.rep, place)


def _shift(place: Place, x: Node, coefficient: float, shift: float) -> Node:
    checks.require_scalar_fibres(
        x.rep, "adding a number", instead=f"for a learned shift, add `param({x.rep})`"
    )
    return _combine(place, x, coefficient, shift)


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
        return Fault(Code.COPIES, message, "bring the factor to that many copies with `linear`")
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
