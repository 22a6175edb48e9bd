"""Model parameters that are set from outside: by `-D name=expression`, or by a keyword in Python."""

import re
from cmath import isfinite
from dataclasses import dataclass

import numpy as np

from emlpc.algebra.group import Group
from emlpc.algebra.rep import Rep
from emlpc.diagnostics import Code, Fault, Source
from emlpc.elaborate.values import GroupValue, Value, spell
from emlpc.syntax import parse_expression, text_source, tree


@dataclass(frozen=True)
class Define:
    """`text` is source for it. A group or rep from Python is `given` too, as its name may not say all."""

    text: str
    expression: tree.Expr | None
    given: Value = None


def read_define(name: str, value: object) -> Define:
    if isinstance(value, Group | Rep):
        return Define(str(value), None, GroupValue(value) if isinstance(value, Group) else value)
    text = value if isinstance(value, str) else _source_text(name, value)
    return Define(text, parse_expression(option_source(f"-D {name}", text)))


def option_source(option: str, text: str) -> Source:
    """An expression that was given on the command line, or in a call from Python."""
    return text_source(f"<{option}>", text)


def _source_text(name: str, value: object, depth: int = 0) -> str:
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    if isinstance(value, list | tuple | range) and depth < 8:
        return f"[{', '.join(_source_text(name, item, depth + 1) for item in value)}]"
    if isinstance(value, int) or (isinstance(value, float | complex) and isfinite(value)):
        return spell(value)
    if isinstance(value, str) and not re.search(r"\n|\".*'|'.*\"", value):
        return spell(value)
    found = repr(value) if isinstance(value, float | complex) else f"a Python `{type(value).__name__}`"
    hint = (
        "give a finite number, a truth value, a list, an array, a group, a rep, or an expression in a string"
    )
    raise Fault(Code.PARAMETER, f"the parameter `{name}` cannot be {found}", hint)
