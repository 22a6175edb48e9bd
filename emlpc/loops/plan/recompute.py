"""What each stage computes, and what it stores for later ones.

A stage that needs an earlier stage's value can load it, or compute it again from values that are loaded.
The cheapest choice is a minimum cut. So the products on an edge are made again for its derivative, from
its direction and its two ends, and nothing as wide as they are is ever stored for all the edges.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from math import inf

from emlpc.ir import tensors as t
from emlpc.ir.sizes import Symbol, per_row
from emlpc.ir.tensors import Tensor
from emlpc.loops.plan.shapes import Results, multiply_adds, picks_rows, read_in_step, rows_of
from emlpc.loops.plan.sites import Sites
from emlpc.loops.plan.stages import Placement, Stage, TargetSets
from emlpc.lower.cuts import SINK, SOURCE, with_sink

# In multiply-adds.
_LOAD = 8  # of one number from beyond the cache
_STORE = 12
_FUNCTION = 16
_OP = 12  # for the code that an op adds
_NEVER = 1 << 28

_CACHED = 1 << 16  # numbers; a row's smaller values stay in cache from one turn to the next


@dataclass(frozen=True)
class Plan:
    """`stages` has the tensors of each stage, in order. The `stored` ones are kept for all rows.

    Those that are `held` stay in the tile, for a later turn.
    """

    placement: Placement
    stages: dict[Stage, list[Tensor]]
    stored: set[Tensor]
    held: set[Tensor]


def planned(
    results: Results,
    target_sets: TargetSets,
    widest: Callable[[Symbol], float] = lambda _: inf,
    surcharge: Callable[[Tensor], int] = lambda _: 0,
    sites: Sites | None = None,
) -> Plan:
    """The results' plan. It stores a value with over `widest` numbers in a row only where it must.

    `surcharge` is what a machine adds to the cost of gathering, loading or storing a value.
    """
    demand = _Demand(Placement(results, target_sets, sites), widest, surcharge)
    for y in results.values():
        demand.store(y)
    stages = {}
    while demand.wanted:  # from the last stage back, since each adds only to the work of earlier ones
        stage = max(demand.wanted)
        stages[stage] = demand.settle(stage)
    return Plan(demand.placement, dict(sorted(stages.items())), demand.stored, demand.held)


class _Demand:
    def __init__(
        self, placement: Placement, widest: Callable[[Symbol], float], surcharge: Callable[[Tensor], int]
    ) -> None:
        self.placement, self.widest, self.surcharge = placement, widest, surcharge
        self.wanted: dict[Stage, set[Tensor]] = defaultdict(set)
        self.stored: set[Tensor] = set()
        sites = placement.sites
        self.swapped = {_viewed(y) for y in placement.tensors if sites and sites.is_swap(y)}
        self.held = set(self.swapped)
        self.first_need = _first_needs(placement, sites) if sites else {}
        self.position = {x: k for k, x in enumerate(placement.tensors)}

    def store(self, x: Tensor) -> None:
        if x in self.placement.scattered:
            self.wanted[self.placement.stage[x]].add(x)
        elif not x.op.is_leaf:
            self.stored.add(x)
            self.wanted[self.placement.complete(x)].add(x)

    def settle(self, stage: Stage) -> list[Tensor]:
        """All that the stage computes. What that reads is asked of earlier stages."""
        placement = self.placement
        own: set[Tensor] = set()
        needed: set[Tensor] = set()
        stack = list(self.wanted[stage])
        while stack:
            x = stack.pop()
            if placement.stage.get(x) != stage:
                needed.add(x)
            elif x not in own:
                own.add(x)
                stack += read_in_step(x)

        again = self._cheaper_again(needed, stage)
        for x in needed.union(*map(read_in_step, again)) - again - own:
            self._ask(x, stage)
        for y in filter(picks_rows, own | again):
            if placement.is_by_target(y):
                self.wanted[stage.outer_stage(stage.turn - 1)].add(y.inputs[0])
            else:
                self.store(y.inputs[0])
        del self.wanted[stage]
        return sorted(own | again, key=self.position.__getitem__)

    def _in_tile(self, x: Tensor, stage: Stage) -> bool:
        """Whether an earlier turn of the same region leaves it in the tile."""
        if x.op.is_leaf or x in self.placement.scattered or stage.rows != stage.outer:
            return False
        return self.placement.stage[x].region == stage.region

    def _ask(self, x: Tensor, stage: Stage) -> None:
        if self._in_tile(x, stage):
            self.held.add(x)
            self.wanted[self.placement.stage[x]].add(x)
        else:
            self.store(x)

    def _cheaper_again(self, needed: Collection[Tensor], stage: Stage) -> set[Tensor]:
        """Choose the needed tensors, and their ancestors, that are better computed again."""
        placement = self.placement

        def is_choice(x: Tensor) -> bool:
            is_near = self._in_tile(x, stage) and not (placement.sites and placement.sites.is_wide(x))
            is_there = x.op.is_leaf or x in placement.scattered or is_near
            return stage.rows is not None and rows_of(x) == stage.rows and not is_there

        inputs: dict[Tensor, tuple[Tensor, ...]] = {}
        stack = list(filter(is_choice, needed))
        while stack:
            if (x := stack.pop()) not in inputs:
                inputs[x] = () if self._is_computed_once(x) else read_in_step(x)
                stack += filter(is_choice, inputs[x])
        choices = sorted(inputs, key=self.position.__getitem__)
        computing = {x: _NEVER if self._is_computed_once(x) else self._cost(x, stage) for x in choices}
        loading = {x: self._cost_of_loading(x, stage) for x in choices}
        return _minimum_cut(computing, loading, inputs, needed) if choices else set()

    def _is_computed_once(self, x: Tensor) -> bool:
        return x in self.placement.nested or x.op.is_stored or x in self.swapped

    def _cost_of_loading(self, x: Tensor, stage: Stage) -> int:
        if x.op.is_view and self._in_tile(x, stage):  # it would hold all of its input
            return _NEVER
        if per_row(x.shape) < _CACHED and self._in_tile(x, stage):
            return _OP + per_row(x.shape)
        loading = _OP + per_row(x.shape) * _LOAD + self.surcharge(x)
        if x in self.stored or x in self.held:
            return loading
        is_too_wide = per_row(x.shape) > self.widest(stage.walked) and not self._is_computed_once(x)
        return _NEVER if is_too_wide else loading + per_row(x.shape) * _STORE + self.surcharge(x)

    def _cost(self, x: Tensor, stage: Stage) -> int:
        if self.first_need.get(x) == stage:  # the work is only put off
            return 0
        if x.op.is_view:
            return 1 + self.surcharge(x) * isinstance(x.op, t.Gather)
        is_dear = isinstance(x.op, t.Map) and x.op.function not in ("abs", "relu", "sign", "step")
        return _OP + multiply_adds(x) * (_FUNCTION if is_dear else 1)


def _first_needs(placement: Placement, sites: Sites) -> dict[Tensor, Stage]:
    """The last stage to which each wide tensor could be put off, if its wide readers were too."""
    found: dict[Tensor, Stage] = {}
    for y in reversed(placement.stage):
        stage = found.get(y, placement.stage[y])
        for x in filter(sites.is_wide, y.inputs):
            needed = placement.stage.get(x, stage) if sites.is_swap(y) else stage
            found[x] = min(found.get(x, needed), needed)
    return found


def _viewed(x: Tensor) -> Tensor:
    return _viewed(x.inputs[0]) if x.op.is_view else x


def _minimum_cut(
    computing: dict[Tensor, int],
    loading: dict[Tensor, int],
    inputs: Mapping[Tensor, Collection[Tensor]],
    needed: Collection[Tensor],
) -> set[Tensor]:
    """The tensors to compute, such that each needed one, and each input of those, is computed or loaded.

    A tensor is two vertices, "computed" and then "at hand". Those that hold lie on the sink's side.
    """
    computed = {x: 2 + 2 * k for k, x in enumerate(computing)}
    capacities = {}
    for x, vertex in computed.items():
        capacities[SOURCE, vertex] = min(computing[x], _NEVER)
        capacities[vertex, vertex + 1] = min(loading[x], _NEVER - 1)
        capacities |= {(computed[other] + 1, vertex): 2 * _NEVER for other in inputs[x] if other in computed}
        if x in needed:
            capacities[vertex + 1, SINK] = 2 * _NEVER
    chosen = with_sink(capacities, 2 + 2 * len(computed))
    return {x for x, vertex in computed.items() if vertex in chosen}
