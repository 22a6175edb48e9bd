"""Moved."""

from emlpc.loops.cpu.scheduler import scheduled as planned  # noqa: F401
