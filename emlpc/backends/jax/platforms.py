"""Choosing between two forms of one function when it is lowered: one for GPUs, and one for all else.

`jax.lax.platform_dependent` would trace and differentiate both. Here only the form for the default device
is traced. The other stays a Python function inside a primitive, and is traced only if the code is lowered
for the other kind of device, as by `jax.export` or for arrays that were placed there. On a CPU machine,

    y = only(cpu_form(x)) + deferred(gpu_form, x)

where each of the two primitives is lowered to zeros on the wrong kind of device. The cotangent of x passes
through `only` too. So in every derivative one form is dead code, and XLA drops it.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from math import factorial
from typing import Any, TypeAlias

import jax
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.interpreters import ad

from emlpc.backends.jax.primitives import GPUS, LazyPrimitive, define_taylor, is_real, under_mesh

Array = jax.Array
Flat: TypeAlias = Callable[..., Sequence[Array]]

_VARIABLE = "EMLPC_FORM"


def forced_form() -> str | None:
    """Return `cpu`, `gpu` or `fused`, if the environment asks for that form on every device."""
    form = os.environ.get(_VARIABLE) or None
    if form not in (None, "cpu", "gpu", "fused"):
        raise ValueError(f"{_VARIABLE} must be `cpu`, `gpu`, `fused` or empty, not {form!r}")
    return form


def has_kernels() -> bool:
    """Whether JAX computes on an NVIDIA card, and the extra `cuda` is installed."""
    installed = all(map(find_spec, ("cuequivariance_jax", "cuequivariance_ops_jax")))
    return installed and _default_is_gpu() and "cuda" in jax.devices()[0].client.platform_version


def by_platform(cpu_form: Callable[..., Any], gpu_form: Callable[..., Any], *args: Any) -> Any:
    """Call the form for the device.

    Both take these pytrees of arrays, and give the same pytree of real arrays.

    Under a mesh, the default device's form serves on all.
    """
    gpu = _default_is_gpu()
    traced, deferred = (gpu_form, cpu_form) if gpu else (cpu_form, gpu_form)
    arrays, arguments = jax.tree.flatten(args)
    if under_mesh(*arrays) or not jax.sharding.get_abstract_mesh().empty:
        return traced(*args)

    real = [k for k, x in enumerate(arrays) if is_real(x)]
    gated = _replaced(arrays, real, _only([arrays[k] for k in real], gpu, derivatives_alone=True))
    ys, results = jax.tree.flatten(traced(*jax.tree.unflatten(arguments, gated)))

    def flat(*arrays: Array) -> Sequence[Array]:
        return jax.tree.leaves(deferred(*jax.tree.unflatten(arguments, arrays)))

    others = _deferred(flat, arrays, ys, gpu=not gpu)
    # One at a time, so that JAX can still drop the work for an output that nobody reads.
    sums = [_only([y], gpu)[0] + other for y, other in zip(ys, others, strict=True)]
    return jax.tree.unflatten(results, sums)


def _default_is_gpu() -> bool:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (getattr(device, "platform", device) or jax.default_backend()) in ("gpu", *GPUS)


def _replaced(items: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(places, new, strict=True))
    return [changes.get(k, item) for k, item in enumerate(items)]


def _on_one_kind(name: str, compute: Flat, **rules: Any) -> LazyPrimitive:
    """Return a primitive that computes on the kind of device that its parameter `gpu` names.

    Elsewhere it gives zeros. With `gpu=None` it computes on every device.
    """

    def on(is_gpu: bool | None, *xs: Array, gpu: bool | None, **parameters: Any) -> Sequence[Array]:
        if gpu in (_default_is_gpu() if is_gpu is None else is_gpu, None):
            return compute(*xs, **parameters)
        return [jax.lax.full(y.shape, 0, y.dtype) for y in parameters.get("types", xs)]

    platforms = {platform: partial(on, platform in GPUS) for platform in ("cpu", "tpu", *GPUS)}
    return LazyPrimitive(name, partial(on, None), platforms=platforms, multiple_results=True, **rules)


def _only(xs: Sequence[Any], gpu: bool, derivatives_alone: bool = False) -> list[Any]:
    """Return xs on one kind of device, and zeros on the other. That is linear, and its own transpose.

    With `derivatives_alone` the values pass on every device, so that saved ones are right on any.
    """
    live = [k for k, x in enumerate(xs) if not isinstance(x, ad.Zero)]
    where = {"gpu": None if derivatives_alone else gpu, "tangents_gpu": gpu}
    return _replaced(xs, live, _ONLY(*(xs[k] for k in live), **where) if live else [])


def _differentiate_only(primitive: Primitive) -> None:
    def pushed(xs: Sequence[Array], dxs: Sequence[Any], **where: Any) -> Any:
        return _ONLY(*xs, **where), _only(dxs, where["tangents_gpu"])

    def taylor(xs: Sequence[Array], series: Sequence[Sequence[Array]], **where: Any) -> Any:
        return _ONLY(*xs, **where), [_ONLY(*terms, **where) for terms in series]

    define_taylor(primitive, taylor)
    ad.primitive_jvps[primitive] = pushed
    ad.primitive_transposes[primitive] = lambda gs, *xs, gpu, tangents_gpu: _only(gs, tangents_gpu)


def _deferred(function: Flat, args: Sequence[Any], like: Sequence[Any], gpu: bool) -> list[Array]:
    """Run `function(*args)` on one kind of device. Its results have the shapes and dtypes of `like`."""
    types = tuple(jax.core.ShapedArray(y.shape, y.dtype) for y in like)
    return _DEFERRED(*args, function=function, types=types, gpu=gpu)


# Each rule wraps the function in one of JAX's transformations, and defers that in turn.


def _pushed(xs: Sequence[Array], dxs: Sequence[Any], *, function: Flat, types: Any, gpu: bool) -> Any:
    live = [k for k, dx in enumerate(dxs) if not isinstance(dx, ad.Zero)]
    count = len(xs)

    def tangents(*args: Array) -> Sequence[Array]:
        def of_live(*varied: Array) -> Sequence[Array]:
            return function(*_replaced(args[:count], live, varied))

        return jax.jvp(of_live, tuple(args[k] for k in live), args[count:])[1]

    ys = _deferred(function, xs, types, gpu)
    return ys, _deferred(tangents, [*xs, *(dxs[k] for k in live)], types, gpu)


def _pulled(gs: Sequence[Any], *xs: Any, function: Flat, types: Any, gpu: bool) -> list[Any]:
    """The transpose runs the function forwards again. XLA merges that with the first run."""
    linear = [k for k, x in enumerate(xs) if ad.is_undefined_primal(x)]
    fixed = [k for k in range(len(xs)) if k not in linear]
    live = [k for k, g in enumerate(gs) if not isinstance(g, ad.Zero)]
    shapes = [jax.ShapeDtypeStruct(xs[k].aval.shape, xs[k].aval.dtype) for k in linear]
    blank = [None] * len(xs)
    if not live:
        return blank

    def cotangents(*args: Array) -> Sequence[Array]:
        def of_linear(*varied: Array) -> Sequence[Array]:
            ys = function(*_replaced(_replaced(blank, fixed, args[: len(fixed)]), linear, varied))
            return [ys[k] for k in live]

        return jax.linear_transpose(of_linear, *shapes)(list(args[len(fixed) :]))

    given = [*(xs[k] for k in fixed), *(gs[k] for k in live)]
    return _replaced(blank, linear, _deferred(cotangents, given, shapes, gpu))


def _mapped(xs: Sequence[Array], axes: Sequence[int | None], *, function: Flat, types: Any, gpu: bool) -> Any:
    size = next(x.shape[axis] for x, axis in zip(xs, axes, strict=True) if axis is not None)
    like = [jax.ShapeDtypeStruct((size, *y.shape), y.dtype) for y in types]
    return _deferred(jax.vmap(function, tuple(axes)), xs, like, gpu), [0] * len(like)


def _taylor(xs: Sequence[Array], series: Sequence[Any], *, function: Flat, types: Any, gpu: bool) -> Any:
    real = [k for k, x in enumerate(xs) if is_real(x)]
    count, order = len(xs), len(series[0])

    def coefficients(*args: Array) -> Sequence[Array]:
        def of_real(*varied: Array) -> Sequence[Array]:
            return function(*_replaced(args[:count], real, varied))

        # A rule sees Taylor coefficients, while `jet` takes and gives derivatives.
        derivatives = [[factorial(n) * c for n, c in enumerate(run, 1)] for run in _runs(args[count:], order)]
        ys, found = jet.jet(of_real, [args[k] for k in real], derivatives)
        return [*ys, *(d / factorial(n) for run in found for n, d in enumerate(run, 1))]

    given = [*xs, *(term for k in real for term in series[k])]
    ys = _deferred(coefficients, given, [*types, *(y for y in types for _ in range(order))], gpu)
    return ys[: len(types)], _runs(ys[len(types) :], order)


def _runs(items: Sequence[Array], length: int) -> list[list[Array]]:
    return [list(items[start : start + length]) for start in range(0, len(items), length)]


def _differentiate_deferred(primitive: Primitive) -> None:
    ad.primitive_jvps[primitive], ad.primitive_transposes[primitive] = _pushed, _pulled
    define_taylor(primitive, _taylor)


_ONLY: LazyPrimitive = _on_one_kind(
    "only",
    compute=lambda *xs, tangents_gpu: xs,
    result=lambda *xs, **where: xs,
    mapped=lambda xs, axes, **where: (_ONLY(*xs, **where), axes),
    differentiate=_differentiate_only,
)
_DEFERRED = _on_one_kind(
    "deferred",
    compute=lambda *xs, function, types: function(*xs),
    result=lambda *xs, function, types, gpu: types,
    mapped=_mapped,
    differentiate=_differentiate_deferred,
)
