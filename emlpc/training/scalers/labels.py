"""Which labels the training data has, and which samples it cannot do without."""

from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.ir.blocks import BlockGraph
from emlpc.model import Model
from emlpc.passes.offset_space import Table
from emlpc.samples.scaling import terms
from emlpc.training.scalers.least_squares import usable_offsets
from emlpc.training.scalers.lone_atoms import lone_atoms
from emlpc.training.scalers.observed import given_inputs


def with_trained_labels(graph: BlockGraph, data: Dataset, fresh: bool) -> BlockGraph:
    """The graph that refuses the labels that this data lacks, unless it is not `fresh` and knew them."""
    inputs = dict(graph.inputs)
    for name, port in given_inputs(graph, data).items():
        if port.labels:
            seen = {k for run in data.runs([name]) for k in np.unique(run.columns[name])}
            lacking = (
                x for k, x in enumerate(port.labels) if k not in seen and (fresh or x in port.untrained)
            )
            inputs[name] = replace(port, untrained=tuple(lacking))
    same = all(port.untrained == inputs[name].untrained for name, port in graph.inputs.items())
    return graph if same else replace(graph, inputs=inputs)


def needed_rows(model: Model, data: Dataset, training: Array) -> Array:
    """The other samples that must be trained on too: lone atoms, and one for each label that only they have.

    An entry of a table of offsets, such as gold's under one level of theory, counts as a label.
    """
    graph, held = model.network.graph, np.setdiff1d(np.arange(data.size), training)
    needed = [np.intersect1d(lone.rows, held) for lone in lone_atoms(graph, data)]
    labelled = [name for name, port in given_inputs(graph, data).items() if port.labels]
    if len(held) and labelled:
        space = usable_offsets(model, data.targets, data.logits, again=True)
        tables = [(name, x) for name, x in space.maps if x.labels and x.over and name in data.targets]
        for key in list[str | Table]([*labelled, *tables]):
            trained, first = (_first_samples(graph, data.subset(rows), key) for rows in (training, held))
            needed.append(held[[k for entry, k in first.items() if entry not in trained]])
    return np.unique(np.concatenate([held[:0], *needed]))


def _first_samples(graph: BlockGraph, data: Dataset, key: str | Table) -> dict[int, int]:
    """The first sample that has each label of an input, or each entry of an output's table."""
    found: dict[int, int] = {}
    start = 0
    for samples in data.runs([key] if isinstance(key, str) else [key[0], *key[1].labels]):
        if isinstance(key, str):
            entries = samples.columns[key]
            owners = samples.owners(samples.per[key]).repeat(np.prod(entries.shape[1:]))
        else:
            owners, entries, _ = terms(graph, key[1], samples, None)
            known = ~np.isnan(samples.columns[key[0]]).all(1)[owners]
            owners, entries = owners[known], entries[known]
        distinct, places = np.unique(entries, return_index=True)
        found = dict(zip(distinct.tolist(), (start + owners[places]).tolist(), strict=True)) | found
        start += samples.size
    return found
