"""A chunk of batches as the program of `native_loss.py` reads it: each array with the batches end to end."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.sets import Edges, Plain
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.native.network import pairs_within_samples
from emlpc.training.features import Change
from emlpc.training.objective import SHARE, Objective
from emlpc.training.sets.joined import Joined


class Arguments(NamedTuple):
    """`sizes` has each set's rows in each batch. An index counts from the start of its own batch."""

    arrays: dict[str, Array]
    sizes: dict[Symbol, Array]


def change_arguments(changes: Mapping[str, Change]) -> dict[str, Array]:
    """They depend on the data. As arguments, they leave the compiled code the same."""
    arrays = {f"/gain/{name}": np.array(change.gain) for name, change in changes.items()}
    responses = {name: change.response for name, change in changes.items()}
    return arrays | {f"/response/{name}": x for name, x in responses.items() if x is not None}


@np.errstate(over="ignore", invalid="ignore")  # the loss will show it
def chunk_arguments(objective: Objective, stacked: Any) -> Arguments:
    return _of_samples(objective, stacked) if isinstance(stacked, Joined) else _of_rows(objective, stacked)


def _of_rows(objective: Objective, stacked: Mapping[str, Array]) -> Arguments:
    arrays = {name: stacked[name] for name in objective.model.inputs}
    for name, scored in objective.scored.items():
        wanted, row_shares = stacked[name], stacked[SHARE][..., None] * scored.weight
        if name in objective.logits:  # `wanted` is one-hot already
            arrays[f"{name}/shares"] = wanted * (row_shares / len(objective.logits[name]))
        else:
            present = ~np.isnan(wanted)
            arrays[f"{name}/values"], arrays[f"{name}/factors"] = np.where(present, wanted, 0), present
            arrays[f"{name}/shares"] = np.broadcast_to(row_shares / max(wanted.shape[-1], 1), wanted.shape)
    batches, rows = stacked[SHARE].shape
    return Arguments(arrays, {BATCH: np.full(batches, rows, np.intp)})


def _of_samples(objective: Objective, joined: Joined) -> Arguments:
    arrays, sizes = _within_batches(objective.graph, joined)
    for name, (values, shares, elements) in joined.whole.targets.items():
        weighted = shares * objective.scored[name].weight
        if name in objective.logits:
            positions = objective.logits[name]
            chosen = positions[np.arange(len(positions)), values.astype(np.intp)]
            arrays[f"{name}/shares"] = np.zeros((len(values), positions.size), shares.dtype)
            np.put_along_axis(arrays[f"{name}/shares"], chosen, weighted, -1)
        else:
            arrays[f"{name}/values"], arrays[f"{name}/shares"] = values, weighted
            arrays[f"{name}/factors"] = (shares > 0) / elements
    return Arguments(arrays, sizes)


def _within_batches(graph: BlockGraph, joined: Joined) -> Arguments:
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
