"""Which einsums are matrix products, and how their operands must lie for that."""

from collections.abc import Callable, Sequence
from math import prod

from emlpc.loops.cpu import views
from emlpc.loops.cpu.buffers import Access
from emlpc.loops.cpu.steps import Matmul
from emlpc.loops.plan.shapes import LONG_SUM

_LEAST_SUM = 3  # terms, and
_LEAST_WORK = 48  # multiply-adds for each row: below either, a loop that can fuse is better
_LEAST_CALL = 512  # multiply-adds that repay a call for one row
_LONG_DOT = 128


def as_matmul(
    sizes: Sequence[int],
    accesses: Sequence[Access],
    across: bool,
    pools_rows: bool,
    contiguous: Callable[[Access, int], Access],
) -> Matmul | None:
    """The product of the last two accesses into the first, if a matrix kernel suits it.

    `contiguous` copies an operand so that it runs along an axis.
    """
    target, left, right = accesses
    axes = [axis for axis, size in enumerate(sizes) if size > 1]
    summed = [axis for axis in axes if not target.moves_with(axis)]
    terms = prod(sizes[axis] for axis in summed)
    if (terms < _LEAST_SUM and not pools_rows) or prod(sizes) < _LEAST_WORK or not prod(sizes):
        return None
    if across:
        left, right = (right, left) if left.moves_with_rows else (left, right)
        if left.moves_with_rows or not right.moves_with_rows or left.pick or right.pick:
            return None
        return Matmul(tuple(sizes), "across rows", target, left, right)

    # An axis along which only one operand moves lets the other be used again from registers.
    last = next((axis for axis in axes if target.strides[axis] == 1), None)
    if last is not None and left.moves_with(last):
        left, right = right, left
    dotted = [
        k for k in summed if sizes[k] >= _LONG_DOT and left.all_strides(k) == right.all_strides(k) == (1, 0)
    ]
    if dotted and not (left.pick or right.pick):
        return _with_last(sizes, "dots", dotted[0], (target, left, right), pools_rows)
    if last is None or left.moves_with(last) or sizes[last] < 2:
        return None
    if sizes[last] < LONG_SUM and terms * sizes[last] < _LEAST_WORK and not pools_rows:
        return None
    if right.picks_by_row:  # each row calls the kernel, with a matrix of its own
        reuse = prod(sizes[axis] for axis in axes if not right.moves_with(axis))
        if pools_rows or reuse < _LEAST_SUM or reuse * terms * sizes[last] < _LEAST_CALL:
            return None

    is_by_row = left.moves_with_rows and right.moves_with_rows

    def must_copy(x: Access) -> bool:
        return bool(x.pick and (any(x.pick.place.strides) or pools_rows or not is_by_row))

    long = [k for k in summed if sizes[k] >= _LONG_DOT and right.strides[k] == 1 and left.moves_with(k)]
    is_left_cheaper = right.moves_with_rows and left.buffer.size < right.buffer.size  # to copy
    if long and is_left_cheaper and not (left.pick or right.pick):
        return _with_last(sizes, "dots", long[0], (target, contiguous(left, long[0]), right), pools_rows)
    if must_copy(right) or right.strides[last] != 1:
        right = contiguous(right, last)
    if must_copy(left):
        left = contiguous(left, min(filter(left.moves_with, axes), key=left.all_strides, default=last))
    return _with_last(sizes, "along last", last, (target, left, right), pools_rows)


def _with_last(sizes: Sequence[int], form: str, last: int, accesses: Sequence[Access], adds: bool) -> Matmul:
    order = [*(axis for axis in range(len(sizes)) if axis != last), last]
    target, left, right = (views.aligned(x, range(len(sizes)), order) for x in accesses)
    counts = tuple(sizes[axis] for axis in order)
    return Matmul(counts, "dots" if form == "dots" else "along last", target, left, right, adds)
