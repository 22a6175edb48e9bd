"""Which axes of an op are loops, and which are written out in the loop's body.

A coupling's own axes are always written out, so that only its non-zeros are computed. Other ops follow
suit where that lets them fuse with it: with 32 channels, a product of (3, 96) numbers becomes 9 products
in a loop of 32.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.loops.cpu import values, views
from emlpc.loops.cpu.buffers import Access
from emlpc.loops.cpu.steps import Lanes
from emlpc.loops.cpu.values import Value
from emlpc.loops.plan.shapes import LONG_SUM

_MOST_PIECES = 256  # that an op is cut into, along the channels
_MOST_PIECES_ACROSS = 9  # the same across the rows, where a loop of any size is efficient
_FEW = 4  # so few entries, across the rows, need no loop at all
_MOST_TERMS = 3000  # in one body
_LEAST_SPLIT = 4096  # entries


@dataclass(frozen=True)
class Nest:
    """An op's target and operands, as accesses along its axes: `own`, then `written`, then `looped`."""

    own: tuple[int, ...]
    written: tuple[int, ...]
    looped: tuple[int, ...]
    lanes: Lanes
    accesses: tuple[Access, ...]

    @property
    def sums_in_a_loop(self) -> bool:
        first = len(self.own) + len(self.written)
        return not all(self.accesses[0].moves_with(first + k) for k in range(len(self.looped)))

    def at(self, which: int, point: Sequence[int]) -> Access:
        """One access, at a point of the axes that are not looped."""
        moved = self.accesses[which].moved(range(len(point)), point)
        return moved.restrided(lambda strides: strides[len(point) :]).resolved()

    def points(self) -> Iterator[tuple[int, ...]]:
        return product(*map(range, self.written))


def vector_axis(sizes: Sequence[int], accesses: Sequence[Access], own: int) -> int | None:
    """The axis that vectors should run along: one that all are contiguous along, or else that most are."""
    axes = [axis for axis in range(own, len(sizes)) if sizes[axis] > 1]
    usable = [axis for axis in axes if accesses[0].all_strides(axis) in ((0, 0), (1, 0))]
    usable = [axis for axis in usable if any(x.all_strides(axis) == (1, 0) for x in accesses)]

    def merit(axis: int) -> tuple[int, int, int]:
        return min(sizes[axis], LONG_SUM), -sum(not runs_along(x, axis) for x in accesses), sizes[axis]

    return max(usable, key=merit, default=None)


def runs_along(access: Access, axis: int) -> bool:
    return access.all_strides(axis) in ((0, 0), (1, 0))


def arranged(
    sizes: Sequence[int],
    accesses: Sequence[Access],
    own: int,
    terms: int,
    across: bool,
    widths: Sequence[int],
    like: Sequence[int],
    scalars: int,
    sites: int,
) -> Nest:
    """The nest of an op whose first `own` axes are a coupling's, with `terms` non-zeros.

    `like` has the sizes of the loops that made an operand, with which this one should fuse.
    Up to `scalars` entries are taken one by one, unless the loop runs across the rows.
    A loop over a multiple of so many `sites` is split, so that all loops over them have one shape.
    """
    target = accesses[0]
    # Each loop is (size, axis, how many steps along that axis it takes at a time).
    loops = [(size, axis, 1) for size, axis in views.merged(sizes, accesses, range(own, len(sizes)))]
    loops.sort(key=lambda loop: (-target.strides[loop[1]], loop[1]))
    entries = prod(loop[0] for loop in loops)
    if across:
        last = max(loops, key=lambda loop: (target.strides[loop[1]] == 1, loop[0]), default=None)
    else:
        vectors = [loop for loop in loops if all(runs_along(x, loop[1]) for x in accesses)]
        last = max(vectors, default=None) if entries > scalars else None
    lanes: Lanes = "rows" if across else "last" if last else "none"
    others = [loop for loop in loops if loop != last]
    room = min(_MOST_TERMS // terms, _MOST_PIECES_ACROSS if across else _MOST_PIECES)

    width = next((g for g in widths if last and last[0] % g == 0 and entries // g <= room), None)
    if lanes != "last" and entries <= min(
        _FEW if across else max(_FEW, scalars), max(_MOST_TERMS // 8 // terms, 1)
    ):
        written, looped = loops, []
    elif last and width:
        written, looped = [*others, (last[0] // width, last[1], width)], [(width, last[1], 1)]
    elif len(loops) == 1 and last and like and last[0] == prod(like):
        written, looped = [], [(size, last[1], prod(like[k + 1 :])) for k, size in enumerate(like)]
    else:
        summed = [loop for loop in (loops if across else others) if not target.moves_with(loop[1])]
        written = summed if prod(loop[0] for loop in summed) <= min(LONG_SUM, room) else []
        looped = [loop for loop in (*others, *filter(None, [last])) if loop not in written]

    if sites and entries >= _LEAST_SPLIT:
        looped = [part for loop in looped for part in _split(*loop, sites)]

    def restrided(strides: tuple[int, ...]) -> list[int]:
        return [*strides[:own], *(strides[axis] * step for _, axis, step in (*written, *looped))]

    points, steps = (tuple(size for size, _, _ in part) for part in (written, looped))
    return Nest(tuple(sizes[:own]), points, steps, lanes, tuple(x.restrided(restrided) for x in accesses))


def _split(size: int, axis: int, step: int, unit: int) -> list[tuple[int, int, int]]:
    if size % unit or size == unit:
        return [(size, axis, step)]
    return [*_split(size // unit, axis, step * unit, unit), (unit, axis, step)]


def pointwise(nest: Nest, body: Callable[..., Value]) -> dict[Access, list[Value]]:
    """Return the values that belong to each entry of the target: one, unless an axis is reduced."""
    found = defaultdict(list)
    for point in nest.points():
        operands = [values.load(nest.at(which, point)) for which in range(1, len(nest.accesses))]
        found[nest.at(0, point)].append(body(*operands))
    return found


def coupled(nest: Nest, coefficients: Array) -> dict[Access, list[Value]]:
    """The same for Σ coefficient · left · right, over the non-zeros. The right operand may be missing."""
    loads: dict[tuple[int, tuple[int, ...]], Value] = {}
    places: dict[tuple[int, ...], Access] = {}
    moves = [[x.moves_with(axis) for axis in range(len(nest.own) + len(nest.written))] for x in nest.accesses]

    def own_part(which: int, point: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(k * moving for k, moving in zip(point, moves[which], strict=True))

    def operand(which: int, point: tuple[int, ...]) -> Value:
        key = which, own_part(which, point)
        if which < len(nest.accesses) and key not in loads:
            loads[key] = values.load(nest.at(*key))
        return loads[key]

    terms: dict[tuple[int, ...], list[tuple[float, Value, Value]]] = {}
    outputs = [size if moving else 1 for size, moving in zip(nest.own, moves[0], strict=False)]
    nonzeros = [(tuple(own), float(coefficients[tuple(own)])) for own in np.argwhere(coefficients).tolist()]
    one = values.number(1.0)
    for rest in nest.points():
        for own in np.ndindex(*outputs):
            key = own_part(0, (*own, *rest))
            places[key] = nest.at(0, key)
            terms.setdefault(key, [])
        for own, coefficient in nonzeros:
            point = (*own, *rest)
            right = operand(2, point) if len(nest.accesses) > 2 else one
            terms[own_part(0, point)].append((coefficient, operand(1, point), right))
    # What is the same for all channels joins the coefficients, to be computed only once: see `hoisting.py`.
    varying = [k for k, x in enumerate(nest.accesses[1:], 1) if nest.lanes == "last" and x.strides[-1]]
    shared = varying[0] if len(varying) == 1 and len(nest.accesses) > 2 else None
    return {places[key]: [_bilinear(some, shared)] for key, some in terms.items()}


def _bilinear(terms: Sequence[tuple[float, Value, Value]], shared: int | None) -> Value:
    """Σ c · x · y, with one factor taken out of its terms: `shared`, or the one most often the same."""

    def magnitude(c: float) -> float:
        return values.rounded(abs(c))

    counts = [len({magnitude(c) for c, _, _ in terms} - {1.0}), *(len({t[k] for t in terms}) for k in (1, 2))]
    shared = shared or counts.index(min(counts))
    groups = defaultdict(list)
    for c, x, y in terms:
        groups[(magnitude(c), x, y)[shared]].append((c, x, y))
    parts = []
    for first, *rest in groups.values():
        if shared == 0:
            inner = values.total((1.0 if c > 0 else -1.0, values.times(x, y)) for c, x, y in (first, *rest))
            parts.append((abs(first[0]), inner))
        else:
            sign = 1.0 if first[0] > 0 else -1.0
            inner = values.total((sign * c, y if shared == 1 else x) for c, x, y in (first, *rest))
            parts.append((sign, values.times(first[1] if shared == 1 else first[2], inner)))
    return values.total(parts)
