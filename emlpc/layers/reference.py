"""The tools with which a layer states its meaning. They use dense arrays, and no part of the compiler."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from emlpc import solve
from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.ir import functions, sets
from emlpc.ir.bases import multiplied_out
from emlpc.ir.sizes import Reduction
from emlpc.ir.typed import Elements, Node, TypedGraph

Vector = Any  # an array of `Reference.xp`


@dataclass(frozen=True)
class Members:
    """A set in one sample: its size and, for edges, their ends and the periodic images that they reach."""

    count: int
    source: Array = field(default_factory=lambda: np.zeros(0, int))
    target: Array = field(default_factory=lambda: np.zeros(0, int))
    shift: Array = field(default_factory=lambda: np.zeros((0, 0)))


@dataclass(frozen=True)
class Reference:
    """`weight(name, shape)` gives every weight, with the elements that the compiler drops as dead.

    `sample` holds each set but the lattices, by its name. `given` has the noise and the data for losses.
    """

    graph: TypedGraph
    weight: Callable[[str, tuple[int, int, int]], Vector]
    xp: ModuleType = np
    sample: Mapping[str, Members] = field(default_factory=dict, kw_only=True)
    given: Mapping[Node, Vector] = field(default_factory=dict, kw_only=True)

    def members(self, elements: Elements | None) -> Members:
        assert elements
        if isinstance(elements.definition, sets.Lattice):
            return Members(prod(elements.definition.sizes))
        return self.sample[self.graph.set_names[elements]]

    def parents(self, elements: Elements) -> tuple[Array, int]:
        """Each element's parent, and the number of parents."""
        if elements.parent is None:
            return np.zeros(self.members(elements).count, int), 1
        return self.members(elements).target, self.members(elements.parent).count

    def rows(self, values: Sequence[Vector], shape: tuple[int, ...]) -> Vector:
        """Any number of arrays of this shape, stacked."""
        return self.xp.stack(values) if values else self.xp.zeros((0, *shape))

    def reduced(self, x: Vector, axes: tuple[int, ...], how: Reduction) -> Vector:
        """A maximum is the mean of the entries that reach it, so that ties share its derivative."""
        if how != "max":
            return getattr(self.xp, how)(x, axes)
        largest = x.real == x.real.max(axes, keepdims=True)
        return self.xp.where(largest, x, 0).sum(axes) / largest.sum(axes)

    def blocks(self, x: Vector, rep: Rep) -> dict[Summand, Vector]:
        """A vector as an array (copies, *sites, fibre) for each kind of summand. Leading axes stay."""
        return {kind: x[..., positions] for kind, positions in _positions(rep, id(rep)).items()}

    def copies(self, x: Vector, rep: Rep) -> list[tuple[Summand, Vector]]:
        """A vector as its copies in order, each with its kind and of the shape (*sites, fibre)."""
        blocks = {kind: iter(block) for kind, block in self.blocks(x, rep).items()}
        return [(kind, next(blocks[kind])) for kind in _kind_of_each_copy(rep)]

    def from_blocks(
        self, parts: Sequence[tuple[Summand, Vector]], rep: Rep, leading: tuple[int, ...] = ()
    ) -> Vector:
        """The inverse of `blocks`. A kind may come in several parts, in order."""
        places = _positions(rep, id(rep))
        flat = [part for kind in places for other, part in parts if other == kind]
        flat = [part.reshape(*leading, prod(part.shape[len(leading) :])) for part in flat]
        order = np.concatenate([np.zeros(0, int), *(positions.ravel() for positions in places.values())])
        return self.xp.concatenate([self.xp.zeros((*leading, 0)), *flat], -1)[..., np.argsort(order)]

    def from_copies(self, copies: Sequence[Vector], rep: Rep) -> Vector:
        """The inverse of `copies`, without the kinds."""
        return self.from_blocks(list(zip(_kind_of_each_copy(rep), copies, strict=True)), rep)

    def by_label(self, x: Vector, onehot: Vector) -> Vector:
        """onehot ⊗ x, for a block x. Its copies are (label, copy)."""
        return self.xp.concatenate([entry * x for entry in onehot])

    def named_weight(self, node: Node, shape: tuple[int, int, int], *name: str | Summand) -> Vector:
        return self.weight(self.graph.weight_name(node, *name), shape)

    def function(self, name: str, x: Vector, exponent: float = 0.0) -> Vector:
        return functions.lookup(name, exponent).value(self.xp, x)


@lru_cache(256)
def _positions(rep: Rep, _identity: int) -> dict[Summand, Array]:
    """A meaning asks again for every element. Equal reps may differ in layout, so the key has the `id`."""
    return rep.kind_positions()


def _kind_of_each_copy(rep: Rep) -> list[Summand]:
    return [summand.kind for copies, summand in rep.terms for _ in range(copies)]


def dimensions(kind: Summand) -> list[int]:
    """The shape of one copy: (*sites, fibre)."""
    return [*(site.size for site in kind.sites), kind.fibre.size]


@memoised
def dense_maps(source: Summand, target: Summand, support: int | None = None) -> Array:
    """Every basis element of the maps between two kinds: (elements, target size, source size)."""
    bases = solve.maps(source, target, support)
    parts = [multiplied_out(basis, dimensions(source), dimensions(target)) for basis in bases]
    return np.concatenate([np.zeros((0, target.size, source.size)), *parts])
