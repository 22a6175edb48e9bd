"""Scalers from the training rows: first the offsets, then the scales of what they leave.

They commute with the group: an offset is an invariant vector, and a scale is constant on a copy.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.learned import Wiring
from emlpc.ir.sets import Neighbours
from emlpc.model import Model
from emlpc.training.scalers.convert import IDENTITY
from emlpc.training.scalers.dimensions import Dimensions
from emlpc.training.scalers.old import moments
from emlpc.training.scalers.old.least_squares import bias_changes, varying_multipliers
from emlpc.training.scalers.old.observed import Observed
from emlpc.training.scalers.old.offsets import bias_responses, offset_of
from emlpc.training.scalers.outer_layers import ports_scaled_by_copy, shiftable_inputs

_LEAST_SCALE, _GREATEST_SCALE = 1e-300, 1e300


class Scaling(NamedTuple):
    """The scalers, and the scales of the learned blocks under which the source's weights undo them."""

    scalers: dict[str, Scaler]
    scales: Mapping[Hashable, float]


def choose_scaling(model: Model, data: Mapping[str, Observed], logits: Collection[str] = ()) -> Scaling:
    """Bring the ports that have data near mean 0 and RMS 1, as far as the weights could undo it.

    `logits` are the outputs whose data are class labels. They stay as they are.
    """
    graph = model.network.graph
    wiring = Wiring(graph)
    reps = {**model.inputs, **model.outputs}
    logits = {*logits, *(name for name, port in graph.outputs.items() if port.labels)}
    fixed = logits | _searched_inputs(graph)
    data = {name: port for name, port in data.items() if name not in fixed}
    means = {name: moments.mean(port) for name, port in data.items()}

    scalers = dict.fromkeys(reps, IDENTITY) | _output_offsets(model, data, logits)
    for name in shiftable_inputs(wiring) & data.keys():
        if not graph.inputs[name].point:
            shift = moments.invariant_part(reps[name], means[name])
            scalers[name] = replace(IDENTITY, shift=_compact(shift))

    squares = {name: moments.mean_square(port, scalers[name]) for name, port in data.items()}
    for name, port in {**wiring.graph.inputs, **wiring.graph.outputs}.items():
        if name in data and port.units is not None:  # it is the balanced coordinates that should be near 1
            squares[name] = squares[name] / port.units**2
            means[name] = means[name] / port.units
    wanted = {name: moments.spread(squares[name], means[name]) for name in data}
    scales = _nearest_scales(wiring, wanted, fixed)
    by_copy = ports_scaled_by_copy(wiring) & data.keys()
    for name, rep in reps.items():
        scale = _copy_scales(rep, squares[name], means[name]) if name in by_copy else np.array(scales[name])
        scalers[name] = replace(scalers[name], scale=scale)
    return Scaling({name: scaler for name, scaler in scalers.items() if _has_effect(scaler)}, scales)


def _searched_inputs(graph: BlockGraph) -> set[str]:
    """The positions and cells in which neighbours are found. They keep the unit of their cutoff."""
    searches = [one for one in graph.sets.values() if isinstance(one, Neighbours)]
    return {name for search in searches for name in (search.position, search.cell) if name}


def _output_offsets(model: Model, data: Mapping[str, Observed], logits: set[str]) -> dict[str, Scaler]:
    """An output without data moves too, if it shares a bias with one that has. No point ever moves."""
    graph = model.network.graph
    timed = model.network.time_step is not None  # a solver moves the inputs, so their sums are no constants
    unmoved = logits | {name for name, port in graph.outputs.items() if port.point}
    usable = {}
    for bias, responses in bias_responses(graph).items():
        if unmoved.isdisjoint(responses) and not (timed and varying_multipliers(responses.values())):
            usable[bias] = responses
    changes = bias_changes(model, usable, data)
    scalers = {}
    for name in graph.outputs:
        own = {bias: change for bias, change in changes.items() if name in usable[bias]}
        shift, slopes = offset_of(graph, name, usable, own)
        scalers[name] = moments.with_slopes(graph, _compact(shift), slopes)
    return scalers


def _nearest_scales(
    wiring: Wiring, wanted: Mapping[str, float], fixed: Collection[str]
) -> dict[Hashable, float]:
    """Where outputs must share a scale, those for each element set it: forces, and not energy or stress."""
    dimensions = Dimensions(wiring, fixed)
    outputs = {name: port for name, port in wiring.graph.outputs.items() if name in wanted}
    per_sample = [name for name, port in outputs.items() if port.per is None]
    scales = dimensions.nearest_scales(wanted, minor=per_sample if len(per_sample) < len(outputs) else ())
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
