"""Tiles among sites: a row that is too wide for the cache is taken a *strip* of its sites at a time.

A buffer is an array (outer, sites, inner). A step can be cut into strips if one of its axes runs along the
sites, and steps take turns on each strip if each reads only that strip of what the others write. A mean over
the sites, or a transpose of them, must wait for all strips. Under S(10000), with strips of 512:

    for each strip   h = gate(y)   sums += h
    whole            b = W′·sums
    for each strip   y′ = W·h + b   h′ = gate(y′)   sums′ += h′

There y′ needs memory for only one strip. h is stored strip by strip, so it is read in the order of memory.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from emlpc.loops.cpu.buffers import Access, Buffer
from emlpc.loops.cpu.steps import Clear, Cut, Loop, Matmul, Step, Strips, Touch, reads, writes
from emlpc.loops.cpu.tiling import MOST_LANES
from emlpc.loops.cpu.values import Load, Value

_STRIP = 1 << 14  # numbers in a strip of the widest buffer, which may grow to
_LONGEST_STRIP = 1 << 16  # so many, to hold a whole block of a long sum


class _Along(NamedTuple):
    """Each step along the `axis` passes `scale` sites. Without an axis, all its sites are the last strip's.

    `inner` has the numbers for each site, in each buffer of which it touches only the current strip.
    """

    axis: int | None
    scale: int
    inner: Mapping[Buffer, int]


def in_strips(steps: Sequence[Step], sites: int, turns: Mapping[Buffer, int]) -> list[Step]:
    """Group the steps of a tile of one row, whose wide buffers have an axis of so many `sites`.

    `turns` has the turn of the plan in which each buffer is written.
    """
    widest = max((x.buffer.size for step in steps for x, _ in writes(step)), default=0) // sites
    width = max(MOST_LANES, 1 << (_STRIP // max(widest, 1)).bit_length())
    scales = (along.scale for along in _Stripping(steps, sites, width).along.values())
    width = max([width, *(k for k in scales if k % width == 0 and k * widest <= _LONGEST_STRIP)])
    return list(_Stripping(steps, sites, width).grouped(turns) if width < sites else steps)


def _touches(step: Step) -> list[Touch]:
    return [*writes(step), *reads(step)]


class _Stripping:
    """Odd phases run strip by strip, and even ones whole."""

    def __init__(self, steps: Sequence[Step], sites: int, width: int) -> None:
        self.steps, self.sites, self.width = steps, sites, width
        self.count = -(-sites // width)
        self.along: dict[Step, _Along] = {}
        known: dict[Buffer, int] = {}
        for step in steps:
            if isinstance(step, Loop | Matmul) and (along := self._direction(step, known)):
                self.along[step] = along
                known |= along.inner

    def _direction(self, step: Loop | Matmul, known: Mapping[Buffer, int]) -> _Along | None:
        """Its target, or else its widest buffer, says which axis runs along the sites."""
        touches = [x for x, _ in _touches(step)]
        if any(x.pick for x in touches):
            return None
        for guide in touches[0], max(touches, key=lambda x: x.buffer.size):
            for axis, scale in self._options(guide, step.sizes, known.get(guide.buffer)):
                inners: dict[Buffer, set[int]] = defaultdict(set)
                for x in touches:
                    inner = known.get(x.buffer, 0) if axis is None else x.strides[axis] // scale
                    inners[x.buffer].add(inner * self._keeps_to_strips(x, step.sizes, axis, scale, inner))
                found = {buffer: max(own) for buffer, own in inners.items() if len(own) == 1 and max(own)}
                if guide.buffer in found and (axis is None or _can_be_cut(step, axis)):
                    return _Along(axis, scale, found)
        return None

    def _options(
        self, guide: Access, sizes: Sequence[int], inner: int | None
    ) -> list[tuple[int | None, int]]:
        """Axes and their scales. If none has the right size, it may be a long sum's blocks, or its tail."""
        if guide.buffer.size < _STRIP:
            return []
        axes = sorted(filter(guide.moves_with, range(len(sizes))), key=lambda axis: -guide.strides[axis])
        whole: list[tuple[int | None, int]] = [(axis, 1) for axis in axes if sizes[axis] == self.sites]
        if whole or not inner:
            return whole[:1]
        return [*((axis, max(guide.strides[axis] // inner, 1)) for axis in axes), (None, 1)]

    def _keeps_to_strips(
        self, x: Access, sizes: Sequence[int], axis: int | None, scale: int, inner: int
    ) -> bool:
        period = self.sites * inner
        if not period or x.buffer.size % period:
            return False
        others = (k for k, stride in enumerate(x.strides) if k != axis and stride % period)
        first = x.offset % period
        last = first + sum(x.strides[k] * (sizes[k] - 1) for k in others)
        if axis is None:
            return (self.count - 1) * self.width * inner <= first and last < period
        return last < x.strides[axis] == scale * inner and sizes[axis] * scale <= self.sites

    def _phases(self, turns: Mapping[Buffer, int]) -> dict[Step, int]:
        """A step runs as soon as it can, but the strips of two turns stay apart, as the plan assumed.

        As in `fusion.py`, a buffer's writers wait only for its clearing, since any that overlap are sums.
        """
        phases: dict[Step, int] = {}
        writers: dict[Buffer, list[Step]] = defaultdict(list)
        turn = first = last = 0
        for step in self.steps:
            written = {x.buffer for x, _ in writes(step)}
            if (now := max(turns.get(buffer, 0) for buffer in written)) > turn:
                turn, first = now, last + 1
            waits = [(k, buffer) for buffer in {x.buffer for x, _ in reads(step)} for k in writers[buffer]]
            waits += [(k, buffer) for buffer in written for k in writers[buffer] if isinstance(k, Clear)]
            phase = max([first, *(phases[k] + self._needs_all(k, step, buffer) for k, buffer in waits)])
            phases[step] = phase + (phase + (step in self.along)) % 2
            last = max(last, phases[step] if step in self.along else 0)
            for buffer in written:
                writers[buffer].append(step)
        return phases

    def _needs_all(self, writer: Step, reader: Step, buffer: Buffer) -> bool:
        """Whether a step that is cut into strips must have done them all before the other can start."""
        a, b = self.along.get(writer), self.along.get(reader)
        return a is not None and (b is None or a.inner.get(buffer, 0) != b.inner.get(buffer, -1))

    def grouped(self, turns: Mapping[Buffer, int]) -> Iterator[Step]:
        self.along = {step: along for step, along in self.along.items() if self.width % along.scale == 0}
        phases = self._phases(turns)
        uses: dict[Buffer, set[tuple[int, int]]] = defaultdict(set)
        for step in self.steps:
            inners = self.along[step].inner if step in self.along else {}
            for x, _ in _touches(step):
                uses[x.buffer].add((inners.get(x.buffer, 0), phases[step]))
        homes = {}
        for buffer, own in uses.items():
            if buffer.scope == "tile" and 0 < min(own)[0] == max(own)[0]:
                homes[buffer] = self._home(buffer, min(own)[0], is_local=len(own) == 1)
        local = {home.buffer for home in homes.values() if not home.advance}
        for phase, some in groupby(sorted(self.steps, key=phases.__getitem__), phases.__getitem__):
            if phase % 2:
                cuts = dict(self._cut(step, homes) for step in some)
                yield Strips(self.count, list(cuts), cuts, local)
            else:
                yield from some

    def _home(self, buffer: Buffer, inner: int, is_local: bool) -> "_Home":
        pitch = self.width * inner + MOST_LANES  # so that the rows of a strip fall in different cache sets
        size = buffer.size // (self.sites * inner) * pitch
        new = replace(buffer, size=size if is_local else size * self.count)
        return _Home(new, inner, pitch, 0 if is_local else size)

    def _cut(self, step: Step, homes: Mapping[Buffer, "_Home"]) -> tuple[Step, Cut]:
        axis, scale, _ = self.along[step]
        length, advances = self.width // scale, {}

        def moved(x: Access) -> Access:
            if x.buffer not in homes:
                return x
            buffer, inner, pitch, _ = homes[x.buffer]
            period, start = self.sites * inner, (self.count - 1) * self.width * inner * (axis is None)
            strides = tuple(k if k % period else k // period * pitch for k in x.strides)
            return Access(buffer, x.offset // period * pitch + x.offset % period - start, strides)

        for x, _ in _touches(step):
            own = 0 if axis is None else x.strides[axis] * length
            advances[moved(x).buffer] = homes[x.buffer].advance if x.buffer in homes else own
        if isinstance(step, Loop):
            stores = step.with_loads(lambda x: Value(Load(moved(x))))
            step = replace(step, stores=tuple(store._replace(target=moved(store.target)) for store in stores))
        elif isinstance(step, Matmul):
            step = replace(step, target=moved(step.target), left=moved(step.left), right=moved(step.right))
        return step, Cut(axis, length, advances)


class _Home(NamedTuple):
    """A buffer as an array (strips, outer, pitch). Strips lie `advance` apart, or take turns if that is 0."""

    buffer: Buffer
    inner: int
    pitch: int
    advance: int


def _can_be_cut(step: Loop | Matmul, axis: int) -> bool:
    """Whether each buffer needs only one pointer, and a sum along the axis joins what its target holds."""
    touches = [x for x, _ in _touches(step)]
    if len({(x.buffer, x.strides[axis]) for x in touches}) > len({x.buffer for x in touches}):
        return False
    return isinstance(step, Loop) or step.adds or step.target.moves_with(axis)
