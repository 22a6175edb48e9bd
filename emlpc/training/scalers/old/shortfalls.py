"""Warnings for outputs whose data the scalers had to leave far from mean 0 or RMS 1. They train badly."""

from collections.abc import Iterator, Mapping

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import Scaler
from emlpc.ir.tallies import DATA, Tally
from emlpc.model import Model
from emlpc.training.scalers.convert import IDENTITY
from emlpc.training.scalers.old import moments
from emlpc.training.scalers.old.least_squares import multipliers
from emlpc.training.scalers.old.observed import Observed
from emlpc.training.scalers.old.offsets import Multiplier

_FAR = 100.0  # an offset's RMS over that of what it would leave
_LEAST_RMS, _GREATEST_RMS = 1e-4, 100.0  # of an output that is not scaled
_ROUNDING = 1e-9  # of the data's size; data that varies less is taken for a constant
_FEWEST_ROWS = 10  # for each fitted number; fewer would fit by chance

_NO_SHIFT = (
    "the data of `{name}` is far from 0 beside its spread, and no bias of the model can hold that offset. "
    "End the output in a `linear` layer with a bias, or a `sum` of one, or centre the data"
)
_NO_SLOPE = (
    "the data of `{name}` is mostly an offset for each site in `{source}`, which no bias can hold. "
    "End the output in `sum(linear(...)*{source}, ...)`, or subtract the offset from the data"
)
_NO_LABEL_SLOPES = (
    "the data of `{name}` is mostly an offset for each label of `{source}`, which no weights can hold. "
    "Add `linear({source}, ...)` to what the output sums, or subtract the offsets from the data"
)
_NO_SCALE = (
    "the data of `{name}` has an RMS of {rms:.2g}, and the source fixes its unit, so it is not scaled. "
    "Give the data in other units, or multiply the output by `exp(param(Scalar))`, which frees its unit"
)


def shortfalls(model: Model, data: Mapping[str, Observed]) -> Iterator[str]:
    for name, rep in model.outputs.items():
        if name not in data or model.network.graph.outputs[name].point:
            continue
        port, scaler = data[name], model.network.scalers.get(name, IDENTITY)
        rms = _rms(rep, port, scaler)
        if rms <= _ROUNDING * np.abs(rep.to_balanced(scaler.shift * np.ones(rep.size))).max():
            continue
        for advice, tally in _possible_offsets(model, name, port):
            if _would_centre(model.network.graph, rep, port, tally, rms):
                yield advice.format(name=name, source=tally and tally.source)
                break
        else:
            if (scaler.scale == 1).all() and not _LEAST_RMS < rms < _GREATEST_RMS:
                yield _NO_SCALE.format(name=name, rms=rms)


def _possible_offsets(model: Model, name: str, port: Observed) -> Iterator[tuple[str, Tally | None]]:
    """The tallies that an offset might follow, each with the advice that would let the model hold it."""
    yield _NO_SHIFT, None
    graph = model.network.graph
    for source, rep in model.inputs.items():
        counted = Tally(source, "sum")
        may_be_mask = Tally(source).exists(graph) and graph.outputs[name].per is None
        if counted.key in port.tallies:
            yield _NO_LABEL_SLOPES, counted
        elif may_be_mask and _is_mask(rep, port.tallies[source]):
            yield _NO_SLOPE, Tally(source)


def _is_mask(rep: Rep, values: Array) -> bool:
    on_sites = rep.copies == 1 and all(kind.sites and kind.fibre.is_scalar for kind in rep.kinds)
    return on_sites and bool(((values == 0) | (values == 1)).all())


def _would_centre(graph, rep: Rep, port: Observed, tally: Tally | None, rms: float) -> bool:
    """Whether the best offset, with slopes for this tally, would leave far less than `rms`."""
    width = port.tallies[tally.key].shape[-1] if tally else 0
    is_mask = tally is not None and tally.how == DATA
    varying = [Multiplier(tally)] if is_mask else [Multiplier(tally, column) for column in range(width)]
    factors = multipliers(port._replace(elements=None), varying)
    if len(port.rows) < _FEWEST_ROWS * factors.any(0).sum():
        return False
    coefficients = moments.mean(port, len(port.rows) * np.linalg.pinv(factors, _ROUNDING))
    shift, *rows = (moments.invariant_part(rep, vector) for vector in coefficients)
    slopes = {tally.key: np.broadcast_to(rows, (width, rep.size))} if tally else {}
    return _ROUNDING * rms < _rms(rep, port, moments.with_slopes(graph, shift, slopes)) < rms / _FAR


def _rms(rep: Rep, port: Observed, scaler: Scaler) -> float:
    """About the scaler's offsets, in balanced coordinates."""
    each = rep.to_balanced(np.sqrt(moments.mean_square(port, scaler)))
    return float(np.sqrt(np.mean(each**2)))
