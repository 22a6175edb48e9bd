"""The jitted part of training: a chunk of Adam steps, and a chunk of validation.

The optimiser sees all weights as one vector, so it is a few fused loops however many arrays a model has.
A small model's steps run in one compiled loop, since a call from Python would take longer than a step.
"""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.checkpoint.contents import Run, Weights
from emlpc.ir import blocks
from emlpc.ir.bases import Stencil
from emlpc.training.batches import Chunk
from emlpc.training.devices import Devices
from emlpc.training.features import Change, to_model
from emlpc.training.objective import Objective

_CLIP = 1.0  # the gradient's greatest norm
_WARM_UP = 0.05  # of all steps
_ADAM = optax.scale_by_adam(b1=0.9, b2=0.99, eps=1e-12)  # the gradients of a close fit are far below 1e-8


class State(NamedTuple):
    """`average` is the weights' moving average, or None if the run keeps none."""

    weights: Any
    first_moments: Any
    second_moments: Any
    average: Any = None

    @property
    def scored(self) -> Any:
        """The weights that are validated, and kept."""
        return self.weights if self.average is None else self.average


def learning_rates(steps: Array, total: int, peak: float) -> Array:
    """A linear warm-up, then half a cosine down to 0."""
    warm = _WARM_UP * total
    decayed = (1 + np.cos(np.pi * np.maximum(steps - warm, 0) / (total - warm))) / 2
    return peak * np.minimum((steps + 1) / max(warm, 1), 1) * decayed


def has_convolution(graph: blocks.BlockGraph) -> bool:
    if any(isinstance(block.op, blocks.Windows) for block in graph.blocks):
        return True
    linears = (block.op for block in graph.blocks if isinstance(block.op, blocks.Linear))
    return any(isinstance(factor, Stencil) for op in linears for term in op.terms for factor in term.basis)


class Stepper:
    """Its methods return at once, while the devices compute. A state is in the coordinates of `changes`."""

    def __init__(self, objective: Objective, devices: Devices, changes: Mapping[str, Change]) -> None:
        graph = objective.model.network.graph
        self.objective, self.devices, self.changes = objective, devices, changes
        self.dtype = objective.settings.dtype
        self._shapes = {name: weight.shape for name, weight in graph.weights.items()}
        self._noisy = any(isinstance(block.op, blocks.Noise) for block in graph.blocks)
        self._constants = devices.replicate(objective.constants().astype(self.dtype))
        # On a CPU, XLA uses its fast convolutions only outside of loops. Inside, they are ten times slower.
        # A step with sets outweighs its call, so a loop would only take longer to compile.
        has_sets = bool(interface_of(graph).sets)
        repeated = _called_for_each if has_convolution(graph) or has_sets else _looped
        self._train = repeated(self._step, devices)
        self._evaluate = repeated(self._add_loss, devices)

    def place(self, *parts: Weights) -> State:
        """The weights, their two moments and any average, each as one vector on the devices."""
        vectors = []
        for part in parts:
            vectors.append(np.concatenate([np.ravel(part[name]) for name in self._shapes], dtype=self.dtype))
        return State(*self.devices.replicate(vectors))

    def restore(self, run: Run) -> State:
        average = [run.average] if run.settings.average else []
        return self.place(run.latest, run.first_moments, run.second_moments, *average)

    def fetch(self, vector: jax.Array) -> dict[str, Array]:
        return self._named(np.array(vector), np)

    def train(self, state: State, chunk: Chunk, start: int, total: int) -> tuple[State, jax.Array]:
        """The state after the chunk, whose first step is `start`, and a loss for each batch (0 if unused)."""
        settings = self.objective.settings
        length = len(jax.tree.leaves(chunk.stacked)[0])
        with np.errstate(over="ignore"):
            rates = learning_rates(start + np.arange(length), total, settings.lr).astype(self.dtype)
        counters = np.array([start, settings.seed], np.int32)
        losses, *plan = self.devices.replicate((np.zeros_like(rates), rates, counters))
        return self._train((state, losses), chunk, *plan, self._constants)

    def evaluate(self, state: State, chunk: Chunk) -> jax.Array:
        """The sum of the batches' losses, without dropout or penalty."""
        zero = self.devices.replicate(np.zeros((), self.dtype))
        return self._evaluate(zero, chunk, state.scored, self._constants)

    def _named(self, vector: Any, xp: Any = jnp) -> dict[str, Any]:
        ends = np.cumsum([prod(shape) for shape in self._shapes.values()])
        parts = zip(self._shapes.items(), xp.split(vector, ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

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
            params = to_model(self.changes, self._named(weights), jnp)
            error = self.objective.loss(params, batch, constants, key)
            return error + self.objective.penalty(params), error

        gradient, error = jax.grad(loss, has_aux=True)(state.weights)
        gradient, _ = optax.clip_by_global_norm(_CLIP).update(gradient, optax.EmptyState())
        adam = optax.ScaleByAdamState(step, state.first_moments, state.second_moments)
        direction, adam = _ADAM.update(gradient, adam)
        weights = state.weights - rates[k] * direction
        average = state.average
        if average is not None:  # early on it forgets faster, since the first weights are far from the rest
            decay = jnp.minimum(self.objective.settings.average, (1 + step) / (10 + step)).astype(self.dtype)
            average += (1 - decay) * (weights - average)
        return State(weights, adam.mu, adam.nu, average), losses.at[k].set(error)

    def _add_loss(
        self, total: jax.Array, _: jax.Array, batch: Any, weights: jax.Array, constants: jax.Array
    ) -> jax.Array:
        params = to_model(self.changes, self._named(weights), jnp)
        return total + self.objective.loss(params, batch, constants, None)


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
