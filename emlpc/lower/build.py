"""Making tensors. Each function finds the shape, and skips or folds what needs no work at run time."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from emlpc.algebra.matrices import Array
from emlpc.ir import tensors as t
from emlpc.ir.tensors import BATCH, Data, Tensor


def constant(value: ArrayLike) -> Tensor:
    array = np.array(value, dtype=float, order="C") + 0.0
    return Tensor(t.Constant(Data(array)), (), array.shape)


def is_number(x: Tensor, number: float) -> bool:
    return x.value is not None and x.value.size == 1 and x.value.item() == number


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    assert prod(shape) == prod(x.shape)
    if isinstance(x.op, t.Reshape):
        x = x.inputs[0]
    if tuple(shape) == x.shape:
        return x
    return Tensor(t.Reshape(), (x,), tuple(shape)) if x.value is None else constant(x.value.reshape(shape))


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    if isinstance(x.op, t.Transpose):
        axes, x = [x.op.axes[k] for k in axes], x.inputs[0]
    shape, moved = tuple(x.shape[k] for k in axes), [k for k in axes if x.shape[k] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    return (
        Tensor(t.Transpose(tuple(axes)), (x,), shape)
        if x.value is None
        else constant(x.value.transpose(axes))
    )


def broadcast(x: Tensor, shape: Sequence[int]) -> Tensor:
    """`x` has the rank of `shape`."""
    if BATCH in shape and BATCH not in x.shape:
        blank = reshape(Tensor(t.Blank(), (), (BATCH,)), [BATCH if n == BATCH else 1 for n in shape])
        x = blank if is_number(x, 0) else Tensor(t.Add(), (x, blank), _common(x, blank))
    return x if x.shape == tuple(shape) else Tensor(t.Broadcast(), (x,), tuple(shape))


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    shape = tuple(n for k, n in enumerate(x.shape) if k not in axes)
    return Tensor(t.Sum(tuple(sorted(axes))), (x,), shape) if axes else x


def _resized(x: Tensor, axis: int, size: int) -> tuple[int, ...]:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    if stop - start == x.shape[axis]:
        return x
    if x.value is not None:
        return constant(x.value.take(range(start, stop), axis))
    if isinstance(x.op, t.Slice) and x.op.axis == axis:
        return part(x.inputs[0], axis, x.op.start + start, x.op.start + stop)
    if x.op == t.Concat(axis):
        offset = 0
        for source in x.inputs:
            if offset <= start and stop <= offset + source.shape[axis]:
                return part(source, axis, start - offset, stop - offset)
            offset += source.shape[axis]
    return Tensor(t.Slice(axis, start, stop), (x,), _resized(x, axis, stop - start))


def pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    shape = _resized(x, axis, before + x.shape[axis] + after)
    return Tensor(t.Pad(axis, before, after), (x,), shape) if before or after else x


def concat(xs: Sequence[Tensor], axis: int) -> Tensor:
    if len(xs) == 1:
        return xs[0]
    if all(x.value is not None for x in xs):
        return constant(np.concatenate([x.value for x in xs if x.value is not None], axis))
    cuts = [x.op for x in xs if isinstance(x.op, t.Slice) and x.op.axis == axis and x.inputs == xs[0].inputs]
    if len(cuts) == len(xs) and all(a.stop == b.start for a, b in pairwise(cuts)):
        return part(xs[0].inputs[0], axis, cuts[0].start, cuts[-1].stop)
    flat = [piece for x in xs for piece in (x.inputs if x.op == t.Concat(axis) else [x])]
    return Tensor(t.Concat(axis), tuple(flat), _resized(xs[0], axis, sum(x.shape[axis] for x in xs)))


def gather(x: Tensor, axis: int, indices: Array) -> Tensor:
    if (np.diff(indices) == 1).all():
        return part(x, axis, int(indices[0]), int(indices[-1]) + 1)
    return Tensor(t.Gather(axis, Data(indices.astype(np.int64))), (x,), _resized(x, axis, len(indices)))


def scatter(x: Tensor, axis: int, indices: Array, size: int) -> Tensor:
    if len(indices) == size == len(np.unique(indices)):
        return gather(x, axis, np.argsort(indices))
    return Tensor(t.Scatter(axis, Data(indices)), (x,), _resized(x, axis, size))


def _common(a: Tensor, b: Tensor) -> tuple[int, ...]:
    if not (a.shape and b.shape):
        return a.shape or b.shape
    return tuple(n if m == 1 else m for m, n in zip(a.shape, b.shape, strict=True))


def add(a: Tensor, b: Tensor) -> Tensor:
    for x, other in (a, b), (b, a):
        if is_number(other, 0) and x.shape == _common(a, b):
            return x
    return Tensor(t.Add(), (a, b), _common(a, b))


def multiply(a: Tensor, b: Tensor) -> Tensor:
    for x, other in (a, b), (b, a):
        if other.value is not None and x.shape == _common(a, b) and np.ptp(other.value) == 0:
            return scale(x, float(other.value.flat[0]))
    return Tensor(t.Multiply(), (a, b), _common(a, b))


def scale(x: Tensor, factor: float) -> Tensor:
    if isinstance(x.op, t.Scale) and 1e-30 < abs(factor * x.op.factor) < 1e30:
        factor, x = factor * x.op.factor, x.inputs[0]
    if abs(factor - 1) < 1e-15:
        return x
    if x.value is not None and abs(factor) * float(np.abs(x.value).max()) < 1e300:
        return constant(factor * x.value)
    return Tensor(t.Scale(float(factor)), (x,), x.shape)


def apply(function: str, x: Tensor, exponent: float = 0.0) -> Tensor:
    return x if (function, exponent) == ("power", 1) else Tensor(t.Map(function, exponent), (x,), x.shape)


def einsum(spec: str, a: Tensor, b: Tensor, per_sample: bool = False) -> Tensor:
    left, right, result = letters(spec)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    return Tensor(t.Einsum(spec, per_sample), (a, b), tuple(sizes[letter] for letter in result))


def letters(spec: str) -> list[str]:
    return spec.replace("->", ",").split(",")


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    window = kernel.shape[:-2]
    spectral = window == x.shape[-1 - len(window) : -1]
    return Tensor(t.Convolve(spectral), (x, kernel), (*x.shape[:-1], kernel.shape[-1]))
