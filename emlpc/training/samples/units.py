"""One sample between the data's units and the network's. Offsets are taken out and put back in float64."""

from collections.abc import Mapping

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import Scaler
from emlpc.ir.tallies import DATA, LABEL, Tally
from emlpc.samples.interface import Interface
from emlpc.samples.preparing import Sample
from emlpc.training.scalers.convert import on_cells


def sample_in_network_units(sample: Sample, scalers: Mapping[str, Scaler]) -> Sample:
    """Its edges stay as they were found, in the data's units."""
    inputs = dict(sample.inputs)
    for name in inputs.keys() & scalers.keys():
        scaler = on_cells(scalers[name], inputs[name].shape[-1])
        inputs[name] = (inputs[name] - scaler.shift) / scaler.scale
    return sample._replace(inputs=inputs)


def pooled_tally(tally: Tally, width: int, sample: Sample) -> Array:
    """(width,): a sample's elements, or those with each label, as a count or as a share."""
    if tally.source in sample.inputs:
        counts = np.bincount(sample.inputs[tally.source].ravel(), minlength=width).astype(np.float64)
    else:
        counts = np.array([sample.counts[tally.source]], np.float64)
    return counts if tally.how == "sum" else counts / max(counts.sum(), 1)


def sample_offsets(scaler: Scaler, sample: Sample) -> Array:
    """An output's data where the network's value is 0."""
    total = scaler.shift
    for key, slope in scaler.slopes.items():
        tally = Tally.of(key)
        if tally.how == LABEL:
            total = total + slope[sample.inputs[tally.source][:, 0]]
        elif tally.how == DATA:
            total = total + sample.inputs[tally.source] @ slope
        else:
            total = total + pooled_tally(tally, len(slope), sample) @ slope
    return total


def target_in_network_units(values: Array, scaler: Scaler, sample: Sample) -> Array:
    scaler = on_cells(scaler, values.shape[-1])
    return (values - sample_offsets(scaler, sample)) / scaler.scale


def result_in_data_units(
    name: str, values: Array, scaler: Scaler, interface: Interface, sample: Sample
) -> Array:
    scaler = on_cells(scaler, interface.outputs[name].size)
    return (sample_offsets(scaler, sample) + scaler.scale * values).reshape(values.shape)
