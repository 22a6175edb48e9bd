"""Source text to a typed graph for each model: names are resolved, constants computed, and layers applied.

The input is a `Source` and the values of its parameters, and the output a `TypedGraph` or diagnostics. Start
at `program.py`. Each of `evaluation/`, `names/`, `functions/` and `state/` imports only those after it.
"""

from emlpc.elaborate.names.index import Index
from emlpc.elaborate.program import elaborate, elaborate_all, elaborate_origin, evaluate_rep
from emlpc.elaborate.state.files import source_path

__all__ = ["Index", "elaborate", "elaborate_all", "elaborate_origin", "evaluate_rep", "source_path"]
