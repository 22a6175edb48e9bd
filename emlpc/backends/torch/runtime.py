"""What a model built by emlpc needs beside its layers. It is the same in every package."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import cudnn

from emlpc.backends.calling import Origin, Weight, flat_sizes, named_inputs
from emlpc.samples.interface import Interface

Tensors = Mapping[str, Tensor]


_LONGEST_PLAIN_SUM = 64  # terms that may be added in float32, for a relative error of 1e-6


class Tables(NamedTuple):
    interface: Interface
    origin: Origin
    weights: Mapping[str, Weight]
    relaxed: Sequence[str]
    unread: Sequence[str]  # weights that no output reads: an energy's last bias, if only forces come out
    partly_read: Sequence[str]  # those that some output does not read: the same bias, if both come out
    constants: Tensors  # as they were solved: float64, or indices
    trained: Tensors | None  # a checkpoint's weights, by their place in `weights`
    needs_float64: str | None  # why float32 cannot apply the scalers, if it cannot


def tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


class Run(NamedTuple):
    """One call's constants and random numbers, in the working dtype and on the weights' device."""

    constants: Tensors
    sample: Tensor  # any tensor of that dtype and device
    sizes: Mapping[str, int]  # of each symbol
    training: bool

    def constant(self, name: str) -> Tensor:
        return self.constants[name]

    def full(self, shape: Sequence[int], value: float) -> Tensor:
        return self.sample.new_full(shape, value)

    def eye(self, size: int) -> Tensor:
        return torch.eye(size, dtype=self.sample.dtype, device=self.sample.device)

    def size(self, symbol: str) -> int:
        return self.sizes[symbol]

    def blank(self, symbol: str = "batch") -> Tensor:
        """Return a zero for each row."""
        return self.sample.new_zeros(self.sizes[symbol])

    def noise(self, shape: Sequence[int], rate: float, stream: int) -> Tensor:
        return F.dropout(self.full(shape, 1.0), rate, self.training)


class Module(torch.nn.Module):
    """A module whose parameters are the model's weights, under their own names. It has no other state."""

    _tables: Tables

    def __init__(self, *, device: Any = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        if dtype is not None and not dtype.is_floating_point:
            raise ValueError(f"weights are real floating-point numbers, not {dtype}")
        for name, weight in self._tables.weights.items():
            empty = torch.empty(weight.shape, device=device, dtype=dtype)
            self.register_parameter(name, torch.nn.Parameter(empty))
        self._anchor = torch.empty(0, device=device, dtype=dtype)  # stands in for weights, if there are none
        if self._tables.trained is None:
            self.reset_parameters()
        else:
            with torch.no_grad():
                for k, parameter in enumerate(self.parameters()):
                    parameter.copy_(self._tables.trained[str(k)])
        self._follow_weights()

    def reset_parameters(self) -> None:
        """Draw random weights, from PyTorch's own generator."""
        for name, weight in self._tables.weights.items():
            torch.nn.init.normal_(getattr(self, name), weight.mean, weight.scale)

    def penalty(self) -> Tensor:
        """Return the squared norm of the weights that `relax` adds."""
        relaxed = [getattr(self, name) for name in self._tables.relaxed]
        squares = [weight.to(working_dtype(weight.dtype)).square().sum() for weight in relaxed]
        return (
            torch.stack(squares).sum() if squares else next(self.parameters(), torch.empty(0)).new_zeros(())
        )

    def numpy_weights(self) -> dict[str, np.ndarray]:
        """Return a copy of the weights, as emlpc's `model.save` and the JAX package's `apply` take them."""
        return {
            name: weight.detach().to("cpu", working_dtype(weight.dtype)).numpy().copy()
            for name, weight in self._weights().items()
        }

    def extra_repr(self) -> str:
        sides = self._tables.interface.inputs, self._tables.interface.outputs
        return " -> ".join(", ".join(f"{name}: {port.rep}" for name, port in side.items()) for side in sides)

    def __prepare_scriptable__(self) -> NoReturn:
        """`torch.jit.script` calls this first, on a module and on each of its parts."""
        raise NotImplementedError(
            "`torch.jit.script` cannot read a model built by emlpc. "
            "Use `torch.export.export(net, (x,))`, or `torch.jit.trace(net, x)` for a TorchScript file."
        )

    def _weights(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self._tables.weights}

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "Module":
        """PyTorch calls this for `.to()` and its kin."""
        super()._apply(fn, *args, **kwargs)
        self._anchor = fn(self._anchor)
        self._follow_weights()
        return self

    def _follow_weights(self) -> None:
        """Constants are no buffers: `.double()` would widen their float32 values, and lose the symmetry."""
        like = next(self.parameters(), torch.empty(0))
        working = working_dtype(like.dtype)
        self._cast = working, like.device, self._constants(working, like.device)

    def _constants(self, dtype: torch.dtype, device: torch.device) -> Tensors:
        return {
            name: exact.to(device, dtype if exact.is_floating_point() else exact.dtype, copy=True)
            for name, exact in self._tables.constants.items()
        }

    def _run(self, network: Callable[[Tensors, Run, Tensors], Tensors], x: Any, reader: Any = None) -> Any:
        """Run the network on what the `reader` makes of x. Without sets, that is `FlatCall`."""
        tables, weights = self._tables, self._weights()
        batch = (reader or FlatCall)(tables.interface, x)
        like = [*(weights or ({} if reader else batch.arguments)).values(), self._anchor][0]
        dtype = like.dtype if like.is_floating_point() else torch.get_default_dtype()
        working = working_dtype(dtype)
        if tables.needs_float64 and working != torch.float64:
            raise ValueError(f"{tables.needs_float64}; use `Model(dtype=torch.float64)`")
        if working != dtype:
            weights = {name: weight.to(working) for name, weight in weights.items()}
        # `functional_call` and `load_state_dict(assign=True)` change the weights without `_apply`.
        current = self._cast[0] == working and self._cast[1] == like.device
        constants = self._cast[2] if current else self._constants(working, like.device)

        inputs, origins = dict(batch.arguments), None
        # A trace may later be given float64, whatever its example has.
        are_wide = (
            inputs[k].dtype == torch.float64 or torch.jit.is_tracing() for k, _ in tables.origin.picks
        )
        if working != torch.float64 and any(are_wide):
            place = "cpu" if like.device.type == "mps" else like.device  # which has no float64
            inputs = {name: value.to(place) for name, value in inputs.items()}
            origins = batch.origins(tables.origin, inputs)
            inputs = tables.origin.moved(inputs, lambda name: -origins(name))
        inputs = {k: x.to(like.device, x.dtype if k in batch.indices else working) for k, x in inputs.items()}
        run = Run(constants, like.new_empty(0, dtype=working), batch.sizes, self.training)
        with _without_autocast(like.device):
            results = network(weights, run, inputs)
        if origins:
            results = tables.origin.moved(results, lambda name: origins(name).to(like.device, working))

        # As in JAX, a weight that the loss does not depend on gets a gradient of zeros: `None` would stop
        # DistributedDataParallel. A loss may use any one entry of a dict, so each is tied to all weights.
        if loose := tables.partly_read if batch.by_name else tables.unread:
            nothing = sum(weights[name][:0].sum() for name in loose)
            results = {name: y + nothing for name, y in results.items()}
        return batch.returned({name: y.to(dtype) for name, y in results.items()})


class FlatCall:
    """A call of a model without sets. Its inputs have any leading axes, which become one batch axis."""

    def __init__(self, interface: Interface, x: Any) -> None:
        ports, self.by_name = interface.inputs, isinstance(x, Mapping)
        if self.by_name:
            given = named_inputs(ports, x, as_tensor, torch)
        else:
            x = as_tensor(x)
            given = dict(zip(ports, x.split(flat_sizes(ports, x.shape), -1), strict=True))
        self._leading = torch.broadcast_shapes(*(value.shape[:-1] for value in given.values()))
        self.sizes = {"batch": prod(self._leading)}
        self.indices = [name for name, port in ports.items() if port.labels]
        self.arguments = {}
        for name, value in given.items():
            value = value.expand(*self._leading, -1).reshape(self.sizes["batch"], value.shape[-1])
            self.arguments[name] = as_index(value) if name in self.indices else value

    def origins(self, origin: Origin, inputs: Tensors) -> Callable[[str], Tensor]:
        place = origin.of(inputs, torch).detach()
        return lambda _: place

    def returned(self, results: Tensors) -> Any:
        outputs = {name: y.reshape(*self._leading, y.shape[1]) for name, y in results.items()}
        if self.by_name:
            return {name: y.contiguous() for name, y in outputs.items()}
        return torch.cat(list(outputs.values()), -1).contiguous()


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype to compute in: never less than float32.

    In float16 the square of a length of 256 overflows, and in bfloat16 a sum of ones stops growing at 256.
    Rounded bases would also break the symmetry. So half precision only holds the weights and the results.
    """
    return torch.float64 if dtype == torch.float64 else torch.float32


def _without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Autocast would take every product down to half precision; see `working_dtype`."""
    has_autocast = device.type in ("cpu", "cuda") or torch.amp.is_autocast_available(device.type)
    if has_autocast and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def as_tensor(x: Any) -> Tensor:
    """Convert through NumPy, which does not round Python's floats to float32."""
    return x if isinstance(x, Tensor) else torch.from_numpy(np.array(x))


def as_index(x: Tensor, valid: Tensor | None = None) -> Tensor:
    """Send what is no index, or not `valid`, out of range. There PyTorch refuses it, in a graph too."""
    whole = x.long()
    is_index = (whole >= 0) & (whole == x)
    return torch.where(is_index if valid is None else is_index & valid, whole, 2**31 - 1)


def is_recording() -> bool:
    """Whether a trace, an export or a compiler is making a graph, which cannot branch on a value."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def transposed(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Transpose x in memory, and its gradient too. After a mere view, loops would keep to the old order."""
    return x.flatten().view(x.shape).permute(*axes).contiguous()


def pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return F.pad(x, (0, 0) * (x.ndim - 1 - axis) + (before, after))


def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """Gather along a set's elements. The derivative of that is a `segment_sum`, and is as wide."""
    wide = _widened(x, index) if x.requires_grad or torch.jit.is_tracing() else x
    return wide.index_select(axis, index).to(x.dtype)


def segment_sum(x: Tensor, index: Tensor, axis: int, size: int) -> Tensor:
    """Compute `y[index[j]] += x[j]`, from zeros."""
    terms = _widened(x.flatten(axis, axis + index.ndim - 1), index)
    zeros = terms.new_zeros((*terms.shape[:axis], size, *terms.shape[axis + 1 :]))
    return zeros.index_add(axis, index.flatten(), terms).to(x.dtype)


def _widened(x: Tensor, index: Tensor) -> Tensor:
    """Return x in float64 if the index may repeat often, since `index_add` adds one term after another."""
    if x.dtype == torch.float64 or x.device.type == "mps":  # which has no float64
        return x
    if x.device.type != "cpu" or is_recording():
        return x.double()
    rows = index.numel()
    is_short = (
        rows <= _LONGEST_PLAIN_SUM or index.flatten().clamp(max=rows).bincount().max() <= _LONGEST_PLAIN_SUM
    )
    return x if is_short else x.double()


def segment_max(x: Tensor, index: Tensor, axis: int, size: int) -> Tensor:
    """Take the maximum of each segment, and 0 of an empty one."""
    x = x.flatten(axis, axis + index.ndim - 1)
    places = index.reshape([-1 if k == axis else 1 for k in range(x.ndim)]).expand_as(x)
    # From -inf, not 0: PyTorch would give the start a part of the derivative if it tied for the maximum.
    lowest = x.new_full((*x.shape[:axis], size, *x.shape[axis + 1 :]), -torch.inf)
    largest = lowest.scatter_reduce(axis, places, x, "amax")
    return torch.where(largest == -torch.inf, 0, largest)


def stored(x: Tensor) -> Tensor:
    """Return x, written to memory once, so that all who read it see the same last digits.

    A compiler may compute a value again for each reader, with other rounding. It never repeats a scatter.
    """
    if not torch.compiler.is_compiling():
        return x
    return torch.zeros_like(x[None]).index_copy(0, x.new_zeros(1, dtype=torch.long), x[None])[0]


def length_scale(size: Tensor, plain: float, floor: float) -> Tensor:
    """Return a vector's divisor before squaring: 1, unless its size is further than `plain` from 1."""
    size = size.detach()
    return torch.where(size <= floor, 1, (size * plain).clamp(max=1) * (size / plain).clamp(min=1))


def guarded_power(x: Tensor, exponent: float) -> Tensor:
    """The power and its derivatives are 0 from 0 down. The inner `where` keeps infinities out."""
    small = x <= 0
    return torch.where(small, 0, torch.where(small, 1, x) ** exponent)


def correlate(
    x: Tensor, kernel: Tensor, strides: tuple[int, ...], dilations: tuple[int, ...], margins: tuple[int, ...]
) -> Tensor:
    """Correlate x (..., *cells, in) with a kernel (*window, in, out). `margins` of zeros lie at both ends.

    Moving the channels is a view, in PyTorch's channels-last format, which its convolutions keep.
    """
    rank = len(margins)
    images = x.reshape(-1, *x.shape[-1 - rank :]).movedim(-1, 1)
    # With one channel out, a permuted kernel passes for channels-last, and its gradient fails in float64.
    filters = kernel.permute(rank + 1, rank, *range(rank)).clone(memory_format=torch.contiguous_format)
    given = images, filters, None, strides, margins, dilations, False, [0] * rank, 1
    if is_recording():
        y = torch.convolution(*given)
    else:  # the last flag forbids TF32, which cuDNN uses by default, and which would round the bases
        y = torch._convolution(*given, cudnn.benchmark, cudnn.deterministic, cudnn.enabled, False)
    return y.movedim(1, -1).reshape(*x.shape[: -1 - rank], *y.shape[2:], y.shape[1])


def convolve_spectral(x: Tensor, kernel: Tensor) -> Tensor:
    """Convolve by FFT, for a window that is the whole grid."""
    grid, channels = kernel.shape[:-2], kernel.shape[-1]
    if x.numel() == 0:  # the FFT refuses an empty batch
        return x @ kernel.flatten(0, -3)[0]
    axes = tuple(range(len(grid)))
    spectrum = torch.fft.rfftn(torch.fft.ifftshift(kernel, axes), dim=axes)
    # With the samples as the rows of each frequency's product, the kernel is not copied for each.
    rows = x.reshape(-1, *grid, x.shape[-1]).movedim(0, -2)
    y = torch.fft.irfftn(torch.fft.rfftn(rows, dim=axes) @ spectrum.conj(), grid, axes)
    return y.movedim(-2, 0).reshape(*x.shape[:-1], channels)
