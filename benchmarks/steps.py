"""One Adam step on a mean squared error, written once for every contender."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import emlpc

EXAMPLES = Path(__file__).parent.parent / "examples"


class Network(NamedTuple):
    """`apply(params, x)` maps (batch, inputs) to (batch, outputs)."""

    params: Any
    apply: Callable[[Any, jax.Array], jax.Array]
    inputs: int
    outputs: int


def compiled(model: Any) -> Network:
    return Network(model.init(jax.random.key(0)), model.apply, model.input_rep.size, model.output_rep.size)


def example(name: str, **defines: object) -> Network:
    return compiled(emlpc.compile(EXAMPLES / f"{name}.emlp", **defines))


def normal(*shape: int, scale: float = 1.0, seed: int = 0) -> jax.Array:
    """Drawn on the host, so that nobody's time includes compiling a generator."""
    return jnp.asarray((scale * np.random.default_rng([seed, *shape]).normal(size=shape)).astype(np.float32))


class AdamStep:
    """Each call takes one step, in place, and waits for it. The inputs are normal, unless `x` gives them."""

    def __init__(self, network: Network, batch: int, x: Any = None) -> None:
        optimiser = optax.adam(1e-5)  # small, so that no contender drifts to infinities or denormals

        @partial(jax.jit, donate_argnums=0)
        def step(state: Any, x: jax.Array, y: jax.Array) -> Any:
            params, moments = state
            gradient = jax.grad(lambda params: jnp.mean((network.apply(params, x) - y) ** 2))(params)
            updates, moments = optimiser.update(gradient, moments)
            return optax.apply_updates(params, updates), moments

        on_host = jax.tree.map(np.asarray, network.params)
        moments = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(optimiser.init, on_host))
        self.step, self.state = step, jax.device_put(jax.tree.map(np.copy, (on_host, moments)))
        x = normal(batch, network.inputs, scale=0.5) if x is None else jax.device_put(x)
        self.data = x, normal(batch, network.outputs)

    def __call__(self) -> None:
        self.state = self.step(self.state, *self.data)
        jax.tree.leaves(self.state)[0].block_until_ready()

    def working_bytes(self) -> int:
        """What XLA allocates for one step: arguments and temporaries."""
        memory = self.step.lower(self.state, *self.data).compile().memory_analysis()
        return memory.argument_size_in_bytes + memory.temp_size_in_bytes
