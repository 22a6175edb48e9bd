"""The loop-level program. A step does its work for each row of the tile, or once if there are none."""

from collections.abc import Iterable, Iterator, Mapping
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
    """A nest with these sizes, whose body is the stores. It reads an entry before it writes it."""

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


class Totals(NamedTuple):
    """Where the sums in `pool` are moved before they grow so long that they lose digits.

    The pool is an array (outer, groups, inner), and has a group for each of its rows if `groups` is None.
    `buffer` has a count of terms for each group, and then a total for each entry, which is only touched
    once its group has many terms. The totals return to the pool when the walk ends.
    """

    pool: Buffer
    outer: int
    groups: int | None
    inner: int
    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Carry:
    """Count the terms that this tile adds to a pool, and move the sums that have many to their totals.

    Each entry of `index` is a term of the group that it names. Without one the pool is a single group, to
    which each row adds a term if `per_row`, and otherwise the whole tile adds one.
    """

    totals: Totals
    index: Buffer | None = None
    per_row: bool = True


@dataclass(eq=False)
class EdgeWalk:
    """The steps, for each tile of the edges whose targets lie in the current tile."""

    rows: Symbol
    targets: Buffer  # sorted
    steps: list["Step"]


Step: TypeAlias = Loop | Matmul | Clear | Relayout | Carry | EdgeWalk


class Split(NamedTuple):
    """Each thread does a run of the `size` steps along a step's `axis`, from a multiple of `unit`."""

    axis: int
    size: int
    unit: int


@dataclass(eq=False)
class Region:
    """The steps, for each tile of `rows`. Threads share out the rows, and meet at the end.

    `pools` are shared buffers that any row may join a value to. Each thread fills a copy of its own, and
    the copies are pooled in a fixed order. The call ends after the region unless its `guards` are at most 1.
    Without rows, the first thread does all the steps but those in `splits`.
    """

    rows: Symbol | None
    steps: list[Step]
    pools: list[Clear] = field(default_factory=list)
    guards: list[Access] = field(default_factory=list)
    splits: dict[Step, Split] = field(default_factory=dict)

    @property
    def copied(self) -> list[Buffer]:
        """The shared buffers of which each thread has its own copy."""
        return [*(pool.buffer for pool in self.pools), *(x.buffer for x in totals_of(self.steps, "shared"))]


class Bound(NamedTuple):
    """A given index must be less than `size`, and if `ascending`, never less than the one before it."""

    buffer: Buffer
    size: Symbol | int
    ascending: bool = False


@dataclass(frozen=True, eq=False)
class Schedule:
    """`tiles` has the rows in one tile of each set, and `work` the multiply-adds of one row, or of no rows.

    `results` are the given buffers that are written. Those named in `updated` are read first.
    """

    regions: list[Region]
    tiles: Mapping[Symbol, int]
    results: Mapping[str, Buffer]
    bounds: list[Bound]
    updated: frozenset[str]
    work: Mapping[Symbol | None, int]


def totals_of(steps: Iterable[Step], scope: str) -> list[Totals]:
    """Those that the steps carry to, for pools of that scope."""
    flat = (inner for step in steps for inner in (step.steps if isinstance(step, EdgeWalk) else [step]))
    return list({x.totals: None for x in flat if isinstance(x, Carry) and x.totals.pool.scope == scope})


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
    elif isinstance(step, Carry) and step.index:
        yield step.index, ()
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
    elif isinstance(step, Carry):
        yield from ((step.totals.pool, ()), (step.totals.buffer, ()))
    else:
        yield step.buffer if isinstance(step, Clear) else step.target, ()


def touched(place: Access | Buffer, sizes: tuple[int, ...]) -> tuple[Buffer, int]:
    """The buffer, and the footprint in it."""
    return (place, -1) if isinstance(place, Buffer) else (place.buffer, place.footprint(sizes))


def buffers_of(step: Step) -> list[Buffer]:
    places = [place for place, _ in (*reads(step), *writes(step))]
    return list(dict.fromkeys(place if isinstance(place, Buffer) else place.buffer for place in places))
