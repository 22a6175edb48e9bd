"""The state of one run: its diagnostics, what it has spent, and what it remembers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from emlpc.diagnostics import Code, CompileError, Diagnostic, Fault, Label, Source, Span
from emlpc.diagnostics.limits import Limit
from emlpc.elaborate.state.files import Files, stdlib_declarations, stdlib_names
from emlpc.elaborate.state.scopes import Binding, Context, Definition, Scope, Variable
from emlpc.elaborate.state.values import POISON, Poison, Value, View, too_large
from emlpc.syntax import tree

MOST_ERRORS = 100


class Halted(Exception):
    """Evaluation stops: it has passed a limit on the whole run, or reported too many errors."""


class Silent(Exception):
    """The expression has no value, for a reason that is reported elsewhere or is no error."""


class Notes:
    """What a run records of the main file for an editor. Text that runs often keeps its first value."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._values: dict[Span, Value] = {}
        self._uses: dict[Span, Any] = {}
        self._scopes: dict[Span, Scope] = {}
        self._views: dict[Span, View] = {}

    def record_value(self, span: Span, value: Value) -> None:
        if span.source is self.source and value is not POISON and not isinstance(value, slice):
            self._values.setdefault(span, value)

    def record_use(self, name: tree.Name, callee: Any) -> None:
        if name.span.source is self.source:
            self._uses.setdefault(name.span, callee)

    def record_scope(self, span: Span, scope: Scope) -> None:
        self._scopes[span] = scope

    def record_view(self, span: Span, view: View) -> None:
        self._views[span] = view


class Session:
    def __init__(self, files: Files, index: Notes | None = None) -> None:
        self.files = files
        self.index = index
        self.diagnostics: dict[object, Diagnostic] = {}
        self.failures = 0
        self.steps = 0
        self.most_steps = Limit.STEPS.current
        self.layers = 0
        self.memo: dict[object, tuple[Value, object]] = {}  # a result, and the arguments whose ids it uses
        self.view_uses = 0
        self.without_group = False  # while true, what needs a group is skipped in silence
        self.cyclic: set[object] = set()
        self.has_sets = False  # whether the model at hand may have values that are per a set
        self.group_reps: set[str] = set()  # the names that the users' groups give to reps
        self._halting = False
        self._stdlib: dict[str, list[Definition]] = {}

    def report(self, diagnostic: Diagnostic) -> None:
        """One place has one error of each code, however often it is evaluated."""
        self.failures += 1
        self.diagnostics.setdefault((diagnostic.code, diagnostic.span or diagnostic.message), diagnostic)
        if self._halting or len(self.diagnostics) >= MOST_ERRORS:
            raise Halted

    def fail(self, fault: Fault, span: Span, context: Context, *others: Label) -> Poison:
        span, chain = context.locate(span)
        self.report(fault.at(span, (*others, *chain)))
        return POISON

    @contextmanager
    def reporting(self, span: Span | None, context: Context) -> Iterator[None]:
        """Report the block's error, if it has one, and go on after the block."""
        try:
            yield
        except Silent:
            pass
        except (Fault, OverflowError) as error:
            fault = error if isinstance(error, Fault) else too_large()
            self.report(fault.at(*context.locate(span)) if span else fault.at(None))
        except CompileError as error:
            for diagnostic in error.diagnostics:
                self.report(diagnostic)

    def require(self, limit: Limit, amount: int, what: str) -> None:
        """Check a limit. Unlike `limit.check`, a fault ends the run once it is reported."""
        if amount > limit.current:
            self._halting = True
            limit.check(amount, what)

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self.most_steps:
            self.require(Limit.STEPS, self.steps, "this program")

    def view(self, context: Context, name: str) -> View:
        """The group in use. Each use is counted, so that `remember` can tell which values depend on it."""
        self.view_uses += 1
        if context.view:
            return context.view
        if self.without_group:
            raise Silent
        hint = "use it in a model, a layer or a `rep`"
        raise Fault(Code.NO_SUCH_REP, f"`{name}` needs a group, and none is in use here", hint)

    def recall(self, key: object, context: Context) -> Value | None:
        if (key, None) in self.memo:
            return self.memo[key, None][0]
        if (found := self.memo.get((key, context.view or self.without_group))) is None:
            return None
        self.view_uses += 1
        return found[0]

    def remember(self, key: object, context: Context, uses: int, value: Value, arguments: object) -> None:
        """Keep a value for the group in use if `view_uses` has grown from `uses`, and else for any group."""
        group = None if uses == self.view_uses else context.view or self.without_group
        self.memo[key, group] = value, arguments

    def stdlib(self, name: str) -> list[Definition]:
        if name not in self._stdlib:
            found = stdlib_declarations(name) if name in stdlib_names() else ()
            self._stdlib[name] = [
                Definition(declaration, Context(Scope(file))) for file, declaration in found
            ]
        return self._stdlib[name]

    def declare(self, binding: Binding, context: Context, imported_at: tree.Name | None = None) -> bool:
        """Add a name to the innermost scope, unless it is there with as many parameters."""
        for other in context.scope.names.get(binding.name.text, ()):
            if other is binding:
                return False
            if getattr(other, "value", None) is POISON and not other.since:
                continue  # a guess at what a statement with a syntax error declares
            if overlap(_arity(binding), _arity(other)):
                self.duplicate(
                    binding.name.text, (imported_at or binding.name).span, other.name.span, context
                )
                if isinstance(binding, Variable) and binding.since:  # what follows means the new value
                    context.scope.names[binding.name.text].insert(0, binding)
                return False
        context.scope.add(binding)
        if self.index:
            self.index.record_use(binding.name, binding)
        return True

    def duplicate(self, name: str, span: Span, first: Span, context: Context) -> None:
        fault = Fault(
            Code.DUPLICATE_NAME,
            f"`{name}` is declared twice",
            "rename one of them: a name never changes its meaning",
        )
        self.fail(fault, span, context, Label(first, "first declared here"))


def overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def _arity(binding: Binding) -> range:
    return binding.arity if isinstance(binding, Definition) else range(1)
