"""The graph, image and point-cloud examples as a specialist would write them in JAX.

Each takes the compiled model, to start from its weights, so that a benchmark can check that it computes
the same function. Each comes in two layouts; a benchmark reports the faster.
"""

from functools import partial
from math import isqrt
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.steps import Network, compiled


def _both(model: Any, params: Any, apply: Any) -> dict[str, Network]:
    network = compiled(model)._replace(params=params)
    return {
        f"by hand, channels {'last' if last else 'first'}": network._replace(apply=partial(apply, last))
        for last in (True, False)
    }


def _mix(last: bool, x: jax.Array, w: jax.Array) -> jax.Array:
    return x @ w if last else jnp.tensordot(w, x, (0, 0))


def _channels(last: bool, b: jax.Array, like: jax.Array) -> jax.Array:
    return b if last else b.reshape(-1, *[1] * (like.ndim - 1))


def graph(model: Any) -> dict[str, Network]:
    """Maron et al. (2019): 15 maps a layer, on edges, nodes and the whole graph."""
    w, layers = compiled(model).params, []
    for k in range(3):
        maps, bias = w[f"y/linear{k}/V**2->V**2"], w[f"y/linear{k}/bias/V**2"][0]

        def table(*rows: tuple[int, ...], maps: jax.Array = maps) -> jax.Array:
            return jnp.block([[maps[:, k] for k in row] for row in rows])

        # From diagonals, row means and column means, to the same three; from the trace and the mean.
        nodes, whole = table((0, 4, 7), (1, 9, 10), (2, 11, 12)), table((3, 13), (8, 14))
        layers.append((maps[:, 5], maps[:, 6], nodes, whole, bias.ravel()))
    head = w["y/linear3/V**2->Scalar"].swapaxes(0, 1).reshape(-1, 1), w["y/linear3/bias/Scalar"].ravel()
    return _both(model, (layers, head), _graph)


def _graph(last: bool, params: Any, x: jax.Array) -> jax.Array:
    layers, (head, head_bias) = params
    n = isqrt(x.shape[1] // 4)
    x = jnp.moveaxis(x.reshape(-1, 4, n, n), 1, -1 if last else 0)
    row, channel = (1, -1) if last else (2, 0)
    eye = jnp.eye(n)[..., None] if last else jnp.eye(n)

    def pooled(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        diagonal, rows = jnp.moveaxis(jnp.diagonal(x, 0, row, row + 1), -1, row), x.mean(row + 1)
        nodes = jnp.concatenate([diagonal, rows, x.mean(row)], channel)
        return nodes, jnp.concatenate([diagonal.mean(row), rows.mean(row)], channel)

    for same, flipped, node_maps, whole_maps, bias in layers:
        nodes, whole = pooled(x)
        whole = _mix(last, whole, whole_maps)
        on_diagonal, everywhere = jnp.split(
            jnp.expand_dims(whole + _channels(last, bias, whole), row), 2, channel
        )
        diagonal, rows, columns = jnp.split(_mix(last, nodes, node_maps), 3, channel)
        x = jax.nn.relu(
            _mix(last, x, same)
            + _mix(last, x, flipped).swapaxes(row, row + 1)
            + jnp.expand_dims(rows + everywhere, row + 1)
            + jnp.expand_dims(columns, row)
            + jnp.expand_dims(diagonal + on_diagonal, row) * eye
        )
    whole = pooled(x)[1]
    return (whole if last else whole.T) @ head + head_bias


def gcnn(model: Any) -> dict[str, Network]:
    """Cohen and Welling (2016): one filter, turned four ways, then an ordinary convolution."""
    w, layers = compiled(model).params, []
    terms = (term for block in model.network.graph.blocks for term in getattr(block.op, "terms", ()))
    kernels = {t.mixing.weight: f.kernel for t in terms for f in t.basis if hasattr(f, "kernel")}
    for k, name in enumerate(name for name in w if "->V*" in name):
        upright = kernels[name].dense()[:, 0].reshape(w[name].shape[1], 3, 3, -1)
        filters = jnp.einsum("iko,kyxr->yxrio", w[name], upright.astype(np.float32))
        layers.append((filters, w[f"logits/linear{k}/bias/V*Orientation"].ravel()))
    head = w["logits/linear3/V*Orientation->Scalar"][:, 0], w["logits/linear3/bias/Scalar"].ravel()
    return _both(model, (layers, head), _gcnn)


def _gcnn(last: bool, params: Any, x: jax.Array) -> jax.Array:
    layers, (head, head_bias) = params
    n = isqrt(x.shape[1])
    x = x.reshape((-1, n, n, 1) if last else (-1, 1, n, n))
    cells, layout = ((1, 2), "NHWC") if last else ((2, 3), "NCHW")
    for filters, bias in layers:
        bank = jnp.concatenate([jnp.roll(jnp.rot90(filters, turn), turn, 2) for turn in range(4)], -1)
        x = jnp.pad(x, [(1, 1) if axis in cells else (0, 0) for axis in range(4)], mode="wrap")
        x = jax.lax.conv_general_dilated(
            x, bank.reshape(3, 3, -1, bank.shape[-1]), (1, 1), "VALID", None, None, (layout, "HWIO", layout)
        )
        x = jax.nn.relu(x + jnp.expand_dims(jnp.tile(bias, 4), (0, *cells)))
    return x.mean(cells).reshape(len(x), 4, -1).mean(1) @ head + head_bias


def cloud(model: Any) -> dict[str, Network]:
    """Deep sets (Zaheer et al., 2017) on gated vectors."""
    w, vectors = compiled(model).params, "V[0]*V[1]->V[0]*V[1]"
    params = {
        "vectors": [w[f"h/linear0/{vectors}"], *(w[f"velocity/linear{k}/{vectors}"] for k in range(3))],
        "scalars": [w["velocity/linear0/V[0]->V[0]"], w["velocity/linear1/V[0]->V[0]"][..., 32:]],
        "biases": [w["velocity/linear0/bias/V[0]"].ravel(), w["velocity/linear1/bias/V[0]"].ravel()[32:]],
    }
    return _both(model, params, _cloud)


def _cloud(last: bool, params: Any, x: jax.Array) -> jax.Array:
    points, space, channel = (-2, 0, -1) if last else (-1, 1, 0)

    def linear(x: jax.Array, w: jax.Array) -> jax.Array:
        return _mix(last, x, w[:, 0]) + _mix(last, x.mean(points, keepdims=True), w[:, 1])

    v = jnp.expand_dims(x.reshape(len(x), -1, 3).transpose(2, 0, 1), channel)
    v = linear(v, params["vectors"][0])
    s = jnp.sqrt(sum(part**2 for part in jnp.unstack(v, axis=space)) + 1e-24)
    for k in range(2):  # the last scalars are read by nothing, so only the gates are computed
        s = linear(s, params["scalars"][k]) + _channels(last, params["biases"][k], s)
        s, gates = jnp.split(s, [s.shape[channel] - 8], channel)
        v = linear(v, params["vectors"][k + 1]) * jnp.expand_dims(jax.nn.sigmoid(gates), space)
        s = jax.nn.silu(s)
    return linear(v, params["vectors"][3]).squeeze(channel).transpose(1, 2, 0).reshape(x.shape)
