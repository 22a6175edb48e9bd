"""Checks that need no values: each statement in its place, and no parameter or generator named twice."""

from collections.abc import Iterable

from emlpc.diagnostics import Code, Fault
from emlpc.elaborate.state.scopes import Context
from emlpc.elaborate.state.session import Session
from emlpc.syntax import tree

_HOMES = {
    **dict.fromkeys(("discrete", "lie", "tolerance", "grid"), ("group",)),
    **dict.fromkeys(("set", "input", "output", "loss"), ("model",)),
    "return": ("layer",),
    "let a, b": ("model", "layer"),
}
_KEYWORDS = {
    tree.SetDeclaration: "set",
    tree.Input: "input",
    tree.Output: "output",
    tree.Loss: "loss",
    tree.Unpack: "let a, b",
}
_KINDS = {tree.GroupDeclaration: "group", tree.Model: "model", tree.Layer: "layer"}
_INSTEAD = {
    ("return", "model"): "write `output y: R = ...`",
    ("output", "layer"): "write `return ...`",
    ("loss", "layer"): "`return` the value, and write `loss name = ...` in the model",
    ("input", "layer"): "a layer's inputs are its parameters: `layer f(x) { ... }`",
    ("set", "layer"): "take the set as a parameter, or compute one with `let Pair = pairs(Atom)`",
    ("let a, b", "group"): "write a `let` for each name",
}


def check_placement(session: Session, declaration: tree.Named, context: Context) -> None:
    _require_distinct(session, (parameter.name for parameter in declaration.parameters), context)
    if isinstance(declaration, tree.RepImages):
        _require_distinct(session, (image.generator for image in declaration.images), context)
    if not isinstance(declaration, tree.GroupDeclaration | tree.Layer | tree.Model):
        return
    kind, generators, single = _KINDS[type(declaration)], [], []
    for member in declaration.body:
        if isinstance(member, tree.Named):
            check_placement(session, member, context)
        elif not isinstance(member, tree.Broken):
            keyword = member.keyword.text if isinstance(member, tree.Statement) else _KEYWORDS[type(member)]
            if kind not in _HOMES[keyword]:
                message = f"`{keyword}` belongs in a {' or a '.join(_HOMES[keyword])}, and this is a {kind}"
                fault = Fault(Code.SYNTAX, message, _INSTEAD.get((keyword, kind), "move it there"))
                session.fail(fault, member.span, context)
            elif kind == "group" and isinstance(member, tree.Statement):
                generators += [member.name] if member.name else []
                single += [member.keyword] if keyword in ("tolerance", "grid") else []
    _require_distinct(session, generators, context)
    _require_distinct(session, single, context)
    if isinstance(declaration, tree.Layer):
        _require_return(session, declaration, context)


def _require_distinct(session: Session, names: Iterable[tree.Name | tree.Word], context: Context) -> None:
    first: dict[str, tree.Name | tree.Word] = {}
    for name in names:
        if first.setdefault(name.text, name) is not name:
            session.duplicate(name.text, name.span, first[name.text].span, context)


def _require_return(session: Session, layer: tree.Layer, context: Context) -> None:
    ends = [
        k for k, m in enumerate(layer.body) if isinstance(m, tree.Statement) and m.keyword.text == "return"
    ]
    if ends and ends[0] + 1 < len(layer.body):
        if not isinstance(following := layer.body[ends[0] + 1], tree.Broken):
            fault = Fault(
                Code.SYNTAX, "this statement follows the layer's `return`", "make `return` the last"
            )
            session.fail(fault, following.span, context)
    elif not ends and not any(isinstance(member, tree.Broken | tree.Output) for member in layer.body):
        fault = Fault(Code.SYNTAX, f"the layer `{layer.name.text}` has no result", "end it with `return ...`")
        session.fail(fault, layer.name.span, context)
