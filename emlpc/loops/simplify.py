"""Moved."""

from emlpc.loops.plan.simplify import Results, noise_name, simplified, transformed  # noqa: F401
