"""`model.native()`: the JAX package's `apply`, with native code in place of its network.

The package still checks the arguments and lays them out. The network is one primitive, whose parameter is a
`Computation`. Its derivatives are the same primitive with other computations, so they have any order.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from emlpc.backends.c.lowering import weight_name
from emlpc.backends.interface import interface_of
from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.sets import Listed
from emlpc.ir.sizes import BATCH
from emlpc.loops.simplify import noise_name
from emlpc.native.derivatives import Computation, Names, Source, dropout_masks, model_computation
from emlpc.native.xla_call import Arrays, computed, concrete, padded_rows


def native_apply(package: ModuleType, graph: BlockGraph, scalers: Mapping[str, Scaler]) -> Callable[..., Any]:
    model = replace(package._MODEL, form=_NativeForm(graph, scalers), gpu_form=None)

    @jax.jit
    def apply(params: Arrays, x: Any, *, key: jax.Array | None = None) -> Any:
        return model.apply(params, x, key)

    return apply


class _NativeForm:
    """It is called as the package's own `Form` is."""

    def __init__(self, graph: BlockGraph, scalers: Mapping[str, Scaler]) -> None:
        self.graph, self.scalers, self.interface = graph, scalers, interface_of(graph)
        self._computations: dict[tuple[Names, bool], Computation] = {}

    def __call__(self, dtype: np.dtype, weights: Arrays, arrays: Arrays, rows: Arrays, key: Any) -> Arrays:
        operands = {name: _narrowed(x) for name, x in arrays.items()}
        if rows:
            operands["batch.real"] = jnp.ones(len(rows["batch"]), np.int32)
        for name in self.interface.tabled:
            operands |= _pairs(name, operands)
        masks = [] if key is None else self._masks
        sizes = padded_rows(self.graph, operands)
        per = {name: port.per for name, port in self.graph.inputs.items()}
        for mask in masks:
            assert isinstance(mask.op, t.Noise)
            operands[noise_name(mask.op)] = _drawn(mask.op, concrete(mask.shape, sizes), key, dtype)
            per[noise_name(mask.op)] = str(mask.shape[0])

        # Native code walks edges by target. Padding points past the end, and so stays last.
        listed = [name for name, definition in self.graph.sets.items() if isinstance(definition, Listed)]
        orders = {name: jnp.argsort(operands[f"{name}.target"], stable=True) for name in listed}
        per |= {f"{name}.{end}": name for name in listed for end in ("source", "target")}
        operands |= {name: operands[name][orders[edges]] for name, edges in per.items() if edges in orders}

        operands |= {weight_name(name): value for name, value in weights.items()}
        computation = self._computation(tuple(operands), masks)
        found = _native.bind(*operands.values(), computation=computation, dtype=np.dtype(dtype))
        outputs = dict(zip(computation.shapes, found, strict=True))
        for name, port in self.graph.outputs.items():
            if port.per in orders:
                outputs[name] = outputs[name][jnp.argsort(orders[port.per])]
        return outputs

    @cached_property
    def _masks(self) -> list[t.Tensor]:
        has_dropout = any(isinstance(block.op, blocks.Noise) for block in self.graph.blocks)
        return dropout_masks(self.graph) if has_dropout else []

    def _computation(self, operands: Names, masks: Sequence[t.Tensor]) -> Computation:
        noisy = bool(masks)
        if (operands, noisy) not in self._computations:
            source = Source(self.graph, self.scalers, noisy)
            self._computations[operands, noisy] = model_computation(source, operands, masks)
        return self._computations[operands, noisy]


def _narrowed(x: jax.Array) -> jax.Array:
    """Indices become int32, without wrapping round into their set."""
    return jnp.clip(x, -1, 2**31 - 1).astype(np.int32) if x.dtype == np.int64 else x


def _drawn(noise: t.Noise, shape: tuple[int, ...], key: jax.Array, dtype: np.dtype) -> jax.Array:
    """The mask that the package draws from this key."""
    kept = jax.random.bernoulli(jax.random.fold_in(key, noise.stream), 1 - noise.rate, shape)
    return kept.astype(dtype) / (1 - noise.rate)


def _pairs(name: str, arrays: Arrays) -> Arrays:
    """All ordered pairs within each sample, by target, for attention. The slots bound a sample's size."""
    samples = arrays[f"{name}.sample"]
    starts, stops = (jnp.searchsorted(samples, samples, side) for side in ("left", "right"))
    ends = jnp.cumsum(jnp.where(samples < len(arrays["batch.real"]), stops - starts, 0))
    pair = jnp.arange(len(samples) * len(arrays[f"{name}.slot.number"]))
    target = jnp.searchsorted(ends, pair, "right")  # past the end for padding
    source = (stops - ends).at[target].get(mode="clip") + pair
    return {f"{name}.pair.source": source.astype(np.int32), f"{name}.pair.target": target.astype(np.int32)}


def _named(computation: Computation, operands: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(computation.operands, operands, strict=True))


def _run(*operands: jax.Array, computation: Computation, dtype: np.dtype) -> list[jax.Array]:
    return computed(computation, dtype, _named(computation, operands))


def _types(*operands: Any, computation: Computation, dtype: np.dtype) -> list[jax.core.ShapedArray]:
    rows = padded_rows(computation.source.graph, _named(computation, operands))
    return [jax.core.ShapedArray(concrete(shape, rows), dtype) for shape in computation.shapes.values()]


def _jvp(
    operands: Sequence[Any], tangents: Sequence[Any], *, computation: Computation, dtype: np.dtype
) -> Any:
    results = _native.bind(*operands, computation=computation, dtype=dtype)
    moving = {name: x for name, x in _named(computation, tangents).items() if type(x) is not ad.Zero}
    moving = {name: x for name, x in moving.items() if name in computation.reals}  # not `batch.real`
    if not moving:
        return results, [jnp.zeros_like(y) for y in results]
    pushforward = computation.pushforward(tuple(moving))
    return results, _native.bind(*operands, *moving.values(), computation=pushforward, dtype=dtype)


def _transpose(cotangents: Sequence[Any], *operands: Any, computation: Computation, dtype: np.dtype) -> Any:
    if computation.tangent_of is None:
        raise NotImplementedError("only the derivatives of a native model can be transposed; use `jax.vjp`")
    primal, moving = computation.tangent_of
    fixed, tangents = operands[: len(primal.operands)], operands[len(primal.operands) :]
    by = tuple(name for name, x in zip(moving, tangents, strict=True) if ad.is_undefined_primal(x))
    given = {name: y for name, y in zip(primal.shapes, cotangents, strict=True) if type(y) is not ad.Zero}
    if not given:
        return [None] * len(operands)
    found = _native.bind(*fixed, *given.values(), computation=primal.pullback(by, tuple(given)), dtype=dtype)
    return [None] * len(fixed) + list(map(dict(zip(by, found, strict=True)).get, moving))


def _batched(
    operands: Sequence[Any], axes: Sequence[Any], *, computation: Computation, dtype: np.dtype
) -> Any:
    """Without sets, and with shared weights, the mapped axis is only more rows. Otherwise it is a loop."""
    bind = partial(_native.bind, computation=computation, dtype=dtype)
    given = _named(computation, operands)
    mapped = {
        name: jnp.moveaxis(given[name], axis, 0)
        for name, axis in _named(computation, axes).items()
        if axis is not None
    }
    shared = {name for name, shape in computation.reals.items() if BATCH not in shape}
    is_by_rows = all(BATCH in shape for shape in computation.shapes.values()) and shared.isdisjoint(mapped)
    if not is_by_rows or interface_of(computation.source.graph).sets:
        results = jax.lax.map(lambda one: bind(*(given | one).values()), mapped)
        return results, [0] * len(results)

    size, rows = len(next(iter(mapped.values()))), given["batch.real"].shape[-1]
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
