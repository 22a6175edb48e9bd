"""A plain MLP with silu, in both memory layouts. A benchmark reports the faster."""

from itertools import pairwise

import jax
import jax.numpy as jnp

from benchmarks.steps import Network, normal


def mlps(inputs: int, outputs: int, width: int = 384, depth: int = 3) -> dict[str, Network]:
    sizes = list(pairwise([inputs, *[width] * depth, outputs]))
    rows = [(normal(m, n, scale=m**-0.5, seed=k), jnp.zeros(n)) for k, (m, n) in enumerate(sizes)]
    columns = [(w.T, b[:, None]) for w, b in rows]
    return {
        "mlp, batch first": Network(rows, _batch_first, inputs, outputs),
        "mlp, batch last": Network(columns, _batch_last, inputs, outputs),
    }


def fastest(times: dict[str, float], prefix: str = "mlp") -> float:
    return min(time for name, time in times.items() if name.startswith(prefix))


def _batch_first(params: list, x: jax.Array) -> jax.Array:
    for w, b in params[:-1]:
        x = jax.nn.silu(x @ w + b)
    return x @ params[-1][0] + params[-1][1]


def _batch_last(params: list, x: jax.Array) -> jax.Array:
    x = x.T
    for w, b in params[:-1]:
        x = jax.nn.silu(w @ x + b)
    return (params[-1][0] @ x + params[-1][1]).T
