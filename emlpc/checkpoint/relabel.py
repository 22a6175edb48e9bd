"""Carrying a checkpoint over to another list of labels, as in `-D 'elements=["Cu", "Ag"]'`.

A weight has a row for each copy that it reads, and some copies stand for labels: those of `species` itself,
and of its products with features under `by=species`. The rows of labels that stay move to their new places.
That the model still gives what it gave for those labels is tested, and not assumed.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Checkpoint, Weights
from emlpc.ir import blocks, sets
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.learned import learned_terms
from emlpc.ir.scalers import Composition, Scaler, kinds_of
from emlpc.ir.signature import first_weights
from emlpc.samples.labels import are_chemical, label_indices

Sources = Mapping[str, Array]  # for each input of labels, each new label's old index, or a negative number


def label_sources(old: BlockGraph, new: BlockGraph) -> dict[str, Array]:
    found = {}
    for name, port in new.inputs.items():
        if port.labels and name in old.inputs and (labels := old.inputs[name].labels):
            texts = np.array([*map(str, port.labels)])
            found[name] = label_indices(texts, labels, are_chemical(name, labels))
    return found


def weight_carrier(old: BlockGraph, new: BlockGraph, sources: Sources) -> Callable[[Weights], Weights]:
    """The function from the old graph's weights to the new one's. Rows that are new get a first draw."""
    old_rows = _rows(old, {name: range(old.inputs[name].size) for name in sources})
    new_rows, drawn = _rows(new, sources), first_weights(new.weights, 0)

    def carried(weights: Weights) -> Weights:
        found = {}
        for name, values in weights.items():
            numbers = {row: k for k, row in enumerate(old_rows[name])}
            rows = np.array([numbers.get(row, -1) for row in new_rows[name]])
            found[name] = _taken(values, rows, drawn[name])
        return found

    return carried


def _rows(graph: BlockGraph, labels: Mapping[str, Sequence[int] | Array]) -> dict[str, Sequence[Hashable]]:
    """A name for each row of each weight, which does not depend on where its label is listed."""
    named: dict[Block, Sequence[Hashable]] = {}  # the copies of the blocks that have labels among them
    rows: dict[str, Sequence[Hashable]] = {name: range(x.shape[0]) for name, x in graph.weights.items()}
    for block in graph.blocks:
        inputs = [named.get(x, range(x.shape.copies)) for x in block.inputs]
        for slot, source in learned_terms(block):
            if source in named and source.shape.copies == len(rows[slot.weight]):
                rows[slot.weight] = named[source]
        first = next((named[x] for x in block.inputs if x in named), None)
        match block.op:
            case blocks.Read(port) if port in labels:
                named[block] = [*labels[port]]
            case _ if first is None or any(learned_terms(block)):
                pass
            case blocks.Take(copies):
                named[block] = [first[k] for k in copies]
            case blocks.Join():
                named[block] = [(k, name) for k, names in enumerate(inputs) for name in names]
            case blocks.Couple(operands, result):
                if result.copies and all({*x.copies} <= {*result.copies} for x in operands):
                    named[block] = _products(block.op, inputs)
            case _ if len(first) == block.shape.copies:
                named[block] = first
    return rows


def _products(op: blocks.Couple, inputs: Sequence[Sequence[Hashable]]) -> list[Hashable]:
    """Each copy of a product is named by its factors, and by its place on any axis that they lack."""
    places = np.indices([op.sizes[axis] for axis in op.result.copies]).reshape(len(op.result.copies), -1)
    at = dict(zip(op.result.copies, places, strict=True))
    factors = [list(at[axis]) for axis in at if not any(axis in x.copies for x in op.operands)]
    for x, names in zip(op.operands, inputs, strict=True):
        if x.copies:
            index = np.ravel_multi_index([at[axis] for axis in x.copies], [op.sizes[k] for k in x.copies])
            factors.append([names[k] for k in index])
    return list(zip(*factors, strict=True))


def _taken(values: Array, rows: Array, fill: Array | float) -> Array:
    """`values[rows]`, and `fill` where a row is negative."""
    kept = (rows >= 0).reshape(-1, *[1] * (values.ndim - 1))
    return np.where(kept, values[np.maximum(rows, 0)], fill).astype(values.dtype)


def with_untrained(old: BlockGraph, new: BlockGraph, sources: Sources) -> BlockGraph:
    """The new graph, in which labels are untrained if they were so, or are new."""
    inputs = dict(new.inputs)
    for name, indices in sources.items():
        was, port = old.inputs[name], inputs[name]
        trained = {k for k, label in enumerate(was.labels or ()) if label not in was.untrained}
        pairs = zip(port.labels or (), indices, strict=True)
        inputs[name] = replace(port, untrained=tuple(label for label, k in pairs if k not in trained))
    return replace(new, inputs=inputs)


def with_tables(saved: Checkpoint, sources: Sources) -> Checkpoint:
    """The checkpoint with its offsets and shortest edges in the new labels' places."""

    def entries(composition: Composition) -> Array:
        found = np.zeros(1, int)
        for name, size in zip(composition.labels, composition.sizes(saved.graph), strict=True):
            is_new = (found[:, None] < 0) | (sources[name] < 0)
            found = np.where(is_new, -1, found[:, None] * size + sources[name]).ravel()
        return found

    def carried(scaler: Scaler) -> Scaler:
        return replace(scaler, offsets={k: _taken(x, entries(k), np.nan) for k, x in scaler.offsets.items()})

    shortest = {}
    for name, lengths in saved.shortest.items():
        rows = entries(kinds_of(saved.graph, sets.set_at(saved.graph.sets[name], "target") or ""))
        shortest[name] = _taken(_taken(lengths, rows, np.inf).T, rows, np.inf).T
    return replace(saved, scalers={name: carried(x) for name, x in saved.scalers.items()}, shortest=shortest)
