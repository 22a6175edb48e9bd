"""Which inputs a graph can do without, so that its data need not hold them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from emlpc.ir import blocks, sets
from emlpc.ir.blocks import BlockGraph
from emlpc.passes.offsets import anchors


def unread_inputs(graph: BlockGraph) -> list[str]:
    """The inputs without a default that no block, no search for edges and no fitted offset reads."""
    read = {x.op.port for x in graph.blocks if isinstance(x.op, blocks.Read | blocks.Given)}
    for one in graph.sets.values():
        if isinstance(one, sets.Neighbours | sets.Nearest):
            read |= {one.position, getattr(one, "cell", None)}
    unread = [name for name, port in graph.inputs.items() if name not in read and port.default is None]
    if any(graph.inputs[name].labels for name in unread):
        read.update(name for anchor in anchors(graph) for name in anchor.labels)
    return [name for name in unread if name not in read]


def with_optional(graph: BlockGraph, names: Collection[str]) -> BlockGraph:
    """The graph in which these inputs are 0, or their first label, if they are not given."""
    ports = ((name, graph.inputs[name]) for name in names)
    optional = {name: replace(x, default=np.zeros(1 if x.labels else x.size)) for name, x in ports}
    return replace(graph, inputs={**graph.inputs, **optional})
