"""Moved."""

from emlpc.loops.plan.shapes import multiply_adds, rows_of, walked_rows  # noqa: F401
