"""Making tensors. Each function finds the shape, and skips or folds what needs no work at run time."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from emlpc.algebra.matrices import Array
from emlpc.ir import tensors as t
from emlpc.ir.signature import Argument
from emlpc.ir.sizes import Size, Symbol, known, per_row, symbols
from emlpc.ir.tensors import Data, DType, Tensor


def constant(value: ArrayLike) -> Tensor:
    array = np.array(value, dtype=float, order="C") + 0.0  # so that -0.0 and 0.0 are one constant
    return Tensor(t.Constant(Data(array)), (), array.shape)


def indices(value: ArrayLike) -> Tensor:
    array = np.array(value, dtype=np.int64, order="C")
    return Tensor(t.Constant(Data(array)), (), array.shape, DType.INDEX)


def argument(x: Argument) -> Tensor:
    return Tensor(t.Argument(x.key), (), x.shape, DType.REAL if x.into is None else DType.INDEX)


def _like(x: Tensor, value: Array) -> Tensor:
    return constant(value) if x.dtype is DType.REAL else indices(value)


def filled(value: float, shape: Sequence[Size]) -> Tensor:
    return broadcast(constant(np.full([1] * len(shape), value)), shape)


def is_number(x: Tensor, number: float) -> bool:
    return x.value is not None and x.value.size == 1 and x.value.item() == number


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    if isinstance(x.op, t.Reshape):
        x = x.inputs[0]
    if tuple(shape) == x.shape:
        return x
    assert (per_row(shape), symbols(shape)) == (per_row(x.shape), symbols(x.shape)), (x.shape, shape)
    if x.value is not None:
        return _like(x, x.value.reshape([known(size) for size in shape]))
    return Tensor(t.Reshape(), (x,), tuple(shape), x.dtype)


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    if isinstance(x.op, t.Transpose):
        axes, x = [x.op.axes[k] for k in axes], x.inputs[0]
    shape = tuple(x.shape[k] for k in axes)
    moved = [k for k in axes if x.shape[k] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    if x.value is not None:
        return _like(x, x.value.transpose(axes))
    return Tensor(t.Transpose(tuple(axes)), (x,), shape, x.dtype)


def broadcast(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x` has the rank of `shape`."""
    for axis, size in enumerate(shape):
        if isinstance(size, Symbol) and x.shape[axis] != size:
            blank = Tensor(t.Blank(), (), (size,))
            blank = reshape(blank, [size if k == axis else 1 for k in range(len(shape))])
            x = blank if is_number(x, 0) else Tensor(t.Add(), (x, blank), common_shape(x, blank))
    return x if x.shape == tuple(shape) else Tensor(t.Broadcast(), (x,), tuple(shape))


def reduce(x: Tensor, axes: Sequence[int], how: t.Reduction = "sum") -> Tensor:
    """A sum of sums, or a mean of means, is taken in one pass."""
    if axes and isinstance(x.op, t.Reduce) and x.op.how == how != "max":
        [whole] = x.inputs
        kept = [k for k in range(len(whole.shape)) if k not in x.op.axes]
        return reduce(whole, [*x.op.axes, *(kept[k] for k in axes)], how)
    shape = tuple(size for k, size in enumerate(x.shape) if k not in axes)
    return Tensor(t.Reduce(how, tuple(sorted(axes))), (_reduced(x, how),), shape) if axes else x


def _reduced(x: Tensor, how: t.Reduction) -> Tensor:
    """The derivative of a maximum looks for the entries that equal it, so these are computed only once."""
    return stored(x) if how == "max" and x.op != t.Map("stop_gradient") else x


def _resized(x: Tensor, axis: int, *sizes: Size) -> tuple[Size, ...]:
    return (*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def part(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """`x[start:stop]` along an axis. It reaches through slices, and into one piece of a concatenation."""
    if stop - start == x.shape[axis]:
        return x
    if x.value is not None:
        return _like(x, x.value.take(range(start, stop), axis))
    if isinstance(x.op, t.Slice) and x.op.axis == axis:
        return part(x.inputs[0], axis, x.op.start + start, x.op.start + stop)
    if x.op == t.Concat(axis):
        offset = 0
        for source in x.inputs:
            end = offset + known(source.shape[axis])
            if offset <= start and stop <= end:
                return part(source, axis, start - offset, stop - offset)
            offset = end
    return Tensor(t.Slice(axis, start, stop), (x,), _resized(x, axis, stop - start), x.dtype)


def pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    shape = _resized(x, axis, before + known(x.shape[axis]) + after)
    return Tensor(t.Pad(axis, before, after), (x,), shape) if before or after else x


def concat(xs: Sequence[Tensor], axis: int) -> Tensor:
    """Neighbouring slices of one tensor join into one slice."""
    if len(xs) == 1:
        return xs[0]
    if all(x.value is not None for x in xs):
        return constant(np.concatenate([x.value for x in xs if x.value is not None], axis))
    cuts = [x.op for x in xs if isinstance(x.op, t.Slice) and x.op.axis == axis and x.inputs == xs[0].inputs]
    if len(cuts) == len(xs) and all(a.stop == b.start for a, b in pairwise(cuts)):
        return part(xs[0].inputs[0], axis, cuts[0].start, cuts[-1].stop)
    flat = [piece for x in xs for piece in (x.inputs if x.op == t.Concat(axis) else [x])]
    size = sum(known(x.shape[axis]) for x in xs)
    return Tensor(t.Concat(axis), tuple(flat), _resized(xs[0], axis, size))


def gather(x: Tensor, axis: int, index: Tensor | Array) -> Tensor:
    """Constant indices that count upwards become a slice."""
    index = index if isinstance(index, Tensor) else indices(index)
    fixed = index.value
    if fixed is not None and fixed.ndim == 1 and fixed.size and (np.diff(fixed) == 1).all():
        return part(x, axis, int(fixed[0]), int(fixed[-1]) + 1)
    return Tensor(t.Gather(axis), (x, index), _resized(x, axis, *index.shape), x.dtype)


def segment(x: Tensor, axis: int, index: Tensor, size: Size, how: Literal["sum", "max"] = "sum") -> Tensor:
    """Constant indices that are a permutation become a gather."""
    fixed = index.value
    if fixed is not None and fixed.shape == (size,) and len(np.unique(fixed)) == size:
        return gather(x, axis, np.argsort(fixed))
    shape = (*x.shape[:axis], size, *x.shape[axis + len(index.shape) :])
    return Tensor(t.Segment(how, axis), (_reduced(x, how), index), shape)


def common_shape(*xs: Tensor) -> tuple[Size, ...]:
    by_axis = zip(*(x.shape for x in xs if x.shape), strict=True)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in by_axis)


def add(a: Tensor, b: Tensor) -> Tensor:
    shape = common_shape(a, b)
    for x, other in (a, b), (b, a):
        if is_number(other, 0) and x.shape == shape:
            return x
    return Tensor(t.Add(), (a, b), shape)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    shape = common_shape(a, b)
    for x, other in (a, b), (b, a):
        if other.value is not None and x.shape == shape and np.ptp(other.value) == 0:
            return scale(x, float(other.value.flat[0]))
    return Tensor(t.Multiply(), (a, b), shape)


def scale(x: Tensor, factor: float) -> Tensor:
    if isinstance(x.op, t.Scale) and 1e-30 < abs(factor * x.op.factor) < 1e30:  # float32 must hold it
        factor, x = factor * x.op.factor, x.inputs[0]
    if abs(factor - 1) < 1e-15:
        return x
    if x.value is not None and abs(factor) * float(np.abs(x.value).max()) < 1e300:
        return constant(factor * x.value)
    return Tensor(t.Scale(float(factor)), (x,), x.shape)


def apply(function: str, x: Tensor, exponent: float = 0.0) -> Tensor:
    if function == "stored":
        return stored(x)
    return x if (function, exponent) == ("power", 1) else Tensor(t.Map(function, exponent), (x,), x.shape)


def select(relation: t.Relation, a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return Tensor(t.Select(relation), (a, b, x, y), common_shape(a, b, x, y))


def stored(x: Tensor) -> Tensor:
    """x, computed only once. Whatever compares x with itself, or subtracts it from itself, must read this.

    A compiler may compute a value again for each reader, and fuse its multiply into one reader's add,
    so that they see different roundings. A copy needs no storing, so what it was copied from is stored.
    """
    source = x
    while source.op.is_view:
        source = source.inputs[0]
    if source.op.is_leaf or source.op.is_stored:
        return x
    if x.op.is_view and not isinstance(x.op, t.Slice):
        return replace(x, inputs=(stored(x.inputs[0]), *x.inputs[1:]))
    return Tensor(t.Map("stored"), (x,), x.shape)


def einsum(spec: str, a: Tensor, b: Tensor) -> Tensor:
    left, right, result = t.letters(spec)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    return Tensor(t.Einsum(spec), (a, b), tuple(sizes[letter] for letter in result))


def coupling(op: t.Coupling, a: Tensor, b: Tensor) -> Tensor:
    *sides, result = t.letters(op.spec)
    sizes = dict(zip("".join(sides), op.coefficients.array.shape + a.shape + b.shape, strict=True))
    return Tensor(op, (a, b), tuple(sizes[letter] for letter in result))


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    return Tensor(t.Convolve(), (x, kernel), (*x.shape[:-1], kernel.shape[-1]))


def correlate(op: t.Correlate, x: Tensor, kernel: Tensor) -> Tensor:
    first = len(x.shape) - 1 - len(op.margins)
    sizes = (known(x.shape[axis]) + 2 * margin for axis, margin in enumerate(op.margins, first))
    counts = (window.count(size, padded=False) for window, size in zip(op.windows, sizes, strict=True))
    return Tensor(op, (x, kernel), (*x.shape[:first], *counts, kernel.shape[-1]))


class Formula:
    """A tensor with Python's operators, so that pointwise formulas read as maths: `y * (1 - y)`.

    A comparison chooses between two formulas: `(x < 0).where(-x, x)`.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def apply(self, function: str, exponent: float = 0.0) -> "Formula":
        return Formula(apply(function, self.tensor, exponent))

    def stored(self) -> "Formula":
        return Formula(stored(self.tensor))

    def __add__(self, other: "Formula | float") -> "Formula":
        return Formula(add(self.tensor, _operand(other)))

    def __mul__(self, other: "Formula | float") -> "Formula":
        return Formula(multiply(self.tensor, _operand(other)))

    def __neg__(self) -> "Formula":
        return self * -1.0

    def __sub__(self, other: "Formula | float") -> "Formula":
        return self + -other

    def __rsub__(self, other: float) -> "Formula":
        return -self + other

    def __truediv__(self, other: "Formula | float") -> "Formula":
        return self * other**-1.0

    def __rtruediv__(self, other: float) -> "Formula":
        return self**-1.0 * other

    def __pow__(self, exponent: float) -> "Formula":
        return self.apply("power", float(exponent))

    def __lt__(self, other: "Formula | float") -> "Comparison":
        return Comparison("<", self.tensor, _operand(other))

    def __le__(self, other: "Formula | float") -> "Comparison":
        return Comparison("<=", self.tensor, _operand(other))

    def __gt__(self, other: "Formula | float") -> "Comparison":
        return Comparison("<", _operand(other), self.tensor)

    def __ge__(self, other: "Formula | float") -> "Comparison":
        return Comparison("<=", _operand(other), self.tensor)

    def equals(self, other: "Formula | float") -> "Comparison":
        return Comparison("==", self.tensor, _operand(other))

    __radd__ = __add__
    __rmul__ = __mul__


class Comparison(NamedTuple):
    relation: t.Relation
    left: Tensor
    right: Tensor

    def where(self, if_so: Formula | float, otherwise: Formula | float) -> Formula:
        return Formula(select(*self, _operand(if_so), _operand(otherwise)))

    def __bool__(self) -> bool:
        raise TypeError("a comparison of tensors is only known at run time; use `where`")


def _operand(x: Formula | float) -> Tensor:
    return x.tensor if isinstance(x, Formula) else constant(x)
