"""Running a trained model on data, in batches and in the data's units."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.model import Model, checked_weights
from emlpc.samples.ports import Port
from emlpc.tracing.trace import explained, find_cause
from emlpc.training.data import Data, count_rows, read_data
from emlpc.training.fields import Arrays, Columns
from emlpc.training.objective import unscaled
from emlpc.training.samples.dataset import Dataset, SampleData, has_sets, read_samples
from emlpc.training.samples.running import Runner
from emlpc.training.scalers import IDENTITY, in_data_units, in_network_units
from emlpc.training.settings import check_columns, checked, input_fields

_MOST_ROWS, _MOST_NUMBERS = 1024, 2**26  # in one batch, and in all its blocks together


def predict(
    model: Model,
    params: Mapping[str, Any],
    data: Data | SampleData,
    *,
    columns: Columns | None = None,
    steps: int | None = None,
    sample: str | None = None,
) -> Any:
    """Each output as float64, of shape (rows, size). `data` is a file, or a dict of arrays.

    A model with sets gives a list, with a dict for each sample, and also takes a list of dicts or of
    `ase.Atoms`. For a CSV file, `sample` is the column that names each row's sample.

    A model that was trained with `ode` gives each input's rollout instead, of shape (rows, 1 + steps, size),
    from the data's first time. `steps` defaults to the data's own; with neither, it gives the derivatives.
    """
    checked({"steps": steps})
    if steps and model.network.time_step is None:
        raise Fault(Code.TRAINING, "`--steps` needs a model that was trained with `--ode`")
    if has_sets(model):
        return run_samples(
            model, params, read_samples(data, model, columns, sample_column=sample, outputs=False)
        )
    if sample is not None:
        raise Fault(Code.DATA, f"`{model.name}` has no sets, so each row is a sample", "leave out `--sample`")
    if not isinstance(data, str | os.PathLike | Mapping):
        raise Fault(Code.DATA, f"`{model.name}` has no sets, so its data is a file or one dict of arrays")
    check_columns(model, columns or {})
    arrays = read_data(data, input_fields(model, model.network.time_step is not None), columns or {})
    return run_model(model, params, arrays, steps)


def run_samples(model: Model, params: Mapping[str, Any], dataset: Dataset) -> list[dict[str, Array]]:
    """Each sample's outputs, with a warning if any are not finite."""
    runner = Runner(model, params)
    results = runner(dataset.samples)
    runner.warn_of_not_finite(dataset.samples, results, dataset.where)
    return results


def run_model(
    model: Model, params: Mapping[str, Any], data: Arrays, steps: int | None = None
) -> dict[str, Array]:
    """The outputs or the rollouts, with a warning if any rows are not finite."""
    weights = checked_weights(model, params)
    dtype = np.result_type(np.float32, *{value.dtype for value in weights.values()}).name
    found = _results(model, weights, data, steps, dtype)
    _warn_of_rows(model, weights, data, found, dtype)
    return found


def _results(model: Model, weights: Arrays, data: Arrays, steps: int | None, dtype: str) -> dict[str, Array]:
    network = unscaled(model.network.graph).apply
    interface = interface_of(model.network.graph)
    x = {name: data[name] for name in model.inputs}
    if model.network.time_step is not None:
        steps = steps or next(iter(x.values())).shape[1] - 1
        x = {name: values[:, 0] for name, values in x.items()}
    with jax.enable_x64(dtype == "float64"):
        placed = jax.device_put({name: value.astype(dtype) for name, value in weights.items()})
        if not steps:
            return _in_batches(model, x, interface.outputs, (), dtype, lambda some: network(placed, some))
        from emlpc.training.flow import ROLLOUT_TOLERANCE, follow, rates

        Limit.DENSE_BYTES.check(8 * count_rows(x) * steps * model.input_rep.size, "these rollouts")
        speeds = jax.numpy.asarray(rates(model), dtype)
        # Each row has its own steps, so one that blows up spoils no other.
        roll = jax.jit(
            jax.vmap(lambda w, z: follow(network, w, speeds, z, steps, ROLLOUT_TOLERANCE), (None, 0))
        )
        later = _in_batches(model, x, interface.inputs, (steps,), dtype, lambda some: roll(placed, some))
    return {name: np.concatenate([x[name][:, None], later[name]], 1) for name in x}


def _warn_of_rows(model: Model, weights: Arrays, data: Arrays, found: Arrays, dtype: str) -> None:
    """Trace the first row of each result that is not finite. For a rollout, trace its last finite state."""
    for name, values in found.items():
        bad = np.flatnonzero(~np.isfinite(values).all(tuple(range(1, values.ndim))))
        if not len(bad):
            continue
        row = bad[0]
        if name in model.inputs:
            finite = np.all([np.isfinite(path[row]).all(-1) for path in found.values()], axis=0)
            x = {port: path[row, finite.argmin() - 1][None] for port, path in found.items()}
            outputs, hint = (
                list(model.outputs),
                "the solver gives up where the state blows up: try fewer `--steps`",
            )
        else:
            x = {port: data[port][row].reshape(1, -1) for port in model.inputs}
            outputs, hint = [name], ""
        x = in_network_units(x, np.arange(1), model.network.scalers, dtype)
        cause = find_cause(model, weights, x, dtype, outputs)
        count = f"{len(bad):,} of {len(values):,} rows"
        message = f"`{name}` is not finite for {count}, first for row {row} (counting from 0)"
        logging.getLogger("emlpc").warning("%s", explained(model, cause, Code.NOT_FINITE_ROWS, message, hint))


def _in_batches(
    model: Model,
    x: Arrays,
    results: Mapping[str, Port],
    times: tuple[int, ...],
    dtype: str,
    function: Callable[[Array], jax.Array],
) -> dict[str, Array]:
    total, scalers = count_rows(x), model.network.scalers
    numbers = sum(block.shape.size for block in model.network.graph.blocks)
    batch = min(total, _MOST_ROWS, 1 + _MOST_NUMBERS // max(numbers, 1))
    found = {name: np.empty((total, *times, port.size)) for name, port in results.items()}
    ends = np.cumsum([port.size for port in results.values()])[:-1]
    for start in range(0, total, batch):
        rows = np.minimum(np.arange(start, start + batch), total - 1)  # the last batch keeps the shape
        some = list(in_network_units(x, rows, scalers, dtype).values())
        y = np.asarray(function(np.concatenate(some, -1)), np.float64)[: total - start]
        for name, part in zip(results, np.split(y, ends, -1), strict=True):
            scaler = scalers.get(name, IDENTITY)
            found[name][start : start + batch] = in_data_units(part, scaler, x, rows[: len(part)])
    return found
