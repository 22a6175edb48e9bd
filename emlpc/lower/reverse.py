"""Reverse-mode differentiation of the tensor program, so that no backend has to differentiate.

Each op's adjoint is made of ops again, so the result can be differentiated in turn.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise
from typing import assert_never

import numpy as np

from emlpc.ir import build, functions, polynomials
from emlpc.ir import tensors as t
from emlpc.ir.build import Formula
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.sizes import known, per_row, symbols
from emlpc.ir.tensors import DType, Tensor
from emlpc.lower import windows


def gradients(y: Tensor, variables: Sequence[Tensor]) -> list[Tensor]:
    """Differentiate the sum of `y`. Samples do not mix, so each gets the gradient of its own entry."""
    nodes = in_order([y])
    wanted = set(variables)
    active = wanted | downstream(nodes, wanted.__contains__, lambda node: node.dtype is DType.REAL)

    terms: dict[Tensor, list[Tensor]] = {y: [build.filled(1.0, y.shape)]} if y in active else {}
    found = {}
    for node in reversed(nodes):
        if node not in terms:
            continue
        cotangent = _sum(terms.pop(node))
        if node in wanted:
            found[node] = cotangent
        for k, source in enumerate(node.inputs):
            if source in active and (term := _adjoint(node, k, cotangent)):
                terms.setdefault(source, []).append(term)
    return [found.get(x) or build.filled(0.0, x.shape) for x in variables]


def _sum(terms: list[Tensor]) -> Tensor:
    """Padded terms that tile an axis, as those of neighbouring slices do, are joined and not added."""
    padded = [(term.op, term) for term in terms if isinstance(term.op, t.Pad)]
    padded.sort(key=lambda pair: pair[0].before)
    if padded and len({op.axis for op, _ in padded}) == 1:
        axis = padded[0][0].axis
        size = known(terms[0].shape[axis])
        if all(size - a.after == b.before for (a, _), (b, _) in pairwise(padded)):
            joined = build.concat([term.inputs[0] for _, term in padded], axis)
            terms = [term for term in terms if not isinstance(term.op, t.Pad)]
            terms.append(build.pad(joined, axis, padded[0][0].before, padded[-1][0].after))
    return reduce(build.add, terms)


def _adjoint(y: Tensor, k: int, g: Tensor) -> Tensor | None:
    """What input k's cotangent gains from y's, `g`. None is zero."""
    x = y.inputs[k]
    if isinstance(y.op, polynomials.Polynomial):
        return polynomials.adjoint(y.op, y, k, g)
    match y.op:
        case t.Variable() | t.Reshape():
            return build.reshape(g, x.shape)
        case t.Transpose(axes):
            return build.transpose(g, [axes.index(j) for j in range(len(axes))])
        case t.Broadcast() | t.Add():
            return _unbroadcast(g, x)
        case t.Multiply():
            return _unbroadcast(build.multiply(g, y.inputs[1 - k]), x)
        case t.Reduce():
            return _reduce_adjoint(y.op, x, y, g)
        case t.Slice(axis, start, stop):
            return build.pad(g, axis, start, known(x.shape[axis]) - stop)
        case t.Pad(axis, before):
            return build.part(g, axis, before, before + known(x.shape[axis]))
        case t.Concat(axis):
            starts = [0, *accumulate(known(source.shape[axis]) for source in y.inputs)]
            return build.part(g, axis, starts[k], starts[k + 1])
        case t.Gather(axis):
            return build.segment(g, axis, y.inputs[1], x.shape[axis])
        case t.Segment():
            return _segment_adjoint(y.op, x, y, g)
        case t.Scale(factor):
            return build.scale(g, factor)
        case t.Map(function, exponent):
            derivative = functions.lookup(function, exponent).derivative
            return (Formula(g) * derivative(Formula(x), Formula(y))).tensor if derivative else None
        case t.Select(relation):
            if k < 2:
                return None
            taken, other = (g, build.constant(0.0)) if k == 2 else (build.constant(0.0), g)
            return _unbroadcast(build.select(relation, y.inputs[0], y.inputs[1], taken, other), x)
        case t.Einsum(spec):
            *sides, result = t.letters(spec)
            return build.einsum(f"{sides[1 - k]},{result}->{sides[k]}", y.inputs[1 - k], g)
        case t.Coupling(_, spec):
            own, *sides, result = t.letters(spec)
            turned = replace(y.op, spec=f"{own},{sides[1 - k]},{result}->{sides[k]}")
            return build.coupling(turned, y.inputs[1 - k], g)
        case t.Convolve() if k:
            return windows.kernel_adjoint(_periodic_windows(*y.inputs), g)
        case t.Convolve():
            return build.convolve(g, _flipped(y.inputs[1]))
        case t.Correlate(each, margins) if k:
            first = len(y.shape) - 1 - len(margins)
            return windows.kernel_adjoint(windows.unfolded(y.inputs[0], first, each, margins), g)
        case t.Correlate():
            return windows.image_adjoint(y.op, y.inputs[1], g)
        case t.Argument() | t.Parameter() | t.Constant() | t.Blank() | t.Eye() | t.Noise():
            raise AssertionError(f"{y.op} has no inputs")
    assert_never(y.op)


def _unbroadcast(g: Tensor, x: Tensor) -> Tensor:
    """`g`, summed over the axes along which `x` was broadcast."""
    axes = [k for k, size in enumerate(g.shape) if not x.shape or x.shape[k] != size]
    return build.reshape(build.reduce(g, axes), x.shape)


def _reduce_adjoint(op: t.Reduce, x: Tensor, y: Tensor, g: Tensor) -> Tensor:
    """Each entry that counts gets `g`: whole for a sum, and an equal part of it otherwise."""

    def unreduced(z: Tensor) -> Tensor:
        return build.reshape(z, [1 if k in op.axes else size for k, size in enumerate(x.shape)])

    reduced = [x.shape[k] for k in op.axes]
    if op.how == "sum":
        return build.broadcast(unreduced(g), x.shape)
    if op.how == "mean" and not symbols(reduced):
        return build.broadcast(unreduced(build.scale(g, 1 / per_row(reduced))), x.shape)
    counted = build.filled(1.0, x.shape) if op.how == "mean" else _reaches(x, unreduced(y))
    each = Formula(g) / Formula(build.reduce(counted, op.axes))
    return build.multiply(unreduced(each.tensor), counted)


def _segment_adjoint(op: t.Segment, x: Tensor, y: Tensor, g: Tensor) -> Tensor:
    index = y.inputs[1]
    if op.how == "sum":
        return build.gather(g, op.axis, index)
    counted = _reaches(x, build.gather(y, op.axis, index))
    ties = Formula(build.segment(counted, op.axis, index, y.shape[op.axis]))
    each = Formula(g) / ties.apply("at_least", 1.0)  # an empty segment has no ties
    return build.multiply(build.gather(each.tensor, op.axis, index), counted)


def _reaches(x: Tensor, largest: Tensor) -> Tensor:
    """1 where x is the maximum, and else 0. `build.py` has stored x, so some entry is."""
    return (Formula(x) < Formula(largest)).where(0, 1).tensor


def _flipped(kernel: Tensor) -> Tensor:
    """The kernel of the transposed convolution: offsets are negated, and the channels swapped."""
    rank = len(kernel.shape) - 2
    for axis, size in enumerate(map(known, kernel.shape[:rank])):
        kernel = build.gather(kernel, axis, (size // 2 * 2 - np.arange(size)) % size)
    return build.transpose(kernel, [*range(rank), rank + 1, rank])


def _periodic_windows(x: Tensor, kernel: Tensor) -> Tensor:
    """Copy out x[..., p + w - window // 2, i]. Each axis of cells p becomes (w, p)."""
    window = [known(size) for size in kernel.shape[:-2]]
    for axis, size in reversed(list(enumerate(window, len(x.shape) - 1 - len(window)))):
        cells = known(x.shape[axis])
        x = build.gather(x, axis, np.add.outer(np.arange(size) - size // 2, range(cells)) % cells)
    return x
