"""What each op of the tensor program computes, in plain NumPy. Backends are tested against it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import assert_never

import numpy as np
from numpy.typing import DTypeLike

from emlpc.algebra.matrices import Array
from emlpc.ir import functions
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.sizes import Symbol
from emlpc.ir.tensors import DType, Tensor

_RELATIONS = {"<": np.less, "<=": np.less_equal, "==": np.equal}


def interpret(
    program: Program, weights: Mapping[str, Array], arguments: Mapping[str, Array], dtype: DTypeLike = float
) -> dict[str, Array]:
    """The outputs, with dropout off. `arguments` must hold one array for each symbolic size."""
    machine = Interpreter(weights, arguments, dtype)
    machine.run(statement.tensor for statement in (*program.on_weights, *program.on_data))
    return {name: machine.values[y] for name, y in program.outputs.items()}


@dataclass
class Interpreter:
    """An evaluator that keeps every tensor's value.

    A symbol takes its size from an argument, unless `sizes` has it.

    The number of samples is otherwise that of the first argument's rows.
    """

    weights: Mapping[str, Array]
    arguments: Mapping[str, Array]
    dtype: DTypeLike = float
    sizes: dict[Symbol, int] = field(default_factory=dict)
    values: dict[Tensor, Array] = field(default_factory=dict)

    def run(self, tensors: Iterable[Tensor]) -> None:
        """The tensors come after their inputs. Values that are not finite pass without a warning."""
        tensors = list(tensors)
        for y in tensors:
            if isinstance(y.op, t.Argument):
                actual = zip(y.shape, np.shape(self.arguments[y.op.name]), strict=True)
                self.sizes.update((size, n) for size, n in actual if isinstance(size, Symbol))
        with np.errstate(all="ignore"):
            for y in tensors:
                value = self._compute(y, [self.values[x] for x in y.inputs])
                self.values[y] = np.asarray(value, self.dtype if y.dtype is DType.REAL else np.int64)

    def _size(self, symbol: Symbol) -> int:
        return self.sizes[symbol] if symbol in self.sizes else len(next(iter(self.arguments.values())))

    def _compute(self, y: Tensor, xs: list[Array]) -> Array:
        shape = tuple(self._size(size) if isinstance(size, Symbol) else size for size in y.shape)
        match y.op:
            case t.Argument(name):
                return self.arguments[name]
            case t.Parameter(name):
                return self.weights[name]
            case t.Constant(data):
                return data.array
            case t.Blank():
                return np.zeros(shape)
            case t.Eye():
                return np.eye(shape[0])
            case t.Noise():
                return np.ones(shape)
            case t.Reshape() | t.Variable():
                return xs[0].reshape(shape)
            case t.Transpose(axes):
                return xs[0].transpose(axes)
            case t.Broadcast():
                return np.broadcast_to(xs[0], shape)
            case t.Reduce(how, axes):
                return getattr(np, how)(xs[0].astype(float), axes)
            case t.Slice(axis, start, stop):
                return xs[0].take(range(start, stop), axis)
            case t.Pad(axis, before, after):
                return _padded(xs[0], axis, before, after)
            case t.Concat(axis):
                return np.concatenate(xs, axis)
            case t.Gather(axis):
                return _padded(xs[0], axis, 0, 1).take(xs[1], axis, mode="clip")
            case t.Segment(how, axis):
                return _segment(how, xs[0], axis, xs[1], shape[axis])
            case t.Add():
                return xs[0] + xs[1]
            case t.Multiply():
                return xs[0] * xs[1]
            case t.Scale(factor):
                return factor * xs[0]
            case t.Map(function, exponent):
                return functions.lookup(function, exponent).value(np, xs[0])
            case t.Select(relation):
                return np.where(_RELATIONS[relation](xs[0], xs[1]), xs[2], xs[3])
            case t.Einsum(spec):
                return np.einsum(spec, *xs, optimize=True)
            case t.Coupling(coefficients, spec):
                return np.einsum(spec, coefficients.array.astype(self.dtype), *xs, optimize=True)
            case t.Convolve():
                return _convolve(xs[0], xs[1])
            case t.Correlate():
                return _correlate(y.op, xs[0], xs[1], shape)
        assert_never(y.op)


def _padded(x: Array, axis: int, before: int, after: int) -> Array:
    return np.pad(x, [(before, after) if k == axis else (0, 0) for k in range(x.ndim)])


def _segment(how: str, x: Array, axis: int, index: Array, size: int) -> Array:
    x = np.moveaxis(x.reshape(*x.shape[:axis], index.size, *x.shape[axis + index.ndim :]), axis, 0)
    real = index.ravel() < size
    x, index = x[real], index.ravel()[real]
    y = np.zeros((size, *x.shape[1:]))
    if how == "max":
        y[index] = -np.inf
    (np.maximum if how == "max" else np.add).at(y, index, x)
    return np.moveaxis(y, 0, axis)


def _correlate(op: t.Correlate, x: Array, kernel: Array, shape: tuple[int, ...]) -> Array:
    first = x.ndim - 1 - len(op.margins)
    for axis, margin in enumerate(op.margins, first):
        x = _padded(x, axis, margin, margin)
    y = np.zeros(shape, x.dtype)
    for place in np.ndindex(kernel.shape[:-2]):
        starts = zip(np.multiply(op.dilations, place), shape[first:-1], op.strides, strict=True)
        cells = [slice(start, start + count * stride, stride) for start, count, stride in starts]
        y += x[(slice(None),) * first + tuple(cells)] @ kernel[place]
    return y


def _convolve(x: Array, kernel: Array) -> Array:
    window = kernel.shape[:-2]
    cells = tuple(range(-1 - len(window), -1))
    y = np.zeros((*x.shape[:-1], kernel.shape[-1]), x.dtype)
    for offset in np.ndindex(window):
        y += np.roll(x, np.array(window) // 2 - offset, cells) @ kernel[offset]
    return y
