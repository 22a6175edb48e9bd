"""examples/citations.emlp in plain JAX, on a graph without padding whose links are sorted by target."""

from collections.abc import Mapping
from functools import partial

import jax
import jax.numpy as jnp

Array = jax.Array


def _look(params: Mapping[str, Array], layer: str, x: Array, links: Array) -> Array:
    def linear(number: int, x: Array) -> Array:
        name = f"topic/{layer}/linear{number}"
        return x @ params[f"{name}/Scalar->Scalar"][:, 0] + params[f"{name}/bias/Scalar"][0]

    source, target = links.T
    by_target = {"segment_ids": target, "num_segments": len(x), "indices_are_sorted": True}
    total, largest = partial(jax.ops.segment_sum, **by_target), partial(jax.ops.segment_max, **by_target)
    h = linear(0, x)
    score = jax.nn.elu(linear(1, h)[source] + linear(2, h)[target])
    weight = jnp.exp(score - largest(jax.lax.stop_gradient(score))[target])
    return h + total(h[source] * (weight / total(weight)[target]))


def by_hand(params: Mapping[str, Array], graph: Mapping[str, Array], key: Array | None = None) -> Array:
    h = jax.nn.elu(_look(params, "look0", graph["words"], graph["Link"]))
    if key is not None:
        h = 2 * h * jax.random.bernoulli(key, 0.5, h.shape)
    return _look(params, "look1", h, graph["Link"])
