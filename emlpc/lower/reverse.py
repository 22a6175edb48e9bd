"""`grad`, as a reverse-mode transform of the tensor program, so that no backend has to differentiate."""

from functools import reduce
from itertools import accumulate, pairwise
from math import pi

import numpy as np

from emlpc.ir import tensors as t
from emlpc.ir.tensors import Tensor
from emlpc.ir.typed import in_order
from emlpc.lower import build
from emlpc.lower.build import add, apply, constant, multiply, scale


def gradient(y: Tensor, x: Tensor) -> Tensor:
    """Of the sum of `y`. Samples do not mix, so each gets the gradient of its own entry."""
    nodes, active = in_order([y]), {x}
    for node in nodes:
        if any(source in active for source in node.inputs):
            active.add(node)
    shares: dict[Tensor, list[Tensor]] = {y: [_filled(1.0, y)]} if y in active else {}
    for node in reversed(nodes):
        if node in shares and node is not x:
            cotangent = _sum(shares.pop(node))
            for k, source in enumerate(node.inputs):
                if source in active and (share := _adjoint(node, k, cotangent)):
                    shares.setdefault(source, []).append(share)
    return _sum(shares[x]) if x in shares else _filled(0.0, x)


def _filled(value: float, like: Tensor) -> Tensor:
    return build.broadcast(constant(np.full([1] * len(like.shape), value)), like.shape)


def _sum(shares: list[Tensor]) -> Tensor:
    """Padded shares that tile an axis are joined, not added."""
    padded = [(share.op, share) for share in shares if isinstance(share.op, t.Pad)]
    padded.sort(key=lambda pair: pair[0].before)
    if padded and len({op.axis for op, _ in padded}) == 1:
        axis = padded[0][0].axis
        size = shares[0].shape[axis]
        if all(size - a.after == b.before for (a, _), (b, _) in pairwise(padded)):
            joined = build.concat([share.inputs[0] for _, share in padded], axis)
            shares = [share for share in shares if not isinstance(share.op, t.Pad)]
            shares.append(build.pad(joined, axis, padded[0][0].before, padded[-1][0].after))
    return reduce(add, shares)


def _adjoint(node: Tensor, k: int, g: Tensor) -> Tensor | None:
    """Input k's share of the cotangent `g`. A kernel is made of weights alone, so it never gets one."""
    x = node.inputs[k]
    match node.op:
        case t.Variable() | t.Reshape():
            return build.reshape(g, x.shape)
        case t.Transpose(axes):
            return build.transpose(g, [axes.index(j) for j in range(len(axes))])
        case t.Broadcast() | t.Add():
            return _shrunk(g, x)
        case t.Multiply():
            return _shrunk(multiply(g, node.inputs[1 - k]), x)
        case t.Sum(axes):
            return build.broadcast(
                build.reshape(g, [1 if j in axes else n for j, n in enumerate(x.shape)]), x.shape
            )
        case t.Slice(axis, start, stop):
            return build.pad(g, axis, start, x.shape[axis] - stop)
        case t.Pad(axis, before):
            return build.part(g, axis, before, before + x.shape[axis])
        case t.Concat(axis):
            ends = list(accumulate(source.shape[axis] for source in node.inputs))
            return build.part(g, axis, ends[k] - x.shape[axis], ends[k])
        case t.Gather(axis, indices):
            return build.scatter(g, axis, indices.array, x.shape[axis])
        case t.Scatter(axis, indices):
            return build.gather(g, axis, indices.array)
        case t.Scale(factor):
            return scale(g, factor)
        case t.Map(function, exponent):
            slope = _derivative(function, exponent, x, node)
            return slope and multiply(g, slope)
        case t.Einsum(spec, per_sample):
            *sides, result = build.letters(spec)
            return build.einsum(f"{sides[1 - k]},{result}->{sides[k]}", node.inputs[1 - k], g, per_sample)
        case t.Convolve():
            kernel = node.inputs[1]
            rank = len(kernel.shape) - 2
            for axis, size in enumerate(kernel.shape[:rank]):  # each offset from the centre is negated
                kernel = build.gather(kernel, axis, (size // 2 * 2 - np.arange(size)) % size)
            return build.convolve(g, build.transpose(kernel, [*range(rank), rank + 1, rank]))
    raise AssertionError(f"{node.op} has no inputs")


def _shrunk(g: Tensor, x: Tensor) -> Tensor:
    """`g`, summed over the axes along which `x` was broadcast."""
    axes = [k for k, (m, n) in enumerate(zip(g.shape, x.shape, strict=True)) if m != n]
    return build.reshape(build.total(g, axes), x.shape)


def _derivative(function: str, exponent: float, x: Tensor, y: Tensor) -> Tensor | None:
    def one_minus(z: Tensor) -> Tensor:
        return add(constant(1.0), scale(z, -1))

    match function:
        case "silu":
            gate = apply("sigmoid", x)
            return add(gate, multiply(y, one_minus(gate)))
        case "gelu":  # x·σ(u), with u = c·(x + 0.044715·x³)
            c, square = 2 * (2 / pi) ** 0.5, multiply(x, x)
            gate = apply("sigmoid", multiply(x, add(constant(c), scale(square, c * 0.044715))))
            slope = add(constant(c), scale(square, 3 * c * 0.044715))
            return add(gate, multiply(multiply(y, one_minus(gate)), slope))
        case "relu":
            return apply("step", x)
        case "elu":
            return apply("exp", scale(apply("relu", scale(x, -1)), -1))
        case "tanh":
            return one_minus(multiply(y, y))
        case "sigmoid":
            return multiply(y, one_minus(y))
        case "softplus":
            return apply("sigmoid", x)
        case "exp":
            return y
        case "log":
            return apply("power", x, -1.0)
        case "sqrt":
            return scale(apply("power", y, -1.0), 0.5)
        case "sin":
            return apply("cos", x)
        case "cos":
            return scale(apply("sin", x), -1)
        case "abs":
            return apply("sign", x)
        case "power" | "guarded_power" if exponent:
            return scale(apply(function, x, exponent - 1), exponent)
    return None  # `step`, `sign` and the power 0 are flat
