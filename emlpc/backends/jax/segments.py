"""Gathers along a set's indices, and the sums that are their transposes, which keep their digits at any size.

A scatter adds its terms one after another, so in float32 the mean of 10⁷ times 0.1 would be 0.109. Here it
adds in float64. JAX traces no float64 unless it is enabled, so a primitive hides that until it is lowered.
A TPU has no float64, and keeps the plain scatter.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp

from emlpc.backends.jax.primitives import LazyPrimitive, linear

Array = jax.Array
Linear = Callable[[Array, Array], Array]  # of an array and an index, and linear in the array

LONGEST_PLAIN_SUM = 64  # terms that may be added in float32, for a relative error of 1e-6
_NARROW = 8  # up to this many columns, float64 costs a CPU no more than asking whether it is needed


def pad(x: Array, axis: int, before: int, after: int) -> Array:
    return jnp.pad(x, [(before, after) if k == axis else (0, 0) for k in range(x.ndim)])


def lookup(x: Array, index: Array, axis: int) -> Array:
    """Gather along an axis. An index past the end marks padding, and gives 0.

    It reads a row of zeros, since `mode="fill"` would test the index again in every loop over the result.
    """
    return jnp.take(pad(x, axis, 0, 1), index, axis, mode="clip")


def gather(x: Array, index: Array, axis: int) -> Array:
    """Do a `lookup` along a set's elements, whose derivative is a long sum."""
    return _accurate(partial(lookup, axis=axis), x, index, x.shape[axis], sums=False)


def segment_sum(x: Array, index: Array, axis: int, size: int) -> Array:
    """Compute `y[index[j]] += x[j]`, from zeros. An index past the end is dropped."""

    def added(x: Array, index: Array) -> Array:
        return _zeros(x, index, axis, size).at[(slice(None),) * axis + (index,)].add(x, mode="drop")

    return _accurate(added, x, index, size, sums=True)


def segment_max(x: Array, index: Array, axis: int, size: int) -> Array:
    """Take the maximum of each segment, and 0 of an empty one."""
    lowest = _zeros(x, index, axis, size) - jnp.inf
    largest = lowest.at[(slice(None),) * axis + (index,)].max(x, mode="drop")
    return jnp.where(largest == -jnp.inf, 0, largest)


def _zeros(x: Array, index: Array, axis: int, size: int) -> Array:
    """Return zeros with `size` in place of the index's axes. They come from x, to be sharded as it is."""
    others = jnp.zeros_like(x).sum(tuple(range(axis, axis + index.ndim)))
    return pad(jnp.expand_dims(others, axis), axis, 0, size)[(slice(None),) * axis + (slice(1, None),)]


def _accurate(function: Linear, x: Array, index: Array, size: int, sums: bool) -> Array:
    """Apply a function that `sums` into `size` places by the index, or whose transpose does."""
    is_short = not jax.export.is_symbolic_dim(index.size) and index.size <= LONGEST_PLAIN_SUM
    if is_short or x.dtype != jnp.float32 or not isinstance(index, Array):  # NumPy's indices are a basis
        return function(x, index)
    counts = _zeros(index, index, 0, size).at[index].add(jnp.ones_like(index), mode="drop")
    return _bind(function, (x, index, counts.max(initial=0) > LONGEST_PLAIN_SUM), sums)


def _bind(function: Linear, operands: Sequence[Array], sums: bool) -> Array:
    """The operands are x, the index, and whether any sum is long."""
    [result] = jax.make_jaxpr(function)(*operands[:2]).out_avals
    return _LINEAR(*operands, function=function, result=result, sums=sums)


def _in_float64(
    x: Array, index: Array, is_long: Array, *, function: Linear, result: Any, sums: bool
) -> Array:
    if not sums:
        return function(x, index)
    with jax.enable_x64(True):
        return function(x.astype(jnp.float64), index).astype(x.dtype)


def _on_cpu(x: Array, index: Array, is_long: Array, *, function: Linear, result: Any, sums: bool) -> Array:
    """A wide scatter takes 1.7 times as long in float64, so it stays in float32 if all its sums are short."""
    wide = partial(_in_float64, is_long=is_long, function=function, result=result, sums=sums)
    columns = prod(x.shape) // (index.size or 1) if sums else 0
    if jax.export.is_symbolic_dim(columns) or columns <= _NARROW:
        return wide(x, index)
    return jax.lax.cond(is_long, wide, function, x, index)


def _transposed(
    g: Array, x: Any, index: Array, is_long: Array, *, function: Linear, sums: bool, **_: Any
) -> Any:
    def transpose(g: Array, index: Array) -> Array:
        return jax.linear_transpose(lambda x: function(x, index), x.aval.update(dtype=g.dtype))(g)[0]

    return _LINEAR(g, index, is_long, function=transpose, result=x.aval, sums=not sums), None, None


def _mapped(operands: Sequence[Array], axes: Sequence[Any], *, function: Linear, sums: bool, **_: Any) -> Any:
    x, index, is_long = operands
    return _bind(jax.vmap(function, tuple(axes[:2])), (x, index, is_long.any()), sums), 0


_LINEAR = LazyPrimitive(
    "segments",
    compute=_in_float64,
    result=lambda *operands, result, **_: result,
    mapped=_mapped,
    differentiate=partial(linear, _transposed),
    platforms={"cpu": _on_cpu, "tpu": lambda x, index, _, function, **others: function(x, index)},
)
