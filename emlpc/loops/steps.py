"""Moved."""

from emlpc.loops.cpu.steps import Schedule as Plan  # noqa: F401
