"""Scalers: the changes of unit and origin that bring a model's data near mean 0 and RMS 1.

Start at `calibration.py`, which a run calls with its model and its training data. No scaler breaks an
identity between the outputs, and nearly all are proved to be changes that the weights could undo:

    offsets of outputs                     emlpc/passes/offsets.py, fitted in least_squares.py
    one scale for a port                   emlpc/passes/dimensions.py, chosen in choose.py
    a scale for each copy; input shifts    outer_layers.py

Where no weight stands for an offset, `corrections.py` lends the model one for the run, and `lone_atoms.py`
holds it to the energies of lone atoms. Where no scaler is harmless, `shortfalls.py` brings the last layers to
the data. `labels.py` notes which labels are trained. All read the data through `observed.py`.
"""

from emlpc.training.scalers.calibration import Calibration, calibrate, resumed
from emlpc.training.scalers.labels import needed_rows

__all__ = ["Calibration", "calibrate", "needed_rows", "resumed"]
