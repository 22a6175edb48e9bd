"""Regrouping the products of weights with data. Each rule gives replacements for `schedule`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod

from emlpc.ir import tensors as t
from emlpc.ir.tensors import BATCH, Tensor
from emlpc.lower import build
from emlpc.lower.costs import Costs
from emlpc.lower.schedule import Statement


def folded_products(statements: Sequence[Statement], costs: Costs) -> dict[Tensor, Tensor]:
    """W(Ux + b) as (WU)x + Wb, where x is so much narrower than Ux that this pays."""
    readers: dict[tuple[Tensor, int], list[Tensor]] = {}
    for s in statements:
        if (axis := _mixed_axis(s.tensor)) is not None:
            readers.setdefault((s.tensor.inputs[1], axis), []).append(s.tensor)
    uses = Counter(source for s in statements for source in s.tensor.inputs)
    found: dict[Tensor, Tensor] = {}
    for (wide, axis), ys in readers.items():
        first, *bias = sorted(wide.inputs, key=_lacks_batch) if wide.op == t.Add() else [wide]
        if _mixed_axis(first) != axis or first.inputs[0].shape[1:] != (wide.shape[axis],):
            continue
        if first.shape != wide.shape or any(BATCH in b.shape or not b.shape for b in bias):
            continue
        (few, many), rows = first.inputs[0].shape, costs.batch * -prod(wide.shape) / wide.shape[axis]
        widths = {y: prod(y.inputs[0].shape[1:]) for y in ys}
        gains = {y: n * (rows * (many - few) - few * many) - costs.operation for y, n in widths.items()}
        unmade = rows * many * (few + costs.element * (1 + len(ys)))  # what is saved if nothing reads Ux
        every = uses[wide] == len(ys) and unmade + sum(min(gain, 0) for gain in gains.values()) > 0
        found |= {y: _folded(y, first, bias, axis) for y in ys if gains[y] > 0 or (every and few < many)}
    return found


def _lacks_batch(x: Tensor) -> bool:
    return BATCH not in x.shape


def _folded(y: Tensor, first: Tensor, bias: Sequence[Tensor], axis: int) -> Tensor:
    weights, (inner, x) = _matrix(y), first.inputs
    result = _mix(build.einsum("ji,io->jo", inner, weights), x, axis)
    for b in bias:
        full = [size if k != axis else inner.shape[1] for k, size in enumerate(b.shape)]
        result = build.add(result, _mix(weights, build.broadcast(b, full), axis))
    return build.reshape(result, y.shape)


def merged_products(statements: Sequence[Statement]) -> dict[Tensor, Tensor]:
    """For each of a layer's products with one operand, a slice of one wider product."""
    groups: dict[tuple[int, Tensor, int], list[Tensor]] = {}
    for s in statements:
        if (axis := _mixed_axis(s.tensor)) is not None:
            groups.setdefault((s.layer, s.tensor.inputs[1], axis), []).append(s.tensor)
    return dict(pair for (_, x, axis), ys in groups.items() if len(ys) > 1 for pair in _merged(ys, x, axis))


def _merged(ys: Sequence[Tensor], x: Tensor, axis: int) -> Iterator[tuple[Tensor, Tensor]]:
    matrices = [_matrix(y) for y in ys]
    whole, start = _mix(build.concat(matrices, 1), x, axis), 0
    for y, matrix in zip(ys, matrices, strict=True):
        yield y, build.reshape(build.part(whole, axis, start, start + matrix.shape[1]), y.shape)
        start += matrix.shape[1]


def _mixed_axis(y: Tensor) -> int | None:
    """The axis of x, if y is a matrix or a vector of weights applied to its first or last."""
    if not isinstance(y.op, t.Einsum) or BATCH in y.inputs[0].shape or BATCH not in y.inputs[1].shape:
        return None
    weights, x, result = build.letters(y.op.spec)
    if weights[0] == x[0] and result == weights[1:] + x[1:]:
        return 0
    return len(x) - 1 if weights[0] == x[-1] and result == x[:-1] + weights[1:] else None


def _matrix(y: Tensor) -> Tensor:
    """The weights of such a product, as (in, out)."""
    weights = y.inputs[0]
    return build.reshape(weights, (weights.shape[0], prod(weights.shape[1:])))


def _mix(matrix: Tensor, x: Tensor, axis: int) -> Tensor:
    others = ["b" if size == BATCH else "facdeghjklmnpqrstuvwxyz"[k - 1] for k, size in enumerate(x.shape)]
    before, after = ("".join([*others[:axis], letter, *others[axis + 1 :]]) for letter in "io")
    return build.einsum(f"io,{before}->{after}", matrix, x)
