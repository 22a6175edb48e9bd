"""A syntax tree to a typed graph: names are resolved, constants computed, and layers applied and typed."""

from emlpc.elaborate.files import source_path
from emlpc.elaborate.index import Index
from emlpc.elaborate.program import elaborate, elaborate_all, elaborate_origin, evaluate_group, evaluate_rep

__all__ = [
    "Index",
    "elaborate",
    "elaborate_all",
    "elaborate_origin",
    "evaluate_group",
    "evaluate_rep",
    "source_path",
]
