"""Between the data's units and the network's, in NumPy. Scalers are applied in float64, before rounding."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import Composition, Scaler
from emlpc.samples.columns import Samples
from emlpc.samples.interface import SampleError

Array = np.ndarray


class OffsetTerms(NamedTuple):
    """The row `rows[k]` gets `factors[k]` times the entry `entries[k]` of a table."""

    rows: Array
    entries: Array
    factors: Array


def terms(graph: BlockGraph, composition: Composition, samples: Samples, per: str | None) -> OffsetTerms:
    """List the terms of an output whose rows are the elements of `per`, or the samples."""
    how, over, labels = composition
    elements = over if how in ("sum", "mean") else per
    entries = np.zeros(samples.rows(elements), np.intp)
    for name in labels:
        own = samples.columns[name].ravel()
        entries = entries * graph.inputs[name].size + (
            own if samples.per[name] else samples.spread(own, elements)
        )
    factors = np.ones(len(entries))
    if how == "mask":
        factors = samples.columns[over or ""].sum(-1, np.float64)
    if how == "mean":
        factors = factors / samples.spread(samples.counts(over), over)
    return OffsetTerms(np.arange(len(entries)) if elements == per else samples.owners(over), entries, factors)


def row_set(graph: BlockGraph, name: str) -> str | None:
    """The set whose elements are a port's rows. A lattice's cells all lie in their sample's row."""
    port = graph.inputs.get(name) or graph.outputs[name]
    return None if graph.cells(port) else port.per


def origin(graph: BlockGraph, scaler: Scaler, name: str, samples: Samples) -> Array:
    """A port's data where the network's value is 0. With offsets, it has the shape (rows, 1, size)."""
    total, per = scaler.shift, row_set(graph, name)
    for composition, table in scaler.offsets.items():
        rows, entries, factors = terms(graph, composition, samples, per)
        if composition.how in ("sum", "mean"):
            offsets = np.stack([np.bincount(rows, factors * x[entries], samples.size) for x in table.T], -1)
        else:
            offsets = factors[:, None] * table[entries]
        total = total + offsets[:, None]
    return total


def to_network(
    graph: BlockGraph, scalers: Mapping[str, Scaler], name: str, values: Array, samples: Samples
) -> Array:
    """A port's data in the network's units. `samples` holds the inputs, in the data's units."""
    if not (scaler := scalers.get(name)) or not values.size:
        return values
    rows = _by_cell(graph, name, values)
    result = (rows - _known_origin(graph, scaler, name, samples, rows)) / scaler.scale
    return result.reshape(values.shape)


def to_data(
    graph: BlockGraph,
    scalers: Mapping[str, Scaler],
    name: str,
    values: Array,
    samples: Samples,
    strict: bool = True,
) -> Array:
    """The inverse of `to_network`. A sample whose offset is unknown is refused, or if not `strict` NaN."""
    if not (scaler := scalers.get(name)) or not values.size:
        return np.asarray(values, np.float64)
    rows = _by_cell(graph, name, values)
    zero = (
        _known_origin(graph, scaler, name, samples, rows) if strict else origin(graph, scaler, name, samples)
    )
    return (zero + scaler.scale * rows).reshape(values.shape)


def _by_cell(graph: BlockGraph, name: str, values: Array) -> Array:
    """(rows, any times and cells, size), in float64."""
    port = graph.inputs.get(name) or graph.outputs[name]
    return np.asarray(values, np.float64).reshape(len(values), -1, port.size)


def _known_origin(graph: BlockGraph, scaler: Scaler, name: str, samples: Samples, values: Array) -> Array:
    """`origin`, which must be known wherever there is a value."""
    zero, per = origin(graph, scaler, name, samples), row_set(graph, name)
    if not (scaler.offsets and np.isnan(zero).any()):
        return zero
    wanted = (np.isnan(zero) & ~np.isnan(values)).any((1, 2))
    for composition, table in scaler.offsets.items():
        rows, entries, _ = terms(graph, composition, samples, per)
        for k in np.flatnonzero(wanted[rows] & np.isnan(table).any(1)[entries])[:1]:
            indices = np.unravel_index(entries[k], composition.sizes(graph))
            pairs = zip(composition.labels, indices, strict=True)
            labels = " together with ".join(
                f"the `{x}` {(graph.inputs[x].labels or ())[i]!r}" for x, i in pairs
            )
            problem = (
                f"the zero of `{name}` is unknown for {labels}: the model was trained on no such `{name}`"
            )
            hint = "train from this checkpoint on data that has one"
            raise SampleError(problem, hint, samples.locate(int(rows[k]), per)[0])
    return zero
