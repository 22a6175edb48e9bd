"""Moved."""

from emlpc.loops.plan.stages import TargetSets as Homes  # noqa: F401
