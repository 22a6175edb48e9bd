"""One sample between the data's units and the network's. Offsets are taken out and put back in float64."""

from collections.abc import Mapping

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import Scaler
from emlpc.samples.interface import Interface
from emlpc.samples.preparing import Sample


def sample_in_network_units(sample: Sample, scalers: Mapping[str, Scaler]) -> Sample:
    """Its edges stay as they were found, in the data's units."""
    inputs = dict(sample.inputs)
    for name in inputs.keys() & scalers.keys():
        inputs[name] = (inputs[name] - scalers[name].shift) / scalers[name].scale
    return sample._replace(inputs=inputs)


def sample_offsets(name: str, scaler: Scaler, interface: Interface, sample: Sample) -> Array:
    """An output's data where the network's value is 0.

    A slope has a row for each of an input's labels or coordinates. An output for each sample gains it once
    for each of that input's elements, as an energy does for each atom.
    """
    total = scaler.shift
    for key, slope in scaler.slopes.items():
        rows = sample.inputs[key]
        each = slope[rows].sum(1) if interface.inputs[key].labels else rows @ slope
        total = total + (each if interface.outputs[name].per else each.sum(0))
    return np.asarray(total, np.float64)


def result_in_data_units(
    name: str, value: Array, scaler: Scaler, interface: Interface, sample: Sample
) -> Array:
    return sample_offsets(name, scaler, interface, sample) + scaler.scale * value
