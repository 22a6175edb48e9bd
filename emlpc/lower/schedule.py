"""Moved to `ir/rewriting.py`."""

from emlpc.ir.rewriting import rewritten as rewritten
