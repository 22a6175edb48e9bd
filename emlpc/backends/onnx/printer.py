"""Printing a tensor program as an ONNX graph. `ports.py` describes its inputs and outputs.

Weights are stored under their own names. A runtime folds the work on them alone when it loads the file.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, assert_never

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.arrangements import arranged
from emlpc.backends.interface import interface_of
from emlpc.backends.listing import kept_shape
from emlpc.backends.onnx.accuracy import hidden_activations
from emlpc.backends.onnx.graph import DOUBLE, FLOAT, Graph
from emlpc.backends.onnx.ports import FlatPorts, NamedPorts
from emlpc.backends.onnx.rewrites import Flat, from_flat, rewritten
from emlpc.backends.onnx.segments import Places
from emlpc.backends.package import title
from emlpc.backends.target import Build
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.signature import Role, parsed
from emlpc.ir.sizes import BATCH, Part, Size, Symbol, known, merged, per_row, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.contractions import ONNX_RUNTIME
from emlpc.samples.ports import Port

_RELATIONS = {"<": "Less", "<=": "LessOrEqual", "==": "Equal"}


def model_file(program: Program, request: Build) -> bytes:
    """Return the serialised model. One with sets has named inputs and outputs in any case."""
    graph, interface, trained = program.graph, interface_of(program.graph), request.trained
    ports = (NamedPorts if request.named or interface.sets else FlatPorts)(Graph(), interface)
    printer = _Printer(program, request.weights, ports)
    scopes = [*(layer.name for layer in graph.layers), "y"]
    for statement in program.statements:
        printer.graph.scope = scopes[statement.layer]
        printer.value(statement.tensor)
    flat = isinstance(ports, FlatPorts)
    outputs = {"y": build.concat(list(program.outputs.values()), 1)} if flat else program.outputs
    results = {name: printer.exact(y) for name, y in outputs.items()}

    sides = {"inputs": interface.inputs, "outputs": interface.outputs}
    held = "untrained, initial weights" if trained is None else "the weights of a checkpoint"
    about = {
        "description": f"{title(graph)} It holds {held}.",
        "weights": "initial" if trained is None else "trained",
        **{side: json.dumps([_about(*pair) for pair in listed.items()]) for side, listed in sides.items()},
    }
    return printer.graph.serialised(graph.name, results, ports.inputs | ports.outputs, about)


def _about(name: str, port: Port) -> dict[str, object]:
    fields = {key: getattr(port, key) for key in ("rep", "size", "per", "labels", "default")}
    fields |= {"untrained": port.untrained or None}
    return {"name": name} | {key: value for key, value in fields.items() if value is not None}


def _has_spares(index: Tensor, size: Size) -> bool:
    """Whether an index into so many rows is for the slots of tiles, whose spare ones point past the end."""
    parts = [rows.part for rows in symbols(index.shape)]
    return isinstance(size, Symbol) and parts == [Part.TILE, Part.SLOT]


class _Entries(NamedTuple):
    """A tensor's entries, in order, under any shape. A `Reshape` is written only for a node that needs it."""

    name: str
    shape: tuple[Size, ...]


class _Printer:
    def __init__(self, program: Program, weights: Mapping[str, Array], ports: FlatPorts | NamedPorts) -> None:
        self.graph, self.weights, self.ports = ports.graph, weights, ports
        self.values: dict[Tensor, _Entries] = {}
        self.hidden = hidden_activations(program)

    def value(self, x: Tensor) -> _Entries:
        if x not in self.values:
            other = rewritten(x)
            if isinstance(self.ports, FlatPorts):
                other = other or from_flat(x, self.ports.width, self.ports.starts)
            self.values[x] = self.value(other) if other else self._printed(x)
        return self.values[x]

    def exact(self, x: Tensor) -> str:
        return self._shaped(self.value(x), x.shape)

    def _shaped(self, x: _Entries, shape: Sequence[Size]) -> str:
        if x.shape == tuple(shape):
            return x.name
        if len(symbols(shape)) > 1:
            return self.graph.node("Reshape", x.name, self._shape(shape), allowzero=1)
        return self.graph.node("Reshape", x.name, self.graph.integers(kept_shape(shape)))

    def _shape(self, shape: Sequence[Size]) -> str:
        """Return a shape as a vector, with its symbols read from the inputs."""
        g = self.graph
        if not symbols(shape):
            return g.integers(kept_shape(shape))
        sizes = [self.ports.size(size) if isinstance(size, Symbol) else g.integers([size]) for size in shape]
        return sizes[0] if len(sizes) == 1 else g.node("Concat", *sizes, axis=0)

    def _printed(self, tensor: Tensor) -> _Entries:
        g, shape, xs = self.graph, tensor.shape, tensor.inputs

        def node(op: str, *more: str, **attributes: object) -> _Entries:
            return _Entries(g.node(op, *map(self.exact, xs), *more, **attributes), shape)

        op: t.TensorOp | Flat = tensor.op
        match op:
            case Flat():
                return _Entries("x", shape)
            case t.Argument(name):
                return _Entries(self.ports.argument(name), shape)
            case t.Parameter(name):
                return _Entries(g.weight(name, self.weights[name]), shape)
            case t.Constant(data):
                return _Entries((g.floats if tensor.dtype is t.DType.REAL else g.integers)(data.array), shape)
            case t.Blank():
                return node("ConstantOfShape", self._shape(shape))
            case t.Eye():
                return node("EyeLike", g.node("ConstantOfShape", self._shape(shape)))
            case t.Reshape():
                return self.value(xs[0])
            case t.Transpose(axes):
                return node("Transpose", perm=axes)
            case t.Broadcast():
                return node("Expand", g.integers(np.abs(kept_shape(shape))))
            case t.Reduce():
                return self._reduced(op, tensor)
            case t.Slice(axis, start, stop):
                return node("Slice", *(g.integers([k]) for k in (start, stop, axis)))
            case t.Pad(axis, before, after):
                pads = np.outer([before, after], np.arange(len(shape)) == axis)
                return node("Pad", g.integers(pads.ravel()))
            case t.Concat(axis):
                return node("Concat", axis=axis)
            case t.Gather(axis) if _has_spares(xs[1], xs[0].shape[axis]):
                pads = np.outer([0, 1], np.arange(len(xs[0].shape)) == axis)
                with_zeros = g.node("Pad", self.exact(xs[0]), g.integers(pads.ravel()))
                return _Entries(g.node("Gather", with_zeros, self.exact(xs[1]), axis=axis), shape)
            case t.Gather(axis):
                return node("Gather", axis=axis)
            case t.Segment():
                return self._segment(op, tensor)
            case t.Map(function, exponent):
                x = self.value(xs[0])
                return _Entries(g.apply(function, x.name, exponent, quick=tensor in self.hidden), x.shape)
            case t.Add() if t.Scale(-1.0) in (x.op for x in xs):
                kept, negated = sorted(xs, key=lambda x: x.op == t.Scale(-1.0))
                return _Entries(g.node("Sub", self.exact(kept), self.exact(negated.inputs[0])), shape)
            case t.Add() | t.Multiply():
                return self._arithmetic(tensor)
            case t.Select(relation):
                a, b, chosen, other = map(self.exact, xs)
                return _Entries(g.node("Where", g.node(_RELATIONS[relation], a, b), chosen, other), shape)
            case t.Einsum():
                return self._product(tensor)
            case t.Correlate(strides=strides, dilations=dilations, margins=margins):
                return self._convolve(tensor, xs[0], strides=strides, dilations=dilations, pads=2 * margins)
            case t.Noise() | t.Convolve() | t.Scale() | t.Coupling() | t.Variable():
                raise AssertionError(f"{op} is rewritten before it is printed")
        assert_never(op)

    def _segment(self, op: t.Segment, tensor: Tensor) -> _Entries:
        (x, index), size = tensor.inputs, tensor.shape[op.axis]
        before, after = merged(tensor.shape[: op.axis]), known(merged(tensor.shape[op.axis + 1 :]))
        count = merged(index.shape)
        flat = self._shaped(self.value(index), [count])
        places = Places(self.graph, flat, self._shape([size]), padded=_has_spares(index, size))
        terms = self._shaped(self.value(x), (before, count, after))
        if isinstance(index.op, t.Argument) and parsed(index.op.name)[0] is Role.TILE_EDGES:
            y = self.graph.node("Gather", terms, places.inverse(), axis=1)
        else:
            y = places.reduced(op.how, terms, self._shape([before]), after)
        return _Entries(y, (before, size, after))

    def _reduced(self, op: t.Reduce, tensor: Tensor) -> _Entries:
        """A runtime adds one term after another, so a long sum is taken in float64."""
        g, is_long, x = self.graph, t.is_long_sum(tensor), self.exact(tensor.inputs[0])
        x = g.node("Cast", x, to=DOUBLE) if is_long else x
        y = g.node(f"Reduce{op.how.capitalize()}", x, g.integers(op.axes), keepdims=0)
        return _Entries(g.node("Cast", y, to=FLOAT) if is_long else y, tensor.shape)

    def _arithmetic(self, tensor: Tensor) -> _Entries:
        """Add or multiply in one operand's shape if the other can follow, so that a bias joins its `Gemm`."""
        op = "Add" if isinstance(tensor.op, t.Add) else "Mul"
        a, b = sorted(tensor.inputs, key=lambda x: x.shape != tensor.shape)
        held = self.value(a).shape
        by_sample = held[:1] == a.shape[:1] == (BATCH,) and per_row(held) == per_row(a.shape)
        if a.shape == tensor.shape and b.shape in (a.shape, ()):
            other = self._shaped(self.value(b), held if b.shape else ())
        elif a.shape == tensor.shape != held and by_sample and b.shape[0] == 1:
            other = self._shaped(self.value(build.broadcast(b, (1, *a.shape[1:]))), held[1:])
        else:
            return _Entries(self.graph.node(op, self.exact(a), self.exact(b)), tensor.shape)
        return _Entries(self.graph.node(op, self.value(a).name, other), held)

    def _product(self, tensor: Tensor) -> _Entries:
        g, product = self.graph, arranged(tensor, ONNX_RUNTIME)
        a, b = (
            self._shaped(self.value(build.transpose(x, order)), shape)
            for x, order, shape in zip(product.operands, product.orders, product.shapes, strict=True)
        )
        y = g.node("MatMul" if product.summed is None else "Mul", a, b)
        if product.summed:
            y = g.node("ReduceSum", y, g.integers(product.summed), keepdims=0)
        return self._transposed(_Entries(y, product.raw), product.shape, product.order)

    def _convolve(self, tensor: Tensor, x: Tensor, **attributes: object) -> _Entries:
        """Apply the tensor's kernel to x. `Conv` wants the channels before the cells."""
        kernel = tensor.inputs[1]
        rank = len(kernel.shape) - 2
        first = len(x.shape) - 1 - rank
        x = build.transpose(x, [*range(first), first + rank, *range(first, first + rank)])
        images = self._shaped(self.value(x), (merged(x.shape[:first]), *x.shape[first:]))
        filters = self.exact(build.transpose(kernel, [rank + 1, rank, *range(rank)]))
        y = self.graph.node("Conv", images, filters, **attributes)
        shape = merged(x.shape[:first]), kernel.shape[-1], *tensor.shape[first:-1]
        return self._transposed(_Entries(y, shape), shape, (0, *range(2, rank + 2), 1))

    def _transposed(self, x: _Entries, shape: tuple[Size, ...], order: tuple[int, ...]) -> _Entries:
        if list(order) == sorted(order):
            return x
        moved = self.graph.node("Transpose", self._shaped(x, shape), perm=order)
        return _Entries(moved, tuple(shape[k] for k in order))
