"""Comments such as `# allow W0001, W0003`, which silence those warnings on their line."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from emlpc.diagnostics import Diagnostic, Source, Span
from emlpc.syntax import tree
from emlpc.syntax.parser import parse_leniently

ALLOW = re.compile(r"#\s*allow((?:[\s,]+W\d{4}\b)+)")


def without_allowed(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """A warning inside a layer may be allowed there, or at any of the calls that led to it."""
    allowances = cache(_allowances)

    def is_allowed(diagnostic: Diagnostic) -> bool:
        spans = [diagnostic.span, *(label.span for label in diagnostic.related)]
        return any(
            code == diagnostic.code and first <= _line(span, span.end) and _line(span, span.start) <= last
            for span in spans
            if span
            for code, first, last in allowances(span.source)
        )

    return [diagnostic for diagnostic in diagnostics if not is_allowed(diagnostic)]


def _allowances(source: Source) -> list[tuple[str, int, int]]:
    """Each allowed code, with the first and last lines on which it is allowed.

    The formatter leaves a comment at the end of a statement that it wraps, so there it covers all of it.
    """
    if not ALLOW.search(source.text):
        return []
    module, _ = parse_leniently(source)
    first_lines: dict[int, int] = {}  # by the statement's last line
    for span in _statements(module):
        first_lines.setdefault(_line(span, span.end), _line(span, span.start))
    found = []
    for comment in module.comments:
        line = _line(comment, comment.start)
        codes = " ".join(ALLOW.findall(comment.text)).replace(",", " ").split()
        found += [(code, first_lines.get(line, line), line) for code in codes]
    return found


def _statements(module: tree.Module) -> Iterator[Span]:
    for declaration in module.declarations:
        if isinstance(declaration, tree.Model | tree.Layer):
            yield from (member.span for member in declaration.body)


def _line(span: Span, offset: int) -> int:
    return span.source.position(offset)[0]
