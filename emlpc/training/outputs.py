"""What kind of quantity each output is: a derivative, a sum over a set, or tied to another."""

from collections.abc import Collection, Iterator

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.learned import is_derivative, learned_terms, weight_names
from emlpc.ir.sets import Plain


def tied_outputs(graph: BlockGraph, names: Collection[str]) -> Iterator[list[str]]:
    """Each group of these outputs that are one learned function and its derivatives, up to offsets."""
    left = [name for name, port in graph.outputs.items() if name in names and port.size]
    for derivative in [name for name in left if is_derivative(graph, name)]:
        tied = [name for name in left if derivative in left and _are_tied(graph, derivative, name)]
        left = [name for name in left if name not in tied]
        if len(tied) > 1:
            yield tied


def _are_tied(graph: BlockGraph, *pair: str) -> bool:
    """Whether they share weights, and neither has a weight of its own that could scale what those give."""
    orders = [in_order(graph.results[name]) for name in pair]
    shared = set.intersection(
        *({name for block in order for name in weight_names(block)} for order in orders)
    )
    for order in orders:
        common = downstream(order, lambda block: shared.intersection(weight_names(block)))
        own = downstream(order, lambda block: set(weight_names(block)) - shared)
        for block in order:
            if any(slot.weight not in shared and x in common for slot, x in learned_terms(block)):
                return False
            if (
                block in own
                and block in common
                and not block.op.is_linear
                and not isinstance(block.op, blocks.Grad)
            ):
                return False
    return bool(shared)


def summed_sets(graph: BlockGraph) -> dict[str, str]:
    """For each output that grows in proportion to one plain set, that set."""
    grows: dict[Block, frozenset[str]] = {}
    varying = downstream(graph.blocks, _varies)
    for block in graph.blocks:
        grows[block] = _growth(graph, block, [grows[x] for x in block.inputs if x in varying])
    found = {}
    for name, results in graph.results.items():
        port, sets = graph.outputs[name], frozenset().union(*(grows[block] for block in results))
        if len(sets) == 1 and port.per is None and not port.labels:
            [found[name]] = sets
    return found


def _varies(block: Block) -> bool:
    """Whether it differs between samples even if its inputs are made of weights and numbers alone."""
    return isinstance(block.op, blocks.Read | blocks.Shifts | blocks.Pool)


def _growth(graph: BlockGraph, block: Block, inputs: list[frozenset[str]]) -> frozenset[str]:
    """The sets in whose sums this block is linear, given those of its inputs that vary."""
    op = block.op
    if isinstance(op, blocks.Pool) and op.how == "sum" and isinstance(graph.sets[op.per], Plain):
        return frozenset({op.per})
    if isinstance(op, blocks.Grad):
        return inputs[0] if len(inputs) == len(block.inputs) else frozenset()
    is_linear = isinstance(op, blocks.Reduce | blocks.Watch) or (op.is_linear and op.on_each_row)
    if is_linear or (isinstance(op, blocks.Couple) and len(inputs) == 1):
        return frozenset().union(*inputs)
    return frozenset()
