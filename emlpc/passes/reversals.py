"""Computing `reverse(x)` as x again with the edge's ends swapped, where the opposite edge is not at hand.

In LAMMPS it may belong to another rank. The output must take no derivative on edges, and draw no noise.
"""

from dataclasses import replace

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Term
from emlpc.ir.graphs import in_order


def without_reversals(graph: BlockGraph, output: str) -> BlockGraph:
    """Return the graph with no `Reverse` in this output."""
    every = in_order(graph.results[output])
    if not any(isinstance(x.op, blocks.Reverse) for x in every):
        return graph
    same: dict[Block, Block] = {}
    opposite: dict[Block, Block] = {}  # for the values on edges
    for x in every:
        if isinstance(x.op, blocks.Reverse):
            [source] = x.inputs
            same[x], opposite[x] = opposite.get(source, same[source]), same[source]
            continue
        same[x] = replace(x, inputs=tuple(same[source] for source in x.inputs))
        if isinstance(x.op, blocks.Gather) and x.op.end != "sample":
            opposite[x] = replace(
                same[x], op=replace(x.op, end="source" if x.op.end == "target" else "target")
            )
        elif isinstance(x.op, blocks.Shifts):
            opposite[x] = replace(x, op=blocks.Linear((Term(-1.0),)), inputs=(same[x],))
        elif isinstance(x.op, blocks.Linear) and any(map(_is_image, x.inputs)):  # so offsets keep their form
            terms = (
                Term(-term.mixing) if _is_image(y) and isinstance(term.mixing, float) else term
                for term, y in zip(x.op.terms, x.inputs, strict=True)
            )
            inputs = (same[y] if _is_image(y) else opposite.get(y, same[y]) for y in x.inputs)
            opposite[x] = replace(x, op=blocks.Linear(tuple(terms)), inputs=tuple(inputs))
        elif not isinstance(x.op, blocks.Pool) and any(y in opposite for y in x.inputs):
            opposite[x] = replace(x, inputs=tuple(opposite.get(y, same[y]) for y in x.inputs))
    return replace(graph, results={**graph.results, output: tuple(same[x] for x in graph.results[output])})


def _is_image(x: Block) -> bool:
    """Whether it is the term shifts · cell of some offsets."""
    return isinstance(x.op, blocks.Couple) and any(isinstance(y.op, blocks.Shifts) for y in x.inputs)
