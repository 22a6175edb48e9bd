"""The paths of a model whose outputs are its inputs' time derivatives."""

from collections.abc import Mapping

import jax
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.diagnostics.limits import Limit
from emlpc.inference.flow import ROLLOUT_TOLERANCE, follow, rates
from emlpc.inference.forward import unscaled
from emlpc.inference.running import Runner
from emlpc.samples.columns import Samples, concatenated


def rollouts(runner: Runner, data: Dataset, steps: int) -> Samples:
    """Each input from the data's first time on, as (rows, 1 + steps, size)."""
    model, dtype = runner.model, runner.dtype
    Limit.DENSE_BYTES.check(8 * data.size * steps * model.input_rep.size, "these rollouts")
    network, batch = unscaled(model.network.graph).apply, runner.rows_at_once(data.size)
    ends = np.cumsum([port.size for port in runner.interface.inputs.values()])[:-1]
    starts, parts = data.at_first_time(), []
    with jax.enable_x64(dtype == "float64"):
        weights = jax.device_put({name: value.astype(dtype) for name, value in runner.weights.items()})
        speeds = jax.numpy.asarray(rates(model), dtype)
        # Each row has its own steps, so one that blows up spoils no other.
        roll = jax.jit(
            jax.vmap(lambda w, z: follow(network, w, speeds, z, steps, ROLLOUT_TOLERANCE), (None, 0))
        )
        for start in range(0, data.size, batch):
            first = starts.take(np.minimum(np.arange(start, start + batch), data.size - 1))
            inputs, origins = runner.for_network(first)
            states = np.asarray(roll(weights, np.concatenate([inputs.columns[k] for k in model.inputs], -1)))
            later = runner.units.to_data(
                dict(zip(model.inputs, np.split(states, ends, -1), strict=True)), first, origins
            )
            paths = {k: np.concatenate([first.columns[k][:, None], x], 1) for k, x in later.columns.items()}
            parts.append(later.with_columns(paths).part(0, data.size - start))
    found = concatenated(parts)
    _warn_of_not_finite(runner, data, found)
    return found


def _warn_of_not_finite(runner: Runner, data: Dataset, found: Samples) -> None:
    """Trace the last finite state of each input's first path that is not finite."""
    paths: Mapping[str, Array] = found.columns
    for name, values in paths.items():
        if len(bad := np.flatnonzero(~np.isfinite(values).all((1, 2)))):
            finite = np.all([np.isfinite(path[bad[0]]).all(-1) for path in paths.values()], axis=0)
            last = {key: path[bad[:1], finite.argmin() - 1] for key, path in paths.items()}
            cause = runner.cause(Samples(1, last, found.per, {}), list(runner.model.outputs))
            hint = "the solver gives up where the state blows up: try fewer `--steps`"
            runner.warn(name, cause, len(bad), data.size, data.where(int(bad[0])), hint)
