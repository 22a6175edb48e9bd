"""Running a trained model on data, in batches and in the data's units."""

import logging
import os
from collections.abc import Callable, Mapping
from math import ceil
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.model import Model, checked_weights, working_dtype
from emlpc.native.choice import Engine, chosen_engine, predicts_faster_natively
from emlpc.samples.ports import Port
from emlpc.tracing.trace import explained, find_cause
from emlpc.training.data import Data, count_rows, read_data
from emlpc.training.fields import Arrays, Columns
from emlpc.training.forward import forward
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
    engine: str = "auto",
) -> Any:
    """Each output as float64, of shape (rows, size). `data` is a file, or a dict of arrays.

    A model with sets gives a list, with a dict for each sample, and also takes a list of dicts or of
    `ase.Atoms`. For a CSV file, `sample` is the column that names each row's sample.

    A model that was trained with `ode` gives each input's rollout instead, of shape (rows, 1 + steps, size),
    from the data's first time. `steps` defaults to the data's own; with neither, it gives the derivatives.

    `engine` is `native`, `jax`, or `auto` for the faster of them. A rollout needs JAX.
    """
    checked({"steps": steps})
    if steps and model.network.time_step is None:
        raise Fault(Code.TRAINING, "`--steps` needs a model that was trained with `--ode`")
    if has_sets(model):
        chosen = prediction_engine(model, engine)
        dataset = read_samples(data, model, columns, sample_column=sample, outputs=False)
        return run_samples(model, params, dataset, chosen)
    if sample is not None:
        raise Fault(Code.DATA, f"`{model.name}` has no sets, so each row is a sample", "leave out `--sample`")
    if not isinstance(data, str | os.PathLike | Mapping):
        raise Fault(Code.DATA, f"`{model.name}` has no sets, so its data is a file or one dict of arrays")
    check_columns(model, columns or {})
    arrays = read_data(data, input_fields(model, model.network.time_step is not None), columns or {})
    rolls_out = bool(_rollout_steps(model, arrays, steps))
    return run_model(model, params, arrays, steps, prediction_engine(model, engine, rolls_out))


def prediction_engine(model: Model, engine: str, rolls_out: bool = False) -> Engine:
    if rolls_out and engine == "native":
        raise Fault(Code.TRAINING, "the native engine has no solver for rollouts", "choose the engine `jax`")
    return chosen_engine(engine, not rolls_out and predicts_faster_natively(model.network.graph))


def run_samples(
    model: Model, params: Mapping[str, Any], dataset: Dataset, engine: Engine = "jax"
) -> list[dict[str, Array]]:
    """Each sample's outputs, with a warning if any are not finite."""
    runner = Runner(model, params, engine)
    results = runner(dataset.samples)
    runner.warn_of_not_finite(dataset.samples, results, dataset.where)
    return results


def run_model(
    model: Model, params: Mapping[str, Any], data: Arrays, steps: int | None = None, engine: Engine = "jax"
) -> dict[str, Array]:
    """The outputs or the rollouts, with a warning if any rows are not finite."""
    weights = checked_weights(model, params)
    dtype = working_dtype(weights)
    x = {name: data[name] for name in model.inputs}
    if model.network.time_step is not None:
        x = {name: values[:, 0] for name, values in x.items()}
    if steps := _rollout_steps(model, data, steps):
        found = _rollouts(model, weights, x, steps, dtype)
    else:
        network = forward(model.network.graph, weights, dtype, engine)
        outputs = interface_of(model.network.graph).outputs
        found = _in_batches(model, x, outputs, (), dtype, network, one_shape=engine == "jax")
    _warn_of_rows(model, weights, data, found, dtype)
    return found


def _rollout_steps(model: Model, data: Arrays, steps: int | None) -> int:
    if model.network.time_step is None:
        return steps or 0
    return steps or data[next(iter(model.inputs))].shape[1] - 1


def _rollouts(model: Model, weights: Arrays, x: Arrays, steps: int, dtype: str) -> dict[str, Array]:
    import jax

    from emlpc.training.flow import ROLLOUT_TOLERANCE, follow, rates
    from emlpc.training.objective import unscaled

    Limit.DENSE_BYTES.check(8 * count_rows(x) * steps * model.input_rep.size, "these rollouts")
    network = unscaled(model.network.graph).apply
    inputs = interface_of(model.network.graph).inputs
    with jax.enable_x64(dtype == "float64"):
        placed = jax.device_put({name: value.astype(dtype) for name, value in weights.items()})
        speeds = jax.numpy.asarray(rates(model), dtype)
        # Each row has its own steps, so one that blows up spoils no other.
        roll = jax.jit(
            jax.vmap(lambda w, z: follow(network, w, speeds, z, steps, ROLLOUT_TOLERANCE), (None, 0))
        )

        def paths(some: Arrays) -> dict[str, Array]:
            states = np.asarray(roll(placed, np.concatenate(list(some.values()), -1)))
            ends = np.cumsum([port.size for port in inputs.values()])[:-1]
            return dict(zip(inputs, np.split(states, ends, -1), strict=True))

        later = _in_batches(model, x, inputs, (steps,), dtype, paths, one_shape=True)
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
    function: Callable[[Arrays], Arrays],
    one_shape: bool,
) -> dict[str, Array]:
    """The last batch is filled up by repeating its last row. Unless `one_shape`, that takes few rows."""
    total, scalers = count_rows(x), model.network.scalers
    numbers = sum(block.shape.size for block in model.network.graph.blocks)
    batch = min(total, _MOST_ROWS, 1 + _MOST_NUMBERS // max(numbers, 1))
    if not one_shape:
        batch = ceil(total / ceil(total / batch))
    found = {name: np.empty((total, *times, port.size)) for name, port in results.items()}
    for start in range(0, total, batch):
        rows = np.minimum(np.arange(start, start + batch), total - 1)
        count = min(batch, total - start)
        for name, values in function(in_network_units(x, rows, scalers, dtype)).items():
            scaler = scalers.get(name, IDENTITY)
            found[name][start : start + batch] = in_data_units(values[:count], scaler, x, rows[:count])
    return found
