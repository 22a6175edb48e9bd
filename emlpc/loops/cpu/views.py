"""Rearranging a tensor without moving it: each function gives another access of the same buffer."""

from collections.abc import Sequence
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.loops.cpu.buffers import Access, Pick


def aligned(access: Access, own: Sequence[object], axes: Sequence[object]) -> Access:
    """An access with the axes `own`, under the named `axes`. It stays put along those that it lacks."""
    places = [own.index(axis) if axis in own else None for axis in axes]
    return access.restrided(lambda strides: [0 if k is None else strides[k] for k in places])


def reshaped(access: Access, old: Sequence[int], new: Sequence[int]) -> Access | None:
    """The access under the `new` sizes, or None if the entries are not evenly spaced along some new axis."""
    layers = [access.strides, *([access.pick.place.strides] if access.pick else [])]
    found = {strides: _reshaped_strides(strides, old, new) for strides in layers}
    if None in found.values():
        return None
    return access.restrided(lambda strides: found[strides] or ())


def _reshaped_strides(
    strides: Sequence[int], old: Sequence[int], new: Sequence[int]
) -> tuple[int, ...] | None:
    if not prod(old):
        return (0,) * len(new)
    runs: list[tuple[int, int]] = []  # (size, stride) of each evenly spaced run of axes, innermost last
    for size, stride in zip(old, strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        elif size > 1:
            runs.append((size, stride))
    result = []
    for size in reversed(new):
        if size == 1:
            result.append(0)
            continue
        left, stride = runs.pop()
        if left % size:
            return None
        result.append(stride)
        if left > size:
            runs.append((left // size, stride * size))
    return tuple(reversed(result))


def spaced(source: Access, axis: int, index: Array | None) -> Access | None:
    """`source[index]` without a pick, if the index is constant and rises evenly along each of its axes."""
    if index is None or not index.size:
        return None
    rises = [np.diff(index, axis=k) for k in range(index.ndim)]
    steps = [int(rise.max(initial=0)) for rise in rises]
    if any((rise != step).any() for rise, step in zip(rises, steps, strict=True)):
        return None
    start = source.moved([axis], [int(index.flat[0])])
    return start.restrided(lambda own: [*own[:axis], *(own[axis] * k for k in steps), *own[axis + 1 :]])


def picked(source: Access, axis: int, index: Access, of_rows: bool, ahead: int) -> Access:
    """`source[index + ahead]`. The index's axes stand at `axis`, and replace it unless they pick rows."""
    assert source.pick is None and index.pick is None
    before, after = source.strides[:axis], source.strides[axis + (not of_rows) :]
    strides = (*before, *[0] * len(index.strides), *after)
    is_the_same_for_all = source.buffer.rows is None if of_rows else source.strides[axis] == 0
    if is_the_same_for_all:
        return Access(source.buffer, source.offset, strides)
    index = index.restrided(lambda own: [*[0] * len(before), *own, *[0] * len(after)])
    pick = Pick(index, None if of_rows else source.strides[axis], ahead)
    return Access(source.buffer, source.offset, strides, pick)


def merged(sizes: Sequence[int], accesses: Sequence[Access], axes: Sequence[int]) -> list[tuple[int, int]]:
    """Return these axes as (size, innermost axis), with those that every access walks evenly made one."""
    runs = {axis: sizes[axis] for axis in axes if sizes[axis] != 1}

    def follows(outer: int, inner: int) -> bool:
        steps = ((x.all_strides(outer), x.all_strides(inner)) for x in accesses)
        return all(a == (runs[inner] * b[0], runs[inner] * b[1]) for a, b in steps)

    while pair := next(((a, b) for a in runs for b in runs if a != b and follows(a, b)), None):
        runs[pair[1]] *= runs.pop(pair[0])
    return [(size, axis) for axis, size in runs.items()]
