"""Moved."""

from emlpc.ir.rewriting import transformed  # noqa: F401
from emlpc.loops.plan.simplify import Results, noise_name, simplified  # noqa: F401
