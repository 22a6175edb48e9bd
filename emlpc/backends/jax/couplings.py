"""A Clebsch–Gordan product as a JAX primitive, so that on a GPU it and each of its derivatives is one kernel.

The non-zero coefficients are listed in a table, with a column for each component of the result. The kernel
gathers both factors by that table, and sums down the columns. It stores no term.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.backends.jax.primitives import LazyPrimitive, bilinear, under_mesh

Array = jax.Array


class _Coefficients:
    """A primitive's parameters must be hashable, and arrays are not."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array


def couple(coefficients: np.ndarray, x: Array, y: Array, axis: int) -> Array:
    """Return z[o] = Σ coefficients[o, i, j] · x[i] · y[j] along an axis. The other axes are alike."""
    compute = _by_table if under_mesh(x, y) else _COUPLE
    return compute(x, y, coefficients=_Coefficients(coefficients), axis=axis)


def _by_table(x: Array, y: Array, *, coefficients: _Coefficients, axis: int) -> Array:
    """A short column is padded with zero coefficients."""
    flat = coefficients.array.reshape(len(coefficients.array), -1)
    longest = np.count_nonzero(flat, axis=1).max()
    table = np.argsort(flat == 0, axis=1, kind="stable")[:, :longest]
    factors = np.take_along_axis(flat, table, 1).T.astype(x.dtype)
    left, right = np.divmod(table.T.astype(np.int32), y.shape[axis])
    terms = jnp.take(x, left, axis, mode="clip") * jnp.take(y, right, axis, mode="clip")
    return (terms * factors.reshape(*[1] * axis, *factors.shape, *[1] * (x.ndim - 1 - axis))).sum(axis)


def _type(x: Any, y: Any, *, coefficients: _Coefficients, axis: int) -> Any:
    return jax.core.ShapedArray((*x.shape[:axis], len(coefficients.array), *x.shape[axis + 1 :]), x.dtype)


def _cotangent(side: int, g: Array, x: Any, y: Any, *, coefficients: _Coefficients, axis: int) -> Array:
    """The operand on that side changes places with the result."""
    turned = coefficients.array.swapaxes(0, 1 + side)
    return couple(turned, x, g, axis) if side else couple(turned, g, y, axis)


def _mapped(
    xs: Sequence[Array], axes: Sequence[int | None], *, coefficients: _Coefficients, axis: int
) -> Any:
    size = next(x.shape[k] for x, k in zip(xs, axes, strict=True) if k is not None)
    x, y = (
        jnp.broadcast_to(x, (size, *x.shape)) if k is None else jnp.moveaxis(x, k, 0)
        for x, k in zip(xs, axes, strict=True)
    )
    return couple(coefficients.array, x, y, axis + 1), 0


_COUPLE = LazyPrimitive("couple", _by_table, _type, _mapped, partial(bilinear, _cotangent))
