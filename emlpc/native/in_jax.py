"""`model.native()`: the JAX package's `apply`, with native code in place of its network.

The package still checks the arguments and lays them out. The network is one primitive, whose parameter is a
`Computation`. Its derivatives are the same primitive with other computations, so they have any order.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from types import ModuleType
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from emlpc.backends.c.lowering import FEW_ROWS
from emlpc.backends.interface import interface_of
from emlpc.backends.jax.primitives import under_mesh
from emlpc.backends.jax.runtime import Run
from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import Scaler
from emlpc.ir.signature import REAL, Role, Signature
from emlpc.ir.sizes import BATCH
from emlpc.native.derivatives import Computation, ModelSource, Names, dropout_masks, model_computation
from emlpc.native.xla_call import Arrays, computed, concrete


def native_apply(package: ModuleType, graph: BlockGraph, scalers: Mapping[str, Scaler]) -> Callable[..., Any]:
    model = replace(package._MODEL, form=_NativeForm(graph, scalers), gpu_form=None)

    @model.jit
    def apply(params: Arrays, x: Any, *, key: jax.Array | None = None) -> Any:
        return model.apply(params, x, key)

    return apply


class _NativeForm:
    """Native code, which is called as the package's own `Form` is."""

    def __init__(self, graph: BlockGraph, scalers: Mapping[str, Scaler]) -> None:
        self.graph, self.scalers, self.signature = graph, scalers, Signature(interface_of(graph))
        self._computations: dict[tuple[Names, bool], Computation] = {}

    def __call__(self, dtype: np.dtype, weights: Arrays, arrays: Arrays, rows: Arrays, key: Any) -> Arrays:
        operands = {name: _narrowed(x) for name, x in arrays.items()}
        if rows:
            operands[REAL] = jnp.ones(len(rows[BATCH]), np.int32)
        masks, sizes = {} if key is None else self._masks, self.signature.sizes(operands)
        for name, mask in masks.items():
            assert isinstance(mask.op, t.Noise)
            shape = concrete(mask.shape, sizes)
            operands[name] = Run({}, dtype, rows, key).noise(shape, mask.op.rate, mask.op.stream)
        mask_rows = {name: mask.shape[0] for name, mask in masks.items()}
        operands, orders = self.signature.for_loops(operands, mask_rows, jnp)
        operands |= {Role.WEIGHT.of(name): value for name, value in weights.items()}

        variant = tuple(operands), bool(masks)
        if variant not in self._computations:
            source = ModelSource(self.graph, self.scalers, bool(masks))
            self._computations[variant] = model_computation(source, tuple(operands), masks)
        computation = self._computations[variant]
        alike = _varying_alike(*operands.values())
        found = _native.bind(*alike, computation=computation, dtype=np.dtype(dtype))
        pairs = zip(computation.shapes.items(), found, strict=True)
        return {name: y[orders[shape[0]]] if shape[0] in orders else y for (name, shape), y in pairs}

    @cached_property
    def _masks(self) -> dict[str, t.Tensor]:
        has_dropout = any(isinstance(block.op, blocks.Noise) for block in self.graph.blocks)
        return dropout_masks(self.graph) if has_dropout else {}


def _varying_alike(*operands: jax.Array) -> Sequence[jax.Array]:
    """Under `shard_map`, make each operand's type vary over all the mesh axes that any one's does.

    JAX's own operations do that, and their transposes then sum a shared operand's gradient over the shards.
    """
    if not under_mesh(*operands):
        return operands
    either = reduce(jnp.logical_or, (x.any() for x in operands))
    return [jnp.where(either, x, x) for x in operands]


def _narrowed(x: jax.Array) -> jax.Array:
    """Indices become int32, without wrapping round into their set."""
    return jnp.clip(x, -1, 2**31 - 1).astype(np.int32) if x.dtype == np.int64 else x


def _named(computation: Computation, operands: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(computation.operands, operands, strict=True))


def _run(*operands: jax.Array, computation: Computation, dtype: np.dtype) -> list[jax.Array]:
    return computed(computation, dtype, _named(computation, operands))


def _types(*operands: Any, computation: Computation, dtype: np.dtype) -> list[jax.core.ShapedArray]:
    """The results vary over a mesh as the operands do."""
    rows = computation.signature.sizes(_named(computation, operands))
    like = partial(operands[0].update, weak_type=False, sharding=operands[0].sharding.update(spec=jax.P()))
    return [like(concrete(shape, rows), dtype) for shape in computation.shapes.values()]


def _jvp(
    operands: Sequence[Any], tangents: Sequence[Any], *, computation: Computation, dtype: np.dtype
) -> Any:
    bind, plain = partial(_native.bind, dtype=dtype), computation.plain or computation
    moving = {name: x for name, x in _named(computation, tangents).items() if type(x) is not ad.Zero}
    moving = {name: x for name, x in moving.items() if name in plain.reals}  # not `REAL`, or a residual
    rows = computation.signature.sizes(_named(computation, operands))
    if moving and max(rows.values()) > FEW_ROWS and (pair := computation.keeping(tuple(moving))):
        found, count = bind(*operands, computation=pair[0]), len(plain.shapes)
        return found[:count], bind(*operands, *moving.values(), *found[count:], computation=pair[1])
    results, moved = bind(*operands, computation=computation), []
    if moving:
        given = *operands[: len(plain.operands)], *moving.values()
        moved = bind(*given, computation=plain.pushforward(tuple(moving)))
    return results, [*moved, *map(jnp.zeros_like, results[len(moved) :])]


def _transpose(cotangents: Sequence[Any], *operands: Any, computation: Computation, dtype: np.dtype) -> Any:
    if computation.tangent_of is None:
        raise NotImplementedError("only the derivatives of a native model can be transposed; use `jax.vjp`")
    primal, moving = computation.tangent_of
    start, stop = len(primal.operands), len(primal.operands) + len(moving)
    fixed, tangents, residuals = operands[:start], operands[start:stop], operands[stop:]
    by = tuple(name for name, x in zip(moving, tangents, strict=True) if ad.is_undefined_primal(x))
    given = {name: y for name, y in zip(primal.shapes, cotangents, strict=True) if type(y) is not ad.Zero}
    if not given:
        return [None] * len(operands)
    pullback = primal.pullback(by, tuple(given))
    pullback = pullback.reading(computation.kept) if computation.kept else pullback
    found = _native.bind(*fixed, *given.values(), *residuals, computation=pullback, dtype=dtype)
    return [None] * start + list(map(dict(zip(by, found, strict=True)).get, moving)) + [None] * len(residuals)


def _batched(
    operands: Sequence[Any], axes: Sequence[Any], *, computation: Computation, dtype: np.dtype
) -> Any:
    """The rule for `vmap`.

    Without sets, and with shared weights, the mapped axis is only more rows. Otherwise it is a loop.
    """
    if (plain := computation.plain) and len(axes) > len(plain.operands):  # it can do without its residuals
        operands, axes, computation = operands[: len(plain.operands)], axes[: len(plain.operands)], plain
    bind = partial(_native.bind, computation=computation, dtype=dtype)
    given = _named(computation, operands)
    mapped = {
        name: jnp.moveaxis(given[name], axis, 0)
        for name, axis in _named(computation, axes).items()
        if axis is not None
    }
    shared = {name for name, shape in computation.reals.items() if BATCH not in shape}
    is_by_rows = all(BATCH in shape for shape in computation.shapes.values()) and shared.isdisjoint(mapped)
    if not is_by_rows or computation.signature.sets:
        results = jax.lax.map(lambda one: bind(*(given | one).values()), mapped)
        return results, [0] * len(results)

    size, rows = len(next(iter(mapped.values()))), given[REAL].shape[-1]
    for name in given.keys() - shared:
        x = mapped[name] if name in mapped else jnp.broadcast_to(given[name], (size, *given[name].shape))
        given[name] = x.reshape(size * rows, *x.shape[2:])
    results = [y.reshape(size, rows, *y.shape[1:]) for y in bind(*given.values())]
    return results, [0] * len(results)


def _elsewhere(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError("`model.native()` runs only on a CPU; on this device, use the model itself")


_native = Primitive("emlpc_native")
_native.multiple_results = True
_native.def_impl(jax.jit(_run, static_argnames=("computation", "dtype")))
_native.def_abstract_eval(_types)
mlir.register_lowering(_native, _elsewhere)
mlir.register_lowering(_native, mlir.lower_fun(_run, multiple_results=True), platform="cpu")
ad.primitive_jvps[_native] = _jvp
ad.primitive_transposes[_native] = _transpose
batching.primitive_batchers[_native] = _batched
