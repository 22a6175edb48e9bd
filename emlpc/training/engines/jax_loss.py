"""The loss of a batch in JAX, in the network's units. `native_loss.py` must compute the same."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.samples.batches import Batch
from emlpc.training.objective import SHARE, Objective, fibres_of, unscaled
from emlpc.training.sets.objective import SampleBatch, SampleObjective


def loss_constants(objective: Objective) -> Array:
    """What depends on the data's scale. As an argument, it leaves the compiled step the same."""
    if objective.settings.ode is None:
        return np.zeros(1)
    from emlpc.training.flow import rates  # diffrax takes a second to import

    return rates(objective.model)


def batch_loss(
    objective: Objective, params: Any, batch: Any, constants: jax.Array, key: jax.Array | None
) -> jax.Array:
    if not isinstance(objective, SampleObjective):
        return _loss_of_rows(objective, params, batch, constants, key)
    devices = len(batch.arrays["batch.real"])
    if devices == 1:  # without `vmap`, the emitted code has faster kernels on a CPU
        return _loss_of_samples(objective, params, jax.tree.map(lambda x: x[0], batch), key)
    keys = None if key is None else jax.random.split(key, devices)
    return jax.vmap(partial(_loss_of_samples, objective, params))(batch, keys).sum()


def penalty(objective: Objective, params: Any) -> jax.Array:
    return objective.settings.penalty * unscaled(objective.graph).penalty(params)


def _loss_of_rows(
    objective: Objective,
    params: Any,
    batch: Mapping[str, jax.Array],
    constants: jax.Array,
    key: jax.Array | None,
) -> jax.Array:
    network = partial(unscaled(objective.graph).apply, key=key)
    x = {name: batch[name] for name in objective.model.inputs}
    if objective.settings.ode is None:
        found, wanted = network(params, x), batch
    else:
        from emlpc.training.flow import TRAINING_TOLERANCE, follow

        path = jnp.concatenate(list(x.values()), -1)
        later = follow(network, params, constants, path[:, 0], path.shape[1] - 1, TRAINING_TOLERANCE)
        ends = np.cumsum([value.shape[-1] for value in x.values()])[:-1]
        found = dict(zip(x, jnp.split(later, ends, -1), strict=True))
        wanted = {name: value[:, 1:] for name, value in x.items()}
    weights = {name: objective.settings.weight.get(name, 1.0) for name in found if name in wanted}
    rows = sum(w * _each_row(objective, name, found[name], wanted[name]) for name, w in weights.items() if w)
    return jnp.sum(rows * batch[SHARE])


def _each_row(objective: Objective, name: str, found: jax.Array, wanted: jax.Array) -> jax.Array:
    if name in objective.logits:  # `wanted` is one-hot, in the output's layout
        positions = objective.logits[name]
        logs = jax.nn.log_softmax(found[:, positions])
        return -jnp.where(wanted[:, positions] > 0, logs, 0).sum(-1).mean(-1)
    miss = jnp.where(jnp.isnan(wanted), 0, found - wanted)
    errors = _errors(objective, name, objective.settings.loss.get(name, "mse"), miss)
    return errors.sum(range(1, errors.ndim)) / max(1, np.prod(errors.shape[1:]).item())


def _loss_of_samples(
    objective: SampleObjective, params: Any, batch: SampleBatch, key: jax.Array | None
) -> jax.Array:
    found = unscaled(objective.graph).apply(params, Batch(batch.arrays), key=key)
    total = jnp.zeros(())
    for name, (loss, weight, _) in objective.scored.items():
        values, shares, elements = batch.targets[name]
        if name in objective.logits:
            logs = jax.nn.log_softmax(found[name][:, objective.logits[name]])
            errors = -jnp.take_along_axis(logs, values.astype(np.int32)[..., None], -1)[..., 0]
        else:
            miss = jnp.where(shares > 0, found[name] - values, 0)
            errors = _errors(objective, name, loss, miss / elements)
        total += weight * jnp.sum(jnp.where(shares > 0, shares * errors, 0))
    return total


def _errors(objective: Objective, name: str, loss: str, miss: jax.Array) -> jax.Array:
    """The loss of each entry of a port. The last axis holds its rep, once or for each cell."""
    port = objective.port(name)
    cells = miss.shape[-1] // max(port.size, 1)
    if port.units is not None:  # in balanced coordinates, so that a large one cannot drown a small one
        miss = miss / np.tile(port.units, cells).astype(miss.dtype)
    if loss != "huber":
        return jnp.abs(miss) if loss == "mae" else miss**2
    squares = (miss**2).reshape(*miss.shape[:-1], cells, port.size)
    for fibres in fibres_of(port):
        squares = squares.at[..., fibres].set(squares[..., fibres].mean(-1, keepdims=True))
    return _huber(squares, objective.settings.delta).reshape(miss.shape)


def _huber(squares: jax.Array, delta: float) -> jax.Array:
    """Of an error e, given e²: e²/2δ up to δ, and |e| − δ/2 beyond."""
    far = jnp.sqrt(jnp.maximum(squares, delta**2)) - delta / 2
    return jnp.where(squares < delta**2, squares / (2 * delta), far)
