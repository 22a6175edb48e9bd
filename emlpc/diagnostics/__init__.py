"""Errors and warnings as records, and the limits that bound every input."""

from emlpc.diagnostics.codes import Code
from emlpc.diagnostics.records import CompileError, Diagnostic, Fault, Label, Source, Span

__all__ = ["Code", "CompileError", "Diagnostic", "Fault", "Label", "Source", "Span"]
