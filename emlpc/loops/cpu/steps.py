"""The loop-level program. A step does its work for each row of the tile, or once if there are none."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from emlpc.ir.graphs import in_order
from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Access, Buffer
from emlpc.loops.cpu.values import Load, Value

# What the lanes of a vector are: the rows of the tile, the steps along a loop's last axis, or one number.
Lanes: TypeAlias = Literal["rows", "last", "none"]
Pooling: TypeAlias = Literal["sum", "max"]


class Store(NamedTuple):
    """With a `pooling`, the value joins what is there. The target then need not move with every axis."""

    target: Access
    value: Value
    pooling: Pooling | None = None


@dataclass(frozen=True, eq=False)
class Loop:
    """A nest with these sizes, whose body is the stores. It reads nothing that it writes."""

    sizes: tuple[int, ...]
    lanes: Lanes
    stores: tuple[Store, ...]

    @cached_property
    def values(self) -> list[Value]:
        return in_order(store.value for store in self.stores)

    @cached_property
    def loads(self) -> list[Access]:
        return list(dict.fromkeys(value.op.access for value in self.values if isinstance(value.op, Load)))


@dataclass(frozen=True, eq=False)
class Matmul:
    """`target = Σ left · right` over the axes that the target does not move with, by a matrix kernel.

    across rows   the lanes are rows, which `right` and the target have, and `left` lacks
    along last    the lanes are the last axis, along which `right` and the target are contiguous
    dots          the lanes are the last axis, which is summed, and along which both operands are contiguous

    With `adds`, the sum joins what the target holds.
    """

    sizes: tuple[int, ...]
    form: Literal["across rows", "along last", "dots"]
    target: Access
    left: Access
    right: Access
    adds: bool = False


@dataclass(frozen=True, eq=False)
class Clear:
    """Start a buffer that stores are pooled into: at 0 for a sum, and at −∞ for a maximum."""

    buffer: Buffer
    pooling: Pooling


@dataclass(frozen=True, eq=False)
class Relayout:
    """Copy the tile's rows between two buffers, of which one has `rows_inner`."""

    source: Buffer
    target: Buffer


@dataclass(eq=False)
class EdgeWalk:
    """The steps, for each tile of the edges whose targets lie in the current tile."""

    rows: Symbol
    targets: Buffer  # sorted
    steps: list["Step"]


Step: TypeAlias = Loop | Matmul | Clear | Relayout | EdgeWalk


@dataclass(eq=False)
class Region:
    """The steps, for each tile of `rows`. Threads share out the rows, and meet at the end.

    `pools` are shared buffers that any row may join a value to. Each thread fills a copy of its own, and
    the copies are pooled in a fixed order. The call ends after the region unless its `guards` are at most 1.
    """

    rows: Symbol | None
    steps: list[Step]
    pools: list[Clear] = field(default_factory=list)
    guards: list[Access] = field(default_factory=list)


class Bound(NamedTuple):
    """A given index must be less than `size`, and if `ascending`, never less than the one before it."""

    buffer: Buffer
    size: Symbol | int
    ascending: bool = False


@dataclass(frozen=True, eq=False)
class Schedule:
    """`tiles` has the rows in one tile of each set. `results` are the given buffers that are written."""

    regions: list[Region]
    tiles: Mapping[Symbol, int]
    results: Mapping[str, Buffer]
    bounds: list[Bound]


def reads(step: Step) -> Iterator[tuple[Access | Buffer, tuple[int, ...]]]:
    """What a step reads, with the sizes of its loops. A buffer stands for all of it."""
    if isinstance(step, Loop):
        yield from ((access, step.sizes) for access in step.loads)
        for access in (*step.loads, *(store.target for store in step.stores)):
            if access.pick:
                yield access.pick.place, step.sizes
    elif isinstance(step, Matmul):
        yield from ((access, step.sizes) for access in (step.left, step.right))
    elif isinstance(step, Relayout):
        yield step.source, ()
    elif isinstance(step, EdgeWalk):
        yield step.targets, ()
        for inner in step.steps:
            yield from reads(inner)


def writes(step: Step) -> Iterator[tuple[Access | Buffer, tuple[int, ...]]]:
    if isinstance(step, Loop):
        yield from ((store.target, step.sizes) for store in step.stores)
    elif isinstance(step, Matmul):
        yield step.target, step.sizes
    elif isinstance(step, EdgeWalk):
        for inner in step.steps:
            yield from writes(inner)
    else:
        yield step.buffer if isinstance(step, Clear) else step.target, ()


def touched(place: Access | Buffer, sizes: tuple[int, ...]) -> tuple[Buffer, int]:
    """The buffer, and the footprint in it."""
    return (place, -1) if isinstance(place, Buffer) else (place.buffer, place.footprint(sizes))


def buffers_of(step: Step) -> list[Buffer]:
    places = [place for place, _ in (*reads(step), *writes(step))]
    return list(dict.fromkeys(place if isinstance(place, Buffer) else place.buffer for place in places))
