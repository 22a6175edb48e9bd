"""Outputs whose data the scalers had to leave far from mean 0 or RMS 1, and what a run does about them."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.diagnostics import Code, Fault
from emlpc.ir.learned import weight_names
from emlpc.ir.scalers import IDENTITY, Composition, Scaler, kinds_of
from emlpc.ir.sets import Plain
from emlpc.model import Model
from emlpc.training.scalers.last_layers import Trials, last_layers
from emlpc.training.scalers.least_squares import design
from emlpc.training.scalers.observed import Observed, averages, observe, per_term, real_ports

_MOST_NUMBERS = 2**19  # of the data in which offsets are looked for
_OFF_CENTRE = 2.0  # the data's RMS over its deviation, from which biases start at its mean
_FAR = 100.0  # the same, from which training could not find that mean
_RESOLVED = 1e-5  # of the data's size; float32 cannot follow much smaller changes
_ROUNDING = 1e-9  # of the data's size; data that varies less is taken for a constant
_FEWEST_ROWS = 10  # for each fitted number; fewer would fit by chance

_ADVICE = {
    "own": "is far from 0 beside its spread, and no bias of the model can hold that offset, so it may train "
    "badly; end the output in a `linear` layer with a bias, or a `sum` of one; or centre the data",
    "mask": "is mostly an offset for each site in `{over}`, which no bias can hold, so it may train badly; "
    "end the output in `sum(linear(...)*{over}, ...)`, or subtract the offset from the data",
    "sum": "is mostly an offset for each element of `{over}`, which the model cannot be given, so it may "
    "train badly; end the output in `sum(linear(...), {over})`, or subtract the offsets from the data",
}


class Remedies(NamedTuple):
    """The scalers with their spreads, and the first biases and the gains of `last_layers.py`."""

    scalers: dict[str, Scaler]
    biases: dict[str, Array]
    gains: dict[str, float]


def remedies(
    model: Model, data: Dataset, fresh: bool, pinned: Collection[str], ignored: Collection[str]
) -> Remedies:
    """A model that is not `fresh` keeps its spreads, and only gets its gains.

    The outputs that lone atoms have `pinned` are far from 0 by design, and no bias moves them.
    Those that the loss has `ignored` are never refused.
    """
    graph, found = model.network.graph, Remedies(dict(model.network.scalers), {}, {})
    names = [] if model.network.time_step else [x for x in real_ports(graph, data) if x in graph.outputs]
    # As with scales, forces come before an energy.
    for name in sorted(names, key=lambda name: graph.outputs[name].per is None):
        scaler, layers = found.scalers.get(name, IDENTITY), last_layers(graph, name)
        if graph.outputs[name].point or not layers or (scaler.spread == 1 and not fresh):
            continue
        rms, deviation = _sizes(model, data, name)
        spread = max(deviation, _RESOLVED * rms)
        trials = cache(partial(Trials, model, data, name, layers))  # most outputs need none
        if (rms > _OFF_CENTRE * spread or scaler.spread != 1) and name not in pinned:
            found.biases.update(trials().fit_biases() | found.biases)
        if fresh and name not in pinned:
            is_held = rms > _FAR * spread and rms > _FAR * trials().error()  # by the biases
            if is_held:
                found.scalers[name] = scaler = replace(scaler, spread=spread)
            if not (is_held and deviation == spread) and (offset := _unheld_offset(model, data, name, rms)):
                advice = _ADVICE[offset.how].format(over=offset.over)
                logging.getLogger("emlpc").warning("the data of `%s` %s", name, advice)
        weights = [weight for block in layers for weight in weight_names(block)]
        if scaler.spread != 1 and {*weights} - {*found.gains}:
            error = trials().error()
            if fresh and name not in ignored and min(rms, error) > _FAR * trials().reach():
                raise _out_of_reach(name, rms * float(scaler.scale.max()))
            found.gains.update(dict.fromkeys(weights, trials().gain(max(spread, error))) | found.gains)
    return found


def _out_of_reach(name: str, rms: float) -> Fault:
    message = f"the data of `{name}` has an RMS of {rms:.2g}, and no weights make that output nearly so large"
    hint = "multiply the output by `exp(param(Scalar))`, which frees its unit, "
    hint += f"or give the data in another, as with `--scale {name}={1 / rms:.0e}`"
    return Fault(Code.TRAINING, message, hint)


def _sizes(model: Model, data: Dataset, name: str) -> tuple[float, float]:
    """The RMS of an output's data in the network's units, and its deviation from its mean."""
    moments = averages(
        observe(model, data, [name]), lambda one: np.dstack([x := per_term(model, one), x * x])
    )
    mean, square = moments[name].reshape(2, -1)
    return float(np.sqrt(square.mean())), float(np.sqrt(max(np.mean(square - mean**2), 0)))


def _unheld_offset(model: Model, data: Dataset, name: str, rms: float) -> Composition | None:
    """A kind of offset that would take out nearly all that the scalers have left of an output's data."""
    graph, kinds = model.network.graph, [Composition()]
    ports = *graph.inputs.values(), graph.outputs[name]
    numbers = sum(data.counts(None if graph.cells(x) else x.per).mean() * graph.columns(x) for x in ports)
    rows = np.flatnonzero(data.known(name))
    observed = list(
        observe(model, data.subset(rows[:: 1 + int(len(rows) * numbers / _MOST_NUMBERS)]), [name])
    )
    if not graph.outputs[name].per:
        plain = (over for over, one in graph.sets.items() if isinstance(one, Plain))
        kinds += [Composition("sum", over, kinds_of(graph, over).labels) for over in plain]
        kinds += [Composition("mask", x) for x in model.inputs if _is_mask(model, x, observed)]
    y = np.concatenate([per_term(model, one).mean(1) for one in observed])
    y = y[whole := ~np.isnan(y).any(1)]
    for kind in kinds:
        parts = (design(graph, one, [kind, Composition()]) / one.terms[:, None] for one in observed)
        matrix = sparse.vstack(list(parts), "csr")[whole]
        matrix = matrix[:, np.flatnonzero(matrix.sum(0))]
        if len(y) >= _FEWEST_ROWS * matrix.shape[1] > 0:
            best = np.linalg.lstsq((matrix.T @ matrix).toarray(), matrix.T @ y, 1e-12)[0]
            if _ROUNDING * rms < np.sqrt(np.mean((y - matrix @ best) ** 2)) < rms / _FAR:
                return kind
    return None


def _is_mask(model: Model, name: str, observed: list[Observed]) -> bool:
    rep, values = model.inputs[name], (one.samples.columns[name] for one in observed)
    on_sites = rep.copies == 1 and all(kind.sites and kind.fibre.is_scalar for kind in rep.kinds)
    return (
        on_sites
        and not model.network.graph.inputs[name].per
        and all(np.isin(x, (0, 1)).all() for x in values)
    )
