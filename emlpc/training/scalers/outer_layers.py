"""What a model's first and last linear layers could undo beyond one scale for a port.

If only such layers read an input x, then W·x + b = W′·(x − shift)/scale + b′, for W = W′/scale and
b = b′ − W·shift. The scale may differ between copies, and W·shift is invariant, so a bias can hold it.
If a copy of an output is one of such a layer's, and nothing else reads it, its weights can take any scale.
"""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.blocks import Block
from emlpc.ir.graphs import downstream
from emlpc.ir.learned import Wiring, bias_names

SELECTIONS = blocks.Join, blocks.Take  # they only rearrange copies
PASSING = *SELECTIONS, blocks.Watch

_NOT_FREE = 0  # in place of a copy's number


def shiftable_inputs(wiring: Wiring) -> set[str]:
    biased: set[int] = set()
    tied: set[int] = set()
    for block in wiring.graph.blocks:
        for name in bias_names(block):
            (tied if name in wiring.shared else biased).add(block.layer)
    return _read_by_own_weights(wiring, PASSING, biased - tied)


def ports_scaled_by_copy(wiring: Wiring) -> set[str]:
    """The inputs and outputs in which each copy may have a scale of its own."""
    layers = {block.layer for block in wiring.graph.blocks}
    return _read_by_own_weights(wiring, SELECTIONS, layers) | _outputs_of_free_copies(wiring)


def _read_by_own_weights(wiring: Wiring, passing: tuple[type, ...], layers: set[int]) -> set[str]:
    """The inputs that, past the `passing` ops, meet only unshared weights of these layers."""
    found = set()
    for port in wiring.graph.inputs:
        reads = {x for x in wiring.graph.blocks if isinstance(x.op, blocks.Read) and x.op.port == port}
        reached = downstream(wiring.graph.blocks, reads.__contains__, lambda x: isinstance(x.op, passing))
        ends = [(reader, x) for x in reached for reader in wiring.readers[x] if reader not in reached]
        absorbed = all(reader.layer in layers and wiring.has_own_weights(reader, x) for reader, x in ends)
        if absorbed and reached.isdisjoint(wiring.results):
            found.add(port)
    return found


def _outputs_of_free_copies(wiring: Wiring) -> set[str]:
    """The outputs whose copies each come from a last layer, and appear once among them all."""
    numbers = _numbered_copies(wiring)
    outputs = {}
    for name, results in wiring.graph.results.items():
        if results:
            outputs[name] = np.concatenate([numbers[block] for block in results])
    appearances = np.bincount(np.concatenate([[_NOT_FREE], *outputs.values()]))
    appearances[_NOT_FREE] = 0
    return {name for name, copies in outputs.items() if (appearances[copies] == 1).all()}


def _numbered_copies(wiring: Wiring) -> dict[Block, Array]:
    """A number for each copy of a last layer, which follows that copy through selections.

    A last layer has only weights of its own, and nothing but selections comes after it.
    """
    only_selected: set[Block] = set()
    for block in reversed(wiring.graph.blocks):
        if all(isinstance(r.op, SELECTIONS) and r in only_selected for r in wiring.readers[block]):
            only_selected.add(block)
    numbers: dict[Block, Array] = {}
    unused = _NOT_FREE + 1
    for block in wiring.graph.blocks:
        if isinstance(block.op, blocks.Take):
            numbers[block] = numbers[block.inputs[0]][np.asarray(block.op.copies)]
        elif isinstance(block.op, blocks.Join):
            numbers[block] = np.concatenate([numbers[source] for source in block.inputs])
        elif block in only_selected and wiring.has_own_weights(block, *block.inputs):
            numbers[block] = unused + np.arange(block.shape.copies)
            unused += block.shape.copies
        else:
            numbers[block] = np.full(block.shape.copies, _NOT_FREE)
    return numbers
