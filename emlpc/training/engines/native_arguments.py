"""A chunk of batches as the program of `native_loss.py` reads it: each array with the batches end to end."""

from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.sets import Edges, Plain
from emlpc.ir.sizes import Symbol
from emlpc.native.network import pairs_within_samples
from emlpc.training.sets.joined import Joined


class Arguments(NamedTuple):
    """`sizes` has each set's rows in each batch. An index counts from the start of its own batch."""

    arrays: dict[str, Array]
    sizes: dict[Symbol, Array]


def within_batches(graph: BlockGraph, joined: Joined) -> Arguments:
    """The inputs and the indices, with the pairs that attention over a whole sample takes."""
    arrays, sizes = dict(joined.whole.arrays), dict(joined.sizes)
    attending = {block.op.per for block in graph.blocks if isinstance(block.op, blocks.Attend)}
    ends: dict[tuple[str, str], str] = {}  # (a set, one of its ends): the set that is there
    for name, definition in graph.sets.items():
        if isinstance(definition, Edges):
            ends[name, "source"], ends[name, "target"] = definition.source, definition.target
        elif isinstance(definition, Plain):
            ends[name, "sample"] = "batch"
            if name in attending:
                pairs = f"{name}.pair"
                sources, targets = pairs_within_samples(arrays[f"{name}.sample"])
                arrays[f"{pairs}.source"], arrays[f"{pairs}.target"] = sources, targets
                sizes[pairs] = np.diff(np.searchsorted(targets, np.cumsum(sizes[name])), prepend=0)
                ends[pairs, "source"] = ends[pairs, "target"] = name
    for (name, end), there in ends.items():
        starts = (np.cumsum(sizes[there]) - sizes[there]).astype(np.int32)
        arrays[f"{name}.{end}"] = arrays[f"{name}.{end}"] - np.repeat(starts, sizes[name])
    return Arguments(arrays, {Symbol(name): counts for name, counts in sizes.items()})
