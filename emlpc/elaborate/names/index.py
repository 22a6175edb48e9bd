"""What an editor asks about a place in the main file. `elaborate_all` fills an index if it is given one."""

from collections.abc import Mapping
from typing import TypeVar

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Span
from emlpc.elaborate.functions.builtins import Builtin
from emlpc.elaborate.names.lookup import BUILTINS, Callee, Members, public_stdlib_names
from emlpc.elaborate.state.files import stdlib_declarations
from emlpc.elaborate.state.scopes import Context, Definition, Scope, Variable
from emlpc.elaborate.state.session import Notes
from emlpc.elaborate.state.values import GroupValue, Value, describe, shorten, spell_type
from emlpc.ir.typed import Node, PortType

T = TypeVar("T")


class Index(Notes):
    """Offsets count characters in `source.text`."""

    def value(self, offset: int) -> tuple[Span, Value] | None:
        """The innermost expression, or declared name, that is there and has a value."""
        return _innermost(self._values, offset)

    def hover(self, offset: int) -> tuple[Span, str] | None:
        """The innermost expression there, and lines of Markdown: what it calls, and what it gives."""
        value, use = self.value(offset), _innermost(self._uses, offset)
        lines = [f"`{usage(use[1])}`"] if use and not isinstance(use[1], Variable) else []
        if value and (use is None or value[0].start == use[0].start):
            return value[0], "\n\n".join([*lines, _summary(value[1])])
        return (use[0], lines[0]) if use and lines else None

    def use(self, offset: int) -> Callee | None:
        """What the name there stands for."""
        found = _innermost(self._uses, offset)
        return found[1] if found else None

    def definition(self, offset: int) -> Span | None:
        """The declared name that the name there refers to. `source_path` gives the file of its source."""
        callee = self.use(offset)
        return None if callee is None or isinstance(callee, Builtin) else callee.name.span

    def names(self, offset: int) -> dict[str, Callee]:
        """The names in sight there, and what they stand for."""
        found: dict[str, Callee] = dict(BUILTINS)
        for name in public_stdlib_names():
            file, declaration = stdlib_declarations(name)[0]
            found[name] = Definition(declaration, Context(Scope(file)))
        if view := _innermost(self._views, offset):
            found |= {name: Members(members) for name, members in view[1].value.members.items()}
        if innermost := _innermost(self._scopes, offset):
            for scope in reversed(list(innermost[1].outwards())):
                visible = (b for bindings in scope.names.values() for b in bindings if b.since <= offset)
                found |= {binding.name.text: binding for binding in visible}
        return found


def _innermost(table: Mapping[Span, T], offset: int) -> tuple[Span, T] | None:
    around = [span for span in table if span.start <= offset <= span.end]
    span = min(around, key=lambda span: (span.end == offset, span.end - span.start), default=None)
    return (span, table[span]) if span else None


def usage(callee: Callee) -> str:
    """How to call it; nothing for a plain value."""
    return "" if isinstance(callee, Variable) else callee.usage


def _summary(value: Value) -> str:
    if isinstance(value, Rep):
        return f"the rep `{shorten(str(value), 300)}` under {value.group}, of size {value.size}"
    if isinstance(value, Node | PortType):
        kind = "a value of" if isinstance(value, Node) else "the type"
        return f"{kind} {spell_type(value, 300)} under {value.rep.group}, of size {value.rep.size}"
    if type(value) is list and 0 < len(value) <= 12 and all(isinstance(item, Node) for item in value):
        return "a list of values: " + ", ".join(map(spell_type, value))
    if isinstance(value, GroupValue):
        return f"{describe(value)}, on {value.group.size} coordinates"
    return describe(value)
