"""The invariants of any rep: split it into independent problems, and give each the solver that fits."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import comb, inf, prod
from typing import Literal, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.atom import Atom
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
from emlpc.solve.spaces import InUnits, Labelled, Listed, Paired, Product, Skewed, Space, Sum, scattered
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
    atoms = summand.atoms
    if any(atom.units is not None for atom in atoms):
        found = solve_summand(Summand(tuple(atom.balanced for atom in atoms)), solver)
        return replace(found, space=InUnits(found.space, summand)) if found.space.dimension else found
    if not atoms:
        return Solution(Listed(np.ones((1, 1))), 0.0, frozenset())
    groups = clusters([atom.support for atom in atoms])
    if solver != "auto" or len(groups) == 1:
        return _solve_cluster(atoms, solver)
    solutions = [solve_summand(Summand(tuple(atoms[k] for k in axes)), solver) for axes in groups]
    order = [axis for axes in groups for axis in axes]
    space: Space = Product([s.space for s in solutions], [atom.size for atom in atoms], order)
    return _together(space if space.dimension else _nothing(space.size, space.dtype), solutions)


def _together(space: Space, solutions: list[Solution]) -> Solution:
    solvers = frozenset().union(*(solution.solvers for solution in solutions))
    return Solution(space, max((solution.residual for solution in solutions), default=0.0), solvers)


def _nothing(size: int, dtype: np.dtype | type) -> Space:
    return scattered(size, (), dtype)


def _solve_cluster(atoms: tuple[Atom, ...], solver: Solver) -> Solution:
    size = prod(atom.size for atom in atoms)
    dtype = np.dtype(complex if any(atom.is_complex for atom in atoms) else float)
    space: Space | None
    if solver == "auto" and are_signed(atoms):
        if are_symmetric(atoms):
            shape = len(atoms), atoms[0].size
            space = Labelled(size, count_patterns(*shape), lambda: ties(*shape))
            return Solution(space, 0.0, frozenset(["partitions"]))
        if space := _on_grid(atoms):
            return Solution(space, 0.0, frozenset(["stencil"]))
        labels = orbits(atoms)
        name, space = "orbits", Labelled(size, _count(*labels), lambda: labels)
    else:
        check_size(atoms)
        splits = solver == "auto" and not _suits_weights(atoms)
        name, space = "irreducibles", _paired(atoms, dtype) if splits else None
        if space is None:
            name, space = _null_space(atoms, solver, dtype)
            space = _in_own_coordinates(space, atoms, [action(atom).back for atom in atoms])
    space = space if space.dimension else _nothing(size, dtype)
    return Solution(space, certified_residual(atoms, space.sample()), frozenset([name]))


def check_size(atoms: tuple[Atom, ...]) -> None:
    """For any solver that computes with vectors, and does not only count orbits."""
    size = prod(atom.size for atom in atoms)
    itemsize = 16 if any(atom.is_complex for atom in atoms) else 8
    Limit.DENSE_BYTES.check(WORKING * itemsize * size, f"solving on {size:,} coordinates")


def _count(index: Array, signs: Array) -> int:
    return int(index.max()) + 1 if signs.any() else 0


def _on_grid(atoms: tuple[Atom, ...]) -> Space | None:
    """Shifts can take any one cell to the origin, so only the other axes have orbits to find."""
    origin = next((axis for axis, atom in enumerate(atoms) if grids.grid_of(atom)), None)
    if origin is None or not grids.is_convolution(cells := atoms[origin], [a for a in atoms if a != cells]):
        return None
    offsets, _ = grids.offsets(cells, grids.grid_of(cells) or (), centred=False)
    index, signs = orbits(tuple(offsets if a == cells else a for a in atoms[:origin] + atoms[origin + 1 :]))

    def labels() -> tuple[Array, Array]:
        numbers = grids.relative(cells, atoms, origin)
        return index[numbers], signs[numbers]

    size = prod(atom.size for atom in atoms)
    return Labelled(size, _count(index, signs), labels) if signs.any() else _nothing(size, float)


def _paired(atoms: tuple[Atom, ...], dtype: np.dtype) -> Space | None:
    """Cut the product in the middle, and split each half into irreducibles."""
    sizes = [atom.size for atom in atoms]
    cut = min(range(len(atoms) + 1), key=lambda k: max(prod(sizes[:k]), prod(sizes[k:])))
    if 1 in (prod(sizes[:cut]), prod(sizes[cut:])):
        return None
    duals = tuple(atom.dual for atom in atoms[cut:])
    pairs = shared(atoms[0].group, duals, atoms[:cut])
    if not pairs:
        return None if pairs is None else _nothing(prod(sizes), dtype)
    changes = (action(dual).change for dual in duals)
    backs = [action(atom).back for atom in atoms[:cut]] + [None if c is None else c.T for c in changes]
    return _in_own_coordinates(Paired(pairs), atoms, backs)


def _suits_weights(atoms: tuple[Atom, ...]) -> bool:
    """Whether there are few tuples of weight 0, and splitting would meet a large irreducible."""
    *_, second, widest = sorted([1, *(atom.size for atom in atoms)])
    rest = (sum(atom.size > 1 for atom in atoms) - 1) // 2  # of the larger half, before its last factor
    if second == 1 or comb(second + rest - 1, rest) * widest < LARGE_STEP:
        return False
    problem = weights.reduced(atoms)
    if problem is None or len(problem.tuples) > FEW_TUPLES:
        return False
    # Discrete generators are checked on whole vectors: only Lie ones leave few enough for that.
    return not problem.others or not kappas(atoms[0].group).all()


def _null_space(atoms: tuple[Atom, ...], solver: Solver, dtype: np.dtype) -> tuple[str, Space]:
    """In unitarised coordinates. For `auto`, iterate for as long as an SVD would take, and no longer."""
    size, problem = prod(atom.size for atom in atoms), None
    budget = inf if solver == "krylov" else 0.0
    if solver == "auto":
        constraints = Constraints.unitarised(atoms)
        if size > svd.SMALL or constraints.growth > STEEP:
            problem = weights.reduced(atoms)
        budget = _direct_cost(constraints, problem)
        if budget == inf and (space := orbit_sums.null_space(atoms)):
            return "orbit sums", space
    if budget:
        with suppress(krylov.OverBudget):
            return "krylov", Listed(*krylov.null_rows(atoms, budget))
    if problem:
        return "weights", weights.null_space(problem)
    return "svd", scattered(size, svd.null_blocks(atoms), dtype)


def _direct_cost(constraints: Constraints, problem: weights.Reduced | None) -> float:
    """In products of CᴴC with a vector; 0 if that is too few for any iteration, and ∞ past the limits."""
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


def _in_own_coordinates(space: Space, atoms: tuple[Atom, ...], backs: list[Array | None]) -> Space:
    return space if all(back is None for back in backs) else Skewed(space, atoms, backs)
