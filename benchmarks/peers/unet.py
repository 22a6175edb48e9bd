"""An ordinary U-Net in JAX, with the layers and the numbers of channels of `examples/unet.emlp`."""

from functools import partial

import jax
import jax.numpy as jnp

from benchmarks.steps import Network, normal

_GROUPS = 8  # of its group norm. The equivariant model has statistics for each of the 8 sites of `Regular`.


def _convolve(layer, x, stride=1):
    layout = "NHWC", "HWIO", "NHWC"
    y = jax.lax.conv_general_dilated(x, layer["kernel"], (stride, stride), "SAME", dimension_numbers=layout)
    return y + layer["bias"]


def _group_mean(x):
    """Over the cells first, so that the long loop runs along all the channels."""
    means = x.mean((1, 2)).reshape(len(x), _GROUPS, -1)
    return jnp.broadcast_to(means.mean(2, keepdims=True), means.shape).reshape(len(x), 1, 1, -1)


def _block(layer, x):
    x = _convolve(layer, x)
    x = x - _group_mean(x)
    return jax.nn.relu(x * (jax.lax.rsqrt(_group_mean(x * x) + 1e-6) * layer["gain"]) + layer["shift"])


def _pool_windows(x):
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def _pool_reshaped(x):
    batch, rows, columns, channels = x.shape
    return x.reshape(batch, rows // 2, 2, columns // 2, 2, channels).max((2, 4))


def _upsample(x):
    batch, rows, columns, channels = x.shape
    blocks = jnp.broadcast_to(x[:, :, None, :, None], (batch, rows, 2, columns, 2, channels))
    return blocks.reshape(batch, 2 * rows, 2 * columns, channels)


def _apply(n, pool, w, x):
    fine = _block(w["fine1"], _block(w["fine0"], x.reshape(-1, n, n, 1)))
    middle = _block(w["middle"], pool(fine))
    coarse = jax.nn.relu(_convolve(w["coarse"], middle, stride=2))
    rising = _block(w["rising"], jnp.concatenate([_upsample(coarse), middle], -1))
    h = _block(w["top"], jnp.concatenate([_upsample(rising), fine], -1))
    mask = h @ w["mask"]["kernel"][0, 0] + w["mask"]["bias"]
    label = coarse.mean((1, 2)) @ w["label"]["kernel"][0, 0] + w["label"]["bias"]
    return jnp.concatenate([y.reshape(len(x), -1) for y in (mask, _convolve(w["flow"], h), label)], 1)


def unets(n, channels):
    """One for each way to write its pooling. `channels` is the number at full size."""

    def layer(support, ins, outs):
        kernel = normal(support, support, ins, outs, scale=(support * support * ins) ** -0.5)
        return {"kernel": kernel, "bias": jnp.zeros(outs)}

    def block(ins, outs):
        return layer(3, ins, outs) | {"gain": jnp.ones(outs), "shift": jnp.zeros(outs)}

    params = {
        "fine0": block(1, channels),
        "fine1": block(channels, channels),
        "middle": block(channels, 2 * channels),
        "coarse": layer(4, 2 * channels, 4 * channels),
        "rising": block(6 * channels, 2 * channels),
        "top": block(3 * channels, channels),
        "mask": layer(1, channels, 2),
        "flow": layer(3, channels, 2),
        "label": layer(1, 4 * channels, 10),
    }
    pools = {"reduce_window": _pool_windows, "reshape and max": _pool_reshaped}
    return {
        name: Network(params, partial(_apply, n, pool), n * n, 4 * n * n + 10) for name, pool in pools.items()
    }
