"""The JAX engine's steps: a jitted chunk of Adam steps, and a chunk of validation.

A small model's steps run in one compiled loop, since a call from Python would take longer than a step.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.ir import blocks
from emlpc.native.choice import has_convolution
from emlpc.training.batches import Chunk
from emlpc.training.engines.devices import Devices
from emlpc.training.engines.jax_loss import batch_loss, loss_constants, penalty
from emlpc.training.engines.stepper import (
    CLIP,
    EPSILON,
    FIRST_DECAY,
    SECOND_DECAY,
    State,
    Stepper,
    average_decay,
    learning_rates,
)
from emlpc.training.features import Change, to_model
from emlpc.training.objective import Objective

_ADAM = optax.scale_by_adam(b1=FIRST_DECAY, b2=SECOND_DECAY, eps=EPSILON)


class JaxStepper(Stepper):
    """Its methods return at once, while the devices compute."""

    def __init__(self, objective: Objective, changes: Mapping[str, Change], devices: Devices) -> None:
        super().__init__(objective, changes)
        graph = objective.model.network.graph
        self.devices = devices
        self._noisy = any(isinstance(block.op, blocks.Noise) for block in graph.blocks)
        self._constants = devices.replicate(loss_constants(objective).astype(self.dtype))
        # On a CPU, XLA uses its fast convolutions only outside of loops. Inside, they are ten times slower.
        # A step with sets outweighs its call, so a loop would only take longer to compile.
        has_sets = bool(interface_of(graph).sets)
        repeated = _called_for_each if has_convolution(graph) or has_sets else _looped
        self._train = repeated(self._step, devices)
        self._evaluate = repeated(self._add_loss, devices)

    def train(self, state: State, chunk: Chunk, start: int, total: int) -> tuple[State, jax.Array]:
        settings = self.objective.settings
        length = len(jax.tree.leaves(chunk.stacked)[0])
        with np.errstate(over="ignore"):
            rates = learning_rates(start + np.arange(length), total, settings.lr).astype(self.dtype)
        counters = np.array([start, settings.seed], np.int32)
        losses, *plan = self.devices.replicate((np.zeros_like(rates), rates, counters))
        return self._train((state, losses), chunk, *plan, self._constants)

    def evaluate(self, state: State, chunk: Chunk) -> jax.Array:
        zero = self.devices.replicate(np.zeros((), self.dtype))
        return self._evaluate(zero, chunk, state.scored, self._constants)

    def _placed(self, vector: Array) -> jax.Array:
        return self.devices.replicate(vector)

    def _step(
        self,
        carry: tuple[State, jax.Array],
        k: jax.Array,
        batch: Any,
        rates: jax.Array,
        counters: jax.Array,
        constants: jax.Array,
    ) -> tuple[State, jax.Array]:
        state, losses = carry
        start, seed = counters
        step = (start + k).astype("int32")
        key = jax.random.fold_in(jax.random.key(seed), step) if self._noisy else None

        def loss(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
            params = to_model(self.changes, self.named(weights, jnp), jnp)
            error = batch_loss(self.objective, params, batch, constants, key)
            return error + penalty(self.objective, params), error

        gradient, error = jax.grad(loss, has_aux=True)(state.weights)
        gradient, _ = optax.clip_by_global_norm(CLIP).update(gradient, optax.EmptyState())
        adam = optax.ScaleByAdamState(step, state.first_moments, state.second_moments)
        direction, adam = _ADAM.update(gradient, adam)
        weights = state.weights - rates[k] * direction
        average = state.average
        if average is not None:
            decay = average_decay(step, self.objective.settings.average, jnp).astype(self.dtype)
            average += (1 - decay) * (weights - average)
        return State(weights, adam.mu, adam.nu, average), losses.at[k].set(error)

    def _add_loss(
        self, total: jax.Array, _: jax.Array, batch: Any, weights: jax.Array, constants: jax.Array
    ) -> jax.Array:
        params = to_model(self.changes, self.named(weights, jnp), jnp)
        return total + batch_loss(self.objective, params, batch, constants, None)


# Two ways to compute `carry = body(carry, k, the k-th batch, *fixed)` for each batch of a chunk.
# Each returns a function of (carry, chunk, *fixed), which uses up the carry's memory.


def _looped(body: Callable[..., Any], devices: Devices) -> Callable[..., Any]:
    @partial(jax.jit, out_shardings=devices.everywhere, donate_argnums=0)
    def loop(carry: Any, stacked: Any, used: jax.Array, *fixed: Any) -> Any:
        return jax.lax.fori_loop(0, used, lambda k, carry: body(carry, k, _batch(stacked, k), *fixed), carry)

    def run(carry: Any, chunk: Chunk, *fixed: Any) -> Any:
        used = devices.replicate(np.array(chunk.used, np.int32))
        return loop(carry, devices.split(chunk.stacked), used, *fixed)

    return run


def _called_for_each(body: Callable[..., Any], devices: Devices) -> Callable[..., Any]:
    @partial(jax.jit, out_shardings=devices.everywhere, donate_argnums=0)
    def once(carry: Any, k: jax.Array, stacked: Any, *fixed: Any) -> Any:
        return body(carry, k, _batch(stacked, k), *fixed), k + 1

    def run(carry: Any, chunk: Chunk, *fixed: Any) -> Any:
        stacked = devices.split(chunk.stacked)
        k = devices.replicate(np.array(0, np.int32))
        for _ in range(chunk.used):
            carry, k = once(carry, k, stacked, *fixed)
        return carry

    return run


def _batch(stacked: Any, k: jax.Array) -> Any:
    return jax.tree.map(lambda values: values[k], stacked)
