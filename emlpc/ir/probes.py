"""What a divergence over a set reads: the rows of the values that lie between its two arguments."""

from emlpc.ir import blocks
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.sets import Lattice
from emlpc.ir.sizes import BATCH, Part


def probed_sets(graph: BlockGraph) -> tuple[tuple[str, ...], ...]:
    """For each set that has a divergence, its name and then the names of those rows."""
    diagonals = [block for block in graph.blocks if block.op == blocks.Grad(diagonal=True)]
    varying = {name for name, one in graph.sets.items() if not isinstance(one, Lattice)}
    per, found = block_sets(graph) if diagonals else {}, dict[str, set[str]]()
    for block in diagonals:
        if (name := per[block]) and name in varying:
            rows = found.setdefault(name, {name})
            for x in downstream(in_order(block.inputs[:1]), {block.inputs[1]}.__contains__):
                own = per[x] or ""
                rows.add(own if own in varying else BATCH.name)
                if isinstance(x.op, blocks.Attend) and own in varying:
                    rows |= {Part.BLOCK.of(own).name, Part.PAIR.of(own).name}
    return tuple((name, *sorted(rows)) for name, rows in found.items())
