"""What a model built by emlpc needs beside its layers. It is the same in every package."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from emlpc.samples.ports import Port

Tensors = Mapping[str, Tensor]


class Weight(NamedTuple):
    """Of shape (copies in, basis elements, copies out), drawn from N(mean, scale²)."""

    shape: tuple[int, ...]
    scale: float
    mean: float = 0.0


class Tables(NamedTuple):
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    weights: Mapping[str, Weight]
    relaxed: Sequence[str]
    unread: Sequence[str]  # weights that no output reads: an energy's last bias, if only forces come out
    partly_read: Sequence[str]  # those that some output does not read: the same bias, if both come out
    constants: Tensors  # as they were solved: float64, or indices
    trained: Tensors | None  # a checkpoint's weights, by their place in `weights`


def load(name: str) -> dict[str, Tensor]:
    with np.load(Path(__file__).with_name(name)) as arrays:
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
        """A zero for each row."""
        return self.sample.new_zeros(self.sizes[symbol])

    def noise(self, shape: Sequence[int], rate: float, stream: int) -> Tensor:
        return F.dropout(self.full(shape, 1.0), rate, self.training)


class Module(torch.nn.Module):
    """Its parameters are the model's weights, under their own names, and its state holds nothing else."""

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
        """The squared norm of the weights that `relax` adds."""
        relaxed = [getattr(self, name) for name in self._tables.relaxed]
        squares = [weight.to(working_dtype(weight.dtype)).square().sum() for weight in relaxed]
        return (
            torch.stack(squares).sum() if squares else next(self.parameters(), torch.empty(0)).new_zeros(())
        )

    def numpy_weights(self) -> dict[str, np.ndarray]:
        """A copy of the weights, as emlpc's `model.save` and the JAX package's `apply` take them."""
        return {
            name: weight.detach().to("cpu", working_dtype(weight.dtype)).numpy().copy()
            for name, weight in self._weights().items()
        }

    def extra_repr(self) -> str:
        sides = self._tables.inputs, self._tables.outputs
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
        """Behind `.to()` and its kin."""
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

    def _run(self, network: Callable[[Tensors, Run, Tensors], Tensors], x: Any, joined: Any = None) -> Any:
        """The network on any leading axes, which become one batch axis.

        For a model with sets, `joined(x, dtype, device)` reads the batch instead.
        """
        weights = self._weights()
        by_name = joined or isinstance(x, Mapping)
        given = {} if joined else self._named(x) if by_name else self._flat(_tensor(x))
        like = next(iter((weights or given).values()), self._anchor)
        dtype = like.dtype if like.is_floating_point() else torch.get_default_dtype()
        working = working_dtype(dtype)
        if working != dtype:
            weights = {name: weight.to(working) for name, weight in weights.items()}
        # `functional_call` and `load_state_dict(assign=True)` change the weights without `_apply`.
        current = self._cast[0] == working and self._cast[1] == like.device
        constants = self._cast[2] if current else self._constants(working, like.device)

        if joined:
            batch = joined(x, working, like.device)
            inputs, sizes = batch.arguments, batch.sizes
        else:
            leading = torch.broadcast_shapes(*(value.shape[:-1] for value in given.values()))
            inputs = {
                name: self._rows(name, value.to(like.device, working), leading)
                for name, value in given.items()
            }
            sizes = {"batch": prod(leading)}
        run = Run(constants, like.new_empty(0, dtype=working), sizes, self.training)
        with _without_autocast(like.device):
            results = network(weights, run, inputs)

        # As in JAX, a weight that the loss does not depend on gets a gradient of zeros: `None` would stop
        # DistributedDataParallel. A loss may use any one entry of a dict, so each is tied to all weights.
        loose = self._tables.partly_read if by_name else self._tables.unread
        if loose:
            nothing = sum(weights[name][:0].sum() for name in loose)
            results = {name: y + nothing for name, y in results.items()}
        if joined:
            return {name: y.to(dtype).contiguous() for name, y in results.items()} | batch.found
        outputs = {name: y.to(dtype).reshape(*leading, y.shape[1]) for name, y in results.items()}
        if by_name:
            return {name: y.contiguous() for name, y in outputs.items()}
        return torch.cat(list(outputs.values()), -1).contiguous()

    def _rows(self, name: str, x: Tensor, leading: Sequence[int]) -> Tensor:
        """(batch, size). A label that is no index goes out of range, where PyTorch refuses it."""
        x = x.expand(*leading, -1).reshape(prod(leading), x.shape[-1])
        labels = self._tables.inputs[name].labels
        return torch.where(x == x.round().abs(), x, len(labels)).long() if labels else x

    def _flat(self, x: Tensor) -> dict[str, Tensor]:
        ports = self._tables.inputs
        sizes = [port.size for port in ports.values()]
        if x.ndim == 0 or x.shape[-1] != sum(sizes):
            reps, shape = " + ".join(port.rep for port in ports.values()), tuple(x.shape)
            raise ValueError(f"the input is `{reps}`, of size {sum(sizes)}, but x has the shape {shape}")
        return dict(zip(ports, x.split(sizes, -1), strict=True))

    def _named(self, x: Mapping[str, Any]) -> dict[str, Tensor]:
        ports = self._tables.inputs
        defaults = {name: port.default for name, port in ports.items() if port.default}
        if {*x, *defaults} != set(ports):
            raise ValueError(f"the inputs are {list(ports)}, but x has {list(x)}")
        given = {name: _tensor(x[name] if name in x else defaults[name]) for name in ports}
        for name, (rep, size, *_) in ports.items():
            if given[name].ndim == 0 or given[name].shape[-1] != size:
                shape = tuple(given[name].shape)
                raise ValueError(f"the input {name!r} is `{rep}`, of size {size}, but has the shape {shape}")
        return given


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype to compute in: never less than float32.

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


def _tensor(x: Any) -> Tensor:
    """Through NumPy, which does not round Python's floats to float32."""
    return x if isinstance(x, Tensor) else torch.from_numpy(np.array(x))


def pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return F.pad(x, (0, 0) * (x.ndim - 1 - axis) + (before, after))


def segment_sum(x: Tensor, index: Tensor, axis: int, size: int) -> Tensor:
    """`y[index[j]] += x[j]`, from zeros."""
    x = x.flatten(axis, axis + index.ndim - 1)
    return x.new_zeros(*x.shape[:axis], size, *x.shape[axis + 1 :]).index_add(axis, index.flatten(), x)


def segment_max(x: Tensor, index: Tensor, axis: int, size: int) -> Tensor:
    """The same with maxima, and 0 for an empty segment."""
    x = x.flatten(axis, axis + index.ndim - 1)
    places = index.reshape([-1 if k == axis else 1 for k in range(x.ndim)]).expand_as(x)
    # From -inf, not 0: PyTorch would give the start a share of the derivative if it tied for the maximum.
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


def guarded_power(x: Tensor, exponent: float, floor: float) -> Tensor:
    """0 up to `floor`, and so are its derivatives. The inner `where` keeps infinities out of them."""
    small = x <= floor
    return torch.where(small, 0, torch.where(small, 1, x) ** exponent)


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """Periodic, of x (..., *grid, in) with a centred kernel (*window, in, out)."""
    rank = kernel.ndim - 2
    if rank > 3:  # PyTorch stops at three axes: the others are taken an offset at a time
        offsets = range(-(len(kernel) // 2), len(kernel) // 2 + 1)
        parts = [convolve(x.roll(-k, -1 - rank), part) for k, part in zip(offsets, kernel, strict=True)]
        return sum(parts[1:], parts[0])
    for axis, window in enumerate(kernel.shape[:rank], -1 - rank):
        size, reach = x.shape[axis], window // 2
        x = torch.cat([x.narrow(axis, size - reach, reach), x, x.narrow(axis, 0, reach)], axis)
    return correlate(x, kernel, 1, 1, (0,) * rank)


def correlate(x: Tensor, kernel: Tensor, stride: int, dilation: int, margins: tuple[int, ...]) -> Tensor:
    """Of x (..., *cells, in) with a kernel (*window, in, out). `margins` of zeros lie at both ends.

    Moving the channels is a view, in PyTorch's channels-last format, which its convolutions keep.
    """
    rank = len(margins)
    images = x.reshape(-1, *x.shape[-1 - rank :]).movedim(-1, 1)
    filters = kernel.permute(rank + 1, rank, *range(rank))
    convolution = (F.conv1d, F.conv2d, F.conv3d)[rank - 1]
    y = convolution(images, filters, None, stride, margins, dilation).movedim(1, -1)
    return y.reshape(*x.shape[: -1 - rank], *y.shape[1:])


def convolve_spectral(x: Tensor, kernel: Tensor) -> Tensor:
    """The same, by FFT, for a window that is the whole grid."""
    grid, channels = kernel.shape[:-2], kernel.shape[-1]
    if x.numel() == 0:  # the FFT refuses an empty batch
        return x @ kernel.flatten(0, -3)[0]
    axes = tuple(range(len(grid)))
    spectrum = torch.fft.rfftn(torch.fft.ifftshift(kernel, axes), dim=axes)
    # With the samples as the rows of each frequency's product, the kernel is not copied for each.
    rows = x.reshape(-1, *grid, x.shape[-1]).movedim(0, -2)
    y = torch.fft.irfftn(torch.fft.rfftn(rows, dim=axes) @ spectrum.conj(), grid, axes)
    return y.movedim(-2, 0).reshape(*x.shape[:-1], channels)
