"""Storing the values of which two readers must see the same bits.

A backend may compute a cheap value again for each reader, and round it differently each time: with a fused
multiply-add, `a*b - a*b` is the rounding error of the product, and not 0. That matters in three places.

    a value minus a copy of it   `differences`, `source(x) - target(x)`, and `x - max(x)` in a softmax
    a function that jumps        a mask and its complement, both made from one `step`
    a maximum                    its derivative looks for the entries that equal it

This pass puts the function `stored` on the first two, and `ir/build.py` on the last. It runs on each
lowering, so old checkpoints gain it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from emlpc.ir import blocks, functions
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.learned import weight_names
from emlpc.passes.prune import rewrite


def with_barriers(graph: BlockGraph) -> BlockGraph:
    numbers = _value_numbers(graph)
    wanted = {block for block in graph.blocks if _jumps(block)}
    for block in graph.blocks:
        wanted.update(_cancelling(block, numbers))

    def change(old: Block, new: Block) -> Block:
        if old not in wanted or (isinstance(old.op, blocks.Read) and graph.inputs[old.op.port].labels):
            return new
        return replace(new, op=blocks.Pointwise("stored"), inputs=(replace(new, rep=""),))

    return rewrite(graph, change) if wanted else graph


def _jumps(block: Block) -> bool:
    op = block.op
    return isinstance(op, blocks.Pointwise) and functions.lookup(op.function, op.exponent).jumps


def _value_numbers(graph: BlockGraph) -> dict[Block, int]:
    """Blocks written alike share a number, as in `source(x*t) - target(x*t)`. A few others may too."""
    numbers: dict[Block, int] = {}
    known: dict[object, int] = {}
    for block in graph.blocks:
        has_arrays = isinstance(block.op, blocks.Linear | blocks.Couple | blocks.Take)
        op = (type(block.op), *weight_names(block)) if has_arrays else block.op
        key = op, block.shape, tuple(numbers[x] for x in block.inputs)
        numbers[block] = known.setdefault(key, len(known))
    return numbers


def _cancelling(block: Block, numbers: dict[Block, int]) -> Iterator[Block]:
    """The values that this block both adds and subtracts, as they are or moved about."""
    if not isinstance(block.op, blocks.Linear) or len(block.inputs) < 2:
        return
    found: dict[int, set[tuple[Block, bool]]] = defaultdict(set)
    for term, x in zip(block.op.terms, block.inputs, strict=True):
        if isinstance(term.mixing, float):
            for origin, is_negative in _origins(x, term.mixing < 0):
                found[numbers[origin]].add((origin, is_negative))
    for same in found.values():
        if len({is_negative for _, is_negative in same}) == 2:
            yield from (origin for origin, _ in same if origin.inputs or origin.op.is_data)


def _origins(x: Block, is_negative: bool) -> set[tuple[Block, bool]]:
    """The computed blocks whose numbers x may hold unchanged, each with whether it is negated."""
    found, seen, stack = set(), set(), [(x, is_negative)]
    while stack:
        if (entry := stack.pop()) in seen:
            continue
        seen.add(entry)
        block, is_negative = entry
        if factor := _copies_by(block):
            stack += [(source, is_negative != (factor < 0)) for source in block.inputs]
        else:
            found.add(entry)
    return found


def _copies_by(block: Block) -> float:
    """1 or -1 if the block's numbers can be its inputs' times that, and else 0."""
    match block.op:
        case blocks.Linear((blocks.Term(float() as factor),)) if abs(factor) == 1:
            return factor
        case blocks.Couple(operands=(_,), scale=1.0, tensor=None) | blocks.Pointwise("stop_gradient"):
            return 1.0
        case blocks.Pool() | blocks.Resample():  # the sum or mean of one element is that element
            return 1.0
        case blocks.Reduce(how):
            return float(how == "max" or block.shape.size == block.inputs[0].shape.size)
    return float(block.op.is_view)
