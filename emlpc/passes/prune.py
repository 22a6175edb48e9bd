"""Dropping the blocks and terms that are zero, or unread, for all weights."""

from collections.abc import Callable
from dataclasses import replace

from emlpc.ir import blocks, checking
from emlpc.ir.block_rules import first_misfit
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.graphs import in_order
from emlpc.passes.reach import Reach


def rewrite(graph: BlockGraph, change: Callable[[Block, Block], Block]) -> BlockGraph:
    """Replace each block by `change(block, the same block on its replaced inputs)`."""
    new: dict[Block, Block] = {}
    for block in graph.blocks:
        new[block] = change(block, replace(block, inputs=tuple(new[source] for source in block.inputs)))
    results = {name: tuple(new[block] for block in pieces) for name, pieces in graph.results.items()}
    rewritten = replace(graph, results=results)
    if checking.ENABLED:
        assert (misfit := first_misfit(rewritten)) is None, f"{rewritten.blocks[misfit]} does not fit"
    return rewritten


def prune(reach: Reach) -> tuple[BlockGraph, Reach]:
    """The live part of the analysed graph, and the last analysis that it took to find it."""
    cut_off = []

    def live_part(old: Block, new: Block) -> Block:
        zero = replace(new, op=blocks.Linear(()), inputs=())
        if not reach.is_live(old):
            return zero
        match new.op:
            case blocks.Linear(terms):
                live = [k for k, term in enumerate(terms) if reach.term_is_live(old, term, old.inputs[k])]
                op = blocks.Linear(tuple(terms[k] for k in live))
                return replace(new, op=op, inputs=tuple(new.inputs[k] for k in live))
            case blocks.Grad() if new.inputs[1] not in in_order(new.inputs[:1]):
                cut_off.append(old)  # only now is it known to be zero, so more may be
                return zero
        return new

    pruned = rewrite(reach.graph, live_part)
    return prune(Reach(pruned, reach.tolerance)) if cut_off else (pruned, reach)
