"""What a model asks of its sets: which of them must be made, and which may never be empty."""

from collections.abc import Sequence
from dataclasses import replace

from emlpc.ir import sets
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.typed import Elements, Node, TypedGraph
from emlpc.layers.pooling import PoolSet


def without_unused_sets(graph: BlockGraph) -> BlockGraph:
    """No edges are searched for that nothing reads. Sets that the data gives stay, as inputs do."""
    used = {port.per for port in (*graph.inputs.values(), *graph.outputs.values())}
    used.update(name for block in graph.blocks for name in block.op.sets)
    given = sets.Plain | sets.Listed
    kept = {name: one for name, one in graph.sets.items() if name in used or isinstance(one, given)}
    return replace(graph, sets=kept)


def with_outputs(graph: BlockGraph, names: Sequence[str]) -> BlockGraph:
    """The graph that computes only these outputs, in this order. Its table of weights stays whole."""
    outputs = {name: graph.outputs[name] for name in names}
    results = {name: graph.results[name] for name in names}
    losses = tuple(name for name in graph.losses if name in names)
    return without_unused_sets(replace(graph, outputs=outputs, results=results, losses=losses))


def nonempty_sets(graph: TypedGraph) -> tuple[str, ...]:
    """The sets over which a mean of points can reach an output.

    The mean of no points is 0, which does not move with the others. It does no harm once it is handed back
    to the same set's elements, or to edges that end there, since there are none of those either.
    """
    carried: dict[Node, set[Elements]] = {}
    for node in graph.nodes:
        empties = {one for source in node.inputs for one in carried[source]}
        if (
            isinstance(node.op, PoolSet)
            and node.point
            and isinstance(node.op.over.elements.definition, sets.Plain)
        ):
            empties.add(node.op.over.elements)
        if node.per:
            empties -= {node.per, node.per.at("source"), node.per.at("target")}
        carried[node] = empties
    return tuple(sorted({graph.set_names[one] for node in graph.outputs.values() for one in carried[node]}))
