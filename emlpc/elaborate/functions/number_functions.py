"""The built-in functions of numbers and lists."""

import cmath
import math
from collections.abc import Callable, Sequence
from itertools import chain

from emlpc.diagnostics import Code, Fault
from emlpc.elaborate.functions.builtins import Items, Site, table
from emlpc.elaborate.state.values import Number, Value, as_list, as_real, checked, is_matrix, shorten, spell
from emlpc.ir.typed import Node


def _elementary(name: str) -> Callable[..., Number]:
    def function(x: complex) -> Number:
        try:
            return checked(getattr(cmath if isinstance(x, complex) else math, name)(x))
        except ValueError:
            hint = f"for a complex result, write `{name}({spell(x)} + 0j)`" if x else ""
            raise Fault(Code.BAD_VALUE, f"`{name}` is not defined at {shorten(spell(x))}", hint) from None

    return function


def _extreme(choose: Callable[..., Value]) -> Callable[..., Value]:
    def function(first: object, *others: object) -> Value:
        if Node in map(type, (first, *others)):
            hint = "the least over a set is `-max(-x, S)`; the smaller of two values is `x - relu(x - y)`"
            raise Fault(Code.OPERAND, f"`{choose.__name__}` is not a layer", hint)
        candidates = [first, *others] if others else as_list(first)
        if not candidates:
            raise Fault(Code.BAD_VALUE, f"an empty list has no `{choose.__name__}`")
        return choose(item if type(item) is int else as_real(item) for item in candidates)

    return function


def _abs(x: complex) -> Number:
    return checked(abs(x))


def _atan2(y: float, x: float) -> float:
    return math.atan2(y, x)


def _range(site: Site, start: int, stop: int | None = None, step: int = 1) -> Sequence[int]:
    if step == 0:
        raise Fault(Code.BAD_VALUE, "the step of a range cannot be 0")
    start, stop = (0, start) if stop is None else (start, stop)
    site.spend(max(0, -((start - stop) // step)))
    return range(start, stop, step)


def _len(x: object) -> int:
    if is_matrix(x):
        return int(x.shape[0])  # type: ignore[attr-defined]
    return len(x if isinstance(x, str) else as_list(x))


def _concat(*lists: Items) -> list[Value]:
    return list(chain.from_iterable(lists))


def _error(message: str, *parts: object, hint: str = "") -> Value:
    text = "".join(part if isinstance(part, str) else spell(part) for part in parts)
    raise Fault(Code.BAD_VALUE, message + text, hint)


def _pi(site: Site) -> float:
    return math.pi


FUNCTIONS = table(
    {
        **{name: _elementary(name) for name in ("sqrt", "exp", "log", "sin", "cos", "asin", "acos", "atan")},
        **{"abs": _abs, "atan2": _atan2, "min": _extreme(min), "max": _extreme(max), "pi": _pi},
        **{"range": _range, "len": _len, "concat": _concat, "error": _error},
    }
)
