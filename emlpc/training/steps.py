"""The jitted part of training: a chunk of Adam steps, and a chunk of validation.

The optimiser sees all weights as one vector, so it is a few fused loops however many arrays a model has.
"""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.ir.blocks import Noise
from emlpc.training.devices import Devices
from emlpc.training.features import Change, to_model
from emlpc.training.objective import Batch, Objective

_CLIP = 1.0  # the gradient's greatest norm
_WARM_UP = 0.05  # of all steps
_ADAM = optax.scale_by_adam(b1=0.9, b2=0.99, eps=1e-12)  # the gradients of a close fit are far below 1e-8


class State(NamedTuple):
    weights: Any
    first_moments: Any
    second_moments: Any


def learning_rates(steps: Array, total: int, peak: float) -> Array:
    """A linear warm-up, then half a cosine down to 0."""
    warm = _WARM_UP * total
    decayed = (1 + np.cos(np.pi * np.maximum(steps - warm, 0) / (total - warm))) / 2
    return peak * np.minimum((steps + 1) / max(warm, 1), 1) * decayed


class Stepper:
    """Its methods return at once, while the devices compute. A state is in the coordinates of `changes`."""

    def __init__(self, objective: Objective, devices: Devices, changes: Mapping[str, Change]) -> None:
        self.changes = changes
        self.objective, self.devices, self.dtype = objective, devices, objective.settings.dtype
        self._shapes = {name: weight.shape for name, weight in objective.model.network.graph.weights.items()}
        self._constants = devices.replicate(objective.constants().astype(self.dtype))
        self._train = jax.jit(self._steps, out_shardings=devices.everywhere, donate_argnums=0)
        self._evaluate = jax.jit(self._losses, out_shardings=devices.everywhere)

    def place(self, *parts: Weights) -> State:
        flat = ([np.ravel(part[name]) for name in self._shapes] for part in parts)
        return State(*self.devices.replicate([np.concatenate(part, dtype=self.dtype) for part in flat]))

    def fetch(self, vector: jax.Array) -> dict[str, Array]:
        return self._named(np.array(vector), np)

    def train(
        self, state: State, chunk: Mapping[str, Array], steps: range, total: int
    ) -> tuple[State, jax.Array]:
        """The state after these steps, and their losses, padded with zeros to the chunk's length."""
        settings, length = self.objective.settings, len(next(iter(chunk.values())))
        with np.errstate(over="ignore"):
            rates = learning_rates(steps.start + np.arange(length), total, settings.lr).astype(self.dtype)
        counters = np.array([steps.start, len(steps), settings.seed], np.int32)
        plan = self.devices.replicate((rates, counters))
        return self._train(state, self.devices.split(chunk), *plan, self._constants)

    def evaluate(self, state: State, chunk: Mapping[str, Array], count: int) -> jax.Array:
        """The sum of the losses of the first `count` batches, without dropout or penalty."""
        batches = self.devices.replicate(np.array(count, np.int32))
        return self._evaluate(state.weights, self.devices.split(chunk), batches, self._constants)

    def _named(self, vector: Any, xp: Any = jnp) -> dict[str, Any]:
        parts = xp.split(vector, np.cumsum([prod(shape) for shape in self._shapes.values()])[:-1])
        return {
            name: part.reshape(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    def _steps(
        self, state: State, chunk: Batch, rates: jax.Array, counters: jax.Array, constants: jax.Array
    ) -> tuple[State, jax.Array]:
        start, count, seed = counters
        noisy = any(isinstance(block.op, Noise) for block in self.objective.model.network.graph.blocks)

        def loss(weights: jax.Array, k: jax.Array) -> tuple[jax.Array, jax.Array]:
            params = to_model(self.changes, self._named(weights), jnp)
            batch = {name: values[k] for name, values in chunk.items()}
            key = jax.random.fold_in(jax.random.key(seed), start + k) if noisy else None
            error = self.objective.loss(params, batch, constants, key)
            return error + self.objective.penalty(params), error

        def step(k: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            (weights, *moments), losses = carry
            gradient, error = jax.grad(loss, has_aux=True)(weights, k)
            gradient, _ = optax.clip_by_global_norm(_CLIP).update(gradient, optax.EmptyState())
            direction, adam = _ADAM.update(
                gradient, optax.ScaleByAdamState((start + k).astype("int32"), *moments)
            )
            return State(weights - rates[k] * direction, adam.mu, adam.nu), losses.at[k].set(error)

        return jax.lax.fori_loop(0, count, step, (state, jnp.zeros_like(rates)))

    def _losses(self, weights: jax.Array, chunk: Batch, count: jax.Array, constants: jax.Array) -> jax.Array:
        def add(k: jax.Array, total: jax.Array) -> jax.Array:
            batch = {name: values[k] for name, values in chunk.items()}
            return total + self.objective.loss(params, batch, constants, None)

        params = to_model(self.changes, self._named(weights), jnp)
        return jax.lax.fori_loop(0, count, add, jnp.zeros((), weights.dtype))
