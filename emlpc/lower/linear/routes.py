"""The ways to apply one factor of a basis, and the cost model's choice among them.

Either the factor and the weights are multiplied into a kernel, once a step, or the data passes through
constant matrices on both sides of the weights: `after · W · before`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod
from typing import Literal

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.bases import Dense, Irreducible, Orbits, Partitions, Stencil
from emlpc.lower.costs import Costs
from emlpc.lower.linear.sparse import Gathered, SparseMaps, sparse_maps

Way = Literal["kernel", "gather", "spread", "collect", "sparse", "irreducible", "convolution", "means"]


@dataclass(frozen=True, eq=False)
class Route:
    """A factor between axes of the sizes `source` and `target`, taken one way."""

    factor: Dense | Irreducible | Orbits | Partitions | Stencil
    way: Way
    source: int
    target: int
    sparse_maps: SparseMaps = field(default_factory=dict)

    @property
    def title(self) -> str:
        whole = isinstance(self.factor, Stencil) and self.factor.window == self.factor.grid
        return "FFT" if whole else self.way

    @cached_property
    def sizes(self) -> tuple[int, int, int]:
        """What the weights contract, what passes them by, and what they produce."""
        match self.way, self.factor:
            case "spread" | "sparse", factor:
                return factor.dimension, self.target, 1
            case "collect", factor:
                return 1, self.source, factor.dimension
            case "irreducible", Irreducible(into=into, onto=onto, ends=ends):
                return len(ends) * len(into), ends.shape[1], len(onto)
            case "convolution", Stencil(grid=grid, window=window):
                return prod(window) * self.source // prod(grid), prod(grid), self.target // prod(grid)
            case "means", _:
                return 1, min(self.source, self.target), 1
        return self.source, 1, self.target

    @cached_property
    def before(self) -> Array | None:
        """The matrix before the weights, of the shape (contracted, passing, source)."""
        if self.way == "irreducible" and isinstance(self.factor, Irreducible):
            turned = np.einsum("eab,ibx->eiax", self.factor.ends, self.factor.into)
            return turned.reshape(-1, *turned.shape[2:])
        return self.factor.dense() if self.way == "spread" else None

    @cached_property
    def after(self) -> Array | None:
        """The matrix after the weights, of the shape (produced, passing, target)."""
        if self.way == "irreducible" and isinstance(self.factor, Irreducible):
            return self.factor.onto
        return self.factor.dense().swapaxes(1, 2) if self.way == "collect" else None


def options(
    factor: Dense | Irreducible | Orbits | Partitions | Stencil, source: int, target: int
) -> list[Route]:
    ways: list[Way]
    match factor:
        case Partitions():
            ways = ["means"]
        case Stencil():
            ways = ["convolution"]
        case Irreducible():
            ways = ["kernel", "irreducible"]
        case Orbits():
            ways = ["kernel", "gather", "spread", "collect"]
        case Dense():
            ways = ["kernel", "spread", "collect"]
    routes = [Route(factor, way, source, target) for way in ways]
    if isinstance(factor, Orbits) and (maps := sparse_maps(factor)):
        routes.append(Route(factor, "sparse", source, target, maps))
    return routes


def cheapest(
    choices: Sequence[Sequence[Route]], copies: tuple[int, int], rows: float, costs: Costs
) -> tuple[float, tuple[Route, ...]]:
    """Choose a route for each factor, with the cost per step. `rows` counts the untouched positions."""
    priced = ((_cost(routes, copies, rows, costs), routes) for routes in product(*choices))
    return min(priced, key=lambda option: option[0])


def _cost(routes: Sequence[Route], copies: tuple[int, int], rows: float, costs: Costs) -> float:
    def matmul(rows: float, inner: float, outer: float) -> float:
        return (
            costs.operation + inner * outer * (rows + costs.element) + rows * (inner + outer) * costs.element
        )

    contracted, passing, produced = (prod(route.sizes[k] for route in routes) for k in range(3))
    contracted, produced = contracted * copies[0], produced * copies[1]
    cost = matmul(rows * passing, contracted, produced)
    for route in routes:
        inner, through, outer = route.sizes
        if route.way == "kernel":
            kernels = contracted * produced / (inner * outer)
            cost += costs.weight_work * matmul(kernels, route.factor.dimension, inner * outer)
        if route.way == "gather":
            cost += costs.weight_work * (costs.operation + costs.gather * contracted * produced)
        if route.way == "sparse":
            gathered = sum(
                own.columns.size for own in route.sparse_maps.values() if isinstance(own, Gathered)
            )
            cost += costs.element * gathered * rows * passing * contracted / (inner * through)
        if route.way in ("spread", "irreducible") and route.source * inner * through > 1:
            cost += matmul(rows * passing * contracted / (inner * through), route.source, inner * through)
        if route.way in ("collect", "irreducible") and route.target * outer * through > 1:
            cost += matmul(rows * passing * produced / (outer * through), outer * through, route.target)
    return cost
