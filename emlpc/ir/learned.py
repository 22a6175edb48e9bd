"""How a block graph is wired: its learned terms, its biases, its derivatives, and who reads each block."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Slot
from emlpc.ir.graphs import downstream, in_order


def learned_terms(block: Block) -> Iterator[tuple[Slot, Block]]:
    """The weights of each learned term of a block, with the block that the term reads."""
    if isinstance(block.op, blocks.Linear):
        for term, source in zip(block.op.terms, block.inputs, strict=True):
            if isinstance(term.mixing, Slot):
                yield term.mixing, source


def depends_on_weights(graph: BlockGraph) -> set[Block]:
    """The blocks whose value changes with some weight."""
    return downstream(graph.blocks, weight_names)


def is_derivative(graph: BlockGraph, output: str) -> bool:
    return any(isinstance(block.op, blocks.Grad) for block in in_order(graph.results[output]))


def weight_names(block: Block) -> list[str]:
    return list(dict.fromkeys(slot.weight for slot, _ in learned_terms(block)))


def bias_names(block: Block) -> list[str]:
    """A bias is a learned term whose source is the constant 1. A `param` is one too."""
    return list(dict.fromkeys(slot.weight for slot, source in learned_terms(block) if _is_one(source)))


def _is_one(block: Block) -> bool:
    if not isinstance(block.op, blocks.Couple) or block.inputs:
        return False
    return block.op.tensor is None and block.op.scale == 1 and block.shape == blocks.Shape(1)


class Wiring:
    """The edges of a graph read backwards, and the weights that more than one block uses."""

    def __init__(self, graph: BlockGraph) -> None:
        self.graph = graph
        self.results = {block for pieces in graph.results.values() for block in pieces}
        self.readers: dict[Block, list[Block]] = defaultdict(list)
        for block in graph.blocks:
            for source in dict.fromkeys(block.inputs):
                self.readers[source].append(block)
        uses = Counter(name for block in graph.blocks for name in weight_names(block))
        self.shared = {name for name, count in uses.items() if count > 1}

    def has_own_weights(self, block: Block, *sources: Block) -> bool:
        """Whether the block takes each of these inputs only through weights that no other block uses."""
        if not isinstance(block.op, blocks.Linear):
            return False
        pairs = zip(block.op.terms, block.inputs, strict=True)
        mixings = [term.mixing for term, source in pairs if source in sources]
        return all(isinstance(mixing, Slot) and mixing.weight not in self.shared for mixing in mixings)

    def invariant_bias(self, block: Block) -> str | None:
        """The bias that spans the block's invariant vectors: not the unconstrained one of `relax`."""
        return next((name for name in bias_names(block) if not self.graph.weights[name].penalised), None)
