"""A syntax tree to a typed graph: names are resolved, constants computed, and layers applied and typed."""

from emlpc.elaborate.names.index import Index
from emlpc.elaborate.program import elaborate, elaborate_all, elaborate_origin, evaluate_group, evaluate_rep
from emlpc.elaborate.state.files import source_path

__all__ = [
    "Index",
    "elaborate",
    "elaborate_all",
    "elaborate_origin",
    "evaluate_group",
    "evaluate_rep",
    "source_path",
]
