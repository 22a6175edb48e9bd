"""The ONNX target: `model.onnx`, from flat `x` to flat `y`, in float32.

Weights are stored under their own names. A runtime folds the work on them alone when it loads the file.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.onnx_graph import Graph
from emlpc.backends.onnx_rewrites import Flat, Fourier, flat_input, merged, rewritten, wrapped
from emlpc.backends.package import title
from emlpc.backends.products import plan
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Weight
from emlpc.ir.functions import NORM_FLOOR
from emlpc.ir.tensors import BATCH, Tensor
from emlpc.lower import build
from emlpc.lower.costs import Costs
from emlpc.lower.program import Program

# With the batch first, weights are the right-hand factors, which runtimes pack once for all calls.
COSTS = Costs(unrolled_terms=0, batch_last=False, merge=True)

_FLOAT, _DOUBLE = 1, 11  # ONNX's codes


def emit(program: Program, trained: Mapping[str, Array] | None = None) -> dict[str, bytes]:
    """The package's one file."""
    graph = program.graph
    weights = {name: _initial(name, w) for name, w in graph.weights.items()} if trained is None else trained
    printer = _Printer(program, weights)
    scopes = [*(layer.name for layer in graph.layers), "y"]
    for statement in program.statements:
        printer.graph.scope = scopes[statement.layer]
        printer.value(statement.tensor)
    result = printer.exact(build.concat(list(program.outputs.values()), 1))

    sides = {"inputs": graph.inputs, "outputs": graph.outputs}
    held = "untrained, initial weights" if trained is None else "the weights of a checkpoint"
    about = {
        "description": f"{title(graph)} It holds {held}.",
        "weights": "initial" if trained is None else "trained",
        **{
            side: json.dumps(
                [{"name": name, "rep": port.rep, "size": port.size} for name, port in ports.items()]
            )
            for side, ports in sides.items()
        },
    }
    sizes = [sum(port.size for port in ports.values()) for ports in sides.values()]
    return {"model.onnx": printer.graph.serialised(result, graph.name, sizes, about)}


def _initial(name: str, weight: Weight) -> Array:
    """What the JAX package's `init` draws from `jax.random.key(0)`."""
    normal = np.random.RandomState([zlib.crc32(name.encode()), 0, 0]).standard_normal(weight.shape)
    return weight.mean + float(f"{weight.scale:.4g}") * normal


class _Value(NamedTuple):
    """A tensor's entries, in order, under any shape. A `Reshape` is written only for a node that needs it."""

    name: str
    shape: tuple[int, ...]


class _Printer:
    def __init__(self, program: Program, weights: Mapping[str, Array]) -> None:
        self.graph, self.weights = Graph(), weights
        sizes = {name: port.size for name, port in program.graph.inputs.items()}
        self.starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self.flat = flat_input(sum(sizes.values()))
        self.values: dict[Tensor, _Value] = {}

    def value(self, x: Tensor) -> _Value:
        if x not in self.values:
            other = rewritten(x, self.flat, self.starts)
            found = self.value(other) if other else self._loose(x)
            self.values[x] = found or _Value(self._node(x), x.shape)
        return self.values[x]

    def exact(self, x: Tensor) -> str:
        return self._shaped(self.value(x), x.shape)

    def _shaped(self, x: _Value, shape: Sequence[int]) -> str:
        same = x.shape == tuple(shape)
        return x.name if same else self.graph.node("Reshape", x.name, self.graph.integers(shape))

    def _loose(self, tensor: Tensor) -> _Value | None:
        """The ops that need not have the tensor's own shape."""
        xs = tensor.inputs
        match tensor.op:
            case t.Reshape():
                return self.value(xs[0])
            case t.Map(function, exponent):
                x = self.value(xs[0])
                return _Value(self._map(function, exponent, x.name), x.shape)
            case t.Add() | t.Multiply():
                return self._arithmetic(tensor)
            case t.Einsum():
                return self._product(tensor)
            case t.Convolve():
                return self._convolve(tensor)
        return None

    def _node(self, tensor: Tensor) -> str:
        g, shape, xs = self.graph, tensor.shape, [self.exact(x) for x in tensor.inputs]
        match tensor.op:
            case Flat():
                return "x"
            case t.Parameter(name):
                return g.weight(name, self.weights[name])
            case t.Constant(data):
                return g.floats(data.array)
            case t.Blank():
                return g.node("ConstantOfShape", g.node("Shape", "x", end=1))
            case t.Eye():
                return g.node("EyeLike", g.node("ConstantOfShape", g.integers(shape)))
            case t.Transpose(axes):
                return g.node("Transpose", *xs, perm=axes)
            case t.Broadcast():
                return g.node("Expand", *xs, g.integers(np.abs(shape)))
            case t.Sum(axes):
                return g.node("ReduceSum", *xs, g.integers(axes), keepdims=0)
            case t.Slice(axis, start, stop):
                return g.node("Slice", *xs, *(g.integers([k]) for k in (start, stop, axis)))
            case t.Pad(axis, before, after):
                margins = np.outer([before, after], np.arange(len(shape)) == axis)
                return g.node("Pad", *xs, g.integers(margins.ravel()))
            case t.Concat(axis):
                return g.node("Concat", *xs, axis=axis)
            case t.Gather(axis, indices):
                return g.node("Gather", *xs, g.integers(indices.array), axis=axis)
            case Fourier(axis, inverse):  # in float32, onnxruntime's is off by 1e-4 at 1,000 cells
                wide = g.node("Unsqueeze", g.node("Cast", *xs, to=_DOUBLE), g.integers([0]))
                spectrum = g.node("DFT", wide, axis=axis + 1, inverse=int(inverse))
                return g.node("Cast", g.node("Squeeze", spectrum, g.integers([0])), to=_FLOAT)
        raise AssertionError(tensor.op)

    def _arithmetic(self, tensor: Tensor) -> _Value:
        """In the shape that one operand already has, if the other can follow: a bias joins its `Gemm`."""
        op = "Add" if isinstance(tensor.op, t.Add) else "Mul"
        a, b = sorted(tensor.inputs, key=lambda x: x.shape != tensor.shape)
        held = self.value(a).shape
        by_sample = held[:1] == a.shape[:1] == (BATCH,) and prod(held) == prod(a.shape)
        if a.shape == tensor.shape and b.shape in (a.shape, ()):
            other = self._shaped(self.value(b), held if b.shape else ())
        elif a.shape == tensor.shape != held and by_sample and b.shape[0] == 1:
            other = self._shaped(self.value(build.broadcast(b, (1, *a.shape[1:]))), held[1:])
        else:
            return _Value(self.graph.node(op, self.exact(a), self.exact(b)), tensor.shape)
        return _Value(self.graph.node(op, self.value(a).name, other), held)

    def _map(self, function: str, exponent: float, x: str) -> str:
        g = self.graph
        if function == "power":  # `Pow` is quick only for squares and cubes
            if exponent in (0.5, 1.5, -0.5, -1.5):
                x, exponent = g.node("Sqrt", x), 2 * exponent
            if exponent in (-1, -2, -3):
                x, exponent = g.node("Reciprocal", x), -exponent
            return x if exponent == 1 else g.node("Pow", x, g.floats(exponent))
        if function == "guarded_power":
            small = g.node("LessOrEqual", x, g.floats(NORM_FLOOR))
            return g.node("Where", small, g.floats(0), self._map("power", exponent, x))
        return g.node(function.capitalize(), x)

    def _product(self, tensor: Tensor) -> _Value:
        g, product = self.graph, plan(tensor, folded=True)
        a, b = (
            self._shaped(self.value(build.transpose(x, order)), shape)
            for x, order, shape in zip(product.operands, product.orders, product.shapes, strict=True)
        )
        y = g.node("MatMul" if product.summed is None else "Mul", a, b)
        if product.summed:
            y = g.node("ReduceSum", y, g.integers(product.summed), keepdims=0)
        return self._transposed(_Value(y, product.raw), product.shape, product.order)

    def _convolve(self, tensor: Tensor) -> _Value:
        x, kernel = tensor.inputs
        rank = len(kernel.shape) - 2
        first, x = len(x.shape) - 1 - rank, wrapped(x, kernel.shape[:rank])
        images = self._shaped(self.value(x), (merged(x.shape[:first]), *x.shape[first:]))
        filters = self.exact(build.transpose(kernel, [rank + 1, rank, *range(rank)]))
        y = self.graph.node("Conv", images, filters)
        shape = merged(x.shape[:first]), kernel.shape[-1], *tensor.shape[first:-1]
        return self._transposed(_Value(y, shape), shape, (0, *range(2, rank + 2), 1))

    def _transposed(self, x: _Value, shape: tuple[int, ...], order: tuple[int, ...]) -> _Value:
        if list(order) == sorted(order):
            return x
        moved = self.graph.node("Transpose", self._shaped(x, shape), perm=order)
        return _Value(moved, tuple(shape[k] for k in order))
