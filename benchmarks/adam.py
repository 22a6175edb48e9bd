"""One Adam step on any loss, for the contenders in JAX. It does not import emlpc, which a peer may lack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import optax


def adam_step(loss: Callable[[Any, Any], Any], params: Any, data: Any, rate: float) -> Callable[[], None]:
    """Each call takes one step on `loss(params, data)`, in place, and waits for it."""
    optimiser = optax.adam(rate)

    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, data: Any) -> Any:
        params, moments = state
        updates, moments = optimiser.update(jax.grad(loss)(params, data), moments)
        return optax.apply_updates(params, updates), moments

    # Made on the host, so that nobody's time includes compiling a kernel for each shape of zeros.
    on_host = jax.tree.map(np.array, params)
    moments = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(optimiser.init, on_host))
    state, data = jax.device_put(((on_host, moments), data))

    def step() -> None:
        nonlocal state
        state = update(state, data)
        jax.tree.leaves(state)[0].block_until_ready()

    return step
