"""`einsum` as a JAX primitive, so that each of its derivatives is again one well-arranged kernel.

Left to itself, autodiff transposes large arrays, and XLA's CPU backend fuses short sums into every loop
that reads them, computing each many times over. Other devices get the plain `jnp.einsum`.
`stored` keeps XLA from computing a value twice, where the two results must be equal.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from string import ascii_letters
from typing import Any, assert_never

import jax
import jax.numpy as jnp
from jax.experimental import jet
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from emlpc.lower.contractions import NOMINAL_SIZE, XLA_CPU, Contraction, plan, sides

Array = jax.Array


def einsum(spec: str, a: Array, b: Array) -> Array:
    """Every letter is in at least two of the three places, and once in each."""
    if not all(jax.typeof(x).sharding.mesh.empty for x in (a, b)):  # JAX's own rules follow the sharding
        return _plain(a, b, spec=spec)
    return _EINSUM.get().bind(a, b, spec=spec)


def _plain(a: Array, b: Array, *, spec: str) -> Array:
    return jnp.einsum(spec, a, b, precision="highest")  # a GPU's default loses the symmetry's last digits


def _on_cpu(a: Array, b: Array, *, spec: str) -> Array:
    """The planner's choice, in JAX's own operations. Any size may be symbolic, as under `jax.export`."""
    left, right, result = sides(spec)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    symbolic = {k: NOMINAL_SIZE for k, size in sizes.items() if jax.export.is_symbolic_dim(size)}
    chosen = plan(Contraction.of(spec, sizes | symbolic, run_time=symbolic), XLA_CPU)
    if chosen.swapped:
        a, b, left, right = b, a, right, left
    first, second = chosen.operands

    def regrouped(x: Array, axes: Sequence[str], wanted: Sequence[str]) -> Array:
        """From one list of merged axes to another, as from ("bf", "o") to ("o", "", "fb")."""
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
    """A call that XLA does not inline, so that nothing is fused into it or out of it."""
    with set_xla_metadata(inlineable="false"):
        return jax.jit(function)(*operands)


def _type(a: Any, b: Any, *, spec: str) -> Any:
    left, right, result = sides(spec)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    return jax.core.ShapedArray(tuple(sizes[k] for k in result), a.dtype)


def _cotangent(side: int, g: Array, *operands: Any, spec: str) -> Array:
    """The gradient in one operand: the other operand, contracted with the result's gradient `g`."""
    *letters, result = sides(spec)
    return einsum(f"{letters[1 - side]},{result}->{letters[side]}", operands[1 - side], g)


def _mapped(operands: Sequence[Array], axes: Sequence[int | None], *, spec: str) -> tuple[Array, int]:
    """The rule for `vmap`: one more letter, which comes last in the result."""
    *letters, result = sides(spec)
    new = next(k for k in ascii_letters if k not in spec)
    left, right = (s if k is None else s[:k] + new + s[k:] for s, k in zip(letters, axes, strict=True))
    return einsum(f"{left},{right}->{result}{new}", *operands), len(result)


def _taylor(operands: Sequence[Array], series: Sequence[Sequence[Array]], *, spec: str) -> Any:
    """The rule for `jax.experimental.jet`: the Taylor coefficients of a product are cₖ = Σⱼ aⱼ bₖ₋ⱼ."""
    a, b = ([x, *terms] for x, terms in zip(operands, series, strict=True))
    c = [sum(einsum(spec, a[j], b[k - j]) for j in range(k + 1)) for k in range(len(a))]
    return c[0], c[1:]


def _define_einsum() -> Primitive:
    primitive = Primitive("emlpc_einsum")
    primitive.def_impl(_plain)
    primitive.def_abstract_eval(_type)
    ad.defbilinear(primitive, partial(_cotangent, 0), partial(_cotangent, 1))
    batching.primitive_batchers[primitive] = _mapped
    taylor_rules: dict[Primitive, Any] = jet.jet_rules
    taylor_rules[primitive] = _taylor
    mlir.register_lowering(primitive, mlir.lower_fun(_plain, multiple_results=False))
    mlir.register_lowering(primitive, mlir.lower_fun(_on_cpu, multiple_results=False), platform="cpu")
    return primitive


def stored(x: Array) -> Array:
    """x, written to memory once.

    XLA computes a cheap value again in each loop that reads it, and may round it differently there. The
    derivative of a maximum would then find no entry that equals the maximum, and be 0/0.
    """
    return _STORED.get().bind(x)


def _define_stored() -> Primitive:
    primitive = Primitive("emlpc_stored")
    primitive.def_impl(lambda x: x)
    primitive.def_abstract_eval(lambda x: x)
    ad.defjvp(primitive, lambda tangent, _: tangent)
    batching.defvectorized(primitive)
    taylor_rules: dict[Primitive, Any] = jet.jet_rules
    taylor_rules[primitive] = lambda operands, series: (stored(operands[0]), series[0])
    barrier = jax.lax.optimization_barrier
    mlir.register_lowering(primitive, mlir.lower_fun(barrier, multiple_results=False))
    on_cpu = partial(_kernel, barrier)  # there, XLA drops a bare barrier before it fuses
    mlir.register_lowering(primitive, mlir.lower_fun(on_cpu, multiple_results=False), platform="cpu")
    return primitive


class _LazyPrimitive:
    """Defines the primitive on first use, and is pickled without it.

    JAX keeps a primitive's rules in tables of its own, so the copy that cloudpickle would make has none.
    """

    _primitive: Primitive | None = None

    def __init__(self, define: Callable[[], Primitive]) -> None:
        self._define = define

    def get(self) -> Primitive:
        if self._primitive is None:
            self._primitive = self._define()
        return self._primitive

    def __getstate__(self) -> dict[str, Any]:
        return {"_define": self._define}


_EINSUM = _LazyPrimitive(_define_einsum)
_STORED = _LazyPrimitive(_define_stored)
