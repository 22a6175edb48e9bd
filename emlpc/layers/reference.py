"""The tools with which a layer states its meaning. They use dense arrays, and no part of the compiler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from emlpc import solve
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.ir import functions
from emlpc.ir.bases import MapBasis
from emlpc.ir.typed import Node, TypedGraph

Vector = Any  # an array of `Reference.xp`


@dataclass(frozen=True)
class Reference:
    """`weight(name, shape)` gives every weight, with the elements that the compiler drops as dead."""

    graph: TypedGraph
    weight: Callable[[str, tuple[int, int, int]], Vector]
    xp: ModuleType = np

    def blocks(self, x: Vector, rep: Rep) -> dict[Summand, Vector]:
        """A vector as an array (copies, *sites, fibre) for each kind of summand."""
        return {kind: x[positions] for kind, positions in rep.kind_positions().items()}

    def copies(self, x: Vector, rep: Rep) -> list[tuple[Summand, Vector]]:
        """A vector as its copies in order, each with its kind and of the shape (*sites, fibre)."""
        blocks = {kind: iter(block) for kind, block in self.blocks(x, rep).items()}
        return [(kind, next(blocks[kind])) for kind in _kind_of_each_copy(rep)]

    def from_blocks(self, parts: Sequence[tuple[Summand, Vector]], rep: Rep) -> Vector:
        """The inverse of `blocks`. A kind may come in several parts, in order."""
        places = rep.kind_positions()
        flat = [part.reshape(-1) for kind in places for other, part in parts if other == kind]
        order = np.concatenate([np.zeros(0, int), *(positions.ravel() for positions in places.values())])
        return self.xp.concatenate([self.xp.zeros(0), *flat])[np.argsort(order)]

    def from_copies(self, copies: Sequence[Vector], rep: Rep) -> Vector:
        """The inverse of `copies`, without the kinds."""
        return self.from_blocks(list(zip(_kind_of_each_copy(rep), copies, strict=True)), rep)

    def named_weight(self, node: Node, shape: tuple[int, int, int], *name: str | Summand) -> Vector:
        return self.weight(self.graph.weight_name(node, *name), shape)

    def function(self, name: str, x: Vector, exponent: float = 0.0) -> Vector:
        return functions.lookup(name, exponent).value(self.xp, x)


def _kind_of_each_copy(rep: Rep) -> list[Summand]:
    return [summand.kind for copies, summand in rep.terms for _ in range(copies)]


def dimensions(kind: Summand) -> list[int]:
    """The shape of one copy: (*sites, fibre)."""
    return [*(site.size for site in kind.sites), kind.fibre.size]


def dense_maps(source: Summand, target: Summand, support: int | None = None) -> Array:
    """Every basis element of the maps between two kinds: (elements, target size, source size)."""
    parts = [_multiplied_out(basis, source, target) for basis in solve.maps(source, target, support)]
    return np.concatenate([np.zeros((0, target.size, source.size)), *parts])


def _multiplied_out(basis: MapBasis, source: Summand, target: Summand) -> Array:
    """The Kronecker product of the factors, with the identity on the axes that none of them touches."""
    sizes = dimensions(target) + dimensions(source)
    rows = list(range(len(dimensions(target))))
    columns = list(range(len(rows), len(sizes)))
    operands: list[Any] = []
    elements: list[int] = []
    for factor in basis:
        axes = [rows[k] for k in factor.outputs] + rows[-1:] * factor.fibre
        axes += [columns[k] for k in factor.inputs] + columns[-1:] * factor.fibre
        elements.append(len(sizes) + len(elements))
        operands += [factor.dense().reshape(-1, *(sizes[k] for k in axes)), [elements[-1], *axes]]
    used = {k for axes in operands[1::2] for k in axes}
    untouched = ([k for k in side if k not in used] for side in (rows, columns))
    for row, column in zip(*untouched, strict=True):
        operands += [np.eye(sizes[row]), [row, column]]
    return np.einsum(*operands, [*elements, *rows, *columns]).reshape(-1, target.size, source.size)
