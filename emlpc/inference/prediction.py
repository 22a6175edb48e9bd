"""Running a trained model on data."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from numbers import Integral
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.data.dataset import Dataset
from emlpc.data.edge_lengths import too_short
from emlpc.data.formats.results import SPREAD
from emlpc.data.reading import Reading, read
from emlpc.diagnostics import Code, Fault
from emlpc.inference.committee import Committee
from emlpc.inference.running import Runner
from emlpc.model import Model
from emlpc.native.choice import Engine, chosen_engine, or_with_jax
from emlpc.samples.checking import checked_inputs
from emlpc.samples.columns import Samples
from emlpc.samples.interface import SampleError


def predict(
    model: Any,
    params: Any,
    data: Any = None,
    *,
    columns: Mapping[str, Sequence[str]] | None = None,
    steps: int | None = None,
    sample: str | None = None,
    scale: Mapping[str, float] | None = None,
    types: Sequence[str] = (),
    engine: str = "auto",
) -> Any:
    """Each output as float64, of shape (rows, size). A model with sets gives a dict for each sample.

    `data` is a file or a list of them, a dict of arrays, a `DataFrame`, or a list of dicts or of `ase.Atoms`.
    `columns`, `sample`, `scale` and `types` say how it is read, as the command's flags do.

    Write `predict(model, params, data)` or `predict(checkpoint, data)`. A list of checkpoints, or of pairs
    `(model, params)`, is a committee: each output is their mean, and `NAME_std` their standard deviation.

    A model that was trained with `ode` gives each input's rollout instead, of shape (rows, 1 + steps, size),
    from the data's first time. `steps` defaults to the data's own; with neither, it gives the derivatives.

    `engine` is `native`, `jax`, or `auto` for the faster of them. A rollout needs JAX.
    """
    committee, data = (Committee.of(model), params) if data is None else (Committee.of(model, params), data)
    is_plain = not (columns or scale or types or committee.has_spread) and steps is None and sample is None
    if is_plain and (quick := _of_plain_rows(*committee.members[0], data, engine)):
        return quick
    reading = Reading(columns or {}, sample, scale=scale or {}, types=types)
    found = committee_results(committee, read_inputs(committee, data, reading, steps), engine, steps)
    return found.as_dicts() if found.offsets else dict(found.columns)


def _of_plain_rows(
    model: Model, params: Mapping[str, Any], data: Any, engine: str
) -> dict[str, Array] | None:
    """Run a dict of the inputs' own rows without a reader, which takes longer than a few rows do.

    Give None for other data, and for any fault, which only a `Dataset` can explain.
    """
    network, interface = model.network, interface_of(model.network.graph)
    if interface.sets or network.time_step is not None or type(data) is not dict:
        return None
    rows = {len(x) if type(x) is np.ndarray and x.ndim == 2 else 0 for x in data.values()}
    if data.keys() != interface.inputs.keys() or len(rows) != 1 or 0 in rows:
        return None
    with suppress(SampleError):
        samples = checked_inputs(interface, rows.pop(), data, {})
        chosen = chosen_engine(engine)
        found = or_with_jax(lambda own: _runner(model, params, own)(samples).columns, chosen, engine)
        if all(np.isfinite(values).all() for values in found.values()):
            return dict(found)
    return None


def _runner(model: Model, params: Mapping[str, Any], engine: Engine) -> Runner:
    """The last call's runner serves again if the weights are the same. They may have changed in place."""
    arrays: dict[str, Any] = {name: np.asarray(params[name], order="C") for name in params}
    layout = engine, [(name, x.dtype, x.shape) for name, x in arrays.items()]
    held = _last_run(model)
    before, contents, runner = held[0]
    # `startswith` compares bytes with an array's memory, and copies nothing.
    if runner is None or before != layout or not all(map(bytes.startswith, contents, arrays.values())):
        runner = Runner(model, {name: x.copy() for name, x in arrays.items()}, engine)
        held[0] = layout, [x.tobytes() for x in arrays.values()], runner
    return runner


@lru_cache(maxsize=4)
def _last_run(model: Model) -> list[tuple[object, list[bytes], Runner | None]]:
    return [(None, [], None)]


def read_inputs(committee: Committee, data: Any, reading: Reading, steps: int | None) -> list[Dataset]:
    """Read the data for each member. Those that take the same inputs and edges share it."""
    timed = committee.model.network.time_step is not None
    if steps is not None and not (isinstance(steps, Integral) and 0 < steps < 2**31):
        raise ValueError(f"steps must be a positive whole number, but is {steps!r}")
    if steps and not timed:
        raise Fault(Code.TRAINING, "`--steps` needs a model that was trained with `--ode`")
    data = list(data) if committee.has_spread and isinstance(data, Iterator) else data
    found: list[Dataset] = []
    for model, _ in committee.members:
        alike = [one for one in found if one.interface == interface_of(model.network.graph)]
        found.append(alike[0] if alike else read(data, model, reading, "predicting", timed))
    return found


def committee_results(
    committee: Committee, data: Sequence[Dataset], engine: str, steps: int | None
) -> Samples:
    found = [
        or_with_jax(partial(results, model, weights, own, steps=steps), _engine(own, engine, steps), engine)
        for (model, weights), own in zip(committee.members, data, strict=True)
    ]
    columns, first = committee.combined([one.columns for one in found]), found[0]
    per = {name + SPREAD: own for name, own in first.per.items()} | dict(first.per)
    return Samples(first.size, columns, {name: per[name] for name in columns}, first.offsets)


def rollout_steps(data: Dataset, steps: int | None = None) -> int:
    """Give the steps that are asked for, or else the data's own. For 0 the model is not rolled out."""
    if not data.wanted.timed:
        return 0
    return steps or data.whole.columns[next(iter(data.interface.inputs))].shape[1] - 1


def _engine(data: Dataset, engine: str, steps: int | None = None) -> Engine:
    rolls_out = rollout_steps(data, steps) > 0
    if rolls_out and engine == "native":
        raise Fault(Code.TRAINING, "the native engine has no solver for rollouts", "choose the engine `jax`")
    return chosen_engine(engine, not rolls_out)


def results(
    model: Model,
    params: Mapping[str, Any],
    data: Dataset,
    engine: Engine,
    steps: int | None = None,
    strict: bool = True,
) -> Samples:
    """The outputs or the rollouts, with a warning if any are not finite.

    Without `strict` they are only to be scored: no edge is too short, and no zero of energy must be known.
    """
    runner = _runner(model, params, engine) if strict else Runner(model, params, engine, strict=False)
    if steps := rollout_steps(data, steps):
        from emlpc.inference.rollouts import rollouts  # JAX and diffrax take seconds to import

        return rollouts(runner, data, steps)
    data = data.at_first_time() if data.wanted.timed else data
    for samples in data.runs() if strict and model.network.shortest else ():
        if warning := too_short(model, samples):
            logging.getLogger("emlpc").warning("%s", warning)
            break
    found = runner(data)
    runner.warn_of_not_finite(data, found if strict else _where_known(found, data), data.where)
    return found


def _where_known(found: Samples, data: Dataset) -> Samples:
    """The results, with zeros for the samples that have no data to compare them with."""
    known = {name: found.spread(data.known(name) > 0, found.per[name])[:, None] for name in data.targets}
    return found.with_columns(
        {name: np.where(own, found.columns[name], 0) for name, own in known.items() if name in found.columns}
    )
