"""Errors and warnings as records, and the limits that bound every input.

Code that knows no source position raises a `Fault`. Its caller adds a `Span`, which makes it a `Diagnostic`,
and users get a list of those in a `CompileError`. Start at `records.py`. `codes.py` numbers the diagnostics,
`spans.py` places them, `render.py` prints them, and `limits.py` has the `--max-*` bounds.
"""

from emlpc.diagnostics.codes import Code
from emlpc.diagnostics.records import CompileError, Diagnostic, Fault
from emlpc.diagnostics.spans import Label, Source, Span

__all__ = ["Code", "CompileError", "Diagnostic", "Fault", "Label", "Source", "Span"]
