"""Gathering by constant indices and joining weights, with derivatives that take fewer kernels on a GPU.

Both are linear. JAX would transpose the first into a scatter, which is two kernels that little fuses with,
and the second into a slice for each weight, which XLA makes a kernel each. Here both transposes are gathers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from emlpc.backends.jax.primitives import LazyPrimitive, under_mesh

Array = jax.Array

_LONGEST_SUM = 16  # a longer one would be a kernel of its own


def pick(x: Array, indices: np.ndarray, axis: int) -> Array:
    """`x[indices]` along an axis, for a vector of indices."""
    size = x.shape[axis]
    if not _has_small_table(indices, size):
        return _picked(x, indices, axis)
    return _linear(lambda x: _picked(x, indices, axis), lambda g: [_placed(g, indices, axis, size)], x)


def place(x: Array, indices: np.ndarray, axis: int, size: int) -> Array:
    """The transpose: `y[indices[j]] += x[j]` along an axis, from zeros."""
    return _linear(lambda x: _placed(x, indices, axis, size), lambda g: [_picked(g, indices, axis)], x)


def _has_small_table(indices: np.ndarray, size: int) -> bool:
    widest = np.bincount(indices).max()
    return widest <= _LONGEST_SUM and widest * size <= _LONGEST_SUM * len(indices)


def _picked(x: Array, indices: np.ndarray, axis: int) -> Array:
    return jnp.take(x, indices.astype(np.int32), axis, mode="clip")


def _placed(x: Array, indices: np.ndarray, axis: int, size: int) -> Array:
    """Each entry of the result sums a column of a table, which lists its terms. Spare places hold -1."""
    counts = np.bincount(indices, minlength=size)
    order = np.argsort(indices, kind="stable")
    table = np.full((counts.max(), size), -1, np.int32)
    table[np.arange(len(order)) - (np.cumsum(counts) - counts)[indices[order]], indices[order]] = order
    terms = jnp.take(x, table, axis, mode="clip")
    real = jnp.asarray(table).reshape(*table.shape, *[1] * (x.ndim - 1 - axis)) >= 0
    return jnp.where(jnp.broadcast_to(real, terms.shape), terms, 0).sum(axis)


def end_to_end(weights: Sequence[Array]) -> Array:
    """Vectors, end to end."""
    ends = np.cumsum([len(w) for w in weights])
    runs = np.split(np.arange(ends[-1]), ends[:-1])

    def backward(g: Array) -> list[Array]:
        """XLA merges kernels of one size that read one array, unless they are slices or bare gathers."""
        negated = -g
        return [-_picked(negated, run, 0) for run in runs]

    return _linear(lambda *parts: jnp.concatenate(parts), backward, *weights)


def _linear(forward: Callable[..., Array], backward: Callable[[Array], list[Array]], *xs: Array) -> Array:
    """`forward(*xs)`, for a linear function whose transpose is `backward`."""
    return forward(*xs) if under_mesh(*xs) else _LINEAR.get().bind(*xs, forward=forward, backward=backward)


def _define_linear() -> Primitive:
    primitive = Primitive("emlpc_linear")

    def compute(*xs: Array, forward: Any, backward: Any) -> Array:
        return forward(*xs)

    def result(*xs: Any, forward: Any, backward: Any) -> Any:
        y = jax.eval_shape(forward, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in xs))
        return jax.core.ShapedArray(y.shape, y.dtype)

    def pushed(xs: Sequence[Array], dxs: Sequence[Any], **functions: Any) -> tuple[Array, Array]:
        return primitive.bind(*xs, **functions), primitive.bind(*map(ad.instantiate_zeros, dxs), **functions)

    def pulled(g: Any, *xs: Any, forward: Any, backward: Any) -> list[Any]:
        shares = [None] * len(xs) if isinstance(g, ad.Zero) else backward(g)
        return [share if ad.is_undefined_primal(x) else None for x, share in zip(xs, shares, strict=True)]

    def mapped(xs: Sequence[Array], axes: Sequence[int | None], *, forward: Any, backward: Any) -> Any:
        return jax.vmap(forward, tuple(axes))(*xs), 0

    def taylor(xs: Sequence[Array], series: Sequence[Sequence[Array]], *, forward: Any, backward: Any) -> Any:
        return forward(*xs), [forward(*terms) for terms in zip(*series, strict=True)]

    primitive.def_impl(compute)
    primitive.def_abstract_eval(result)
    ad.primitive_jvps[primitive] = pushed
    ad.primitive_transposes[primitive] = pulled
    batching.primitive_batchers[primitive] = mapped
    taylor_rules: dict[Primitive, Any] = jet.jet_rules
    taylor_rules[primitive] = taylor
    mlir.register_lowering(primitive, mlir.lower_fun(compute, multiple_results=False))
    return primitive


_LINEAR = LazyPrimitive(_define_linear)
