"""The kinds of factor in a basis of maps. They are plain data, with no group left in them.

A block has the axes (copies, *sites, fibre). A factor reads the site axes `inputs` and writes the site
axes `outputs`; if `fibre` is set, it also reads and writes the fibre, as the last axis on both sides.
A basis is a Kronecker product of factors on disjoint axes, its elements numbered row-major.
Every `dense()` has the shape (dimension, outputs' size, inputs' size).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array


@dataclass(frozen=True, eq=False)
class Axes:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    fibre: bool


@dataclass(frozen=True, eq=False)
class Dense(Axes):
    """Any maps at all, listed."""

    elements: Array

    @property
    def dimension(self) -> int:
        return len(self.elements)

    def dense(self) -> Array:
        return self.elements


@dataclass(frozen=True, eq=False)
class Irreducible(Axes):
    """The maps through one irreducible, of size d: element (e, i, o) is `onto[o].T @ ends[e] @ into[i]`.

    `into` is (copies in the input, d, input size) and `onto` is (copies in the output, d, output size).
    `ends` is (1, 2 or 4, d, d): the irreducible's self-maps, the identity first.
    """

    into: Array
    onto: Array
    ends: Array

    @property
    def dimension(self) -> int:
        return len(self.ends) * len(self.into) * len(self.onto)

    def dense(self) -> Array:
        elements = np.einsum("oax,eab,iby->eioxy", self.onto, self.ends, self.into, optimize=True)
        return elements.reshape(self.dimension, *elements.shape[-2:])


@dataclass(frozen=True, eq=False)
class Orbits(Axes):
    """Maps with disjoint supports: entry (o, i) is `values[o, i]` in element `index[o, i]`.

    An entry that no element holds has the value 0, and any valid index.
    """

    index: Array
    values: Array

    @property
    def dimension(self) -> int:
        return int(self.index.max()) + 1

    def dense(self) -> Array:
        return (self.index == np.arange(self.dimension)[:, None, None]) * self.values


@dataclass(frozen=True, eq=False)
class Partitions(Axes):
    """Means, diagonals, transposes and broadcasts, on axes that all have `size` sites.

    A pattern labels the outputs, then the inputs. Axes with one label are tied to one index;
    a label that only inputs carry is averaged over, and one that only outputs carry is broadcast.
    """

    size: int
    patterns: tuple[tuple[int, ...], ...]

    @property
    def dimension(self) -> int:
        return len(self.patterns)

    def dense(self) -> Array:
        split = len(self.outputs)
        rank = split + len(self.inputs)
        indices = np.indices((self.size,) * rank).reshape(rank, self.size**rank)
        elements = []
        for labels in self.patterns:
            tied = (indices == indices[[labels.index(label) for label in labels]]).all(axis=0)
            elements.append(tied / self.size ** len(set(labels[split:]) - set(labels[:split])))
        return np.reshape(elements, (self.dimension, self.size**split, -1))


@dataclass(frozen=True, eq=False)
class Stencil(Axes):
    """Periodic convolutions: `y[p] = Σ_w kernel[w] x[p + w - window // 2]`, for w in the window.

    `inputs[0]` and `outputs[0]` are the cells of `grid`. The kernel's elements have the shape
    (size of the other outputs, cells of the window × size of the other inputs); its own axes are unused.
    """

    grid: tuple[int, ...]
    window: tuple[int, ...]
    kernel: Orbits | Dense

    @property
    def dimension(self) -> int:
        return self.kernel.dimension

    def dense(self) -> Array:
        kernel = self.kernel.dense()
        kernel = kernel.reshape(*kernel.shape[:2], prod(self.window), -1)
        cells = np.eye(prod(self.grid)).reshape(*self.grid, -1)
        axes = tuple(range(len(self.grid)))
        offsets = np.array(list(np.ndindex(self.window))) - np.array(self.window) // 2
        shifts = [np.roll(cells, tuple(-offset), axes).reshape(prod(self.grid), -1) for offset in offsets]
        elements = np.einsum("kowi,wpq->kpoqi", kernel, np.array(shifts), optimize=True)
        return elements.reshape(self.dimension, prod(elements.shape[1:3]), -1)


MapFactor: TypeAlias = Dense | Irreducible | Orbits | Partitions | Stencil
MapBasis: TypeAlias = tuple[MapFactor, ...]


def multiplied_out(basis: MapBasis, source: Sequence[int], target: Sequence[int]) -> Array:
    """Every element, as (elements, target's size, source's size). Each side has the sizes (*sites, fibre).

    It is one einsum of all the factors, and of an identity for each axis that passes through.
    For partitions P on the sites of `V[0]*V[1]`, that is P[k, s, t] · I[f, g] → [k, s, f, t, g].
    """
    sizes = [*target, *source]
    rows, columns = list(range(len(target))), list(range(len(target), len(sizes)))
    elements = range(len(sizes), len(sizes) + len(basis))
    operands: list[Any] = []
    for element, factor in zip(elements, basis, strict=True):
        axes = [rows[k] for k in factor.outputs] + rows[-1:] * factor.fibre
        axes += [columns[k] for k in factor.inputs] + columns[-1:] * factor.fibre
        operands += [factor.dense().reshape(factor.dimension, *(sizes[k] for k in axes)), [element, *axes]]
    used = {k for axes in operands[1::2] for k in axes}
    for row, column in zip(*([k for k in side if k not in used] for side in (rows, columns)), strict=True):
        operands += [np.eye(sizes[row]), [row, column]]
    count = prod(factor.dimension for factor in basis)
    return np.einsum(*operands, [*elements, *rows, *columns]).reshape(count, prod(target), prod(source))
