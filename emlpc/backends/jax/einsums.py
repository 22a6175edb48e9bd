"""`einsum` as a JAX primitive, so that each of its derivatives is again one well-arranged kernel.

Left to itself, autodiff transposes large arrays, and XLA's CPU backend fuses short sums into every loop
that reads them, computing each many times over. Other devices get the plain `jnp.einsum`,
and the form for GPUs uses `fused_einsum`.
`stored` keeps XLA from computing a value twice, where the two results must be equal.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from string import ascii_letters
from typing import Any, assert_never

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad

from emlpc.backends.jax.primitives import LazyPrimitive, bilinear, define_taylor, under_mesh
from emlpc.lower.contractions import NOMINAL_SIZE, XLA_CPU, Contraction, fused_order, plan, sides

Array = jax.Array


def einsum(spec: str, a: Array, b: Array) -> Array:
    """Contract two arrays. Every letter is in at least two of the three places, and once in each."""
    if under_mesh(a, b):
        return _plain(a, b, spec=spec)
    return _EINSUM(a, b, spec=spec)


def _plain(a: Array, b: Array, *, spec: str) -> Array:
    return jnp.einsum(spec, a, b, precision="highest")  # a GPU's default loses the symmetry's last digits


def fused_einsum(spec: str, a: Array, b: Array) -> Array:
    """The `einsum` for a GPU. Thin matrices are multiplied entry by entry and summed.

    XLA can fuse that with the gathers before it and the scatter after it, unlike a call of cuBLAS.
    """
    contraction, _ = _contraction(spec, a, b)
    order = fused_order(contraction)
    if order is None:
        return _plain(a, b, spec=spec)

    def aligned(x: Array, axes: str) -> Array:
        x = x.transpose([axes.index(k) for k in order if k in axes])
        return jnp.expand_dims(x, [j for j, k in enumerate(order) if k not in axes])

    left, right, result = sides(spec)
    kept = [k for k in order if k in result]
    y = (aligned(a, left) * aligned(b, right)).sum([j for j, k in enumerate(order) if k not in result])
    return y.transpose([kept.index(k) for k in result])


def _contraction(spec: str, a: Array, b: Array) -> tuple[Contraction, dict[str, Any]]:
    """Return the contraction, and each letter's true size. Any may be symbolic, as under `jax.export`."""
    left, right, _ = sides(spec)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    symbolic = {k: NOMINAL_SIZE for k, size in sizes.items() if jax.export.is_symbolic_dim(size)}
    return Contraction.of(spec, sizes | symbolic, run_time=symbolic), sizes


def _on_cpu(a: Array, b: Array, *, spec: str) -> Array:
    """Compute the planner's choice, in JAX's own operations."""
    left, right, result = sides(spec)
    contraction, sizes = _contraction(spec, a, b)
    chosen = plan(contraction, XLA_CPU)
    if chosen.swapped:
        a, b, left, right = b, a, right, left
    first, second = chosen.operands

    def regrouped(x: Array, axes: Sequence[str], wanted: Sequence[str]) -> Array:
        """Regroup one list of merged axes into another, as from ("bf", "o") to ("o", "", "fb")."""
        letters = "".join(axes)
        x = jax.lax.reshape(x, [sizes[k] for k in letters])
        x = jax.lax.transpose(x, [letters.index(k) for k in "".join(wanted)])
        return jax.lax.reshape(x, [prod(sizes[k] for k in group) for group in wanted])

    def compute(a: Array, b: Array) -> Array:
        a, b = regrouped(a, left, first), regrouped(b, right, second)
        match chosen.method:
            case "broadcast":  # a compiler gets these only where nothing is summed
                y = a * b
            case "written out":
                y = reduce(jax.lax.add, map(jax.lax.mul, jnp.unstack(a), jnp.unstack(b)))
            case "matmul":
                contracted = [first.index(chosen.summed)], [second.index(chosen.summed)]
                y = jax.lax.dot_general(a, b, (contracted, ((), ())))
            case "einsum":
                y = _plain(a, b, spec=f"{left},{right}->{result}")
            case _:
                assert_never(chosen.method)
        return regrouped(y, chosen.made, result)

    return _kernel(compute, a, b) if chosen.own_kernel else compute(a, b)


def _kernel(function: Callable[..., Array], *operands: Array) -> Array:
    """Make a call that XLA does not inline, so that nothing is fused into it or out of it."""
    with set_xla_metadata(inlineable="false"):
        return jax.jit(function)(*operands)


def _type(a: Any, b: Any, *, spec: str) -> Any:
    left, right, result = sides(spec)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    return jax.core.ShapedArray(tuple(sizes[k] for k in result), a.dtype)


def _cotangent(side: int, g: Array, *operands: Any, spec: str) -> Array:
    """The cotangent of one operand is the other operand, contracted with the result's gradient `g`."""
    *letters, result = sides(spec)
    return einsum(f"{letters[1 - side]},{result}->{letters[side]}", operands[1 - side], g)


def _mapped(operands: Sequence[Array], axes: Sequence[int | None], *, spec: str) -> tuple[Array, int]:
    """Under `vmap` there is one more letter, which comes last in the result."""
    *letters, result = sides(spec)
    new = next(k for k in ascii_letters if k not in spec)
    left, right = (s if k is None else s[:k] + new + s[k:] for s, k in zip(letters, axes, strict=True))
    return einsum(f"{left},{right}->{result}{new}", *operands), len(result)


def stored(x: Array) -> Array:
    """Return x, written to memory once, so that all who read it see the same last digits.

    XLA computes a cheap value again in each loop that reads it, and may round it differently there.
    """
    return _STORED(x)


def _as_identity(primitive: Primitive) -> None:
    """Define a primitive whose derivatives are the identity's, so that only its value is stored."""
    ad.defjvp(primitive, lambda tangent, _: tangent)
    define_taylor(primitive, lambda operands, series: (stored(operands[0]), series[0]))


_EINSUM = LazyPrimitive("einsum", _plain, _type, _mapped, partial(bilinear, _cotangent), {"cpu": _on_cpu})
_STORED = LazyPrimitive(
    "stored",
    compute=jax.lax.optimization_barrier,
    result=lambda x: x,
    mapped=lambda xs, axes: (stored(xs[0]), axes[0]),
    differentiate=_as_identity,
    platforms={"cpu": partial(_kernel, jax.lax.optimization_barrier)},  # there, XLA drops a bare barrier
)
