"""`einsum` as a JAX primitive, so that each of its derivatives is again one well-arranged kernel.

Left to itself, autodiff transposes large arrays, and XLA's CPU backend fuses short sums into every loop
that reads them, computing each many times over. Other devices get the plain `jnp.einsum`.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from string import ascii_letters
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import jet
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Array = jax.Array

_SHORT_SUM = 40  # terms
_LONG_SUM = 128  # still written out, where the alternative would move the last axis


def einsum(spec: str, a: Array, b: Array) -> Array:
    """Every letter is in at least two of the three places, and once in each."""
    if not all(jax.typeof(x).sharding.mesh.empty for x in (a, b)):  # JAX's own rules follow the sharding
        return _plain(a, b, spec=spec)
    return _EINSUM.get().bind(a, b, spec=spec)


def _plain(a: Array, b: Array, *, spec: str) -> Array:
    return jnp.einsum(spec, a, b, precision="highest")  # a GPU's default loses the symmetry's last digits


def _on_cpu(a: Array, b: Array, *, spec: str) -> Array:
    left, right, result = _sides(spec)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    if result and result[-1] not in right:
        a, b, left, right = b, a, right, left
    summed = "".join(k for k in max(right, left, key=len) if k not in result)
    rows, columns = ("".join(k for k in side if k in result) for side in (left, right))
    count = prod(sizes[k] for k in summed)
    fixed = not jax.export.is_symbolic_dim(count)
    if not summed:
        return _align(a, left, result) * _align(b, right, result)

    def matrix(x: Array, axes: str, kept: str) -> tuple[Array, int]:
        """With two axes, and the one that is summed."""
        size = prod(sizes[k] for k in kept)
        if axes[-1] in kept:  # moving the last axis is dear, and moving the others is cheap
            return _align(x, axes, summed + kept).reshape(count, size), 0
        return _align(x, axes, kept + summed).reshape(size, count), 1

    def matmul(a: Array, b: Array) -> Array:
        (a, i), (b, j) = matrix(a, left, rows), matrix(b, right, columns)
        y = jax.lax.dot_general(a, b, (((i,), (j,)), ((), ())))
        return _align(y.reshape([sizes[k] for k in rows + columns]), rows + columns, result)

    def written_out(a: Array, b: Array) -> Array:
        xs, ys = (_align(x, axes, summed + result) for x, axes in ((a, left), (b, right)))
        xs, ys = (x.reshape(count, *x.shape[len(summed) :]) for x in (xs, ys))
        return reduce(jax.lax.add, map(jax.lax.mul, jnp.unstack(xs), jnp.unstack(ys)))

    if max(a.ndim, b.ndim, len(result)) <= 2 and result == rows + columns:
        return matmul(a, b)
    if not set(rows) & set(columns):
        short = fixed and 0 < count <= _SHORT_SUM and result != rows + columns
        return _kernel(written_out if short else matmul, a, b)
    if fixed and 0 < count <= (_LONG_SUM if right[-1] in result else _SHORT_SUM):
        return _kernel(written_out, a, b)
    return _kernel(partial(_plain, spec=f"{left},{right}->{result}"), a, b)


def _kernel(function: Callable[..., Array], *operands: Array) -> Array:
    """A call that XLA does not inline, so that nothing is fused into it or out of it."""
    with set_xla_metadata(inlineable="false"):
        return jax.jit(function)(*operands)


def _sides(spec: str) -> list[str]:
    return spec.replace("->", ",").split(",")


def _align(x: Array, axes: str, wanted: str) -> Array:
    x = jax.lax.transpose(x, [axes.index(k) for k in wanted if k in axes])
    return jax.lax.expand_dims(x, [j for j, k in enumerate(wanted) if k not in axes])


def _type(a: Any, b: Any, *, spec: str) -> Any:
    left, right, result = _sides(spec)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    return jax.core.ShapedArray(tuple(sizes[k] for k in result), a.dtype)


def _cotangent(side: int, g: Array, *operands: Any, spec: str) -> Array:
    *sides, result = _sides(spec)
    return einsum(f"{sides[1 - side]},{result}->{sides[side]}", operands[1 - side], g)


def _mapped(operands: Sequence[Array], axes: Sequence[int | None], *, spec: str) -> tuple[Array, int]:
    *sides, result = _sides(spec)
    new = next(k for k in ascii_letters if k not in spec)
    left, right = (s if k is None else s[:k] + new + s[k:] for s, k in zip(sides, axes, strict=True))
    return einsum(f"{left},{right}->{result}{new}", *operands), len(result)


def _taylor(operands: Sequence[Array], series: Sequence[Sequence[Array]], *, spec: str) -> Any:
    """The rule for `jax.experimental.jet`: the Taylor coefficients of a product are cₖ = Σⱼ aⱼ bₖ₋ⱼ."""
    a, b = ([x, *terms] for x, terms in zip(operands, series, strict=True))
    c = [sum(einsum(spec, a[j], b[k - j]) for j in range(k + 1)) for k in range(len(a))]
    return c[0], c[1:]


def _define() -> Primitive:
    primitive = Primitive("emlpc_einsum")
    primitive.def_impl(_plain)
    primitive.def_abstract_eval(_type)
    ad.defbilinear(primitive, partial(_cotangent, 0), partial(_cotangent, 1))
    batching.primitive_batchers[primitive] = _mapped
    jet.jet_rules[primitive] = _taylor
    mlir.register_lowering(primitive, mlir.lower_fun(_plain, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(_on_cpu, multiple_results=False), platform="cpu")
    return primitive


class _LazyPrimitive:
    """Defines the primitive on first use, and is pickled without it.

    JAX keeps a primitive's rules in tables of its own, so the copy that cloudpickle would make has none.
    """

    _primitive: Primitive | None = None

    def get(self) -> Primitive:
        if self._primitive is None:
            self._primitive = _define()
        return self._primitive

    def __getstate__(self) -> dict[str, Any]:
        return {}


_EINSUM = _LazyPrimitive()
