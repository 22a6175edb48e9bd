"""A foreign file's values, checked before they size an array or become source. Nothing in it is trusted."""

import reprlib
from collections.abc import Collection, Sequence
from math import isfinite
from typing import Any

from emlpc.diagnostics import Code, Fault

MOST_LAYERS, MOST_DEGREE, MOST_COPIES = 32, 6, 2**16

_SHORT = reprlib.Repr()
_SHORT.maxstring = 100


def shown(value: Any) -> str:
    """A value as a message or a comment quotes it: short, and on one line."""
    return _SHORT.repr(value) if isinstance(value, str | int | float | None) else "that value"


def unsupported(what: str, hint: str = "") -> Fault:
    return Fault(Code.UNSUPPORTED, f"{what} is not supported", hint)


def choice(value: Any, name: str, supported: Collection[Any]) -> Any:
    if not isinstance(value, str | int | None) or value not in supported:
        raise unsupported(f"`{name}` = {shown(value)}", f"emlpc has {', '.join(map(shown, supported))}")
    return value


def number(value: Any, name: str) -> float:
    if not isinstance(value, int | float) or not isfinite(value):
        raise ValueError(f"`{name}` is not a finite number")
    return float(value)


def positive(value: Any, name: str) -> float:
    if number(value, name) <= 0:
        raise ValueError(f"`{name}` is not positive")
    return float(value)


def whole(value: Any, name: str, least: int = 1, most: int = MOST_COPIES) -> int:
    if not (least <= number(value, name) <= most and value == int(value)):
        raise unsupported(f"`{name}` = {shown(value)}", f"emlpc has the whole numbers from {least} to {most}")
    return int(value)


def chosen_head(heads: Sequence[Any], asked: str | None) -> int:
    """The index of a head. Of several, only one that is called `default` needs no asking for."""
    if not all(isinstance(head, str) for head in heads):
        raise ValueError("its heads have no names")
    if asked in heads:
        return heads.index(asked)
    wanted = "default" if asked is None else asked.lower()
    matches = [k for k, head in enumerate(heads) if head.lower() == wanted]
    if len(matches) == 1 or (asked is None and len(heads) <= 1):
        return matches[0] if matches else 0
    problem = "the model has several heads" if asked is None else f"the model has no head {shown(asked)}"
    hint = f"choose one with `--head`: {', '.join(map(shown, heads))}" if heads else "leave out `--head`"
    raise Fault(Code.MODEL_CHOICE, problem, hint)
