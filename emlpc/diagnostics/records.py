"""Errors and warnings, as records and as exceptions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from emlpc.diagnostics.codes import Code
from emlpc.diagnostics.render import render
from emlpc.diagnostics.spans import Label, Span


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning. `related` holds other places: a first definition, a chain of calls."""

    code: Code
    message: str
    span: Span | None = None
    label: str = ""
    hint: str = ""
    related: tuple[Label, ...] = ()

    @property
    def severity(self) -> str:
        return self.code.severity

    def as_json(self) -> dict[str, Any]:
        line, column = self.span.source.position(self.span.start) if self.span else (None, None)
        return {
            "severity": self.severity,
            "code": self.code.value,
            "message": self.message,
            "file": self.span.source.name if self.span else None,
            "line": line,
            "column": column,
            "hint": self.hint or None,
        }

    def __str__(self) -> str:
        heading = f"{self.severity}[{self.code}]"
        return render(heading, self.message, self.span, self.label, self.hint, self.related)


class CompileError(Exception):
    """A fault in the user's files or data. `diagnostics` holds the records; `str` renders them."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class Fault(CompileError):
    """One error, raised by code that knows the cause but not the place. Its caller adds the place."""

    def __init__(self, code: Code, message: str, hint: str = "", label: str = "") -> None:
        super().__init__([Diagnostic(code, message, None, label, hint)])
        self.args = (code, message, hint, label)

    def at(self, span: Span | None, related: tuple[Label, ...] = ()) -> Diagnostic:
        code, message, hint, label = self.args
        return Diagnostic(code, message, span, label, hint, related)
