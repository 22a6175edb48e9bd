"""Printing a tensor program as a PyTorch package."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import assert_never

from emlpc.backends.arrangements import arranged
from emlpc.backends.interface import interface_of
from emlpc.backends.listing import DialectOp, axes_text, kept_shape, listing, shape_text, size_text
from emlpc.backends.package import python_package
from emlpc.backends.target import Build
from emlpc.ir import functions
from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.program import Program
from emlpc.ir.sizes import Size, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.contractions import PYTORCH

_BATCH = '''

from emlpc.backends.torch.joined import Batch, Joined


def batch(samples):
    """A list of dicts or of `ase.Atoms`, as a dict of joined tensors, with its edges found.

    Its `split(outputs)` gives a dict for each sample.
    """
    return Batch().load(_INTERFACE, samples)
'''

_RESHAPED_AGAIN = re.compile(r"\.reshape\([-\d, ]+\)(?=\.reshape\()")


def files(program: Program, build: Build) -> dict[str, bytes]:
    code = listing(program, _Torch())
    reads = _weights_read(program)
    with_sets = bool(interface_of(program.graph).sets)
    return python_package(
        "torch",
        build,
        replace(code, functions=_RESHAPED_AGAIN.sub("", code.functions)),
        unread=[name for name in program.graph.weights if not any(name in read for read in reads)],
        partly_read=[name for name in program.graph.weights if not all(name in read for read in reads)],
        joined=", Joined" if with_sets else "",
        batch=_BATCH if with_sets else "",
        start="random weights" if build.trained is None else "the checkpoint's weights",
        trained="None" if build.trained is None else 'rt.tensors(load("weights.npz"))',
    )


def _weights_read(program: Program) -> list[set[str]]:
    """Return, for each output, the weights that it is computed from."""
    ancestors = (in_order([output]) for output in program.outputs.values())
    return [{x.op.name for x in tensors if isinstance(x.op, t.Parameter)} for tensors in ancestors]


class _Torch:
    module = "torch"

    def split(self, x: str, sizes: Sequence[int], axis: int) -> str:
        return f"{x}.split({list(sizes)}, {axis})"

    def call(self, op: DialectOp, tensor: Tensor, args: Sequence[str]) -> str:
        x, listed = args[0], ", ".join(args)
        match op:
            case t.Transpose(axes) if symbols(tensor.shape[-1:]) != symbols(tensor.inputs[0].shape[-1:]):
                return f"rt.transposed({x}, {axes})"
            case t.Transpose(axes):
                return _permuted(x, axes)
            case t.Broadcast():
                return f"{x}.expand({shape_text(kept_shape(tensor.shape))})"
            case t.Reduce(how, axes):
                return f"{x}.{'amax' if how == 'max' else how}({axes_text(axes)})"
            case t.Concat(axis):
                return f"torch.cat([{listed}], {axis})"
            case t.Gather(axis) if len(tensor.inputs[1].shape) == 1 and symbols(
                [tensor.inputs[0].shape[axis]]
            ):
                return f"rt.gather({listed}, {axis})"
            case t.Gather(axis) if len(tensor.inputs[1].shape) == 1:
                return f"{x}.index_select({axis}, {args[1]})"
            case t.Gather(axis):
                return f"{x}[{':, ' * axis}{args[1]}]"
            case t.Segment(how, axis):
                return f"rt.segment_{how}({listed}, {axis}, {size_text(tensor.shape[axis])})"
            case t.Einsum():
                return _product(tensor, args)
            case t.Map(function, exponent):
                return functions.lookup(function, exponent).torch.format(x)
        assert_never(op)


def _product(tensor: Tensor, args: Sequence[str]) -> str:
    """`torch.einsum` would copy its operands to the shape of a `bmm`, however small the matrices."""
    product, texts = arranged(tensor, PYTORCH), dict(zip(tensor.inputs, args, strict=True))
    a, b = (
        _reshaped(_permuted(_atom(texts[x], x), order), [x.shape[k] for k in order], shape)
        for x, order, shape in zip(product.operands, product.orders, product.shapes, strict=True)
    )
    text = (
        f"torch.matmul({a}, {b})"
        if product.summed is None
        else _summed(f"torch.mul({a}, {b})", product.summed)
    )
    return _permuted(_reshaped(text, product.raw, product.shape), product.order)


def _atom(text: str, x: Tensor) -> str:
    return f"({text})" if isinstance(x.op, t.Add | t.Multiply | t.Scale) and not text.isidentifier() else text


def _reshaped(x: str, old: Sequence[Size], new: Sequence[Size]) -> str:
    return x if tuple(old) == tuple(new) else f"{x}.reshape({shape_text(new)})"


def _permuted(x: str, axes: Sequence[int]) -> str:
    if list(axes) == sorted(axes):
        return x
    return f"{x}.T" if len(axes) == 2 else f"{x}.permute({shape_text(axes)})"


def _summed(x: str, axes: Sequence[int]) -> str:
    """Adjacent axes are summed together. A sum over several that lie apart is ten times as slow."""
    done = 0
    for _, run in groupby(enumerate(sorted(axes)), lambda pair: pair[1] - pair[0]):
        own = [axis - done for _, axis in run]
        x, done = f"{x}.sum({axes_text(own)})", done + len(own)
    return x
