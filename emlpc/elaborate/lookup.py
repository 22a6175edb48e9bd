"""From a name to what it stands for: the innermost binding that takes so many arguments."""

from collections.abc import Iterator
from dataclasses import dataclass

from emlpc.diagnostics import Code, Fault, Label
from emlpc.elaborate import loading, matrix_functions, number_functions, rep_functions
from emlpc.elaborate.builtins import Builtin, table
from emlpc.elaborate.files import stdlib_names
from emlpc.elaborate.scopes import Binding, Context, Stack, Variable
from emlpc.elaborate.session import Session, Silent
from emlpc.elaborate.suggestions import suggest
from emlpc.elaborate.values import Member, describe
from emlpc.ir.layers import LAYERS as RULES
from emlpc.syntax import tree

LAYERS = table(RULES)
# Where a name is in both tables (`sqrt`, `concat`), the arguments decide.
BUILTINS = LAYERS | loading.FUNCTIONS | matrix_functions.FUNCTIONS | rep_functions.FUNCTIONS
BUILTINS |= number_functions.FUNCTIONS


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
    text, in_stdlib = name.text, context.scope.file.in_stdlib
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


def resolve(session: Session, name: tree.Name, count: int | None, context: Context) -> Callee:
    """Raises `Silent` once it has reported that nothing fits."""
    unfit: list[Callee] = []
    for callee in candidates(session, name, context):
        if callee.accepts(count):
            if session.index:
                session.index.record_use(name, callee)
            return callee
        unfit.append(callee)
    if unfit:
        session.fail(_wrong_count(name.text, count, unfit), name.span, context)
    elif session.without_group and not context.view:
        session.view(context, name.text)  # the group in which it is used may name it
    else:
        report_unknown(session, name, context)
    raise Silent


def report_unknown(session: Session, name: tree.Name, context: Context) -> None:
    for scope in context.scope.outwards():
        for member in scope.body:
            declared = getattr(member, "name", None)
            if declared == name and member.span.end > name.span.start and not _is_generator(member):
                message = f"`{name.text}` is used before it is declared"
                fault = Fault(Code.UNKNOWN_NAME, message, "inside braces, a name's declaration comes first")
                session.fail(fault, name.span, context, Label(declared.span, "declared here"))
                return
    hint = suggest(name.text, visible_names(context, name.span.start))
    session.fail(Fault(Code.UNKNOWN_NAME, f"unknown name `{name.text}`", hint), name.span, context)


def _is_generator(member: tree.Member) -> bool:
    return isinstance(member, tree.Statement) and member.keyword.text != "input"


def visible_names(context: Context, offset: int) -> list[str]:
    names = [
        text
        for scope in context.scope.outwards()
        for text, bindings in scope.names.items()
        if bindings[0].since <= offset
    ]
    names += context.view.value.members if context.view else ()
    return [*names, *(name for name in stdlib_names() if not name.startswith("_")), *BUILTINS]


def _wrong_count(name: str, count: int | None, unfit: list[Callee]) -> Fault:
    usages = [
        f"`{name}(x)`" if isinstance(callee, Stack) else f"`{callee.usage}`"
        for callee in unfit
        if not isinstance(callee, Variable)
    ]
    if not usages:
        assert isinstance(unfit[0], Variable)
        return Fault(Code.ARGUMENTS, f"`{name}` is {describe(unfit[0].value)}, and cannot be called")
    hint = "write " + " or ".join(dict.fromkeys(usages))
    if name in LAYERS:
        hint += "; `|>` gives the first argument"
    if count is None:
        return Fault(Code.ARGUMENTS, f"`{name}` needs arguments: functions are not values", hint)
    return Fault(Code.ARGUMENTS, f"`{name}` does not take {count} argument{'s' * (count != 1)}", hint)
