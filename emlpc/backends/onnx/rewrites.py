"""The ops that ONNX lacks, or that its runtimes do badly, in terms of the tensor program's others."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.calling import scatter_table
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.build import constant
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.sizes import BATCH, known, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.fourier import convolved


@dataclass(frozen=True)
class Flat(t.Op):
    """All the inputs, side by side."""


def from_flat(tensor: Tensor, width: int, starts: Mapping[str, int]) -> Tensor | None:
    """Return an equal tensor that reads the flat `x`, in which the inputs begin at `starts`; or None."""
    op: Any = Flat()
    flat = Tensor(op, (), (BATCH, width))
    if isinstance(tensor.op, t.Argument) and tensor.dtype is t.DType.REAL:
        start = starts[tensor.op.name]
        return build.part(flat, 1, start, start + known(tensor.shape[1]))
    return _unshuffled(tensor, flat, starts) if isinstance(tensor.op, t.Einsum) else None


def rewritten(tensor: Tensor) -> Tensor | None:
    """Return an equal tensor, or None if this one is printed as it is."""
    xs = tensor.inputs
    match tensor.op:
        case t.Noise():  # the file is for inference
            return build.filled(1.0, tensor.shape)
        case t.Scale(factor):
            return Tensor(t.Multiply(), (xs[0], constant(factor)), tensor.shape)
        case t.Segment("sum", axis) if (fixed := xs[1].value) is not None:
            x = build.reshape(xs[0], (*tensor.shape[:axis], fixed.size, *tensor.shape[axis + 1 :]))
            return _scatter(x, axis, fixed.ravel(), known(tensor.shape[axis]))
        case t.Convolve():
            return convolved(*xs)
    return None


def _unshuffled(product: Tensor, flat: Tensor, starts: Mapping[str, int]) -> Tensor | None:
    """A matrix times reordered inputs is a reordered matrix, which is folded, times the plain inputs."""
    assert isinstance(product.op, t.Einsum)
    *axes, result = t.letters(product.op.spec)
    for (x, own), (matrix, other) in permutations(zip(product.inputs, axes, strict=True)):
        if x.shape[:-1] != (BATCH,) or own[1] in result or symbols(matrix.shape):
            continue
        if _only_rearranges(x) and (np.diff(np.sort(columns := _columns(x, starts))) == 1).all():
            x = build.part(flat, 1, int(columns.min()), int(columns.max()) + 1)
            matrix = build.gather(matrix, other.index(own[1]), np.argsort(columns))
            return build.einsum(f"{own},{other}->{result}", x, matrix)
    return None


def _only_rearranges(x: Tensor) -> bool:
    if x.op.is_leaf:
        return isinstance(x.op, t.Argument) if x.dtype is t.DType.REAL else x.value is not None
    return (x.op.is_view or isinstance(x.op, t.Concat)) and all(map(_only_rearranges, x.inputs))


def _columns(x: Tensor, starts: Mapping[str, int]) -> Array:
    """Return the column that each entry of a sample comes from, by running x on the columns' numbers."""
    tensors = in_order([x])
    sizes = {y.op.name: known(y.shape[1]) for y in tensors if isinstance(y.op, t.Argument)}
    machine = Interpreter({}, {name: starts[name] + np.arange(size)[None] for name, size in sizes.items()})
    machine.run(tensors)
    return machine.values[x][0]


def _scatter(x: Tensor, axis: int, indices: Array, size: int) -> Tensor:
    """Each place gathers its terms, which `x.shape[axis]`, a zero, fills up to the same count."""
    table = scatter_table(indices, size, len(indices))
    terms = build.gather(build.pad(x, axis, 0, 1), axis, table.ravel())
    return build.reduce(build.reshape(terms, (*x.shape[:axis], *table.shape, *x.shape[axis + 1 :])), [axis])
