"""Scalers from the data's moments. A shift is an invariant vector, and a scale is constant on a copy."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import Scaler
from emlpc.model import Model
from emlpc.solve.invariants import solve_summand
from emlpc.training.outer_layers import Edges
from emlpc.training.units import Units

IDENTITY = Scaler(np.zeros(()), np.ones(()))

_NUMBERS = 2**20  # copied at one time


class Moments(NamedTuple):
    """Of each coordinate."""

    mean: Array
    variance: Array


def runs(values: Array, rows: Array) -> Iterator[slice]:
    """Slices of `rows` that are short enough to copy."""
    step = 1 + _NUMBERS // max(1, values[0].size)
    return (slice(start, start + step) for start in range(0, len(rows), step))


def moments(values: Array, rows: Array, change: Callable[[Array], Array] = np.asarray) -> Moments:
    """Of `change(values[rows])`, over all axes but the last."""

    def average(function: Callable[[Array], Array]) -> Array:
        parts = (function(change(values[rows[run]].astype(np.float64))) for run in runs(values, rows))
        return np.sum([part.mean(tuple(range(1, part.ndim - 1))).sum(0) for part in parts], 0) / len(rows)

    mean = average(np.asarray)
    return Moments(mean, average(lambda x: np.square(x - mean)))


def standardised(values: Array, rows: Array, scaler: Scaler, dtype: str) -> Array:
    """`values[rows]` in the network's units. It is shifted in float64, and only then rounded."""
    result = np.empty((len(rows), *values.shape[1:]), dtype)
    with np.errstate(over="ignore"):
        for run in runs(values, rows):
            result[run] = (values[rows[run]].astype(np.float64) - scaler.shift) / scaler.scale
    return result


def choose_scalers(model: Model, seen: Mapping[str, Moments], logits: Iterable[str]) -> dict[str, Scaler]:
    """Bring the ports that were `seen` near mean 0 and RMS 1, as far as the weights could undo it."""
    reps, edges = {**model.inputs, **model.outputs}, Edges(model.network.graph)
    shifts, squares, wanted = {}, {}, {}
    for name, (mean, variance) in seen.items():
        if reps[name].size:
            shifts[name] = _invariant_part(reps[name], mean) if edges.may_shift(name) else 0 * mean
            squares[name] = variance + np.square(mean - shifts[name])
            wanted[name] = _spread(squares[name], mean)
    scalers = {}
    for name, scale in Units(model.network.graph).nearest_scales(wanted, logits).items():
        scales = np.array(scale)
        if name in wanted and edges.may_scale_copies(name):
            scales = np.empty(reps[name].size)
            for _, copies in reps[name].term_positions():
                for copy in copies:
                    scales[copy] = _spread(squares[name][copy], seen[name].mean[copy])
        shift = shifts.get(name, IDENTITY.shift)
        if shift.any() or (scales != 1).any():
            scalers[name] = Scaler(shift if shift.any() else IDENTITY.shift, scales)
    return scalers


def _spread(squares: Array, mean: Array) -> float:
    """The RMS about the shift. A constant has none but rounding, so its own size stands in."""
    spread, size = float(np.sqrt(squares.mean())), float(np.abs(mean).max())
    return spread if spread > 1e-12 * size else size or 1.0


def _invariant_part(rep: Rep, mean: Array) -> Array:
    """The nearest invariant vector that is the same on all sites, and so serves any number of them."""
    shift = np.zeros(rep.size)
    for kind, positions in rep.kind_positions().items():
        fibres = positions.reshape(len(positions), -1, kind.fibre.size)
        shift[fibres] = solve_summand(kind.fibre, "auto").space.project(mean[fibres].mean(1))[:, None]
    return shift
