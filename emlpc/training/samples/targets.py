"""A sample's data for one output, checked, in the order of the sample's own elements."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.sets import Listed, Plain
from emlpc.samples.edges import EdgeList
from emlpc.samples.interface import Interface, SampleError
from emlpc.samples.ports import Port
from emlpc.samples.preparing import Sample, rows_of
from emlpc.training.fields import LARGEST, SKIP_HINT, is_gap


def target_of(
    name: str, interface: Interface, values: Mapping[str, Any], sample: Sample, skip_missing: bool
) -> Array:
    """float64 (rows, size), with NaN for an entry to skip."""
    port = interface.outputs[name]
    rows = (
        _labels(name, port, values[name]) if port.labels else rows_of(name, port, values[name], None, False)
    )
    refused = ~(np.abs(rows) <= LARGEST)
    if skip_missing:
        refused &= ~np.isnan(rows)
    if refused.any():
        element = f" at element {np.argwhere(refused)[0, 0]}" if port.per else ""
        value = rows[refused][0]
        if np.isnan(value):
            raise SampleError(f"`{name}` has no value{element}", SKIP_HINT)
        raise SampleError(f"`{name}` is {value:g}{element}, which is too large")
    if not port.per:
        return rows
    if len(rows) != sample.counts[port.per]:
        problem = f"`{name}` has {len(rows)} rows, but `{port.per}` has {sample.counts[port.per]} elements"
        raise SampleError(problem)
    if isinstance(interface.sets[port.per], Plain | Listed):
        return rows
    return rows[_given_order(name, port.per, values, sample.edges[port.per])]


def _labels(name: str, port: Port, value: Any) -> Array:
    assert port.labels
    cells = port._replace(size=port.size // len(port.labels))
    given = np.array(value, object)
    names = set(map(str, port.labels))
    gaps = np.array([str(entry) not in names and is_gap(str(entry)) for entry in given.flat], bool)
    if not gaps.any():
        return rows_of(name, cells, value, port.labels).astype(float)
    # Beside NaN, whole numbers are floats. Any label may stand in for the gaps while the others are checked.
    entries = [
        int(entry) if isinstance(entry, float) and entry.is_integer() else entry for entry in given.flat
    ]
    texts = np.where(gaps, str(port.labels[0]), np.array(entries, str)).reshape(given.shape)
    indices = rows_of(name, cells, texts, port.labels)
    return np.where(gaps.reshape(indices.shape), np.nan, indices)


def _given_order(name: str, per: str, values: Mapping[str, Any], edges: EdgeList) -> list[int]:
    """For each computed edge, its row in the data, which lists the same edges in an order of its own."""
    parts = [per] if edges.shift is None or not edges.shift.any() else [per, f"{per}_shift"]
    if missing := [key for key in parts if key not in values]:
        hint = "give the edges too, as `predict` writes them"
        raise SampleError(f"`{name}` is for each edge of `{per}`, but there is no `{missing[0]}`", hint)
    ours = np.column_stack([edges.source, edges.target, edges.shift][: 1 + len(parts)])  # type: ignore[arg-type]
    try:
        theirs = np.column_stack([np.asarray(values[key], float) for key in parts]).reshape(ours.shape)
    except (TypeError, ValueError):
        raise SampleError(f"`{per}` is not an array of {len(ours)} sources and targets") from None
    row_of = {tuple(edge): row for row, edge in enumerate(theirs.tolist())}
    for edge in map(tuple, ours.tolist()):
        if edge not in row_of:
            raise SampleError(f"`{per}` lacks the edge from {edge[0]:g} to {edge[1]:g}")
    return [row_of[edge] for edge in map(tuple, ours.tolist())]
