"""The JAX engine. It calls the programs of the loss and the update around the model's own package.

JAX takes the gradient: that reaches through the solver of `--ode`, and keeps the package's form for GPUs
and XLA's own convolutions. A small model's steps run in one compiled loop, since a call from Python would
take longer than a step.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.jax.in_memory import jax_function
from emlpc.inference.forward import unscaled
from emlpc.ir import blocks
from emlpc.ir.bases import Stencil
from emlpc.ir.sizes import Symbol
from emlpc.samples.joining import Batch
from emlpc.training.batches import Chunk
from emlpc.training.engines.devices import Devices
from emlpc.training.engines.padding import padded
from emlpc.training.engines.stepper import Stepper
from emlpc.training.features import Change, change_arguments, model_tensors
from emlpc.training.hosts import from_first_host
from emlpc.training.loss import LOSS, batch_loss, penalty
from emlpc.training.objective import Objective
from emlpc.training.update import LATEST, PENALTY_FACTOR, Plan, State, argument, key

Arrays = Mapping[str, jax.Array]

_PENALTY, _RATES = key("penalty"), key("rates")


class JaxStepper(Stepper):
    """A stepper whose methods return at once, while the devices compute."""

    def __init__(self, objective: Objective, changes: Mapping[str, Change]) -> None:
        super().__init__(objective, changes)
        devices, graph, layout = Devices(), objective.graph, self.update.layout
        self.devices, self.device_count = devices, devices.count
        self._noisy = any(isinstance(block.op, blocks.Noise) for block in graph.blocks)
        fixed = change_arguments(changes)
        if objective.settings.ode:
            from emlpc.inference.flow import rates  # diffrax takes a second to import

            fixed[_RATES] = rates(objective.model)
        self._fixed = {name: self._placed(x.astype(self.dtype)) for name, x in fixed.items()}
        weights = model_tensors(changes, layout.split(self.update.slot(LATEST)))
        self._weights = jax_function({**weights, _PENALTY: penalty(objective, weights)})
        gradients = layout.split(argument("gradient", layout.size))
        self._next = jax_function(self.update.results(gradients, argument("loss")))
        self._numbers = list(self.update.schedule(np.arange(1), Plan(1, 1)))
        # On a CPU, XLA uses its fast convolutions only outside of loops. Inside, they are ten times slower.
        # A step with sets outweighs its call, so a loop would only take longer to compile.
        repeated = _called_for_each if _has_convolution(graph) or objective.interface.sets else _looped
        self._train = repeated(self._step, devices)
        self._evaluate = repeated(self._add_loss, devices)

    def arranged(self, chunk: Chunk) -> dict[str, Array]:
        return padded(self.objective, chunk, self.device_count)

    def train(self, state: State, chunk: Chunk, start: int, plan: Plan) -> tuple[State, jax.Array]:
        numbers = np.stack([*self.update.schedule(start + np.arange(chunk.length), plan).values()], 1)
        counters = np.array([start, self.objective.settings.seed], np.int32)
        losses, *given = self.devices.replicate((np.zeros(chunk.length, self.dtype), numbers, counters))
        return self._train((state, losses), chunk, *given, self._fixed)

    def evaluate(self, weights: jax.Array, chunk: Chunk) -> jax.Array:
        return self._evaluate(self._placed(np.zeros((), self.dtype)), chunk, weights, self._fixed)

    def revised(self, state: State) -> State:
        """Hosts may round differently, and must keep one state, so all take the first one's."""
        vectors = super().revised({slot: np.array(x) for slot, x in state.items()})
        return self.devices.replicate({slot: from_first_host(x) for slot, x in vectors.items()})

    def _placed(self, vector: Array) -> jax.Array:
        return self.devices.replicate(vector)

    def _step(
        self,
        carry: tuple[State, jax.Array],
        k: jax.Array,
        batch: Arrays,
        numbers: jax.Array,
        counters: jax.Array,
        fixed: Arrays,
    ) -> tuple[State, jax.Array]:
        (state, losses), (start, seed) = carry, counters
        noise = jax.random.fold_in(jax.random.key(seed), (start + k).astype("int32")) if self._noisy else None
        now = dict(zip(self._numbers, numbers[k], strict=True))
        (total, loss), gradient = jax.value_and_grad(self._losses, has_aux=True)(
            state[LATEST], batch, fixed, noise, now[key(PENALTY_FACTOR)]
        )
        given = {key(name): x for name, x in {**state, "gradient": gradient, "loss": total}.items()}
        found = self._next(given | now)
        return {slot: found.get(key(slot), x) for slot, x in state.items()}, losses.at[k].set(loss)

    def _add_loss(
        self, total: jax.Array, _: jax.Array, batch: Arrays, weights: jax.Array, fixed: Arrays
    ) -> jax.Array:
        return total + self._losses(weights, batch, fixed, None, 0)[1]

    def _losses(
        self, vector: jax.Array, batch: Arrays, fixed: Arrays, noise: Any, factor: Any
    ) -> tuple[Any, Any]:
        """The loss with the penalty times `factor`, and without. With sets, the first axis counts devices."""
        weights = self._weights({key(LATEST): vector, **fixed})
        loss_of = partial(self._loss, weights, fixed)
        if not self.objective.interface.sets:
            loss = loss_of(batch, noise)
        elif self.devices.count == 1:  # without `vmap`, the emitted code has faster kernels on a CPU
            loss = loss_of({name: x[0] for name, x in batch.items()}, noise)
        else:
            keys = None if noise is None else jax.random.split(noise, self.devices.count)
            loss = jax.vmap(loss_of)(batch, keys).sum()
        return loss + factor * weights[_PENALTY], loss

    def _loss(self, weights: Arrays, fixed: Arrays, batch: Arrays, noise: Any) -> jax.Array:
        objective = self.objective
        network = partial(unscaled(objective.graph).apply, key=noise)
        weights = {name: weights[name] for name in objective.graph.weights}
        inputs = {name: x for name, x in batch.items() if not name.startswith(key(""))}
        if objective.settings.ode:
            found = self._later_states(network, weights, batch, fixed[_RATES])
        else:
            found = network(weights, Batch(inputs) if objective.interface.sets else inputs)
        results = {name: argument(f"{name}/found", Symbol(name), x.shape[1]) for name, x in found.items()}
        given = {key(f"{name}/found"): x for name, x in found.items()}
        return jax_function({LOSS: batch_loss(objective, results)})({**given, **batch})[LOSS]

    def _later_states(
        self, network: Callable[..., Any], weights: Arrays, batch: Arrays, rates: jax.Array
    ) -> Arrays:
        """Each input along the solver's path, with a row's times side by side."""
        from emlpc.inference.flow import TRAINING_TOLERANCE, follow

        inputs, name = self.objective.model.inputs, next(iter(self.objective.scored))
        times = batch[key(f"{name}/data")].shape[1] // inputs[name].size
        start = jnp.concatenate([batch[name] for name in inputs], -1)
        later = follow(network, weights, rates, start, times, TRAINING_TOLERANCE)
        parts = jnp.split(later, np.cumsum([rep.size for rep in inputs.values()])[:-1], -1)
        return {name: x.reshape(len(x), -1) for name, x in zip(inputs, parts, strict=True)}


# Two ways to compute `carry = body(carry, k, the k-th batch, *fixed)` for each batch of a chunk.
# Each returns a function of (carry, chunk, *fixed), which uses up the carry's memory.


def _looped(body: Callable[..., Any], devices: Devices) -> Callable[..., Any]:
    @partial(jax.jit, out_shardings=devices.everywhere, donate_argnums=0)
    def loop(carry: Any, stacked: Any, used: jax.Array, *fixed: Any) -> Any:
        return jax.lax.fori_loop(0, used, lambda k, carry: body(carry, k, _batch(stacked, k), *fixed), carry)

    def run(carry: Any, chunk: Chunk, *fixed: Any) -> Any:
        used = devices.replicate(np.array(chunk.used, np.int32))
        return loop(carry, devices.split(chunk.arrays), used, *fixed)

    return run


def _called_for_each(body: Callable[..., Any], devices: Devices) -> Callable[..., Any]:
    @partial(jax.jit, out_shardings=devices.everywhere, donate_argnums=0)
    def once(carry: Any, k: jax.Array, stacked: Any, *fixed: Any) -> Any:
        return body(carry, k, _batch(stacked, k), *fixed), k + 1

    def run(carry: Any, chunk: Chunk, *fixed: Any) -> Any:
        stacked = devices.split(chunk.arrays)
        k = devices.replicate(np.array(0, np.int32))
        for _ in range(chunk.used):
            carry, k = once(carry, k, stacked, *fixed)
        return carry

    return run


def _batch(stacked: Any, k: jax.Array) -> Any:
    return jax.tree.map(lambda values: values[k], stacked)


def _has_convolution(graph: blocks.BlockGraph) -> bool:
    ops = [block.op for block in graph.blocks]
    factors = (x for op in ops if isinstance(op, blocks.Linear) for term in op.terms for x in term.basis)
    return any(isinstance(x, blocks.Windows | Stencil) for x in (*ops, *factors))
