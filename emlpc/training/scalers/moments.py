"""Means and spreads of the data, in float64, without a copy of all of it."""

from collections.abc import Callable

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import Scaler
from emlpc.solve.invariants import solve_summand
from emlpc.training.fields import Arrays
from emlpc.training.scalers.convert import offsets, runs


def mean(values: Array, rows: Array, weights: Array | None = None) -> Array:
    """Of each coordinate, over the rows and any times. With (k, rows) `weights`, k weighted means."""
    factors = np.ones(len(rows)) if weights is None else weights
    return _average(values, rows, factors, lambda some, _: some)


def mean_square(data: Arrays, name: str, rows: Array, scaler: Scaler) -> Array:
    """Of each coordinate, about the scaler's offsets."""

    def squares(values: Array, some_rows: Array) -> Array:
        return np.square(values - offsets(scaler, data, some_rows))

    return _average(data[name], rows, np.ones(len(rows)), squares)


def _average(values: Array, rows: Array, weights: Array, function: Callable[[Array, Array], Array]) -> Array:
    sums = []
    for run in runs(values, rows):
        part = function(values[rows[run]].astype(np.float64), rows[run])
        time_axes = tuple(range(1, part.ndim - 1))
        sums.append(weights[..., run] @ part.mean(time_axes))
    return np.sum(sums, 0) / len(rows)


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
