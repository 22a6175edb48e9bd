"""Warnings for outputs whose data the scalers had to leave far from mean 0 or RMS 1. They train badly."""

from collections.abc import Collection, Iterator

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import Scaler
from emlpc.model import Model
from emlpc.training.fields import Arrays
from emlpc.training.scalers import moments
from emlpc.training.scalers.convert import IDENTITY
from emlpc.training.scalers.least_squares import multipliers

_FAR = 100.0  # an offset's RMS over that of what it would leave
_LEAST_RMS, _GREATEST_RMS = 1e-4, 100.0  # of an output that is not scaled
_ROUNDING = 1e-9  # of the data's size; data that varies less is taken for a constant
_FEWEST_ROWS = 10  # for each fitted number; fewer would fit by chance

_NO_SHIFT = (
    "the data of `{name}` is far from 0 beside its spread, and no bias of the model can hold that offset. "
    "End the output in a `linear` layer with a bias, or a `sum` of one, or centre the data"
)
_NO_SLOPE = (
    "the data of `{name}` is mostly an offset for each site in `{mask}`, which no bias can hold. "
    "End the output in `sum(linear(...)*{mask}, ...)`, or subtract the offset from the data"
)
_NO_SCALE = (
    "the data of `{name}` has an RMS of {rms:.2g}, and the source fixes its unit, so it is not scaled. "
    "Give the data in other units, or multiply the output by `exp(param(Scalar))`, which frees its unit"
)


def shortfalls(model: Model, data: Arrays, rows: Array, logits: Collection[str]) -> Iterator[str]:
    masks = [name for name, rep in model.inputs.items() if _is_mask(rep, data[name])]
    for name, rep in model.outputs.items():
        if name not in data or name in logits or not rep.size:
            continue
        scaler = model.network.scalers.get(name, IDENTITY)
        rms = _rms(rep, data, name, rows, scaler)
        if rms <= _ROUNDING * np.abs(rep.to_balanced(scaler.shift * np.ones(rep.size))).max():
            continue
        explaining = [mask for mask in masks if _would_centre(rep, data, name, rows, [mask], rms)]
        if _would_centre(rep, data, name, rows, [], rms):
            yield _NO_SHIFT.format(name=name)
        elif explaining:
            yield _NO_SLOPE.format(name=name, mask=explaining[0])
        elif (scaler.scale == 1).all() and not _LEAST_RMS < rms < _GREATEST_RMS:
            yield _NO_SCALE.format(name=name, rms=rms)


def _is_mask(rep: Rep, values: Array) -> bool:
    on_sites = rep.copies == 1 and all(kind.sites and kind.fibre.is_scalar for kind in rep.kinds)
    return on_sites and bool(((values == 0) | (values == 1)).all())


def _would_centre(rep: Rep, data: Arrays, name: str, rows: Array, masks: list[str], rms: float) -> bool:
    """Whether the best offset, with slopes for these masks, would leave far less than `rms`."""
    factors = multipliers(data, rows, masks)
    if len(rows) < _FEWEST_ROWS * factors.shape[1]:
        return False
    coefficients = moments.mean(data[name], rows, len(rows) * np.linalg.pinv(factors))
    shift, *per_site = (moments.invariant_part(rep, vector) for vector in coefficients)
    slopes = {}
    for mask, slope in zip(masks, per_site, strict=True):
        slopes[mask] = np.tile(slope, (data[mask].shape[-1], 1))
    best = Scaler(shift, IDENTITY.scale, slopes)
    return _ROUNDING * rms < _rms(rep, data, name, rows, best) < rms / _FAR


def _rms(rep: Rep, data: Arrays, name: str, rows: Array, scaler: Scaler) -> float:
    """About the scaler's offsets, in balanced coordinates."""
    each = rep.to_balanced(np.sqrt(moments.mean_square(data, name, rows, scaler)))
    return float(np.sqrt(np.mean(each**2)))
