"""From a name to what it stands for: the innermost binding that takes so many arguments."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from emlpc.diagnostics import Code, Fault, Label
from emlpc.elaborate.functions import (
    loading,
    matrix_functions,
    number_functions,
    rep_functions,
    type_functions,
)
from emlpc.elaborate.functions.builtins import Builtin, table
from emlpc.elaborate.state.files import source_path, stdlib_files, stdlib_names
from emlpc.elaborate.state.scopes import Binding, Context, Definition, Variable
from emlpc.elaborate.state.session import Session, Silent
from emlpc.elaborate.state.suggestions import how_to_call, nearest, suggest
from emlpc.elaborate.state.values import Member
from emlpc.layers import LAYERS as RULES
from emlpc.syntax import tree

LAYERS = table(RULES)
# Where a name is in both tables (`sqrt`, `concat`), the arguments decide.
BUILTINS = LAYERS | loading.FUNCTIONS | matrix_functions.FUNCTIONS | rep_functions.FUNCTIONS
BUILTINS |= number_functions.FUNCTIONS | type_functions.FUNCTIONS


@dataclass(frozen=True)
class Members:
    """The reps of one name that the factors of the group in use declare."""

    members: tuple[Member, ...]

    def accepts(self, count: int | None) -> bool:
        return any(member.definition.accepts(count) for member in self.members)

    @property
    def name(self) -> tree.Name:
        return self.members[0].definition.name

    @property
    def usage(self) -> str:
        return self.members[0].definition.usage


Callee = Binding | Members | Builtin


def candidates(session: Session, name: tree.Name, context: Context) -> Iterator[Callee]:
    """The stdlib sees neither the user's names nor, before its own, those of the user's group."""
    text, in_stdlib = name.text, context.scope.file.is_stdlib
    for scope in context.scope.outwards():
        for binding in scope.names.get(text, ()):
            if binding.since <= name.span.start:
                yield binding
    members = context.view.value.members.get(text) if context.view else None
    if members and not in_stdlib:
        yield Members(members)
    if in_stdlib or not text.startswith("_"):
        yield from session.stdlib(text)
    if text in BUILTINS:
        yield BUILTINS[text]
    if members and in_stdlib:
        yield Members(members)


def find(session: Session, name: tree.Name, count: int | None, context: Context) -> Callee | None:
    for callee in candidates(session, name, context):
        if callee.accepts(count):
            if session.index:
                session.index.record_use(name, callee)
            return callee
    return None


def resolve(session: Session, name: tree.Name, count: int | None, context: Context) -> Callee:
    """Raises `Silent` if nothing fits, having reported it unless some group could still name such a rep."""
    callee = find(session, name, count, context)
    if session.without_group and not context.view and _awaits_group(session, name, callee, context):
        session.view(context, name.text)
    if callee is None:
        report_unresolved(session, name, count, context)
        raise Silent
    return callee


def _awaits_group(session: Session, name: tree.Name, callee: Callee | None, context: Context) -> bool:
    """Whether the name may turn out to be a rep of the group in use, which wins over a ready-made one."""
    if callee is None:
        return True
    if name.text not in session.group_reps or context.scope.file.is_stdlib:
        return False
    return isinstance(callee, Builtin) or callee in session.stdlib(name.text)


def report_unresolved(session: Session, name: tree.Name, count: int | None, context: Context) -> None:
    related = []
    if declared := later_declaration(name, context):
        hint = "inside braces, a name's declaration comes first"
        fault = Fault(Code.UNKNOWN_NAME, f"`{name.text}` is used before it is declared", hint)
        related.append(Label(declared.span, "declared here"))
    elif unfit := list(candidates(session, name, context)):
        fault = _wrong_count(name.text, count, unfit)
    elif (Code.UNKNOWN_NAME, name.span) in session.diagnostics:
        fault = Fault(Code.UNKNOWN_NAME, "")  # a repeat, for which no suggestion need be sought
    elif name.text in stdlib_names():
        hint = f"copy its declaration from `{source_path(stdlib_names()[name.text][0].source).name}`"
        fault = Fault(Code.UNKNOWN_NAME, f"`{name.text}` is private to the stdlib", hint)
    else:
        hint = _missing_set(name, context) or _elsewhere(session, name.text, context)
        hint = hint or suggest(name.text, _visible_names(context, name.span.start))
        hint = hint or f"declare it, as in `let {name.text} = ...`, or import it"
        fault = Fault(Code.UNKNOWN_NAME, f"unknown name `{name.text}`", hint)
    session.fail(fault, name.span, context, *related)


def _missing_set(name: tree.Name, context: Context) -> str:
    """A hint for an unknown name that stands where only a set can: after `per`, `from` or `to`."""
    body = context.scope.body
    places = (getattr(member, part, None) for member in body for part in ("per", "source", "target"))
    if not any(place is name for place in places):
        return ""
    sets = [member.name.text for member in body if isinstance(member, tree.SetDeclaration)]
    return nearest(name.text, sets) or f"declare it first: `set {name.text}`"


def _elsewhere(session: Session, name: str, context: Context) -> str:
    """A hint for a name that is declared, but is out of sight or is no value."""
    file, word = context.scope.file, re.escape(name)
    if re.search(rf"\b(discrete|lie) +{word} *=(?!=)", file.source.text):
        return f"a generator's name is only a label: share its matrix with `let {name} = ...`"
    if re.search(rf"\bmodel +{word}\b *(\(|over\b)", file.source.text):
        return "a model cannot be applied: make its body a `layer`"
    for other in (file, *stdlib_files().values()):
        if found := re.search(rf"^group (\w+).*\{{\n(?:(?: .*)?\n)*? +rep {word}\b", other.source.text, re.M):
            return f"it is a rep of the group `{found[1]}`, which is not the one in use"
    module = session.files.declaring(name, file)
    return f"add `from {module} import {name}`" if module else ""


def later_declaration(name: tree.Name, context: Context) -> tree.Name | None:
    for scope in context.scope.outwards():
        for member in scope.body:
            if member.span.end <= name.span.start or isinstance(member, tree.Broken):
                continue
            for declared in tree.declared_names(member):
                if declared == name:
                    return declared
    return None


def public_stdlib_names() -> list[str]:
    return [name for name in stdlib_names() if not name.startswith("_")]


def _visible_names(context: Context, offset: int) -> list[str]:
    bindings = (b for scope in context.scope.outwards() for found in scope.names.values() for b in found)
    names = [binding.name.text for binding in bindings if binding.since <= offset]
    names += context.view.value.members if context.view else ()
    return [*names, *public_stdlib_names(), *BUILTINS]


def _wrong_count(name: str, count: int | None, unfit: list[Callee]) -> Fault:
    usages = [callee.usage for callee in unfit if not isinstance(callee, Variable)]
    if not usages:
        hint = "write a product with `*`, and an index in square brackets"
        return Fault(Code.ARGUMENTS, f"`{name}` is a value, and cannot be called", hint)
    first = unfit[0]
    is_layer = first.keyword == "layer" if isinstance(first, Definition) else name in LAYERS
    hint = how_to_call(name, usages, is_layer)
    if count is None:
        return Fault(Code.ARGUMENTS, f"`{name}` needs arguments: functions are not values", hint)
    return Fault(Code.ARGUMENTS, f"`{name}` does not take {count} argument{'s' * (count != 1)}", hint)
