"""Merging loops of the same shape, so that what one stores and another loads stays in a register.

Loops are matched by their addresses alone. So a loop also fuses through the slices, concatenations and
reshapes between it and its producer, and the stores that nobody then loads are dropped.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from emlpc.loops.cpu import values
from emlpc.loops.cpu.buffers import Access, Buffer
from emlpc.loops.cpu.steps import Clear, EdgeWalk, Loop, Step, Store, reads, writes
from emlpc.loops.cpu.values import Load, Value

_MOST_VALUES = 12_000  # of the loops that make one body; a much longer one would not fit a core's cache


@dataclass(eq=False)
class _Group:
    """Steps that will be one. Sets of steps are bit masks, with a bit for each step's number."""

    numbers: list[int]
    members: int
    earlier: int  # all that must run before it, or within it
    apart: int  # those that it reads from, but cannot share a loop with
    size: int
    sources: set[int] = field(default_factory=set)


def fused(steps: Sequence[Step]) -> list[Step]:
    fusion = _Fusion(steps)
    for number in range(len(steps)):
        fusion.add(number)
    for pair in fusion.later:
        fusion.merge(*pair)
    groups = fusion.in_order()
    return [steps[g.numbers[0]] if len(g.numbers) == 1 else _one_loop(steps, g.numbers) for g in groups]


class _Fusion:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.group_of: list[_Group] = []
        self.groups: set[_Group] = set()
        self.writers: dict[Buffer, dict[int, int]] = defaultdict(dict)  # each one's footprint
        self.readers: dict[Buffer, list[tuple[int, Access]]] = defaultdict(list)
        self.stored: dict[Access, int] = {}  # the loop that sets it
        self.sharers: dict[Access, int] = {}  # the last loop that loads it, or pools into it
        # Loops along the channels move the most data, so no other merge may come between two of them.
        self.later: list[tuple[int, int]] = []

    def add(self, number: int) -> None:
        step = self.steps[number]
        group = _Group([number], 1 << number, 0, 0, len(step.values) if isinstance(step, Loop) else 0)
        loads = set(step.loads) if isinstance(step, Loop) else set()
        for place, sizes in reads(step):
            buffer, footprint = place.buffer, place.footprint(sizes)
            self.readers[buffer].append((number, place))
            setter = self.stored.get(place) if place in loads else None
            for other, written in self.writers[buffer].items():
                if written & footprint:
                    group.sources.add(other)
                    group.apart |= (other != setter or not self._alike(other, number)) << other
        for place, sizes in writes(step):
            buffer, footprint = place.buffer, place.footprint(sizes)
            first = next(iter(self.writers[buffer]), number)
            if isinstance(self.steps[first], Clear) and first != number:
                group.sources.add(first)
            if buffer.scope == "given":  # an update in place, which must follow all reads of the old value
                for other, read in self.readers[buffer]:
                    group.sources.add(other)
                    group.apart |= (read != place or not self._alike(other, number)) << other
            self.writers[buffer][number] = self.writers[buffer].get(number, 0) | footprint
        for other in group.sources:
            group.earlier |= self.group_of[other].earlier | self.group_of[other].members
        self.group_of.append(group)
        self.groups.add(group)

        if isinstance(step, Loop):
            shared = [x for x in step.loads if x.buffer.rows or x.pick]
            shared += [store.target for store in step.stores if store.pooling]
            siblings = {self.sharers[x] for x in shared if x in self.sharers}
            for other in (*sorted(group.sources, reverse=True), *sorted(siblings, reverse=True)):
                if self._alike(other, number) and step.lanes == "last":
                    self.merge(number, other)
                elif self._alike(other, number):
                    self.later.append((number, other))
            self.sharers |= dict.fromkeys(shared, number)
            self.stored |= {store.target: number for store in step.stores if not store.pooling}

    def _alike(self, first: int, second: int) -> bool:
        a, b = self.steps[first], self.steps[second]
        if not isinstance(a, Loop) or not isinstance(b, Loop) or (a.lanes == "none" and a.sizes):
            return False  # a loop without vectors is mostly a transpose, which has a kernel of its own
        return (a.sizes, a.lanes) == (b.sizes, b.lanes)

    def merge(self, first: int, second: int) -> None:
        """Make two steps' groups one, unless something else must run between them."""
        a, b = self.group_of[first], self.group_of[second]
        members = a.members | b.members
        if a is b or a.size + b.size > _MOST_VALUES or (a.apart | b.apart) & members:
            return
        sources = {k for k in a.sources | b.sources if not members >> k & 1}
        if any(self.group_of[k].earlier & members for k in sources):
            return
        numbers = sorted(a.numbers + b.numbers)
        both = _Group(numbers, members, a.earlier | b.earlier, a.apart | b.apart, a.size + b.size, sources)
        self.groups -= {a, b}
        for later in self.groups:
            if later.earlier & members:
                later.earlier |= both.earlier | members
        self.groups.add(both)
        for number in numbers:
            self.group_of[number] = both

    def in_order(self) -> list[_Group]:
        """The groups, as near to the given order as can be. A buffer is cleared just before its first use."""
        roots = [g for g in self.groups if not isinstance(self.steps[g.numbers[0]], Clear)]
        roots.sort(key=lambda g: g.numbers[-1])
        roots += sorted(self.groups.difference(roots), key=lambda g: g.numbers)
        done: dict[_Group, None] = {}
        stack = [(group, False) for group in reversed(roots)]
        while stack:
            group, is_ready = stack.pop()
            if is_ready:
                done[group] = None
            elif group not in done:
                stack.append((group, True))
                stack += [(self.group_of[k], False) for k in sorted(group.sources, reverse=True)]
        return list(done)


def _one_loop(steps: Sequence[Step], numbers: Sequence[int]) -> Loop:
    stores: dict[Access, Store] = {}
    loops = [step for number in numbers if isinstance(step := steps[number], Loop)]
    for loop in loops:
        for store in loop.with_loads(lambda x: stores[x].value if x in stores else Value(Load(x))):
            if store.target in stores:  # only sums share a target
                store = store._replace(
                    value=values.total((1.0, x.value) for x in (stores[store.target], store))
                )
            stores[store.target] = store
    return Loop(loops[0].sizes, loops[0].lanes, tuple(stores.values()))


def without_dead_stores(steps: Sequence[Step], needed: dict[Buffer, int]) -> list[Step]:
    """The steps without the writes that nothing reads.

    `needed` has the footprint that later steps read in each buffer, and gains what these read.
    """

    def is_read(place: Access, sizes: tuple[int, ...]) -> bool:
        return bool(needed.get(place.buffer, 0) & place.footprint(sizes))

    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, EdgeWalk):
            step = EdgeWalk(step.rows, step.targets, without_dead_stores(step.steps, needed))
        elif isinstance(step, Loop):
            live = tuple(store for store in step.stores if is_read(store.target, step.sizes))
            step = step if len(live) == len(step.stores) else Loop(step.sizes, step.lanes, live)
        if any(is_read(*write) for write in writes(step)):
            kept.append(step)
            for place, sizes in [] if isinstance(step, EdgeWalk) else reads(step):
                needed[place.buffer] = needed.get(place.buffer, 0) | place.footprint(sizes)
    return kept[::-1]
