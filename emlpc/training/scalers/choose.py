"""Scalers from the training rows: first the offsets, then the scales of what they leave.

They commute with the group: an offset is an invariant vector, and a scale is constant on a copy.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import Scaler
from emlpc.ir.learned import Wiring
from emlpc.model import Model
from emlpc.passes.offsets import bias_responses, offset_of
from emlpc.training.fields import Arrays
from emlpc.training.scalers import moments
from emlpc.training.scalers.convert import IDENTITY
from emlpc.training.scalers.dimensions import Dimensions
from emlpc.training.scalers.least_squares import bias_changes, masks_of
from emlpc.training.scalers.outer_layers import ports_scaled_by_copy, shiftable_inputs

_LEAST_SCALE, _GREATEST_SCALE = 1e-300, 1e300


class Scaling(NamedTuple):
    """The scalers, and the scales of the learned blocks under which the source's weights undo them."""

    scalers: dict[str, Scaler]
    scales: Mapping[Hashable, float]


def choose_scaling(model: Model, data: Arrays, rows: Array, logits: Collection[str] = ()) -> Scaling:
    """Bring the ports that have data near mean 0 and RMS 1, as far as the weights could undo it.

    `logits` are the outputs whose data are class labels. They stay as they are.
    """
    wiring = Wiring(model.network.graph)
    reps = {**model.inputs, **model.outputs}
    data = {name: values for name, values in data.items() if name not in logits and reps[name].size}
    means = {name: moments.mean(values, rows) for name, values in data.items()}

    scalers = dict.fromkeys(reps, IDENTITY) | _output_offsets(model, data, rows, logits)
    for name in shiftable_inputs(wiring) & data.keys():
        scalers[name] = replace(IDENTITY, shift=_compact(moments.invariant_part(reps[name], means[name])))

    squares = {name: moments.mean_square(data, name, rows, scalers[name]) for name in data}
    for name, port in {**wiring.graph.inputs, **wiring.graph.outputs}.items():
        if name in data and port.units is not None:  # it is the balanced coordinates that should be near 1
            squares[name] = squares[name] / port.units**2
            means[name] = means[name] / port.units
    wanted = {name: moments.spread(squares[name], means[name]) for name in data}
    scales = _nearest_scales(wiring, wanted, logits)
    by_copy = ports_scaled_by_copy(wiring) & data.keys()
    for name, rep in reps.items():
        scale = _copy_scales(rep, squares[name], means[name]) if name in by_copy else np.array(scales[name])
        scalers[name] = replace(scalers[name], scale=scale)
    return Scaling({name: scaler for name, scaler in scalers.items() if _has_effect(scaler)}, scales)


def _output_offsets(model: Model, data: Arrays, rows: Array, logits: Collection[str]) -> dict[str, Scaler]:
    """An output without data moves too, if it shares a bias with one that has."""
    graph = model.network.graph
    timed = model.network.time_step is not None  # a solver moves the inputs, so their sums are no constants
    usable = {}
    for bias, responses in bias_responses(graph).items():
        masks = masks_of(responses)
        if responses.keys().isdisjoint(logits) and masks <= data.keys() and not (timed and masks):
            usable[bias] = responses
    changes = bias_changes(model, usable, data, rows)
    scalers = {}
    for name in graph.outputs:
        own = {bias: change for bias, change in changes.items() if name in usable[bias]}
        shift, slopes = offset_of(graph, name, usable, own)
        scalers[name] = Scaler(_compact(shift), IDENTITY.scale, slopes, own)
    return scalers


def _nearest_scales(
    wiring: Wiring, wanted: Mapping[str, float], logits: Collection[str]
) -> dict[Hashable, float]:
    dimensions = Dimensions(wiring)
    for name in logits:
        dimensions.keep_unit(name)
    scales = dimensions.nearest_scales(wanted)
    if all(_LEAST_SCALE < scale < _GREATEST_SCALE for scale in scales.values()):
        return scales
    return dict.fromkeys(scales, 1.0)  # high powers: no float64 weights could undo these


def _copy_scales(rep: Rep, squares: Array, means: Array) -> Array:
    scales = np.empty(rep.size)
    for _, copies in rep.term_positions():
        for copy in copies:
            scales[copy] = moments.spread(squares[copy], means[copy])
    return scales


def _compact(shift: Array) -> Array:
    return shift if shift.any() else IDENTITY.shift


def _has_effect(scaler: Scaler) -> bool:
    return bool(scaler.shift.any() or scaler.slopes or (scaler.scale != 1).any())
