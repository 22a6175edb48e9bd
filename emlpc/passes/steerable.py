"""The check that a group maps a model's lattices to themselves, unless the model has steerable kernels."""

from emlpc.diagnostics import CompileError, Fault
from emlpc.ir.sets import Lattice
from emlpc.ir.typed import TypedGraph
from emlpc.layers.convolve import Convolve
from emlpc.layers.lattice_symmetry import require_symmetric


def require_symmetric_lattices(graph: TypedGraph) -> None:
    """With steerable kernels, the proof is for the elements that do: see `lattice_subgroup`."""
    if any(isinstance(node.op, Convolve) and node.op.steerable for node in graph.nodes):
        return
    for per, node in {node.per: node for node in reversed(graph.nodes) if node.per}.items():
        try:
            if isinstance(per.definition, Lattice):
                require_symmetric(graph.group, per.definition.sizes)
        except Fault as fault:
            raise CompileError([fault.at(node.place.span, node.place.calls)]) from None
