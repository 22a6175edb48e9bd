"""The training data of each input and output, in one form for models with and without sets."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.model import Model
from emlpc.training.fields import Arrays


class Observed(NamedTuple):
    """`values` is (all rows, ..., size), with NaN for what is missing. Only the `rows` count.

    A row is a sample or an element; the inner axes are times, or a lattice's cells. `tallies` has, for all
    rows, what an offset may depend on. For a sum over a set, `elements` has each row's number of terms.
    """

    values: Array
    rows: Array
    tallies: Arrays
    elements: Array | None = None


def observe_rows(
    model: Model, data: Arrays, rows: Array, logits: Collection[str] = ()
) -> dict[str, Observed]:
    """For a model without sets: the ports that have real numbers as their data."""
    graph = model.network.graph
    found = {}
    for name, port in {**graph.inputs, **graph.outputs}.items():
        if name not in data or name in logits or port.labels or not port.size:
            continue
        values = data[name]
        if port.per:
            values = values.reshape(len(values), -1, port.size)
        if port.point:  # only the spread of points has a meaning
            values = values - np.nanmean(values[rows], tuple(range(values.ndim - 1)))
        found[name] = Observed(values, rows, data)
    return found
