"""The invariants of any rep: split it into independent problems, and give each the solver that fits."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import comb, inf, prod
from typing import Literal, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics.limits import Limit
from emlpc.solve.certify import certified_residual
from emlpc.solve.irreps.decomposition import shared
from emlpc.solve.nullspace import krylov, orbit_sums, svd
from emlpc.solve.nullspace import weight_zero as weights
from emlpc.solve.prepare.action import action
from emlpc.solve.prepare.constraints import Constraints
from emlpc.solve.prepare.generators import kappas
from emlpc.solve.spaces import InUnits, Kronecker, Labelled, Listed, Paired, Skewed, Space, Sum, scattered
from emlpc.solve.structure import grids
from emlpc.solve.structure.clusters import clusters
from emlpc.solve.structure.orbits import are_signed, orbits
from emlpc.solve.structure.partitions import are_symmetric, count_patterns, ties

Solver: TypeAlias = Literal["auto", "svd", "krylov"]

SPARSE_ENTRIES = 10**7  # `auto` forms no larger constraint matrix
CUBE_PER_PRODUCT = 60  # a factorisation's n³ costs this much less than an operator's n
WORKING = 8  # vectors that a solver and its certificate hold at once
STEEP = 100  # discrete generators that stretch more than this are best handled by their logarithms
LARGE_STEP = 300  # coordinates, from which splitting takes seconds
FEW_TUPLES = 5000  # of weight 0, up to which their SVD takes no longer


@dataclass(frozen=True, eq=False)
class Solution:
    """`residual` is relative, and 0 where a proof made any vector needless. `solvers` names those used."""

    space: Space
    residual: float
    solvers: frozenset[str]


def solve_rep(rep: Rep, solver: Solver) -> Solution:
    solutions = [solve_summand(summand, solver) for _, summand in rep.terms]
    parts = [(term.copies, solution.space) for term, solution in zip(rep.terms, solutions, strict=True)]
    if rep.copies == 1 and not rep.layout:
        return solutions[0]
    return _together(Sum(rep.size, parts, lambda: [places for _, places in rep.term_positions()]), solutions)


@memoised
def solve_summand(summand: Summand, solver: Solver) -> Solution:
    """The invariants, in the summand's written coordinates."""
    legs = summand.legs
    if any(leg.units is not None for leg in legs):
        found = solve_summand(Summand(tuple(leg.balanced for leg in legs)), solver)
        return replace(found, space=InUnits(found.space, summand)) if found.space.dimension else found
    if not legs:
        return Solution(Listed(np.ones((1, 1))), 0.0, frozenset())
    groups = clusters([leg.support for leg in legs])
    if solver != "auto" or len(groups) == 1:
        return _solve_cluster(legs, solver)
    solutions = [solve_summand(Summand(tuple(legs[k] for k in axes)), solver) for axes in groups]
    order = [axis for axes in groups for axis in axes]
    space: Space = Kronecker([s.space for s in solutions], [leg.size for leg in legs], order)
    return _together(space if space.dimension else _nothing(space.size, space.dtype), solutions)


def _together(space: Space, solutions: list[Solution]) -> Solution:
    solvers = frozenset().union(*(solution.solvers for solution in solutions))
    return Solution(space, max((solution.residual for solution in solutions), default=0.0), solvers)


def _nothing(size: int, dtype: np.dtype | type) -> Space:
    return scattered(size, (), dtype)


def _solve_cluster(legs: tuple[Leg, ...], solver: Solver) -> Solution:
    size = prod(leg.size for leg in legs)
    dtype = np.dtype(complex if any(leg.is_complex for leg in legs) else float)
    space: Space | None
    if solver == "auto" and are_signed(legs):
        if are_symmetric(legs):
            shape = len(legs), legs[0].size
            space = Labelled(size, count_patterns(*shape), lambda: ties(*shape))
            return Solution(space, 0.0, frozenset(["partitions"]))
        if space := _on_grid(legs):
            return Solution(space, 0.0, frozenset(["stencil"]))
        labels = orbits(legs)
        name, space = "orbits", Labelled(size, _count(*labels), lambda: labels)
    else:
        check_size(legs)
        splits = solver == "auto" and not _suits_weights(legs)
        name, space = "irreducibles", _paired(legs, dtype) if splits else None
        if space is None:
            name, space = _null_space(legs, solver, dtype)
            space = _in_own_coordinates(space, legs, [action(leg).back for leg in legs])
    space = space if space.dimension else _nothing(size, dtype)
    return Solution(space, certified_residual(legs, space.sample()), frozenset([name]))


def check_size(legs: tuple[Leg, ...]) -> None:
    """Refuse a product that is too large for any solver that computes with its vectors."""
    size = prod(leg.size for leg in legs)
    itemsize = 16 if any(leg.is_complex for leg in legs) else 8
    Limit.DENSE_BYTES.check(WORKING * itemsize * size, f"solving on {size:,} coordinates")


def _count(index: Array, signs: Array) -> int:
    return int(index.max()) + 1 if signs.any() else 0


def _on_grid(legs: tuple[Leg, ...]) -> Space | None:
    """Shifts can take any one cell to the origin, so only the other axes have orbits to find."""
    origin = next((axis for axis, leg in enumerate(legs) if grids.grid_of(leg)), None)
    if origin is None or not grids.is_convolution(cells := legs[origin], [a for a in legs if a != cells]):
        return None
    offsets, _ = grids.offsets(cells, grids.grid_of(cells) or (), centred=False)
    index, signs = orbits(tuple(offsets if a == cells else a for a in legs[:origin] + legs[origin + 1 :]))

    def labels() -> tuple[Array, Array]:
        numbers = grids.relative(cells, legs, origin)
        return index[numbers], signs[numbers]

    size = prod(leg.size for leg in legs)
    return Labelled(size, _count(index, signs), labels) if signs.any() else _nothing(size, float)


def _paired(legs: tuple[Leg, ...], dtype: np.dtype) -> Space | None:
    """Cut the product in the middle, and split each half into irreducibles."""
    sizes = [leg.size for leg in legs]
    cut = min(range(len(legs) + 1), key=lambda k: max(prod(sizes[:k]), prod(sizes[k:])))
    if 1 in (prod(sizes[:cut]), prod(sizes[cut:])):
        return None
    duals = tuple(leg.dual for leg in legs[cut:])
    pairs = shared(legs[0].group, duals, legs[:cut])
    if not pairs:
        return None if pairs is None else _nothing(prod(sizes), dtype)
    changes = (action(dual).change for dual in duals)
    backs = [action(leg).back for leg in legs[:cut]] + [None if c is None else c.T for c in changes]
    return _in_own_coordinates(Paired(pairs), legs, backs)


def _suits_weights(legs: tuple[Leg, ...]) -> bool:
    """Whether there are few tuples of weight 0, and splitting would meet a large irreducible."""
    *_, second, widest = sorted([1, *(leg.size for leg in legs)])
    rest = (sum(leg.size > 1 for leg in legs) - 1) // 2  # of the larger half, before its last factor
    if second == 1 or comb(second + rest - 1, rest) * widest < LARGE_STEP:
        return False
    problem = weights.reduced(legs)
    if problem is None or len(problem.tuples) > FEW_TUPLES:
        return False
    # Discrete generators are checked on whole vectors: only Lie ones leave few enough for that.
    return not problem.others or not kappas(legs[0].group).all()


def _null_space(legs: tuple[Leg, ...], solver: Solver, dtype: np.dtype) -> tuple[str, Space]:
    """A solver's name and its null space, in unitarised coordinates.

    For `auto`, iterate for as long as an SVD would take, and no longer.
    """
    size, problem = prod(leg.size for leg in legs), None
    budget = inf if solver == "krylov" else 0.0
    if solver == "auto":
        constraints = Constraints.unitarised(legs)
        if size > svd.SMALL or constraints.growth > STEEP:
            problem = weights.reduced(legs)
        budget = _direct_cost(constraints, problem)
        if budget == inf and (space := orbit_sums.null_space(legs)):
            return "orbit sums", space
    if budget:
        with suppress(krylov.OverBudget):
            return "krylov", Listed(*krylov.null_rows(legs, budget))
    if problem:
        return "weights", weights.null_space(problem)
    return "svd", scattered(size, svd.null_blocks(legs), dtype)


def _direct_cost(constraints: Constraints, problem: weights.Reduced | None) -> float:
    """The cost of an SVD, in products of CᴴC with a vector.

    It is 0 if that is too few for any iteration, and ∞ past the limits.
    """
    if constraints.size <= svd.SMALL or not constraints.operators or (problem and not len(problem.tuples)):
        return 0.0
    if not problem and constraints.entries > max(SPARSE_ENTRIES, 8 * min(constraints.size, 2000) ** 2):
        return inf
    matrix, parts = problem.blocks if problem else svd.blocks(constraints)
    if svd.workspace(matrix, parts) > Limit.DENSE_BYTES.current or (problem and problem.is_sure_to_overflow):
        return inf
    if problem and constraints.growth > STEEP:
        return 0.0
    product = constraints.size * len(constraints.operators) * len(constraints.sizes)
    cost = sum((len(part) + 200.0) ** 3 for part in parts) / (CUBE_PER_PRODUCT * product)
    return cost if cost > 200 else 0.0


def _in_own_coordinates(space: Space, legs: tuple[Leg, ...], backs: list[Array | None]) -> Space:
    return space if all(back is None for back in backs) else Skewed(space, legs, backs)
