"""Means and spreads of the data, in float64, without a copy of all of it."""

from collections.abc import Callable

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.scalers import Composition, Scaler
from emlpc.solve.invariants import solve_summand
from emlpc.training.scalers.convert import offsets, runs
from emlpc.training.scalers.old.observed import Observed


def mean(port: Observed, weights: Array | None = None) -> Array:
    """Of each coordinate, over rows and any times or cells. With (k, rows) `weights`, k weighted means."""
    factors = np.ones(len(port.rows)) if weights is None else weights
    return _average(port, factors, lambda some, _: some)


def mean_square(port: Observed, scaler: Scaler) -> Array:
    """Of each coordinate, about the scaler's offsets. For a sum, it is that of one element's share."""

    def squares(values: Array, rows: Array) -> Array:
        centred = values - offsets(scaler, port.tallies, rows)
        return np.square(centred if port.elements is None else centred / port.elements[rows, None])

    return _average(port, np.ones(len(port.rows)), squares)


def _average(port: Observed, weights: Array, function: Callable[[Array, Array], Array]) -> Array:
    """Missing values are left out. A coordinate that has no others gets 0."""
    sums, counts = [], []
    for run in runs(port.values, port.rows):
        rows = port.rows[run]
        part = function(port.values[rows].astype(np.float64), rows)
        inner_axes = tuple(range(1, part.ndim - 1))
        known = ~np.isnan(part)
        sums.append(weights[..., run] @ np.where(known, part, 0).mean(inner_axes))
        counts.append(known.mean(inner_axes).sum(0))
    count = np.sum(counts, 0)
    return np.sum(sums, 0) / np.where(count > 0, count, 1)


def spread(mean_squares: Array, means: Array) -> float:
    """The RMS of some coordinates. A constant has none but rounding, so its own size stands in."""
    rms = float(np.sqrt(mean_squares.mean()))
    size = float(np.abs(means).max())
    return rms if rms > 1e-12 * size else size or 1.0


def invariant_part(rep: Rep, vector: Array) -> Array:
    """The nearest invariant vector that is the same on all sites, and so serves any number of them."""
    result = np.zeros(rep.size)
    for kind, positions in rep.kind_positions().items():
        fibres = positions.reshape(len(positions), -1, kind.fibre.size)  # (copies, sites, fibre)
        invariants = solve_summand(kind.fibre, "auto").space
        result[fibres] = invariants.project(vector[fibres].mean(1))[:, None]
    return result


def with_slopes(graph, shift, slopes):
    offsets = {}
    for key, slope in slopes.items():
        source, _, how = key.partition(".")
        over, labels = (graph.inputs[source].per, (source,)) if source in graph.inputs else (source, ())
        if not how:
            offsets[Composition("mask", source)] = slope[:1]
        else:
            offsets[
                Composition("own", None, labels) if how == "label" else Composition(how, over, labels)
            ] = slope
    return Scaler(shift, np.ones(()), offsets)
