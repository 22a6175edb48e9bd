"""A linear function of a seed, taken for many seeds at once, as `jax.vmap` takes a pullback.

The seed is a tensor that stands for any of them. What does not depend on it is still computed only once.
"""

from collections.abc import Callable
from dataclasses import replace
from string import ascii_letters

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.signature import Role, replica
from emlpc.ir.sizes import Size, Symbol
from emlpc.ir.tensors import DType, Tensor

Many = dict[Tensor, Tensor]  # for each tensor that depends on the seed, its values for all the seeds


def _for_each(
    y: Tensor, seed: Tensor, seeds: Tensor, rule: Callable[[Tensor, Many], Tensor]
) -> Tensor | None:
    many = {seed: seeds}
    for x in in_order([y]):
        if any(source in many for source in x.inputs):
            many[x] = rule(x, many)
    return many.get(y)


def along_an_axis(y: Tensor, seed: Tensor, seeds: Tensor) -> Tensor:
    """y for each of the `seeds`. They and the result have one more axis, which is the first."""
    if seeds.shape[0] == 1:  # no product may have an axis of size 1
        found = _for_each(y, seed, build.reshape(seeds, seed.shape), _with_inputs)
        return build.reshape(found or build.filled(0.0, y.shape), (1, *y.shape))
    found = _for_each(y, seed, seeds, lambda x, many: _with_axis(x, many, seeds.shape[0]))
    return found or build.filled(0.0, (seeds.shape[0], *y.shape))


def _with_inputs(y: Tensor, many: Many) -> Tensor:
    return replace(y, inputs=tuple(many.get(x, x) for x in y.inputs))


def _with_axis(y: Tensor, many: Many, count: Size) -> Tensor:
    op, xs, shape = y.op, [many.get(x, x) for x in y.inputs], (count, *y.shape)
    match op:
        case t.Reshape():
            return build.reshape(xs[0], shape)
        case t.Transpose(axes):
            return build.transpose(xs[0], [0, *(k + 1 for k in axes)])
        case t.Reduce(axes=axes):
            op = replace(op, axes=tuple(k + 1 for k in axes))
        case t.Slice() | t.Pad() | t.Gather() | t.Segment():
            op = replace(op, axis=op.axis + 1)
        case t.Concat(axis):
            op = t.Concat(axis + 1)
            xs = [
                many.get(x) or build.broadcast(build.reshape(x, (1, *x.shape)), (count, *x.shape))
                for x in y.inputs
            ]
        case t.Add() | t.Multiply() | t.Select():
            xs = [many.get(x) or (build.reshape(x, (1, *x.shape)) if x.shape else x) for x in y.inputs]
        case t.Einsum(spec) | t.Coupling(spec=spec):
            *own, left, right, result = t.letters(spec)
            new = next(k for k in ascii_letters if k not in spec)
            sides = (new * (x in many) + side for x, side in zip(y.inputs, (left, right), strict=True))
            op = replace(op, spec=f"{','.join([*own, *sides])}->{new}{result}")
            op = replace(op, order=new + op.order) if isinstance(op, t.Coupling) else op
    return Tensor(op, tuple(xs), shape)


def along_replicas(y: Tensor, seed: Tensor, seeds: Tensor, probed: str) -> Tensor:
    """The same for native code, in which a tensor has one symbolic axis. Each row stands for a seed too.

    A sample is replicated for each of its elements of the set `probed`: see `ir/signature.py`.
    """

    def replicated(shape: tuple[Size, ...]) -> tuple[Size, ...]:
        return tuple(replica(probed, size) if isinstance(size, Symbol) else size for size in shape)

    def shared(x: Tensor) -> Tensor:
        for axis, rows in enumerate(x.shape):
            if isinstance(rows, Symbol):
                return build.gather(x, axis, original_rows(probed, rows))
        return x

    def rule(x: Tensor, many: Many) -> Tensor:
        xs = [many.get(source) or shared(source) for source in x.inputs]
        if isinstance(x.op, t.Gather | t.Segment) and _crosses_rows(x, x.op):
            index = x.inputs[1]
            assert isinstance(index.op, t.Argument)
            xs[1] = replace(
                index, op=t.Argument(replica(probed, index.op.name)), shape=replicated(index.shape)
            )
        return Tensor(x.op, tuple(xs), replicated(x.shape))

    return _for_each(y, seed, seeds, rule) or build.filled(0.0, replicated(y.shape))


def original_rows(probed: str, rows: Symbol) -> Tensor:
    """For each replica of a row, the row."""
    own = replica(probed, rows)
    return Tensor(t.Argument(Role.ORIGINAL.of(own)), (), (own,), DType.INDEX)


def _crosses_rows(y: Tensor, op: t.Gather | t.Segment) -> bool:
    return isinstance((y.inputs[0] if isinstance(op, t.Gather) else y).shape[op.axis], Symbol)
