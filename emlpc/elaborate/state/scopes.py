"""What names stand for, and the context in which an expression is evaluated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Label, Span
from emlpc.elaborate.state.files import File, in_stdlib
from emlpc.elaborate.state.values import POISON, Value, View
from emlpc.syntax import tree


@dataclass(slots=True, eq=False)
class Variable:
    """A name for a value. Like each kind of binding, it is visible from the offset `since` on."""

    name: tree.Name
    value: Value
    since: int = 0

    def accepts(self, count: int | None) -> bool:
        """Whether it can be used with `count` arguments. None stands for a bare name."""
        return count is None or self.value is POISON


@dataclass(eq=False)
class Definition:
    """A declaration, evaluated where it is used. `context` is the one in which it was written."""

    declaration: tree.Definable
    context: Context
    since: int = 0

    @property
    def name(self) -> tree.Name:
        return self.declaration.name

    @cached_property
    def keyword(self) -> str:
        if isinstance(self.declaration, tree.Alias):
            return self.declaration.keyword.text
        return {tree.Layer: "layer", tree.GroupDeclaration: "group"}.get(type(self.declaration), "rep")

    @cached_property
    def arity(self) -> range:
        parameters = self.declaration.parameters
        return range(sum(parameter.default is None for parameter in parameters), len(parameters) + 1)

    def accepts(self, count: int | None) -> bool:
        return (count or 0) in self.arity

    @property
    def usage(self) -> str:
        parameters = ", ".join(" ".join(p.span.text.split()) for p in self.declaration.parameters)
        return f"{self.name.text}({parameters})" if parameters else self.name.text


@dataclass(eq=False)
class Stack:
    """`let name = shared { stages }`. `first` is what it was first applied to, and where."""

    name: tree.Name
    stages: tuple[tree.Stage, ...]
    context: Context
    prefix: str
    since: int
    first: tuple[Rep | list[Rep], Span] | None = None

    def accepts(self, count: int | None) -> bool:
        return count == 1

    @property
    def usage(self) -> str:
        return f"{self.name.text}(x)"


Binding = Variable | Definition | Stack


@dataclass(slots=True, eq=False)
class Scope:
    """The names of one file, body or call. `body` lets an error tell of a name that is declared later."""

    file: File
    parent: Scope | None = None
    body: tuple[tree.Member, ...] = ()
    names: dict[str, list[Binding]] = field(default_factory=dict)

    def child(self, body: tuple[tree.Member, ...] = ()) -> Scope:
        return Scope(self.file, self, body)

    def add(self, binding: Binding) -> None:
        self.names.setdefault(binding.name.text, []).append(binding)

    def add_poison(self, names: Iterable[tree.Name]) -> None:
        """Declare names whose declaration has an error. They clash with no other."""
        for name in names:
            self.add(Variable(name, POISON))

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent


class Naming:
    """Hands out `<prefix>/<callee><counter>`: the names of the layers that one statement or call applies."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._counts: Counter[str] = Counter()
        self._taken: set[str] = set()
        self.statements: dict[Span, str] = {}  # the name that a `let` or `set` gives to the value there

    def fresh(self, callee: str) -> str:
        while True:  # more than once only beside a layer whose name ends like a counter
            name = f"{callee}{'_' * callee[-1].isdigit()}{self._counts[callee]}"
            self._counts[callee] += 1
            if name not in self._taken:
                self._taken.add(name)
                return f"{self.prefix}/{name}"


class Frame:
    """A use of `callee`, at `span`, that is being evaluated. `chain` labels it and the calls around it."""

    def __init__(self, callee: Definition | Stack, span: Span, caller: Frame | None) -> None:
        self.callee = callee
        self.span = span
        self.caller = caller
        self.chain: tuple[Label, ...] = caller.chain if caller else ()
        if isinstance(callee, Stack) or callee.declaration.parameters:
            self.chain = (Label(span, f"in this call of `{callee.name.text}`"), *self.chain)

    def outwards(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller


class Context(NamedTuple):
    """`size` is that of the enclosing `on n`. `naming` is there only where layers may be applied."""

    scope: Scope
    view: View | None = None
    size: int | None = None
    naming: Naming | None = None
    frame: Frame | None = None

    def locate(self, span: Span) -> tuple[Span, tuple[Label, ...]]:
        """Where to report what happens at `span`, and the chain of calls, from the innermost outwards.

        The stdlib is not the user's to change, so the place is the innermost one outside it.
        """
        inside, frame = [], self.frame
        while frame and in_stdlib(span.source):
            inside.append(Label(span, f"inside the stdlib's `{frame.callee.name.text}`"))
            span, frame = frame.span, frame.caller
        return span, (*inside, *(frame.chain if frame else ()))
