"""A step of `emlpc.fit` in JAX on every example, beside a plain jitted optax loop on the same model.

Both take clipped Adam steps on the mean squared error of random data. The plain loop keeps one batch on the
device, and never waits for a step; the time of `fit` includes shuffling, copying batches and its snapshots.
They take turns: after each report of `fit`, the plain loop takes as many steps as `fit` just did.
"""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import emlpc
from benchmarks.fit_turns import random_data
from benchmarks.steps import EXAMPLES
from benchmarks.timing import duration, ratio
from emlpc.backends.interface import interface_of

BATCH, ROWS = 32, 256
_SECONDS = 0.15  # of one turn, as far as a hundredth of a run allows
_FEWEST_STEPS = 4  # in one turn
_TURNS = 7  # of which the first is not counted


class PlainLoop:
    def __init__(self, model: emlpc.Model, inputs: Any, targets: dict[str, np.ndarray]) -> None:
        optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-6))

        def loss(params, batch, key):
            inputs, targets = batch
            found = model.apply(params, inputs, key=key)
            return sum(jnp.mean((found[name] - targets[name]) ** 2) for name in found)

        @partial(jax.jit, donate_argnums=0)
        def step(state, batch):
            params, moments, count = state
            gradient = jax.grad(loss)(params, batch, jax.random.fold_in(jax.random.key(0), count))
            updates, moments = optimiser.update(gradient, moments)
            return optax.apply_updates(params, updates), moments, count + 1

        params = model.init(jax.random.key(0))
        moments = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(optimiser.init, params))
        self.step, self.state = step, jax.device_put((params, moments, np.int32(0)))
        self.batch = jax.device_put((inputs, targets))

    def take(self, steps: int) -> None:
        for _ in range(steps):
            self.state = self.step(self.state, self.batch)
        jax.block_until_ready(self.state)


def first_batch(model: emlpc.Model, data: Any) -> Any:
    """Inputs for `apply`."""
    if isinstance(data, list):
        return model.batch(data[:BATCH])
    ports = interface_of(model.network.graph).inputs
    indices = {name: {label: k for k, label in enumerate(port.labels or ())} for name, port in ports.items()}
    inputs = {name: data[name][:BATCH] for name in ports}
    inputs |= {name: np.vectorize(table.get)(inputs[name]) for name, table in indices.items() if table}
    return {name: values.reshape(BATCH, -1).astype(np.float32) for name, values in inputs.items()}


def step_times(model: emlpc.Model, clock: Callable[[], float] = perf_counter) -> tuple[float, float]:
    """The median seconds of a step: of `fit`, and of the plain loop."""
    data = random_data(model, ROWS)
    inputs = first_batch(model, data)
    shapes = jax.eval_shape(model.apply, model.init(jax.random.key(0)), inputs)
    plain = PlainLoop(model, inputs, {name: np.ones(y.shape, np.float32) for name, y in shapes.items()})
    plain.take(1)
    start = clock()
    plain.take(3)
    steps = max(_FEWEST_STEPS, round(3 * _SECONDS / (clock() - start)))
    ours, theirs, resumed = [], [], [0.0]

    def take_turn(report) -> object:
        paused = clock()
        if report.step:
            plain.take(steps)
            ours.append((paused - resumed[0]) / steps)
            theirs.append((clock() - paused) / steps)
        resumed[0] = clock()
        return emlpc.STOP if len(ours) == _TURNS else None

    epochs = 100 * steps * BATCH // ROWS  # without validation, a run reports 100 times
    settings = {"batch": BATCH, "epochs": epochs, "lr": 1e-6, "validation": 0, "optimizer": "adam"}
    emlpc.fit(model, data, callback=take_turn, engine="jax", progress=False, **settings)
    return median(ours[1:]), median(theirs[1:])


def rows() -> Iterator[tuple[str, ...]]:
    cases = [(path.stem, {}) for path in sorted(EXAMPLES.glob("*.emlp")) if "\nmodel " in path.read_text()]
    for name, defines in [*cases, ("gcnn", {"n": 8})]:
        ours, plain = step_times(emlpc.compile(EXAMPLES / f"{name}.emlp", **defines))
        label = ", ".join([name, *(f"{key} = {value}" for key, value in defines.items())])
        yield label, duration(ours), duration(plain), ratio(ours / plain)
