"""What a model built by emlpc needs beside its layers. It is the same in every package."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, wraps
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.backends.calling import Origin, Weight, flat_sizes, named_inputs
from emlpc.backends.jax.platforms import by_platform, forced_form, has_kernels
from emlpc.backends.jax.segments import gather, lookup, pad, segment_max, segment_sum  # noqa: F401
from emlpc.backends.jax.tiles import tiles
from emlpc.ir.signature import Role, first_weights, parsed
from emlpc.ir.sizes import Part
from emlpc.samples.interface import Interface

Array = jax.Array
Arrays = Mapping[str, Array]

_MOST_AXES = 3  # of one FFT


def checked(dtype: Any) -> np.dtype:
    dtype = jnp.dtype(dtype)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"weights are real floating-point numbers, not {dtype}")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(f'{dtype} needs `jax.config.update("jax_enable_x64", True)`')
    return dtype


def working_dtype(dtype: Any) -> np.dtype:
    """Return the dtype to compute in: never less than float32.

    In float16 the square of a length of 256 overflows, and in bfloat16 a sum of ones stops growing at 256.
    Rounded bases would also break the symmetry. So half precision only holds the weights and the results.
    """
    return jnp.dtype(jnp.float32 if jnp.dtype(dtype).itemsize < 4 else dtype)


def squared_norm(arrays: Iterable[Array]) -> Array | float:
    return sum((jnp.square(x.astype(working_dtype(x.dtype))).sum() for x in arrays), start=0.0)


def initial(weights: Mapping[str, Weight], key: Array, dtype: Any) -> dict[str, Array]:
    """Draw on the host: XLA would compile a generator for each shape, which takes seconds for a model."""
    draw = partial(first_weights, weights, dtype=checked(dtype))
    if not isinstance(key, jax.core.Tracer):
        return {name: jnp.asarray(x) for name, x in draw(jax.random.key_data(key)).items()}
    shapes = {name: jax.ShapeDtypeStruct(weight.shape, dtype) for name, weight in weights.items()}
    drawn = jax.pure_callback(draw, shapes, jax.random.key_data(key), vmap_method="sequential")
    return {name: drawn[name] for name in weights}


class Run(NamedTuple):
    """One call's constants and random numbers, in the working dtype."""

    constants: Mapping[str, np.ndarray]
    dtype: np.dtype
    rows: Arrays  # for each symbolic size, any array with a first axis of that size
    key: Array | None

    def constant(self, name: str) -> Array | np.ndarray:
        """Indices stay NumPy's, so that they can be read while tracing."""
        value = self.constants[name]
        return jnp.asarray(value.astype(self.dtype)) if value.dtype.kind == "f" else value.astype(np.int32)

    def full(self, shape: tuple[int, ...], value: float) -> Array:
        return jnp.full(shape, value, self.dtype)

    def eye(self, size: int) -> Array:
        return jnp.eye(size, dtype=self.dtype)

    def size(self, symbol: str) -> int:
        return self.rows[symbol].shape[0]

    def blank(self, symbol: str = "batch") -> Array:
        """Return a zero for each row, sharded as the inputs are."""
        like = self.rows[symbol]
        return jnp.zeros_like(like, self.dtype).sum(tuple(range(1, like.ndim)))

    def noise(self, shape: Sequence[int], rate: float, stream: int) -> Array:
        if self.key is None:
            return self.full(tuple(shape), 1.0)
        kept = jax.random.bernoulli(jax.random.fold_in(self.key, stream), 1 - rate, shape)
        return kept.astype(self.dtype) / (1 - rate)


@dataclass(frozen=True)
class Form:
    """The network, as it is computed on one kind of device."""

    network: Callable[[Arrays, Run, Arrays], Arrays]
    constants: Mapping[str, np.ndarray]
    tiled: Sequence[tuple[str, str, str, bool]] = ()  # `tiles`'s arguments, for each set that lies in tiles

    def __call__(self, dtype: np.dtype, weights: Arrays, arrays: Arrays, rows: Arrays, key: Any) -> Arrays:
        """`rows` is for a model without sets. With them, the indices among the arrays give the sizes."""
        for names in self.tiled:
            arrays = {**arrays, **tiles(arrays, *names)}
        with jax.default_matmul_precision("highest"):  # a GPU's default would lose the symmetry's last digits
            return self.network(weights, self.run(dtype, arrays, rows, key), arrays)

    def run(self, dtype: np.dtype, arrays: Arrays, rows: Arrays, key: Any) -> Run:
        rows = rows or {symbol: x for name, x in arrays.items() if (symbol := _sized_by(*parsed(name)))}
        return Run(self.constants, dtype, rows, key)


def _sized_by(role: Role, owner: str) -> str | None:
    """Return the symbol whose size this argument's rows show, if it is one of those that are asked."""
    parts = {Role.MEMBERS: Part.TABLE, Role.SLOTS: Part.SLOT, Role.TILE_TARGET: Part.TILE}
    if role in parts:
        return parts[role].of(owner)
    return owner if role in (Role.REAL, Role.SAMPLE, Role.TARGET) else None


@dataclass
class Model:
    form: Form
    gpu_form: Callable[[], Form] | None  # it is called only if code is lowered for a GPU
    fused_form: (
        Callable[[], Any] | None
    )  # it gives a `FusedForm` or None, and is called only if that may serve
    interface: Interface
    weights: Mapping[str, Weight]
    needs_float64: str | None  # why float32 cannot apply the scalers, if it cannot
    forced: str | None = field(default_factory=forced_form)
    verdicts: dict[np.dtype, bool] = field(default_factory=dict)  # whether the fused form passed its check

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"verdicts": {}}  # another process may have another card

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Jit `apply`. That rounds float64 arguments, so points are first moved to their sample's origin."""
        jitted, (inputs, outputs, sets, *_) = jax.jit(function), self.interface
        origin = Origin(inputs, outputs)
        if sets or not origin.picks:  # with sets, `batch` has moved them
            return jitted

        @wraps(function)
        def apply(params: Arrays, x: Any, *, key: Array | None = None) -> Any:
            leaves = jax.tree.leaves(x)
            weights = [params[name] for name in self.weights if name in params]
            if not _are_rounded(leaves, weights):
                return jitted(params, x, key=key)
            xp = jnp if any(isinstance(leaf, Array) for leaf in leaves) else np
            given = _broadcast(self._given(x, xp), xp)
            place = origin.of(given, xp)
            moved = jitted(params, origin.moved(given, lambda _: -place), key=key)
            found = {
                name: y.astype(moved[name].dtype) for name, y in origin.moved(moved, lambda _: place).items()
            }
            return found if isinstance(x, Mapping) else jnp.concatenate([found[name] for name in outputs], -1)

        vars(apply).update(lower=jitted.lower, trace=jitted.trace, eval_shape=jitted.eval_shape)
        return apply

    def apply(self, params: Arrays, x: Any, key: Array | None) -> Any:
        for name, weight in self.weights.items():
            if name not in params or params[name].shape != weight.shape:
                found = params[name].shape if name in params else "none"
                raise ValueError(
                    f"the weight {name!r} must have the shape {weight.shape}; params has {found}"
                )
        with_sets = bool(self.interface.sets)
        if with_sets and not hasattr(x, "arrays"):
            raise ValueError("a model with sets takes a batch: write `apply(params, batch(samples))`")
        given = {name: jnp.asarray(y) for name, y in x.arrays.items()} if with_sets else self._given(x, jnp)
        dtype = jnp.result_type(float, *([params[name] for name in self.weights] or given.values()))
        working = working_dtype(dtype)
        if self.needs_float64 and working != jnp.float64:
            raise ValueError(
                f"{self.needs_float64}; use `emlpc.predict`, or float64 weights with `jax_enable_x64`"
            )
        weights = {name: params[name].astype(working) for name in self.weights}
        if with_sets:
            arrays = {name: x.astype(working) if x.dtype.kind == "f" else x for name, x in given.items()}
            keys = {name: Role.ORIGIN.of(name) for name in self.interface.outputs}
            origins = {name: arrays.pop(own) for name, own in keys.items() if own in arrays}
            outputs = self._network(working, weights, arrays, {}, key)
            outputs = {name: y + origins[name] if name in origins else y for name, y in outputs.items()}
        else:
            inputs = _broadcast({name: x.astype(working) for name, x in given.items()}, jnp)
            outputs = self._batched(weights, inputs, key)
        outputs = {name: y.astype(dtype) for name, y in outputs.items()}
        if with_sets or isinstance(x, Mapping):
            return outputs
        return jnp.concatenate([outputs[name] for name in self.interface.outputs], -1)

    def _given(self, x: Any, xp: Any) -> dict[str, Any]:
        """Return each input of a model without sets. With none, there is a nameless one of no columns."""
        ports = self.interface.inputs
        if isinstance(x, Mapping):
            return named_inputs(ports, x, xp.asarray, xp) or {"": xp.zeros(0)}
        x = xp.asarray(x)
        return dict(
            zip(ports or [""], xp.split(x, np.cumsum(flat_sizes(ports, x.shape))[:-1], -1), strict=True)
        )

    def _network(self, dtype: np.dtype, *args: Any) -> Arrays:
        """Run the network in the form that suits the device for which it is lowered."""
        if self.gpu_form is None or self.forced == "cpu":
            return self.form(dtype, *args)
        if self.forced:
            return self._on_gpu(dtype, *args)
        return by_platform(partial(self.form, dtype), partial(self._on_gpu, dtype), *args)

    def _on_gpu(self, dtype: np.dtype, *args: Any) -> Arrays:
        assert self.gpu_form
        wanted = self.forced == "fused" or (not self.forced and has_kernels())
        fused = self.fused_form() if wanted and self.fused_form else None
        return (fused if fused and fused.serves(self, dtype, *args) else self.gpu_form())(dtype, *args)

    def _rows(self, weights: Arrays, inputs: Arrays, key: Array | None) -> Arrays:
        """Run the network on (batch, size) arrays. A row whose label is not an index of one gives NaN."""
        sample = next(iter(inputs.values()))
        arguments, invalid = dict(inputs), []
        for name, port in self.interface.inputs.items():
            if port.labels:
                arguments[name] = jnp.clip(inputs[name], 0, len(port.labels) - 1).astype(np.int32)
                invalid.append((arguments[name] != inputs[name]).any(1, keepdims=True))
        outputs = self._network(sample.dtype, weights, arguments, {"batch": sample}, key)
        for wrong in invalid:
            outputs = {name: jnp.where(wrong, jnp.nan, y) for name, y in outputs.items()}
        return outputs

    def _batched(self, weights: Arrays, inputs: Arrays, key: Array | None) -> Arrays:
        """Run the network on any leading axes. They become one batch axis, unless a mesh shards them."""
        sample = next(iter(inputs.values()))
        leading = sample.shape[:-1]
        if len(leading) == 1:
            return self._rows(weights, inputs, key)
        if any(jax.typeof(sample).sharding.spec):
            keys = None if key is None else jax.random.split(key, leading[0])
            return jax.vmap(partial(self._batched, weights))(inputs, keys)
        merged = {name: x.reshape(prod(leading), x.shape[-1]) for name, x in inputs.items()}
        return {
            name: y.reshape(*leading, y.shape[1]) for name, y in self._batched(weights, merged, key).items()
        }


def _are_rounded(values: Sequence[Any], weights: Sequence[Any]) -> bool:
    """Whether some of these values are float64, and the model will compute in less."""
    if not any(isinstance(x, float) or getattr(x, "dtype", None) == np.float64 for x in values):
        return False
    return jnp.result_type(float, *weights) != np.float64


def _broadcast(inputs: Mapping[str, Any], xp: Any) -> dict[str, Any]:
    """Give all the inputs the same leading axes."""
    leading = jnp.broadcast_shapes(*(x.shape[:-1] for x in inputs.values()))
    return {name: xp.broadcast_to(x, (*leading, x.shape[-1])) for name, x in inputs.items()}


def broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast x to a shape, in which -1 keeps an axis as it is."""
    return jnp.broadcast_to(x, [x.shape[k] if size < 0 else size for k, size in enumerate(shape)])


def relu(x: Array) -> Array:
    """`jax.nn.relu` and `jax.nn.softplus` have custom derivatives, on which `jax.experimental.jet` fails."""
    return jnp.where(x <= 0, 0, x)


def softplus(x: Array) -> Array:
    """Return relu(x) + log(1 + exp(-|x|)). At 0 both terms take one branch, so derivatives are right."""
    return relu(x) + jnp.log1p(jnp.exp(jnp.where(x <= 0, x, -x)))


def power(x: Array, exponent: float) -> Array:
    """Take whole and half powers by products and a square root, which are many times faster."""
    if 2 * exponent not in range(-64, 65):
        return x**exponent
    return x ** int(exponent) if exponent == int(exponent) else jnp.sqrt(x) ** int(2 * exponent)


def length_scale(size: Array, plain: float, floor: float) -> Array:
    """Return a vector's divisor before squaring: 1, unless its size is further than `plain` from 1."""
    size = jax.lax.stop_gradient(size)
    return jnp.where(size <= floor, 1, jnp.minimum(size * plain, 1) * jnp.maximum(size / plain, 1))


def guarded_power(x: Array, exponent: float) -> Array:
    """The power and its derivatives are 0 from 0 down. The inner `where` keeps infinities out."""
    large = ~(x <= 0)
    return jnp.where(large, power(jnp.where(large, x, 1), exponent), 0)


def correlate(
    x: Array, kernel: Array, strides: Sequence[int], dilations: Sequence[int], margins: Sequence[int]
) -> Array:
    """Correlate x (..., *cells, in) with a kernel (*window, in, out). `margins` of zeros lie at both ends."""
    # XLA wants exactly one axis before the cells.
    if x.ndim > kernel.ndim:
        return jax.vmap(lambda row: correlate(row, kernel, strides, dilations, margins))(x)
    if x.ndim < kernel.ndim:
        return correlate(x[None], kernel, strides, dilations, margins)[0]
    cells = "abc"[: len(margins)]
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        window_strides=strides,
        padding=[(margin, margin) for margin in margins],
        rhs_dilation=dilations,
        dimension_numbers=(f"N{cells}C", f"{cells}IO", f"N{cells}C"),
    )


def convolve_spectral(x: Array, kernel: Array) -> Array:
    """Convolve by FFT, for a window that is the whole grid."""
    grid = kernel.shape[:-2]
    cells = range(-1 - len(grid), -1)
    kernel_cells = range(len(grid))
    spectrum = _fourier(jnp.fft.ifftshift(kernel, kernel_cells), kernel_cells)
    mixed = (_fourier(x, cells)[..., None, :] @ spectrum.conj())[..., 0, :]
    for axis in cells[:-_MOST_AXES]:
        mixed = jnp.fft.ifft(mixed, axis=axis)
    return jnp.fft.irfftn(mixed, grid[-_MOST_AXES:], axes=cells[-_MOST_AXES:])


def _fourier(x: Array, axes: range) -> Array:
    """Take `rfftn` along any number of axes."""
    spectrum = jnp.fft.rfftn(x, axes=axes[-_MOST_AXES:])
    for axis in axes[:-_MOST_AXES]:
        spectrum = jnp.fft.fft(spectrum, axis=axis)
    return spectrum
