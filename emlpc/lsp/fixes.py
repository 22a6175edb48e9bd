"""Quick fixes: a hint's spelling for one faulty word, offered only if it removes the error."""

import re
from dataclasses import replace

from lsprotocol import types

from emlpc.diagnostics import Code, Diagnostic, Span
from emlpc.elaborate import elaborate_all
from emlpc.lsp.document import Document

# Where these mark a single word, their hints spell out what should stand in its place.
_ABOUT_A_WORD = {
    *(Code.SYNTAX, Code.IMPORT, Code.UNKNOWN_NAME, Code.ARGUMENTS),
    *(Code.IMAGES, Code.WHICH_FACTOR, Code.NOT_POINTWISE),
}
MOST_ERRORS = 5  # for one request: each spelling costs a run of the elaborator


def quick_fixes(document: Document, within: types.Range) -> list[types.CodeAction]:
    start, end = document.offset(within.start), document.offset(within.end)
    errors = [error for error in document.errors if _touches(error, document, start, end)]
    return [
        types.CodeAction(
            f"Write `{spelling}`",
            types.CodeActionKind.QuickFix,
            document.converted([error]),
            edit=types.WorkspaceEdit({document.uri: [types.TextEdit(document.range(error.span), spelling)]}),
        )
        for error in errors[:MOST_ERRORS]
        if error.span and error.code in _ABOUT_A_WORD and _is_word(error)
        for spelling in re.findall(r"\b(?:write|did you mean|or) `([^`]+)`", error.hint)
        if _mends(document, error.span, spelling)
    ]


def _is_word(error: Diagnostic) -> bool:
    """A sum in e3nn's notation counts as one."""
    return bool(error.span and re.fullmatch(r"\w+( *\+ *\w+)*", error.span.text))


def _touches(error: Diagnostic, document: Document, start: int, end: int) -> bool:
    span = error.span
    return bool(span and span.source.name == document.source.name and span.start <= end and start <= span.end)


def _mends(document: Document, span: Span, spelling: str) -> bool:
    text = document.source.text
    source = replace(document.source, text=text[: span.start] + spelling + text[span.end :])
    errors = elaborate_all(source, defines=document.defines, include=document.settings.include)[1]
    return not any(_touches(error, document, span.start, span.start + len(spelling)) for error in errors)
