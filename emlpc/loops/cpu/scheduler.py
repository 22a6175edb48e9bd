"""The way from tensors to a `Schedule`."""

from collections import ChainMap, Counter
from collections.abc import MutableMapping, Sequence
from itertools import groupby

import numpy as np

from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.signature import Role
from emlpc.ir.sizes import Symbol, per_row
from emlpc.ir.tensors import DType, Tensor
from emlpc.loops.cpu.buffers import Access, Buffer, whole
from emlpc.loops.cpu.fusion import fused, without_dead_stores
from emlpc.loops.cpu.hoisting import hoisted
from emlpc.loops.cpu.layouts import with_relayouts
from emlpc.loops.cpu.nests import Nests
from emlpc.loops.cpu.steps import Bound, Clear, EdgeWalk, Pooling, Region, Schedule, writes
from emlpc.loops.cpu.strips import in_strips
from emlpc.loops.cpu.threads import among_threads
from emlpc.loops.cpu.tiling import MOST_LANES, Tiling, cost_of_few_numbers
from emlpc.loops.plan.recompute import planned
from emlpc.loops.plan.shapes import (
    Results,
    is_channel_sum,
    multiply_adds,
    picks_rows,
    rows_of,
    sizes_of,
    walked_rows,
)
from emlpc.loops.plan.sites import Sites
from emlpc.loops.plan.stages import Stage, TargetSets, first_stage, regrouped_sums

Places = MutableMapping[Tensor, Access]

_GUARD = t.Map("guard")


def scheduled(
    results: Results, target_sets: TargetSets, one_row: bool = False, compact: bool = False
) -> Schedule:
    """The schedule of some `simplified` results. `target_sets` has the targets of each set of edges.

    With `one_row`, a tile is a single row, which is quickest for a call with very few. A result without
    rows that has the name of a given array replaces it, once all else has succeeded.
    `compact` code writes little out, so it is several times quicker to compile, and slower to run.
    """
    sites = Sites.of(in_order(results.values()))
    results = regrouped_sums(results, target_sets, sites)
    scheduler = _Scheduler(results, target_sets, sites, one_row, compact)
    regions = scheduler.regions()

    needed = dict.fromkeys(scheduler.outputs.values(), -1)
    for region in reversed(regions):
        needed |= {guard.buffer: -1 for guard in region.guards}
        region.pools = [pool for pool in region.pools if pool.buffer in needed]
        steps = without_dead_stores(region.steps, needed)
        region.steps = with_relayouts(list(hoisted(steps, region.rows, scheduler.tiling)), region.rows)
        if sites and region.rows:
            region.steps = in_strips(region.steps, sites.size, scheduler.turns)
    regions = [region for region in regions if region.steps or region.pools or region.guards]
    regions = [part for region in regions for part in ([region] if region.rows else among_threads(region))]
    work: Counter[Symbol | None] = Counter()
    for y in scheduler.placement.tensors:
        work[walked_rows(y)] += multiply_adds(y)
    tiles, updated = scheduler.tiling.tiles, frozenset(scheduler.updates)
    return Schedule(regions, tiles, scheduler.outputs, scheduler.bounds(), updated, work)


class _Scheduler:
    def __init__(
        self, results: Results, target_sets: TargetSets, sites: Sites | None, one_row: bool, compact: bool
    ) -> None:
        self.plan = planned(results, target_sets, surcharge=cost_of_few_numbers, sites=sites)
        self.placement = self.plan.placement
        walked = {stage.walked: stage.outer for stage in self.plan.stages if stage.walked != stage.outer}
        self.tiling = Tiling.choose(
            self.placement.tensors, walked, sites.size if sites else 0, one_row, compact
        )
        self.turns: dict[Buffer, int] = {}  # in which each is written
        self.given: dict[str, Buffer] = {}
        self.kept: Places = {x: self._leaf(x) for x in self.placement.tensors if x.op.is_leaf}  # for all rows
        self.sorted_edges: dict[Symbol, Buffer] = {}
        self.updates = {name: y for name, y in results.items() if name in self.given and not rows_of(y)}
        self.unwritten = {name: y for name, y in results.items() if name not in self.updates}
        self.outputs = {
            name: Buffer(rows_of(y), per_row(y.shape), "given", name) for name, y in results.items()
        }
        self.outputs |= {name: self.given[name] for name in self.updates}
        gathers = list(filter(picks_rows, self.placement.tensors))
        self.gathered = {y.inputs[0] for y in gathers}
        self.columns: dict[Tensor, list[Buffer]] = {}  # for those that are kept, but not in one buffer
        self.read_at_targets = {y.inputs[0] for y in gathers if self.placement.is_by_target(y)}

    def regions(self) -> list[Region]:
        """The regions of each phase: its work without rows, and then its walks."""
        stages, found = self.plan.stages, []
        guards = {stage: [y.inputs[0] for y in own if y.op == _GUARD] for stage, own in stages.items()}
        last = max((stage.phase + bool(stage.rows or guards[stage]) for stage in stages), default=0)
        for phase in range(last + 1):
            once, first = Nests(None, self.tiling, self.kept, None), first_stage(phase)
            self._compute(once, first, [], [])
            with_rows = (stage for stage in stages if stage.phase == phase and stage.rows)
            walks = [self._walk(list(turns), once) for _, turns in groupby(with_rows, lambda s: s.outer)]
            walks += self._last_copies(once) if phase == last else []
            found += [
                Region(None, fused(once.steps), guards=[self.kept[x] for x in guards.get(first, ())]),
                *walks,
            ]
        return found

    def _walk(self, stages: Sequence[Stage], once: Nests) -> Region:
        """The region that runs these stages: on a tile's own rows, then on its edges, and so on in turn."""
        region = Region(stages[0].outer, [])
        in_tile: Places = ChainMap({}, self.kept)
        nested: list[Tensor] = []  # that the last turn pooled into this tile
        for turn in range(0, stages[-1].turn + 2, 2):
            nests, own = Nests(region.rows, self.tiling, in_tile, once), stages[0].outer_stage(turn)
            for y in nested:
                self._finish(nests, y, own)
            self._compute(nests, own, [], region.pools)
            region.steps += fused(nests.steps)
            if self.tiling.sites:
                self.turns |= {x.buffer: turn for step in nests.steps for x, _ in writes(step)}
            nested = []
            for stage in (stage for stage in stages if stage.turn == turn + 1):
                clears: list[Clear] = []
                nests = Nests(stage.walked, self.tiling, ChainMap({}, in_tile), once)
                self._compute(nests, stage, clears, region.pools)
                pooled = [y for y in self.plan.stages[stage] if y in self.placement.nested]
                in_tile.update({y: nests.at[y] for y in pooled})
                nested += pooled
                region.steps += [
                    *clears,
                    EdgeWalk(stage.walked, self._targets(stage.walked), fused(nests.steps)),
                ]
        return region

    def _compute(self, nests: Nests, stage: Stage, clears: list[Clear], pools: list[Clear]) -> None:
        """Add a stage's steps. `clears` gains the buffers that it pools into the tile, and `pools` others."""
        placement, tensors = self.placement, self.plan.stages.get(stage, [])
        totals = self._sharing_a_buffer(tensors)
        buffers: dict[Tensor, Buffer] = {}
        for y in tensors:
            for x in y.inputs:
                if x in self.columns and x not in nests.at:
                    nests.at[x] = nests.from_columns(self.columns[x], sizes_of(x))
            total = totals.get(y)
            if total is None:
                inputs = [nests.at[x] for x in y.inputs[picks_rows(y) :]]
                if picks_rows(y):  # only the targets' rows are sure to be in the tile
                    inputs.insert(0, (nests.at if placement.is_by_target(y) else self.kept)[y.inputs[0]])
                nests.add(y, inputs, self._home(y, stage))
                if y in self.read_at_targets and nests.at[y].pick:
                    nests.at[y] = nests.dense(nests.at[y], sizes_of(y))
                self._finish(nests, y, stage)
                continue
            if total not in buffers:
                how: Pooling = "max" if y.op.is_maximum else "sum"
                if total in placement.scattered:
                    buffers[total] = Buffer(rows_of(y), per_row(y.shape), "shared")
                    pools.append(Clear(buffers[total], how))
                elif total in placement.nested:
                    buffers[total] = Buffer(rows_of(y), per_row(y.shape), "tile")
                    clears.append(Clear(buffers[total], how))
                else:
                    buffers[total] = nests.new(per_row(y.shape))
                    nests.steps.append(Clear(buffers[total], how))
            if isinstance(y.op, t.Add):
                nests.at[y] = whole(buffers[total], sizes_of(y))
            else:
                nests.add(y, [nests.at[x] for x in y.inputs], buffers[total], is_pooled=True)
            if y in placement.scattered:
                self.kept[y] = nests.at[y]
            elif y is total and y not in placement.nested:
                self._finish(nests, y, stage)

    def _sharing_a_buffer(self, tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        """Map each tensor that is pooled into a cleared buffer to the tensor whose buffer that is."""
        placement = self.placement
        channel_sums: set[Tensor] = set()
        for y in tensors:
            is_read_later = any(x in self.plan.stored or x in self.plan.held for x in y.inputs)
            terms = (x in channel_sums and not is_read_later and placement.is_term(x, y) for x in y.inputs)
            joins = isinstance(y.op, t.Add) and all(terms)
            if joins or (is_channel_sum(y) and not self.tiling.is_across_rows(y)):
                channel_sums.add(y)
        totals: dict[Tensor, Tensor] = {}
        for y in reversed(tensors):
            if y in channel_sums or y in placement.nested or y in placement.scattered:
                totals.setdefault(y, y)
                if isinstance(y.op, t.Add):
                    totals |= dict.fromkeys(y.inputs, totals[y])
        return totals

    def _home(self, y: Tensor, stage: Stage) -> Buffer | None:
        """The buffer for all rows in which y is computed, if it is to be kept and lies there as in a tile."""
        is_kept = (
            y in self.plan.stored and self.placement.complete(y) == stage and y not in self.unwritten.values()
        )
        if is_kept and rows_of(y) and per_row(y.shape) >= MOST_LANES and not self.tiling.is_across_rows(y):
            return Buffer(rows_of(y), per_row(y.shape), "shared")
        return None

    def _finish(self, nests: Nests, y: Tensor, stage: Stage) -> None:
        """Keep a tensor for later regions, if it is this stage's to keep."""
        if y not in self.plan.stored or self.placement.complete(y) != stage:
            return
        at, sizes = nests.at[y], sizes_of(y)
        names = [name for name, result in self.unwritten.items() if result is y]
        for name in names:
            del self.unwritten[name]
            self.kept[y] = whole(self.outputs[name], sizes)
            nests.copy(sizes, self.kept[y], at)
        if at.buffer.scope != "tile" and not at.pick:
            self.kept[y] = at
        elif not names and y not in self.gathered and nests.has_columns(at, sizes):
            self.columns[y] = nests.as_columns(at, sizes)
        elif not names:
            self.kept[y] = whole(Buffer(rows_of(y), per_row(y.shape), "shared"), sizes)
            nests.copy(sizes, self.kept[y], at)

    def _last_copies(self, once: Nests) -> list[Region]:
        """Write the results that are leaves or were pooled, and then the updates."""
        walks: dict[Symbol | None, Nests] = {None: once}
        for name, y in self.unwritten.items():
            nests = walks.setdefault(rows_of(y), Nests(rows_of(y), self.tiling, self.kept, once))
            nests.copy(sizes_of(y), whole(self.outputs[name], sizes_of(y)), self.kept[y])
        new = {name: self.kept[y] for name, y in self.updates.items()}
        for name, y in self.updates.items():  # it may be a view of an array that is about to change
            new[name] = once.dense(new[name], sizes_of(y)) if new[name].buffer.scope == "given" else new[name]
        for name, y in self.updates.items():
            assert self.outputs[name].size == per_row(y.shape), f"`{name}` would change its size"
            once.copy(sizes_of(y), whole(self.outputs[name], sizes_of(y)), new[name])
        return [Region(rows, nests.steps) for rows, nests in walks.items() if rows]

    def _leaf(self, x: Tensor) -> Access:
        size, is_index = per_row(x.shape), x.dtype is DType.INDEX
        if isinstance(x.op, t.Argument | t.Parameter):
            name = x.op.name if isinstance(x.op, t.Argument) else Role.WEIGHT.of(x.op.name)
            buffer = self.given.setdefault(name, Buffer(rows_of(x), size, "given", name, is_index))
            return whole(buffer, sizes_of(x))
        array = np.zeros(1) if x.value is None else x.value
        if array.size and (array == array.flat[0]).all():
            buffer = Buffer(None, 1, "given", "", is_index, array.ravel()[:1])
            return Access(buffer, 0, (0,) * len(sizes_of(x)))
        return whole(Buffer(None, size, "given", "", is_index, array), sizes_of(x))

    def _targets(self, edges: Symbol) -> Buffer:
        name = Role.TARGET.of(edges)
        self.sorted_edges[edges] = self.given.setdefault(name, Buffer(edges, 1, "given", name, is_index=True))
        return self.sorted_edges[edges]

    def bounds(self) -> list[Bound]:
        """List every index that the caller gives, with the size of each axis that it points into."""
        found: dict[tuple[Buffer, Symbol | int], bool] = {
            (b, self.placement.target_sets[edges]): True for edges, b in self.sorted_edges.items()
        }
        for y in self.placement.tensors:
            if isinstance(y.op, t.Gather | t.Segment):
                size = (y.inputs[0] if isinstance(y.op, t.Gather) else y).shape[y.op.axis]
                index = y.inputs[1]
                while index.op.is_view:
                    index = index.inputs[0]
                if isinstance(index.op, t.Argument):
                    found.setdefault((self.given[index.op.name], size), False)
        return [Bound(buffer, size, ascending) for (buffer, size), ascending in found.items()]
