"""The loop-level program. A step does its work for each row of the tile, or once if there are none."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from emlpc.ir.graphs import in_order
from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Access, Buffer
from emlpc.loops.cpu.values import Load, Value, rebuilt

# What the lanes of a vector are: the rows of the tile, the steps along a loop's last axis, or one number.
Lanes: TypeAlias = Literal["rows", "last", "none"]
Pooling: TypeAlias = Literal["sum", "max"]


class Store(NamedTuple):
    """A write of a value. With `pooling` it joins what is there, and many may share a target."""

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

    def with_loads(self, loaded: Callable[[Access], Value]) -> Iterator[Store]:
        """Return its stores, with another value in place of each load."""
        new: dict[Value, Value] = {}
        for old in self.values:
            inputs = tuple(new[x] for x in old.inputs)
            new[old] = loaded(old.op.access) if isinstance(old.op, Load) else rebuilt(old, inputs)
        return (store._replace(value=new[store.value]) for store in self.stores)


@dataclass(frozen=True, eq=False)
class Matmul:
    """`target = Σ left · right` over the axes that the target does not move with, by a matrix kernel.

    across rows   the lanes are rows, which `right` and the target have, and `left` lacks
    along last    the lanes are the last axis, along which `right` and the target are contiguous
    dots          the lanes are the last axis, which is summed, and along which both operands are contiguous

    With `adds`, the sum joins what the target holds. An operand may be picked for each row.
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
    """The place to which the sums in `pool` are moved before they grow so long that they lose digits.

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
    ahead: int = 0  # of the index, as in `Pick`
    per_row: bool = True


@dataclass(eq=False)
class EdgeWalk:
    """A walk that runs the steps for each tile of the edges whose targets lie in the current tile."""

    rows: Symbol
    targets: Buffer  # sorted
    steps: list["Step"]


class Cut(NamedTuple):
    """A strip has `length` steps along a step's `axis`. Without an axis, it runs whole, in the last strip.

    From one strip to the next, each of its buffers `advances` by so many numbers.
    """

    axis: int | None
    length: int
    advances: Mapping[Buffer, int]


@dataclass(eq=False)
class Strips:
    """A walk that runs the steps for each of `count` strips of a row. `local` buffers hold only one."""

    count: int
    steps: list["Step"]
    cuts: Mapping["Step", Cut]
    local: Collection[Buffer]


Step: TypeAlias = Loop | Matmul | Clear | Relayout | Carry | EdgeWalk | Strips


class Split(NamedTuple):
    """Each thread does a run of the `size` steps along a step's `axis`, from a multiple of `unit`."""

    axis: int
    size: int
    unit: int


@dataclass(eq=False)
class Region:
    """A walk that runs the steps for each tile of `rows`. Threads share out the rows, and meet at the end.

    `pools` are shared buffers that any row may join a value to. Each thread fills a copy of its own, and
    the copies are pooled in a fixed order. The call ends after the region unless its `guards` are at most 1.
    Without rows, the first thread does all the steps but those in `splits`.
    Among MPI ranks, the buffers in `sent` are then copied from each row's owner to its ghosts.
    """

    rows: Symbol | None
    steps: list[Step]
    pools: list[Clear] = field(default_factory=list)
    guards: list[Access] = field(default_factory=list)
    splits: dict[Step, Split] = field(default_factory=dict)
    sent: list[Buffer] = field(default_factory=list)

    @property
    def copied(self) -> list[Buffer]:
        """The shared buffers of which each thread has its own copy."""
        return [*(pool.buffer for pool in self.pools), *(x.buffer for x in totals_of(self.steps, "shared"))]


class Bound(NamedTuple):
    """An index that the caller gives must be less than `size`. If `ascending`, the indices are sorted."""

    buffer: Buffer
    size: Symbol | int
    ascending: bool = False


@dataclass(frozen=True, eq=False)
class Schedule:
    """A whole program, as regions that run in order.

    `tiles` has the rows in one tile of each set, and `work` the multiply-adds of one row, or of no rows.
    `results` are the given buffers that are written. Those named in `updated` are read first.
    A set in `owned` ends in ghosts of other ranks' rows. Its entry counts the others, which are walked.
    """

    regions: list[Region]
    tiles: Mapping[Symbol, int]
    results: Mapping[str, Buffer]
    bounds: list[Bound]
    updated: frozenset[str]
    work: Mapping[Symbol | None, int]
    owned: Mapping[Symbol, Symbol] = field(default_factory=dict)


def totals_of(steps: Iterable[Step], scope: str) -> list[Totals]:
    """Return the totals that the steps carry to, for pools of that scope."""
    flat = (inner for step in steps for inner in (step.steps if isinstance(step, EdgeWalk) else [step]))
    return list({x.totals: None for x in flat if isinstance(x, Carry) and x.totals.pool.scope == scope})


Touch: TypeAlias = tuple[Access, tuple[int, ...]]  # an access, and the sizes of the loops around it


def reads(step: Step) -> list[Touch]:
    match step:
        case Loop(sizes, _, stores):
            indices = (x.pick.place for x in (*step.loads, *(store.target for store in stores)) if x.pick)
            return [(x, sizes) for x in (*step.loads, *indices)]
        case Matmul(sizes, _, _, left, right):
            return [(x, sizes) for x in (left, right, *(x.pick.place for x in (left, right) if x.pick))]
        case Relayout(source) | Carry(_, Buffer() as source):
            return _all_of(source)
        case EdgeWalk():
            return _all_of(step.targets) + [touch for inner in step.steps for touch in reads(inner)]
        case Strips():
            return [touch for inner in step.steps for touch in reads(inner)]
    return []


def writes(step: Step) -> list[Touch]:
    match step:
        case Loop():
            return [(store.target, step.sizes) for store in step.stores]
        case Matmul():
            return [(step.target, step.sizes)]
        case Clear(buffer) | Relayout(_, buffer):
            return _all_of(buffer)
        case Carry(totals):
            return _all_of(totals.pool, totals.buffer)
        case EdgeWalk() | Strips():
            return [touch for inner in step.steps for touch in writes(inner)]


def _all_of(*buffers: Buffer) -> list[Touch]:
    return [(Access(buffer, 0, (1,)), (buffer.size,)) for buffer in buffers]


def buffers_of(step: Step) -> list[Buffer]:
    return list(dict.fromkeys(x.buffer for x, _ in (*reads(step), *writes(step))))
