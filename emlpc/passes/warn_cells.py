"""The warning for a difference of periodic positions that is not taken to the nearest image."""

from collections.abc import Iterator

from emlpc.diagnostics import Code, Diagnostic
from emlpc.ir.typed import Elements, Node, TypedGraph
from emlpc.layers.arithmetic import Combination
from emlpc.layers.interface import Concat
from emlpc.layers.op import Spread
from emlpc.layers.pooling import PoolSet
from emlpc.layers.sets import AtEnd


def unwrapped_differences(graph: TypedGraph) -> Iterator[Diagnostic]:
    # Each value that still stands for periodic positions, with the set whose cell they have.
    periodic: dict[Node, Elements] = {}
    for edges in graph.set_names:
        if edges.offsets and len(edges.offsets[0].inputs) > 1:
            periodic.setdefault(edges.offsets[0].inputs[0], edges)
    for node in graph.nodes:
        positions = [x for x in node.inputs if x in periodic]
        if not positions:
            continue
        edges = periodic[positions[0]]
        if isinstance(node.op, Combination) and len(positions) == 2 and sum(node.op.coefficients) == 0:
            message = "this subtracts positions that have a cell"
            label = "the result changes when an atom is moved to another of its periodic images"
            hint = f"use `offsets({edges})`, which is taken to the right image"
            yield Diagnostic(Code.PERIODIC, message, node.place.span, label, hint, node.place.calls)
        elif isinstance(node.op, AtEnd | Spread | PoolSet | Concat | Combination):
            periodic[node] = edges
