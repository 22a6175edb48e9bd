"""Which labels the training data has, and which samples it cannot do without."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.ir.blocks import BlockGraph
from emlpc.model import Model
from emlpc.passes.offset_space import Table
from emlpc.samples.columns import Samples
from emlpc.samples.scaling import terms
from emlpc.training.scalers.least_squares import usable_offsets
from emlpc.training.scalers.lone_atoms import lone_atoms
from emlpc.training.scalers.observed import given_inputs, without_edges


def with_trained_labels(graph: BlockGraph, data: Dataset, fresh: bool) -> BlockGraph:
    """The graph that refuses the labels that this data lacks, unless it is not `fresh` and knew them."""
    inputs = dict(graph.inputs)
    for name, first in _first_samples(graph, data, ()).items():
        assert isinstance(name, str)
        port = inputs[name]
        lacking = [label for k, label in enumerate(port.labels or ()) if k not in first]
        inputs[name] = replace(port, untrained=tuple(x for x in lacking if fresh or x in port.untrained))
    same = all(port.untrained == inputs[name].untrained for name, port in graph.inputs.items())
    return graph if same else replace(graph, inputs=inputs)


def needed_rows(model: Model, data: Dataset, training: Array) -> Array:
    """The other samples that must be trained on too: lone atoms, and one for each label that only they have.

    An entry of a table of offsets, such as gold's under one level of theory, counts as a label.
    """
    graph, held = model.network.graph, np.setdiff1d(np.arange(data.size), training)
    needed = [np.intersect1d(lone.rows, held) for lone in lone_atoms(graph, data)]
    if len(held) and any(port.labels for port in graph.inputs.values()):
        space = usable_offsets(model, data.targets, data.logits, again=True)
        tables = [(name, x) for name, x in space.maps if x.labels and x.over and name in data.targets]
        trained, others = (_first_samples(graph, data.subset(rows), tables) for rows in (training, held))
        needed += [
            held[[k for x, k in first.items() if x not in trained[key]]] for key, first in others.items()
        ]
    return np.unique(np.concatenate([held[:0], *needed]))


def _first_samples(
    graph: BlockGraph, data: Dataset, tables: Collection[Table]
) -> dict[str | Table, dict[int, int]]:
    """For each input of labels and each of these tables, the first sample that has each entry."""
    labelled = [name for name, port in given_inputs(graph, data).items() if port.labels]
    found: dict[str | Table, dict[int, int]] = defaultdict(dict)
    start = 0
    for samples in without_edges(graph, data, [name for name, _ in tables]).runs() if labelled else ():
        for key, entries, owners in _occurrences(graph, samples, labelled, tables):
            distinct, places = np.unique(entries, return_index=True)
            found[key] = (
                dict(zip(distinct.tolist(), (start + owners[places]).tolist(), strict=True)) | found[key]
            )
        start += samples.size
    return found


def _occurrences(
    graph: BlockGraph, samples: Samples, labelled: list[str], tables: Collection[Table]
) -> Iterator[tuple[str | Table, Array, Array]]:
    for name in labelled:
        values = samples.columns[name]
        yield name, values.ravel(), samples.owners(samples.per[name]).repeat(np.prod(values.shape[1:]))
    for name, composition in tables:
        rows, entries, _ = terms(graph, composition, samples, None)
        known = ~np.isnan(samples.columns[name]).all(1)[rows]
        yield (name, composition), entries[known], rows[known]
