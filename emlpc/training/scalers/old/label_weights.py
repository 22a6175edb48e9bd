"""The weights that read an input's labels directly. Each of their rows is a bias for one label.

In `linear(concat(species, h), Scalar)`, the first rows of the one weight are such, and those for h are not.
The bias of `linear(h, R, by=species)` has no others.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.learned import Wiring, learned_terms
from emlpc.ir.tallies import LABEL, Tally


class InputLabel(NamedTuple):
    input: str
    number: int


class LabelWeight(NamedTuple):
    """`labels` has an entry for each copy that the weight reads: the label that it is 1 for, or None."""

    name: str
    block: Block
    labels: Sequence[InputLabel | None]


def label_weights(wiring: Wiring) -> Iterator[LabelWeight]:
    """Only those that one block owns, and that span its invariant vectors: not the free ones of `relax`."""
    graph = wiring.graph
    indicators = _indicators(graph)
    for block in graph.blocks:
        reads = {(slot.weight, source) for slot, source in learned_terms(block)}
        for name, source in sorted(reads, key=lambda read: read[0]):
            reads_once = sum(name == other for other, _ in reads) == 1
            is_own = reads_once and name not in wiring.shared and not graph.weights[name].penalised
            if is_own and any(indicators.get(source, ())):
                yield LabelWeight(name, block, indicators[source])


def _indicators(graph: BlockGraph) -> dict[Block, Sequence[InputLabel | None]]:
    """The label that each copy stands for, in the blocks that are made of labels by selections alone."""
    found: dict[Block, Sequence[InputLabel | None]] = {}
    for block in graph.blocks:
        match block.op:
            case blocks.Read(name) if Tally(name, LABEL).exists(graph):
                found[block] = [InputLabel(name, index) for index in range(block.shape.copies)]
            case blocks.Take(copies) if block.inputs[0] in found:
                found[block] = [found[block.inputs[0]][copy] for copy in copies]
            case blocks.Join() if any(x in found for x in block.inputs):
                found[block] = [
                    label for x in block.inputs for label in found.get(x, [None] * x.shape.copies)
                ]
    return found
