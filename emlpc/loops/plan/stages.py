"""Which tensors can be computed in one walk over the rows.

A *region* walks one set, a tile at a time. Edges are sorted by target, so it can also walk the edges that
end in the tile: it can pool them into the tile, go on with the result, and pass that to the edges again.
Each of those turns is a *stage*. Anything else that crosses rows, such as reading an edge's source, must
wait for a whole region to end, and so comes in a later *phase*. Two layers of messages take three phases:

    phase 0   atoms: h = linear(species)
    phase 1   edges: messages from h at the source     atoms: their sum, h′ = f(sum)
    phase 2   edges: messages from h′ at the source    atoms: their sum, the energy and its derivative
              edges: that derivative at the target, and the forces

A row with many `Sites` has turns too: one for each pass over them, which ends where a mean of them is read.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.signature import Role
from emlpc.ir.sizes import Symbol
from emlpc.ir.tensors import Tensor
from emlpc.loops.plan.shapes import Results, is_channel_sum, picks_rows, pools_rows, rows_of, walked_rows
from emlpc.loops.plan.sites import Sites

_NO_ROWS = Symbol("")  # it sorts first, so work without rows comes first in its phase

TargetSets = Mapping[Symbol, Symbol]  # for each set of edges, the set of its targets


class Stage(NamedTuple):
    """One turn of a walk over `outer`: even for its own rows, odd for edges. Stages run in sorted order."""

    phase: int
    outer: Symbol
    turn: int
    walked: Symbol

    @property
    def region(self) -> tuple[int, Symbol]:
        return self.phase, self.outer

    @property
    def rows(self) -> Symbol | None:
        return None if self.walked == _NO_ROWS else self.walked

    def outer_stage(self, turn: int) -> "Stage":
        return Stage(self.phase, self.outer, turn, self.outer)


def first_stage(phase: int, rows: Symbol | None = None, targets: Symbol | None = None) -> Stage:
    """The first stage of a phase that walks these rows, or none. Edges are walked from their targets."""
    return Stage(phase, targets or rows or _NO_ROWS, int(targets is not None), rows or _NO_ROWS)


class Placement:
    """The earliest stage of each tensor but the leaves.

    A tensor that pools rows is `nested` if it pools edges into their targets, and is then complete in the
    next turn. Otherwise it is `scattered`, and complete when the region ends. So is a sum of two such
    tensors, which add to one buffer.
    """

    def __init__(self, results: Results, target_sets: TargetSets, sites: Sites | None = None) -> None:
        self.target_sets, self.sites = target_sets, sites
        self.tensors = in_order(results.values())
        self.uses = Counter([*(x for y in self.tensors for x in y.inputs), *results.values()])
        self.stage: dict[Tensor, Stage] = {}
        self.nested: set[Tensor] = set()
        self.scattered: set[Tensor] = set()
        for y in self.tensors:
            if not y.op.is_leaf:
                self._place(y)
        self._delay_work_without_rows(set(results.values()))

    def is_by_target(self, y: Tensor) -> bool:
        """Whether a gather or a segment goes between edges and their targets."""
        index = y.inputs[1]
        edges = rows_of(index)
        return (
            edges in self.target_sets and edges is not None and index.op == t.Argument(Role.TARGET.of(edges))
        )

    def complete(self, x: Tensor) -> Stage:
        """The first stage in which its own rows can read it."""
        stage = self.stage[x]
        if x in self.scattered:
            return self._first(stage.phase + 1, rows_of(x))
        return stage.outer_stage(stage.turn + 1) if x in self.nested else stage

    def _first(self, phase: int, rows: Symbol | None) -> Stage:
        return first_stage(phase, rows, self.target_sets.get(rows) if rows else None)

    def _place(self, y: Tensor) -> None:
        if self._joins(y):
            first = y.inputs[0]
            self.stage[y] = self.stage[first]
            (self.nested if first in self.nested else self.scattered).add(y)
            return
        rows = walked_rows(y)
        waits = [self._after(x, y, k, rows) for k, x in enumerate(y.inputs) if not x.op.is_leaf]
        self.stage[y] = max([self._first(0, rows), *waits])
        if pools_rows(y):
            is_nested = isinstance(y.op, t.Segment) and self.is_by_target(y)
            (self.nested if is_nested else self.scattered).add(y)

    def _delay_work_without_rows(self, results: set[Tensor]) -> None:
        """What only such work reads waits for its first reader, so that an optimiser's update is one loop."""
        readers: dict[Tensor, list[Stage]] = defaultdict(list)
        for y in reversed(self.stage):
            if y not in results and not any(stage.rows for stage in (self.stage[y], *readers[y])):
                self.stage[y] = min(readers[y])
            for x in y.inputs:
                readers[x].append(self.stage[y])

    def _after(self, x: Tensor, y: Tensor, k: int, rows: Symbol | None) -> Stage:
        """The first stage in which y can read x, its input number k."""
        done = self.complete(x)
        if x in self.scattered or done.rows is None:
            return self._first(done.phase, rows)
        if self.sites and (self.sites.is_summary(x) or self.sites.is_swap(y)):
            return done.outer_stage(done.turn + 2)
        if k > 0 or not picks_rows(y):
            return done
        if rows is not None and self.is_by_target(y):
            return Stage(done.phase, done.outer, done.turn + 1, rows)
        return self._first(done.phase + 1, rows)

    def _joins(self, y: Tensor) -> bool:
        if not isinstance(y.op, t.Add) or not all(self.is_term(x, y) for x in y.inputs):
            return False
        first, second = map(self.pooling_of, y.inputs)
        return first == second and first[1] in ("nested", "scattered")

    def is_term(self, x: Tensor, total: Tensor) -> bool:
        """Whether nothing else reads it, so that it need not be held apart from the sum."""
        return self.uses[x] == 1 and x.shape == total.shape and not x.op.is_leaf

    def pooling_of(self, x: Tensor) -> tuple[Stage, str]:
        """The stage and the way in which x is pooled. Terms for which both agree can add to one buffer."""
        kind = "nested" if x in self.nested else "scattered" if x in self.scattered else ""
        return self.stage[x], "" if x.op.is_maximum else kind or ("long" if is_channel_sum(x) else "")


def regrouped_sums(results: Results, target_sets: TargetSets, sites: Sites | None) -> dict[str, Tensor]:
    """The results, with the terms of each stage added up first, so that later stages need only their sum."""
    placement = Placement(results, target_sets, sites)
    terms: dict[Tensor, list[Tensor]] = {}
    for y in placement.tensors:
        if isinstance(y.op, t.Add) and all(x.shape == y.shape for x in y.inputs) and not _cancels(y):
            parts = (terms.pop(x) if x in terms and placement.is_term(x, y) else [x] for x in y.inputs)
            terms[y] = [term for part in parts for term in part]

    new: dict[Tensor, Tensor] = {}
    for y in placement.tensors:
        if y not in terms:
            new[y] = Tensor(y.op, tuple(new[x] for x in y.inputs), y.shape, y.dtype)
            continue
        groups = defaultdict(list)
        for x in terms[y]:
            key = (
                ()
                if x.op.is_leaf
                else (placement.complete(x), *placement.pooling_of(x), placement.uses[x] > 1)
            )
            groups[key].append(new[x])
        new[y] = reduce(build.add, [reduce(build.add, groups[key]) for key in sorted(groups)])
    return {name: new[y] for name, y in results.items()}


def _cancels(y: Tensor) -> bool:
    """Whether a sum is a difference of given or stored values, which must come before other terms join it."""

    def source(x: Tensor) -> Tensor:
        return source(x.inputs[0]) if x.op.is_view or x.op == t.Scale(-1.0) else x

    sides = [source(x).op for x in y.inputs]
    is_exact = any(op.is_stored for op in sides) or all(op.is_leaf for op in sides)
    return is_exact and any(x.op == t.Scale(-1.0) for x in y.inputs)
