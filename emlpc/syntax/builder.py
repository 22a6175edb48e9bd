"""The node that each rule of the grammar makes. The parser calls these as it reduces, without recursion."""

import re
from decimal import Decimal
from functools import partial
from math import isfinite, log2
from types import SimpleNamespace
from typing import Any, NamedTuple

from emlpc.diagnostics import Code, CompileError, Fault, Span
from emlpc.diagnostics.limits import Limit
from emlpc.syntax import tree


class Piece(NamedTuple):
    """What lies on the parser's stack: a node or a tuple of them, its place, and how deeply it nests."""

    value: Any
    span: Span
    depth: int = 0


# Other rules add to the tree's depth only a bounded number of times between two of these.
_NESTING = {
    *("parenthesised", "items", "row", "comprehension", "arguments", "index", "attribute"),
    *("unary", "power", "repeat", "residual", "shared"),
}
_SIGNED = re.compile(r"-?([^][,\s]+)")


def _reduce(rule: str, children: list[Any]) -> Piece:
    """A child is a piece, a token whose value is one, or None for an optional part that is absent."""
    pieces = [child if child is None or type(child) is Piece else child.value for child in children]
    present = [piece for piece in pieces if piece is not None]
    first, last = present[0].span, present[-1].span
    span = first if first is last else Span(first.source, first.start, last.end)
    depth = max([piece.depth for piece in present])
    try:
        if rule in _NESTING:
            depth += 1
            Limit.DEPTH.check(depth, "this expression")
        return Piece(_RULES[rule]([piece and piece.value for piece in pieces], span), span, depth)
    except Fault as fault:
        raise CompileError([fault.at(span)]) from None


def _number(text: str) -> int | float | complex:
    digits = text.replace("_", "")
    if digits.isdigit() and len(digits) < 10:
        return int(digits)
    if digits.isdigit():
        digits = digits.lstrip("0") or "0"
        Limit.INTEGER_BITS.check(int((len(digits) - 1) * log2(10)), "this number")
        value = int(Decimal(digits))  # `int` alone refuses text of many digits
        Limit.INTEGER_BITS.check(value.bit_length(), "this number")
        return value
    real = float(digits.removesuffix("j"))
    if not isfinite(real):
        raise Fault(Code.BAD_VALUE, "this number is too large for a float", "floats end at about 1.8e308")
    return complex(0, real) if digits.endswith("j") else real


def _row(parts: list[Any], span: Span) -> tree.Items:
    """The tree that the same list gives when it is read token by token."""
    source, items = span.source, []
    for found in _SIGNED.finditer(source.text, span.start, span.end):
        at = Span(source, *found.span(1))
        item: tree.Expr = tree.Literal(_number(found[1]), span=at)
        if (start := found.start()) < at.start:
            sign = tree.Word("-", span=Span(source, start, at.start))
            item = tree.Unary(sign, item, span=Span(source, start, at.end))
        items.append(item)
    return tree.Items(tuple(items), span=span)


def _chain(parts: list[Any], span: Span) -> tree.Chain:
    return tree.Chain(tuple(parts[::2]), tuple(parts[1::2]), span=span)


def _alias(parts: list[Any], span: Span) -> tree.Alias:
    return tree.Alias(parts[1], parts[2] or (), parts[0], parts[4], span=span)


def _statement(parts: list[Any], span: Span) -> tree.Statement:
    return tree.Statement(parts[0], parts[1] if len(parts) > 2 else None, parts[-1], span=span)


def _listed(parts: list[Any], _: Span) -> tuple[Any, ...]:
    """The items between two brackets, without their commas."""
    return tuple(parts[1:-1:2])


# Each takes the rule's parts, punctuation included, and its span.
_RULES: dict[str, Any] = {
    "expression": lambda p, at: p[0],
    "imports": lambda p, at: tree.Import(p[1], tuple(p[3::2]), span=at),
    **dict.fromkeys(("let", "rep_alias", "group_alias"), _alias),
    "layer": lambda p, at: tree.Layer(p[1], p[2] or (), p[3], span=at),
    "model": lambda p, at: tree.Model(p[1], p[2] or (), p[4], p[5], span=at),
    "group": lambda p, at: tree.GroupDeclaration(p[1], p[2] or (), p[3], p[4], p[5], span=at),
    "rep_images": lambda p, at: tree.RepImages(p[1], p[2] or (), p[4], tuple(p[6:-1]), span=at),
    "rep_function": lambda p, at: tree.RepFunction(p[1], p[2] or (), p[4], p[6], p[8], span=at),
    "image": lambda p, at: tree.Image(p[0], p[2], span=at),
    "parameters": _listed,
    "parameter": lambda p, at: tree.Parameter(p[0], p[2] if len(p) > 1 else None, span=at),
    "body": lambda p, at: tuple(p[1:-1]),
    **dict.fromkeys(("generators", "setting", "result"), _statement),
    "input": lambda p, at: tree.Input(p[1], p[3], p[4], p[5], span=at),
    "output": lambda p, at: tree.Output(p[1], p[3], p[4], p[6], span=at),
    "loss": lambda p, at: tree.Loss(p[1], p[3], span=at),
    **dict.fromkeys(("per", "default"), lambda p, at: p[1]),
    "plain_set": lambda p, at: tree.SetDeclaration(p[1], span=at),
    "listed_set": lambda p, at: tree.SetDeclaration(p[1], source=p[3], target=p[5], span=at),
    "computed_set": lambda p, at: tree.SetDeclaration(p[1], value=p[3], span=at),
    "unpack": lambda p, at: tree.Unpack(tuple(p[1:-2:2]), p[-1], span=at),
    "listing": lambda p, at: tree.Listing(tuple(p[::2]), span=at),
    "pipeline": lambda p, at: tree.Pipeline(p[0], tuple(p[2::2]), span=at),
    "conditional": lambda p, at: tree.Conditional(tuple(p[::4]), tuple(p[2::4]), span=at),
    **dict.fromkeys(("disjunction", "conjunction", "comparison", "maps", "sum", "term", "power"), _chain),
    "not_in": lambda p, at: tree.Word("not in", span=at),
    "unary": lambda p, at: tree.Unary(p[0], p[1], span=at),
    "call": lambda p, at: tree.Call(p[0], p[1], span=at),
    "index": lambda p, at: tree.Index(p[0], tuple(p[2::2]), span=at),
    "slice": lambda p, at: tree.Slice(*p[::2], span=at),
    "attribute": lambda p, at: tree.Attribute(p[0], p[2], span=at),
    "name": lambda p, at: tree.Name(p[0].text, span=at),
    "number": lambda p, at: tree.Literal(_number(p[0].text), span=at),
    "string": lambda p, at: tree.Literal(p[0].text[1:-1], span=at),
    "boolean": lambda p, at: tree.Literal(p[0].text == "true", span=at),
    "parenthesised": lambda p, at: tree.Parenthesised(p[1], span=at),
    "items": lambda p, at: tree.Items(_listed(p, at), span=at),
    "row": _row,
    "comprehension": lambda p, at: tree.Comprehension(p[1], tuple(p[2:-1]), span=at),
    "loop": lambda p, at: tree.Clause(p[1], p[3], span=at),
    "guard": lambda p, at: tree.Clause(None, p[1], span=at),
    "arguments": _listed,
    "argument": lambda p, at: tree.Argument(p[0] if len(p) > 1 else None, p[-1], span=at),
    "shared": lambda p, at: tree.Shared(tuple(p[2::2]), span=at),
    "repeat": lambda p, at: tree.Repeat(p[1], tuple(p[3::2]), span=at),
    "residual": lambda p, at: tree.Residual(tuple(p[2::2]), span=at),
}


# Lark looks for an attribute named after each rule. A module may be empty, and so has no span.
BUILDER = SimpleNamespace(module=list, **{rule: partial(_reduce, rule) for rule in _RULES})
