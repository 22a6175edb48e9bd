"""Two passes that regroup the products of weights with data."""

from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.rewriting import rewritten
from emlpc.ir.sizes import estimate, known, per_row, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.costs import Costs


def fold_products(program: Program, costs: Costs) -> Program:
    """Compute W(Ux + b) as (WU)x + Wb, where x is so much narrower than Ux that this pays."""
    statements = program.statements
    readers: dict[tuple[Tensor, int], list[Tensor]] = {}
    for s in statements:
        if (axis := _mixed_axis(s.tensor)) is not None:
            readers.setdefault((s.tensor.inputs[1], axis), []).append(s.tensor)
    uses = Counter(source for s in statements for source in s.tensor.inputs)
    found: dict[Tensor, Tensor] = {}
    for (wide, axis), ys in readers.items():
        parts = wide.inputs if wide.op == t.Add() else [wide]
        first, *bias = sorted(parts, key=lambda part: not symbols(part.shape))
        if _mixed_axis(first) != axis or first.inputs[0].shape[1:] != (wide.shape[axis],):
            continue
        if first.shape != wide.shape or any(symbols(b.shape) or not b.shape for b in bias):
            continue

        # U is (few, many). Folding a reader saves work on each row, and costs the product WU.
        few, many = map(known, first.inputs[0].shape)
        rows = estimate(wide.shape, costs.batch) / many
        per_output = rows * (many - few) - costs.weight_work * few * many
        gains = {y: per_row(y.inputs[0].shape[1:]) * per_output - costs.operation for y in ys}
        # If every reader is folded, Ux is never made. That may pay for those that lose.
        unmade = rows * many * (few + costs.element * (1 + len(ys)))
        losses = sum(min(gain, 0) for gain in gains.values())
        every = uses[wide] == len(ys) and few < many and unmade + losses > 0
        found |= {y: _folded(y, first, bias, axis) for y in ys if every or gains[y] > 0}
    return rewritten(program, found)


def _folded(y: Tensor, first: Tensor, bias: Sequence[Tensor], axis: int) -> Tensor:
    weights, (inner, x) = _matrix(y), first.inputs
    result = _mix(build.einsum("ji,io->jo", inner, weights), x, axis)
    for b in bias:
        full = [size if k != axis else inner.shape[1] for k, size in enumerate(b.shape)]
        result = build.add(result, _mix(weights, build.broadcast(b, full), axis))
    return build.reshape(result, y.shape)


def merge_products(program: Program, costs: Costs) -> Program:
    """Compute a layer's products with one operand as slices of one wider product."""
    groups: dict[tuple[int, Tensor, int], list[Tensor]] = {}
    for s in program.statements:
        if (axis := _mixed_axis(s.tensor)) is not None:
            groups.setdefault((s.layer, s.tensor.inputs[1], axis), []).append(s.tensor)
    found = {}
    for (_, x, axis), ys in groups.items():
        if len(ys) > 1:
            whole = _mix(build.concat([_matrix(y) for y in ys], 1), x, axis)
            start = 0
            for y in ys:
                stop = start + known(_matrix(y).shape[1])
                found[y] = build.reshape(build.part(whole, axis, start, stop), y.shape)
                start = stop
    return rewritten(program, found)


def _mixed_axis(y: Tensor) -> int | None:
    """Return the axis of x, if y is weights applied to the first or last axis of the data x."""
    if not isinstance(y.op, t.Einsum) or symbols(y.inputs[0].shape) or not symbols(y.inputs[1].shape):
        return None
    weights, x, result = t.letters(y.op.spec)
    if weights[0] == x[0] and result == weights[1:] + x[1:]:
        return 0
    return len(x) - 1 if weights[0] == x[-1] and result == x[:-1] + weights[1:] else None


def _matrix(y: Tensor) -> Tensor:
    """Return the weights of such a product, as (in, out)."""
    weights = y.inputs[0]
    return build.reshape(weights, (weights.shape[0], per_row(weights.shape[1:])))


def _mix(matrix: Tensor, x: Tensor, axis: int) -> Tensor:
    """Apply the matrix, (in, out), along an axis of x."""
    letters = ascii_lowercase.replace("i", "").replace("o", "")[: len(x.shape)]
    before, after = (letters[:axis] + letter + letters[axis + 1 :] for letter in "io")
    return build.einsum(f"io,{before}->{after}", matrix, x)
