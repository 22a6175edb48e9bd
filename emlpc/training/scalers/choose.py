"""The inputs' shifts and the ports' scales, for what the outputs' offsets leave of the training data.

They commute with the group: a shift is an invariant vector, and a scale is constant on a copy.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.learned import Wiring
from emlpc.ir.scalers import IDENTITY, Scaler
from emlpc.ir.sets import Neighbours
from emlpc.model import Model, with_network
from emlpc.passes.dimensions import Dimensions
from emlpc.solve.invariants import solve_summand
from emlpc.training.scalers.observed import averages, observe, per_term, real_ports
from emlpc.training.scalers.outer_layers import ports_scaled_by_copy, shiftable_inputs

_LEAST_SCALE, _GREATEST_SCALE = 1e-300, 1e300
_NEAR = 10.0  # data whose size is within this factor of 1 trains as well as at 1


class Scaling(NamedTuple):
    """The scalers, and the scales of the learned blocks under which the source's weights undo them."""

    scalers: dict[str, Scaler]
    scales: Mapping[Hashable, float]


def choose_scaling(model: Model, data: Dataset) -> Scaling:
    """Bring the ports that have data near mean 0 and RMS 1, as far as the weights could undo it."""
    graph, reps = model.network.graph, {**model.inputs, **model.outputs}
    wiring, ports = Wiring(graph), {**graph.inputs, **graph.outputs}
    fixed = {*data.logits, *(name for name, port in graph.outputs.items() if port.labels), *_searched(graph)}
    fixed |= {name for name, port in graph.inputs.items() if port.links}  # they must stay group elements
    names = [name for name in real_ports(graph, data) if name not in fixed]
    means = dict(averages(observe(model, data, names), lambda one: one.values))

    scalers = dict.fromkeys(reps, IDENTITY) | dict(model.network.scalers)
    for name in shiftable_inputs(wiring) & means.keys():
        if not ports[name].point and (shift := _invariant_part(reps[name], means[name])).any():
            scalers[name] = replace(IDENTITY, shift=shift)
    centres = {name: replace(IDENTITY, shift=means[name]) for name in means if ports[name].point}
    centred = with_network(model, scalers=scalers | centres)
    squares = averages(observe(model, data, names), lambda one: per_term(centred, one) ** 2)
    for name in means:  # it is the balanced coordinates that should be near 1
        means[name] = (
            means[name] / (1 if (units := ports[name].units) is None else units) * (name not in centres)
        )

    wanted = {name: _spread(squares[name], means[name]) for name in means}
    scales, spreads = _nearest_scales(Dimensions(wiring, fixed), wanted)
    if spreads:
        softer = _nearest_scales(Dimensions(wiring, fixed, soft_units=True), wanted)
        scales, spreads = softer if softer[1] != spreads else (scales, spreads)
    by_copy = ports_scaled_by_copy(wiring) & means.keys()
    for name, rep in reps.items():
        scale = _copy_scales(rep, squares[name], means[name]) if name in by_copy else np.array(scales[name])
        scalers[name] = replace(scalers[name], scale=scale, spread=spreads.get(name, 1.0))
    return Scaling({name: scaler for name, scaler in scalers.items() if _has_effect(scaler)}, scales)


def _searched(graph: BlockGraph) -> set[str]:
    """The positions and cells in which neighbours are found. They keep the unit of their cutoff."""
    searches = [one for one in graph.sets.values() if isinstance(one, Neighbours)]
    return {name for search in searches for name in (search.position, search.cell) if name}


def _nearest_scales(
    dimensions: Dimensions, wanted: Mapping[str, float]
) -> tuple[dict[Hashable, float], dict[str, float]]:
    """The scales, and the size of each output that is far from 1 and whose unit the source fixes.

    Where outputs must share a scale, those for each element set it: forces, and not energy or stress.
    """
    outputs = {name: port for name, port in dimensions.graph.outputs.items() if name in wanted}
    per_sample = [name for name, port in outputs.items() if port.per is None]
    minor = per_sample if len(per_sample) < len(outputs) else ()
    scales = dimensions.nearest_scales(wanted, minor)
    if not all(_LEAST_SCALE < scale < _GREATEST_SCALE for scale in scales.values()):
        scales = dict.fromkeys(scales, 1.0)  # high powers: no float64 weights could undo these
    sizes = {name: wanted[name] for name in outputs if dimensions.is_fixed(name)}
    if major := [size for name, size in sizes.items() if name not in minor]:
        sizes |= {name: major[0] for name in sizes if name in minor}
    return scales, {name: size for name, size in sizes.items() if not 1 / _NEAR < size < _NEAR}


def _copy_scales(rep: Rep, squares: Array, means: Array) -> Array:
    scales = np.empty(rep.size)
    for _, copies in rep.term_positions():
        for copy in copies:
            scales[copy] = _spread(squares[copy], means[copy])
    return scales


def _spread(mean_squares: Array, means: Array) -> float:
    """The RMS of some coordinates. A constant has none but rounding, so its own size stands in."""
    rms = float(np.sqrt(mean_squares.mean()))
    size = float(np.abs(means).max())
    return rms if rms > 1e-12 * size else size or 1.0


def _invariant_part(rep: Rep, vector: Array) -> Array:
    """The nearest invariant vector that is the same on all sites, and so serves any number of them."""
    result = np.zeros(rep.size)
    for kind, positions in rep.kind_positions().items():
        fibres = positions.reshape(len(positions), -1, kind.fibre.size)  # (copies, sites, fibre)
        invariants = solve_summand(kind.fibre, "auto").space
        result[fibres] = invariants.project(vector[fibres].mean(1))[:, None]
    return result


def _has_effect(scaler: Scaler) -> bool:
    return bool(scaler.shift.any() or scaler.offsets or (scaler.scale != 1).any() or scaler.spread != 1)
