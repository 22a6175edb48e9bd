"""Memory, and the addresses at which a loop reads and writes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from emlpc.algebra.matrices import Array
from emlpc.ir.sizes import Symbol

_FINEST = 1 << 16  # a larger buffer counts as one piece, in finding who reads what


@dataclass(eq=False)
class Buffer:
    """An array of `size` numbers for each of its `rows`, or in all if it has none.

    given    the caller's array `name`, or a `constant`
    shared   every row is in the workspace, for all threads
    tile     only the current tile's rows are, for one thread

    A row's numbers lie together, unless `rows_inner` is set: then each number's rows do, in a tile.
    """

    rows: Symbol | None
    size: int
    scope: Literal["given", "shared", "tile"]
    name: str = ""
    is_index: bool = False  # int32; only given buffers are, and a computed index is held as a real
    constant: Array | None = field(default=None, repr=False)
    rows_inner: bool = False


class Pick(NamedTuple):
    """An index, read from `place`. It moves the address by `stride`. If that is None, it is the row.

    The row may lie some rows `ahead` of the index.
    """

    place: "Access"
    stride: int | None
    ahead: int = 0


class Access(NamedTuple):
    """Entry `offset + Σ strides[k] · i[k]` of the current row, for the indices i of a loop or a tensor.

    A tensor's indices leave out its rows, so slices, transposes and gathers are all accesses of one buffer.
    """

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]
    pick: Pick | None = None

    @property
    def picks_row(self) -> bool:
        return self.pick is not None and self.pick.stride is None

    @property
    def picks_by_row(self) -> bool:
        """Whether each row has an index of its own."""
        return self.pick is not None and self.pick.place.buffer.rows is not None

    @property
    def moves_with_rows(self) -> bool:
        return self.picks_by_row or (self.buffer.rows is not None and not self.picks_row)

    def moves_with(self, axis: int) -> bool:
        return any(self.all_strides(axis))

    def all_strides(self, axis: int) -> tuple[int, int]:
        """Return its own stride along an axis, and that of its pick's index."""
        return self.strides[axis], self.pick.place.strides[axis] if self.pick else 0

    def restrided(self, change: Callable[[tuple[int, ...]], Sequence[int]]) -> "Access":
        """The same entries under other indices, which a pick's index follows too."""
        pick = self.pick and Pick(self.pick.place.restrided(change), *self.pick[1:])
        return Access(self.buffer, self.offset, tuple(change(self.strides)), pick)

    def moved(self, axes: Sequence[int], steps: Sequence[int]) -> "Access":
        """The same access, from a start that lies this many steps along each of these axes."""
        offset = self.offset + sum(self.strides[axis] * step for axis, step in zip(axes, steps, strict=True))
        pick = self.pick and Pick(self.pick.place.moved(axes, steps), *self.pick[1:])
        return Access(self.buffer, offset, self.strides, pick)

    def resolved(self) -> "Access":
        """The same access without its pick, if that always reads the same constant."""
        if self.pick is None or self.pick.stride is None or any(self.pick.place.strides):
            return self
        table = self.pick.place.buffer.constant
        if table is None:
            return self
        step = int(table.flat[self.pick.place.offset])
        return Access(self.buffer, self.offset + step * self.pick.stride, self.strides)

    def footprint(self, sizes: tuple[int, ...]) -> int:
        """A bit for each entry of a row that it may touch. −1 has them all."""
        if self.buffer.size > _FINEST or (self.pick and not self.picks_row):
            return -1
        return _bits(sizes, self.strides) << self.offset


@lru_cache(maxsize=4096)
def _bits(sizes: tuple[int, ...], strides: tuple[int, ...]) -> int:
    bits = 1
    for size, stride in zip(sizes, strides, strict=True):
        done = 1
        while done < size:  # double the steps that are covered
            more = min(done, size - done)
            bits |= bits << (more * stride)
            done += more
    return bits


def row_major(sizes: Sequence[int]) -> tuple[int, ...]:
    """The strides of a contiguous array. An axis of one entry has none."""
    strides, step = [], 1
    for size in reversed(sizes):
        strides.append(step if size > 1 else 0)
        step *= size
    return tuple(reversed(strides))


def whole(buffer: Buffer, sizes: Sequence[int]) -> Access:
    return Access(buffer, 0, row_major(sizes))
