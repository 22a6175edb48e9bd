"""`examples/tagger.emlp` as a specialist would write it in JAX. It takes the compiled model's weights.

Scalars are (..., copies) and four-vectors (..., 4, copies). It comes in two layouts: every jet padded to
the largest, or the particles joined along one axis and padded only for the attention.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

HEADS = 4
METRIC = np.float32([1, -1, -1, -1])[:, None]
BEAM = np.float32([[1, 0, 0, 1], [1, 0, 0, -1]]).T

Array = jax.Array
Weights = Mapping[str, Array]


def weights(params: Mapping[str, Array]) -> dict[str, Array]:
    """Plain matrices, in place of (copies in, 1, copies out)."""
    return {name: w[:, 0] for name, w in params.items()}


def batch(jets: Sequence[np.ndarray], rows: int) -> dict[str, np.ndarray]:
    """`places` has each joined particle's place among the padded ones, and `members` is its inverse."""
    counts = np.array([len(jet) for jet in jets])
    present = np.arange(counts.max()) < counts[:, None]
    momentum = np.zeros((*present.shape, 4), np.float32)
    momentum[present] = np.concatenate(jets)
    places = np.pad(np.flatnonzero(present), (0, rows - counts.sum()))
    members = np.cumsum(present).reshape(present.shape) - 1
    return {"momentum": momentum, "present": present, "places": places, "members": members}


def apply(joined: bool, w: Weights, x: Mapping[str, Array]) -> Array:
    momentum, present = x["momentum"], x["present"]

    def to_rows(padded: Array) -> Array:
        rows = padded.reshape(present.size, *padded.shape[2:])
        return rows.at[x["places"]].get(mode="promise_in_bounds") if joined else rows

    def to_padded(rows: Array) -> Array:
        if joined:
            return rows.at[x["members"]].get(mode="promise_in_bounds")
        return rows.reshape(*present.shape, *rows.shape[1:])

    total = jnp.broadcast_to(momentum.sum(1, keepdims=True), momentum.shape)
    beam = jnp.broadcast_to(BEAM, (*momentum.shape, 2))
    v = to_rows(jnp.concatenate([momentum[..., None], total[..., None], beam], -1))
    first, second = np.triu_indices(4)
    s = jnp.arcsinh((v[..., first] * METRIC * v[..., second]).sum(1))
    s, v = _scalars(w, "h/linear0", s), _vectors(w, "h/linear0", v)

    depth = sum(name.endswith("linear3/bias/Scalar") for name in w)
    for k in range(depth):
        s_change, v_change = _attend(w, f"h/attend{k}", s, v, present, to_rows, to_padded)
        s, v = s + s_change, v + v_change
        s_change, v_change = _digest(w, f"h/digest{k}", s, v)
        s, v = s + s_change, v + v_change

    pooled = (to_padded(s) * present[..., None]).sum(1) / present.sum(1, keepdims=True)
    return _scalars(w, "label/linear0", jax.nn.silu(_scalars(w, "label/mlp0/linear0", pooled)))


def _scalars(w: Weights, layer: str, s: Array) -> Array:
    return s @ w[f"{layer}/Scalar->Scalar"] + w[f"{layer}/bias/Scalar"]


def _vectors(w: Weights, layer: str, v: Array) -> Array:
    return (v.reshape(-1, v.shape[2]) @ w[f"{layer}/V->V"]).reshape(len(v), 4, -1)


def _rmsnorm(s: Array, v: Array) -> tuple[Array, Array]:
    total = (s * s).sum(1) + jnp.abs((v * METRIC * v).sum(1)).sum(1)
    factor = jax.lax.rsqrt(1e-6 + total / (s.shape[1] + v.shape[2]))
    return s * factor[:, None], v * factor[:, None, None]


def _attend(
    w: Weights,
    layer: str,
    s: Array,
    v: Array,
    present: Array,
    to_rows: Callable[[Array], Array],
    to_padded: Callable[[Array], Array],
) -> tuple[Array, Array]:
    def by_head(s: Array, v: Array) -> Array:
        """(jets, heads, a head's numbers, particles)."""
        v = v.reshape(len(v), 4, HEADS, -1).swapaxes(1, 2).reshape(len(v), HEADS, -1)
        return to_padded(jnp.concatenate([s.reshape(len(s), HEADS, -1), v], 2)).transpose(0, 2, 3, 1)

    s, v = _rmsnorm(s, v)
    qs, ks, vs = jnp.split(_scalars(w, f"{layer}/linear0", s), 3, 1)
    qv, kv, vv = jnp.split(_vectors(w, f"{layer}/linear0", v), 3, 2)
    queries, keys, values = by_head(qs, qv), by_head(ks, kv * METRIC), by_head(vs, vv)

    scores = jnp.einsum("bhdq,bhdk->bhqk", queries * queries.shape[2] ** -0.5, keys)
    scores = jnp.where(present[:, None, None], scores, -jnp.inf)
    shares = jnp.exp(scores - jax.lax.stop_gradient(scores).max(3, keepdims=True))
    with_ones = jnp.concatenate([values, jnp.ones_like(values[:, :, :1])], 2)  # their sums normalise
    sums, totals = jnp.split(jnp.einsum("bhqk,bhdk->bhdq", shares, with_ones), [values.shape[2]], 2)
    heard = (sums / totals).transpose(0, 3, 1, 2)

    heard_s, heard_v = jnp.split(to_rows(heard), [s.shape[1] // HEADS], 2)
    heard_v = heard_v.reshape(len(v), HEADS, 4, -1).swapaxes(1, 2).reshape(v.shape)
    return _scalars(w, f"{layer}/linear1", heard_s.reshape(s.shape)), _vectors(w, f"{layer}/linear1", heard_v)


def _digest(w: Weights, layer: str, s: Array, v: Array) -> tuple[Array, Any]:
    s, v = _rmsnorm(s, v)
    products = (_vectors(w, f"{layer}/linear0", v) * METRIC * _vectors(w, f"{layer}/linear1", v)).sum(1) / 2
    hidden = _scalars(w, f"{layer}/linear2", jnp.concatenate([s, jnp.arcsinh(products)], 1))
    hidden, gates = jnp.split(hidden, [2 * s.shape[1]], 1)
    s_change = _scalars(w, f"{layer}/linear3", jax.nn.silu(hidden))
    if f"{layer}/linear3/V->V" not in w:  # nothing reads the last block's vectors
        return s_change, 0.0
    gated = _vectors(w, f"{layer}/linear2", v) * jax.nn.sigmoid(gates)[:, None]
    return s_change, _vectors(w, f"{layer}/linear3", gated)
