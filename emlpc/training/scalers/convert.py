"""Between the data's units and the network's. Offsets are taken out and put back in float64."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.scalers import IDENTITY, Scaler
from emlpc.ir.tallies import LABEL, Tally
from emlpc.training.fields import Arrays

_NUMBERS = 2**20  # copied at one time


def runs(values: Array, rows: Array) -> Iterator[slice]:
    """Slices of `rows` that are short enough to copy."""
    step = 1 + _NUMBERS // max(1, values[0].size)
    return (slice(start, start + step) for start in range(0, len(rows), step))


def offsets(scaler: Scaler, tallies: Arrays, rows: Array) -> Array:
    """The value of the data where the network's is 0. It differs between rows only if there are slopes.

    `tallies` holds each under its key, except that labels are indices, under their input's name.
    """
    total = scaler.shift
    for key, slope in scaler.slopes.items():
        tally = Tally.of(key)
        if tally.how == LABEL:
            total = total + slope[tallies[tally.source][rows, 0].astype(np.intp)]
        elif not tally.how:
            total = total + tallies[key][rows].sum(-1, np.float64, keepdims=True) @ slope
        else:
            total = total + tallies[key][rows].astype(np.float64) @ slope
    return total


def on_cells(scaler: Scaler, columns: int) -> Scaler:
    """The scaler for rows of this many columns. A lattice's row holds the rep once for each cell."""

    def repeated(values: Array) -> Array:
        return np.tile(values, columns // len(values)) if values.size > 1 else values

    return replace(scaler, shift=repeated(scaler.shift), scale=repeated(scaler.scale))


def _standardised(data: Arrays, name: str, rows: Array, scaler: Scaler, dtype: str) -> Array:
    """`data[name][rows]` in the network's units. It is shifted in float64, and only then rounded."""
    values = data[name]
    scaler = on_cells(scaler, values.shape[-1])
    result = np.empty((len(rows), *values.shape[1:]), dtype)
    with np.errstate(over="ignore"):
        for run in runs(values, rows):
            centred = values[rows[run]].astype(np.float64) - offsets(scaler, data, rows[run])
            result[run] = centred / scaler.scale
    return result


def in_network_units(
    data: Arrays, rows: Array, scalers: Mapping[str, Scaler], dtype: str
) -> dict[str, Array]:
    return {name: _standardised(data, name, rows, scalers.get(name, IDENTITY), dtype) for name in data}


def in_data_units(values: Array, scaler: Scaler, inputs: Arrays, rows: Array) -> Array:
    """What the network gave for these rows of the inputs, as float64."""
    scaler = on_cells(scaler, values.shape[-1])
    return offsets(scaler, inputs, rows) + scaler.scale * np.asarray(values, np.float64)
