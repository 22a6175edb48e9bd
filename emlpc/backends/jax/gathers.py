"""Gathering by constant indices and joining weights, with derivatives that take fewer kernels on a GPU.

Both are linear. JAX would transpose the first into a scatter, which is two kernels that little fuses with,
and the second into a slice for each weight, which XLA makes a kernel each. Here both transposes are gathers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.backends.calling import scatter_table
from emlpc.backends.jax.primitives import LazyPrimitive, linear, under_mesh

Array = jax.Array

_LONGEST_SUM = 16  # a longer one would be a kernel of its own


def pick(x: Array, indices: np.ndarray, axis: int) -> Array:
    """Take `x[indices]` along an axis, for a vector of indices."""
    size = x.shape[axis]
    if not _has_small_table(indices, size):
        return _picked(x, indices, axis)
    return _linear(lambda x: _picked(x, indices, axis), lambda g: [_placed(g, indices, axis, size)], x)


def place(x: Array, indices: np.ndarray, axis: int, size: int) -> Array:
    """Transpose `pick`: `y[indices[j]] += x[j]` along an axis, from zeros."""
    return _linear(lambda x: _placed(x, indices, axis, size), lambda g: [_picked(g, indices, axis)], x)


def _has_small_table(indices: np.ndarray, size: int) -> bool:
    widest = np.bincount(indices).max()
    return widest <= _LONGEST_SUM and widest * size <= _LONGEST_SUM * len(indices)


def _picked(x: Array, indices: np.ndarray, axis: int) -> Array:
    return jnp.take(x, indices.astype(np.int32), axis, mode="clip")


def _placed(x: Array, indices: np.ndarray, axis: int, size: int) -> Array:
    """Each entry of the result sums a column of a table, which lists its terms. Spare places hold -1."""
    table = scatter_table(indices, size, -1).astype(np.int32)
    terms = jnp.take(x, table, axis, mode="clip")
    real = jnp.asarray(table).reshape(*table.shape, *[1] * (x.ndim - 1 - axis)) >= 0
    return jnp.where(jnp.broadcast_to(real, terms.shape), terms, 0).sum(axis)


def end_to_end(weights: Sequence[Array]) -> Array:
    """Concatenate vectors."""
    ends = np.cumsum([len(w) for w in weights])
    runs = np.split(np.arange(ends[-1]), ends[:-1])

    def backward(g: Array) -> list[Array]:
        """XLA merges kernels of one size that read one array, unless they are slices or bare gathers."""
        negated = -g
        return [-_picked(negated, run, 0) for run in runs]

    return _linear(lambda *parts: jnp.concatenate(parts), backward, *weights)


def _linear(forward: Callable[..., Array], backward: Callable[[Array], list[Array]], *xs: Array) -> Array:
    """Return `forward(*xs)`, for a linear function whose transpose is `backward`."""
    return forward(*xs) if under_mesh(*xs) else _LINEAR(*xs, forward=forward, backward=backward)


def _type(*xs: Any, forward: Any, backward: Any) -> Any:
    y = jax.eval_shape(forward, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in xs))
    return jax.core.ShapedArray(y.shape, y.dtype)


_LINEAR = LazyPrimitive(
    "linear",
    compute=lambda *xs, forward, backward: forward(*xs),
    result=_type,
    mapped=lambda xs, axes, forward, backward: (jax.vmap(forward, tuple(axes))(*xs), 0),
    differentiate=partial(linear, lambda g, *xs, forward, backward: backward(g)),
)
