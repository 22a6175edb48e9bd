"""Diagnostics as text for a terminal."""

from emlpc.diagnostics.records import Diagnostic, Span


def render(diagnostic: Diagnostic) -> str:
    lines = [f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}"]
    if diagnostic.span:
        lines += _excerpt(diagnostic.span, diagnostic.label, "^")
    for label in diagnostic.related:
        lines += _excerpt(label.span, label.text, "-")
    if diagnostic.hint:
        lines.append(f"   = hint: {diagnostic.hint}")
    return "\n".join(lines)


def _excerpt(span: Span, label: str, mark: str) -> list[str]:
    line, column = span.source.position(span.start)
    text = span.source.lines[line - 1]
    width = max(1, min(span.end - span.start, len(text) - column + 1))
    return [
        f"  --> {span.source.name}:{line}:{column}",
        "   |",
        f"{line:2} | {text}",
        f"   | {' ' * (column - 1)}{mark * width} {label}".rstrip(),
    ]
