"""Moved."""

from emlpc.loops.cpu.buffers import Buffer  # noqa: F401
