"""Places in source text, and what the compiler has to say about them."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from emlpc.diagnostics.codes import Code


@dataclass(frozen=True)
class Source:
    """A file's name as the user gave it, and its text with `\\n` line ends."""

    name: str
    text: str = field(repr=False)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.lines[:-1])]

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of a character offset, both from 1."""
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `start` to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]


@dataclass(frozen=True)
class Label:
    span: Span
    text: str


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
        from emlpc.diagnostics.render import render

        return render(self)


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
