"""Scalers: the changes of units and origin that bring a model's data near mean 0 and RMS 1.

From a model and its training rows, `choose.py` makes a `Scaler` for some inputs and outputs. It makes only
those that the weights could undo: the model with its scalers equals its source, unscaled, under other
weights. So every identity that the source states still holds. Each kind of change has its proof:

    one scale for a port                   dimensions.py
    a scale for each copy; input shifts    outer_layers.py
    offsets of outputs                     emlpc/passes/offsets.py, fitted in least_squares.py

`observed.py` lays out the data for these, and `convert.py` applies scalers to data. Where none is harmless,
`initial_biases.py` starts the weights nearer to the data, and `shortfalls.py` warns of data that is still
badly scaled.
"""

from emlpc.training.scalers.convert import IDENTITY, in_data_units, in_network_units
from emlpc.training.scalers.old.choose import choose_scaling
from emlpc.training.scalers.old.initial_biases import initial_biases
from emlpc.training.scalers.old.observed import Observed, observe_rows
from emlpc.training.scalers.old.shortfalls import shortfalls

__all__ = [
    "IDENTITY",
    "Observed",
    "choose_scaling",
    "in_data_units",
    "in_network_units",
    "initial_biases",
    "observe_rows",
    "shortfalls",
]
