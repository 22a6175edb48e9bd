"""Lengths at any scale that the type holds.

A block graph states `norm` as √(x · x). In float32 that square is 0 for a length of 10⁻²³ and infinite for
one of 10²⁰, and its derivatives fail sooner. So, as `hypot` does, this pass writes c · √(x/c · x/c), with
c the `length_scale` of each fibre. That is exactly 1 for ordinary lengths, and needs no derivative, since
the result does not depend on it. It runs on each lowering, so old checkpoints gain it.
"""

from dataclasses import replace

from emlpc.expansion.builder import labels_of, sizes_of
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Couple, Pointwise
from emlpc.passes.prune import rewrite


def with_scaled_lengths(graph: BlockGraph) -> BlockGraph:
    if not any(map(_is_length, graph.blocks)):
        return graph
    return rewrite(graph, lambda _, block: _scaled(block) if _is_length(block) else block)


def _is_length(block: Block) -> bool:
    if block.op != Pointwise("guarded_power", 0.5) or not isinstance(block.inputs[0].op, Couple):
        return False
    factors = block.inputs[0].inputs
    return (
        len(factors) == 2 and factors[0] is factors[1] and replace(factors[0].shape, fibre=1) == block.shape
    )


def _scaled(length: Block) -> Block:
    [square] = length.inputs
    x, layer = square.inputs[0], length.layer
    each_entry, sizes = labels_of(x.shape), sizes_of(x.shape)
    each_fibre = replace(each_entry, fibre=())

    def on(source: Block, op: blocks.BlockOp) -> Block:
        return Block(op, (source,), source.shape, layer)

    def times(a: Block, factor: Block) -> Block:
        labels = each_entry if a is x else each_fibre
        return Block(Couple((labels, each_fibre), labels, sizes), (a, factor), a.shape, layer)

    # The mean of the magnitudes, divided first so that the sum cannot overflow.
    parts = on(on(x, Pointwise("abs")), blocks.Linear((blocks.Term(1 / x.shape.fibre),)))
    size = Block(Couple((each_entry,), each_fibre, sizes), (parts,), length.shape, layer)
    scale = on(size, Pointwise("length_scale"))
    near_one = times(x, on(scale, Pointwise("power", -1.0)))
    root = on(replace(square, inputs=(near_one, near_one), layer=layer), length.op)
    return replace(times(root, scale), rep=length.rep)
