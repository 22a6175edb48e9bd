"""Rewrites of the tensors before they become loops. Nothing is differentiated after them."""

from collections.abc import Sequence
from dataclasses import replace
from string import ascii_letters

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.build import Formula
from emlpc.ir.graphs import in_order
from emlpc.ir.rewriting import transformed
from emlpc.ir.signature import Role
from emlpc.ir.sizes import Size, Symbol, known, per_row, symbols
from emlpc.ir.tensors import Tensor
from emlpc.loops.plan.convolutions import as_product
from emlpc.loops.plan.shapes import GatherAhead, Results, SegmentAhead, letter_sizes, pools_rows
from emlpc.lower.couplings import expanded

MOST_WRITTEN_OUT = 2500  # non-zeros of one coupling; with more, compiling them would take too long
_BLOCK, _LANES = 32, 16  # a block of a long sum has so many terms, in each lane of a vector
_SHORT = 256  # a model's sum along so short an axis stays whole, so that it fuses with its terms
_LONGEST_DOT = 4096  # terms that a product's kernel adds up by itself


def simplified(results: Results, noisy: bool) -> dict[str, Tensor]:
    """The results in ops that have loops. A dropout mask is an argument if `noisy`, and otherwise ones."""
    results = _without_deviations(_with_one_guard(results))
    results = transformed(results, lambda y: _plainer(y, noisy))
    return transformed(results, lambda y: y)


def _with_one_guard(results: Results) -> Results:
    """The results with one guard for all tables, so that those over one scalar share their indices."""
    guard = t.Map("guard")
    excesses = [build.reshape(y.inputs[0], [1]) for y in in_order(results.values()) if y.op == guard]
    if len(excesses) < 2:
        return results
    common = build.apply("guard", build.reduce(build.concat(excesses, 0), [0], "max"))
    return transformed(results, lambda y: common if y.op == guard else y)


def _without_deviations(results: Results) -> Results:
    """The results without what a table's `deviation` multiplies. Other zeros stay, as 0 · NaN is NaN."""
    zeros: set[Tensor] = set()

    def fold(y: Tensor) -> Tensor:
        zero = [x in zeros for x in y.inputs]
        vanishes = (
            (y.op.is_product and any(zero)) or (y.op.is_linear and zero[0]) or (y.op == t.Add() and all(zero))
        )
        if vanishes or y.op == t.Map("deviation"):
            zeros.add(y := build.filled(0.0, y.shape))
        elif y.op == t.Add() and any(zero) and y.inputs[zero[0]].shape == y.shape:
            return y.inputs[zero[0]]
        return y

    return transformed(results, fold)


def _plainer(y: Tensor, noisy: bool) -> Tensor:
    match y.op:
        case t.Variable() | t.Map("stop_gradient"):
            return y.inputs[0]
        case t.Reshape():
            return build.reshape(y.inputs[0], y.shape)
        case t.Eye():
            return build.constant(np.eye(known(y.shape[0])))
        case t.Noise():
            mask = replace(y, op=t.Argument(Role.NOISE.of(y.op.stream)))
            return mask if noisy else build.filled(1.0, y.shape)
        case t.Reduce("mean", axes):
            return _mean(y.inputs[0], axes)
        case t.Reduce("sum", axes):
            return _sum(y.inputs[0], axes, _SHORT)
        case t.Concat(axis) if not symbols(y.shape):
            return build.concat([piece for x in y.inputs for piece in _without_padding(x, axis)], axis)
        case t.Segment("max"):  # its loop starts at −∞, and leaves that in an empty segment
            return Formula(y).equals(-np.inf).where(0.0, Formula(y)).tensor
        case t.Gather(0) | t.Segment("sum", 0) if y.inputs[1].op == t.Map("floor"):
            return _with_shared_index(y)
        case t.Segment("sum", axis) if _is_diagonal(y.inputs[1].value, y.shape[axis]):
            return _on_diagonal(y.inputs[0], axis, y.shape)
        case t.Correlate():
            return as_product(y)
        case t.Coupling(coefficients) if np.count_nonzero(coefficients.array) > MOST_WRITTEN_OUT:
            return expanded(y)[0]
        case t.Einsum() | t.Coupling() if not pools_rows(y) and per_row(_summed(y).values()) > _LONGEST_DOT:
            return _dot(y)
    return y


def _with_shared_index(y: Tensor) -> Tensor:
    """Take a constant out of the index into a table's rows, which is a whole number plus that constant."""
    x, index = y.inputs
    [place], is_gather = index.inputs, isinstance(y.op, t.Gather)
    if place.op != t.Add() or (step := place.inputs[1].value) is None or step.size > 1 or step.item() % 1:
        return y
    if not isinstance((x if is_gather else y).shape[0], Symbol):
        return y
    op = GatherAhead(0, int(step.item())) if is_gather else SegmentAhead("sum", 0, int(step.item()))
    return replace(y, op=op, inputs=(x, replace(index, inputs=place.inputs[:1])))


def _is_diagonal(index: Array | None, size: Size) -> bool:
    """Whether it lists the diagonal of a large square."""
    if index is None or index.size < _BLOCK or size != index.size**2:
        return False
    return np.array_equal(index, np.arange(index.size) * (index.size + 1))


def _on_diagonal(x: Tensor, axis: int, shape: Sequence[Size]) -> Tensor:
    """As a product it fuses with its readers, where a scatter would clear and fill a buffer."""
    size, before, after = known(x.shape[axis]), x.shape[:axis], x.shape[axis + 1 :]
    eye = build.constant(np.eye(size).reshape(*[1] * len(before), size, size, *[1] * len(after)))
    return build.reshape(build.multiply(build.reshape(x, [*before, size, 1, *after]), eye), shape)


def _without_padding(x: Tensor, axis: int) -> list[Tensor]:
    """The pieces of x along an axis, so that one which is padded and then joined is copied only once."""
    if not isinstance(x.op, t.Pad) or x.op.axis != axis:
        return [x]
    before, after = ([*x.shape[:axis], size, *x.shape[axis + 1 :]] for size in (x.op.before, x.op.after))
    pieces = build.filled(0.0, before), x.inputs[0], build.filled(0.0, after)
    return [piece for piece in pieces if piece.shape[axis]]


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    reduced = [x.shape[axis] for axis in axes]
    if not symbols(reduced):
        return build.scale(_sum(x, axes, _SHORT), 1 / per_row(reduced))
    count = _sum(build.filled(1.0, reduced), range(len(reduced)))
    return (Formula(_sum(x, axes)) / Formula(count)).tensor


def _sum(x: Tensor, axes: Sequence[int], short: int = 0) -> Tensor:
    """A long sum along fixed axes is taken in blocks. That keeps its digits, and lets threads share it."""
    fixed = [axis for axis in axes if isinstance(x.shape[axis], int)]
    lanes = {axis: _LANES if per_row(x.shape[axis + 1 :]) == 1 else 1 for axis in fixed}
    plain = max(t.LONGEST_PLAIN_SUM * max(lanes.values(), default=1), short)
    if per_row(x.shape[axis] for axis in fixed) <= plain:
        shape = tuple(size for k, size in enumerate(x.shape) if k not in axes)
        return Tensor(t.Reduce("sum", tuple(axes)), (x,), shape) if axes else x
    axis = max(fixed, key=lambda k: known(x.shape[k]) / lanes[k])
    size, others = known(x.shape[axis]), [k - (k > axis) for k in axes if k != axis]
    if size <= max(t.LONGEST_PLAIN_SUM * lanes[axis], short):
        return _sum(_sum(x, [axis], short), others, short)
    if isinstance(x.op, t.Multiply) and x.inputs[0].shape == x.inputs[1].shape:  # the products need no memory
        letters = ascii_letters[: len(x.shape)]
        spec = f"{letters},{letters}->{letters.replace(letters[axis], '')}"
        return _sum(_dot(build.einsum(spec, *x.inputs)), others)
    count, rest = divmod(size, _BLOCK * lanes[axis])
    blocks, tail = _cut(x, axis, [count, _BLOCK, lanes[axis]])
    shape = (*x.shape[:axis], count * lanes[axis], *x.shape[axis + 1 :])
    total = _sum(build.reshape(_sum(blocks, [axis + 1]), shape), axes)
    return build.add(total, _sum(tail, axes)) if rest else total


def _cut(x: Tensor, axis: int, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the start of an axis of x as several axes of these sizes, and the rest of it."""
    if x.op == t.Multiply() and not x.inputs[1].shape:  # scaling it again is cheaper than storing it
        start, rest = _cut(x.inputs[0], axis, sizes)
        return build.multiply(start, x.inputs[1]), build.multiply(rest, x.inputs[1])
    stop, shape = per_row(sizes), [*x.shape[:axis], *sizes, *x.shape[axis + 1 :]]
    return build.reshape(build.part(x, axis, 0, stop), shape), build.part(x, axis, stop, known(x.shape[axis]))


def _summed(y: Tensor) -> dict[str, int]:
    """Return the sizes of the fixed axes that a product sums over, beside those of a coupling's constant."""
    assert isinstance(y.op, t.Einsum | t.Coupling)
    *own, _, _, result = t.letters(y.op.spec)
    return {letter: size for letter, size in letter_sizes(y).items() if letter not in "".join([*own, result])}


def _dot(y: Tensor) -> Tensor:
    """Take a product's longest sum in blocks: `i,io->o` becomes `ci,cio->co`, and then a sum over c."""
    assert isinstance(y.op, t.Einsum | t.Coupling)
    (*own, left, right, result), sizes = t.letters(y.op.spec), _summed(y)
    letter = max(sizes, key=sizes.__getitem__)
    size, is_last = sizes[letter], letter == left[-1] == right[-1]
    lanes = [_LANES] if is_last and left == right else []  # a matrix kernel adds up its lanes itself
    terms = _BLOCK if lanes else t.LONGEST_PLAIN_SUM * (_LANES if is_last else 1)
    # With shorter blocks than this, their sums would take more memory than either operand.
    shortest = size * per_row(y.shape) // max(per_row(x.shape) for x in y.inputs)
    block = max(terms * size // per_row(sizes.values()), shortest, 1)
    count, rest = divmod(size, per_row([block, *lanes]))
    if count < 2:
        return y
    outer, inner, *_ = (k for k in ascii_letters if k not in y.op.spec)
    inner *= len(lanes)
    sides = [side.replace(letter, outer + letter + inner) for side in (left, right)]
    op = replace(y.op, spec=f"{','.join([*own, *sides])}->{outer}{result}{inner}")
    axes = left.index(letter), right.index(letter)
    blocks, tails = zip(*map(_cut, y.inputs, axes, 2 * [[count, block, *lanes]]), strict=True)
    total = _sum(Tensor(op, blocks, (count, *y.shape, *lanes)), [0, *[1 + len(y.shape)] * len(lanes)])
    return build.add(total, replace(y, inputs=tails)) if rest else total
