"""The matrix products of packed layers. Their matrices are mostly zeros, and are all filled at once."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Weight
from emlpc.ir.tensors import Tensor
from emlpc.lower import named
from emlpc.lower.named import Axis, Named
from emlpc.lower.packing.packs import Packs, summed
from emlpc.lower.packing.terms import Terms, added, stacked, unstacked


class Matrices:
    """A matrix is needed before the later ones are known, so at first it is only a placeholder."""

    def __init__(self, weights: Mapping[str, Weight], packs: Packs) -> None:
        self._weights, self._packs = weights, packs
        self._starts: dict[str, int] = {}  # of each weight, among all that are used, laid end to end
        self._size = 0
        self._matrices: dict[Tensor, Terms] = {}  # flat, as sums of the weights' entries

    def start(self, weight: str) -> int:
        if weight not in self._starts:
            self._starts[weight] = self._size
            self._size += prod(self._weights[weight].shape)
        return self._starts[weight]

    def multiplied(self, learned: Sequence[Terms], launch: float) -> list[Terms]:
        """Multiply out terms, each an entry of a pack times one of the weights, and return their views.

        A launch costs as much as `launch` more entries in a matrix.
        """
        views: dict[int, Terms] = {}
        for group in _groups(learned, launch):
            view = self._product(stacked([learned[k] for k in group]), launch)
            views.update(zip(group, unstacked(view, [learned[k].size for k in group]), strict=True))
        return [views[k] for k in range(len(learned))]

    def _product(self, terms: Terms, launch: float) -> Terms:
        if not len(terms):
            return added(terms.size, [])
        read, weights = terms.factors
        spare = launch / 2 / terms.size  # with its derivatives, a slice is about half as many kernels as this
        x, held = self._packs.covering(read, spare)
        rows = np.zeros(held[-1] + 1, int)
        rows[held] = np.arange(len(held))
        size = len(held) * terms.size
        matrix = Tensor(t.Parameter(f"kernel {len(self._matrices)}"), (), (size,))
        self._matrices[matrix] = Terms(
            size, rows[read] * terms.size + terms.targets, (weights,), terms.coefficients
        )

        inner = self._packs.axis(len(held))
        outer = Axis("output", terms.size, inner.rank)
        y = named.contract(Named.of(matrix, [inner, outer]), x, [inner])
        return Terms.picking(self._packs.add(y, [outer]))

    def replacements(self) -> dict[Tensor, Tensor]:
        """Return what each placeholder stands for."""
        if not self._matrices:
            return {}
        shapes = {name: self._weights[name].shape for name in self._starts}
        weights = [
            build.reshape(Tensor(t.Parameter(k), (), shape), [prod(shape)]) for k, shape in shapes.items()
        ]
        flat = build.concat(weights, 0)

        def read(entries: Array) -> Named:
            return Named.of(build.gather(flat, 0, entries), [_axis(len(entries))])

        terms = stacked(list(self._matrices.values()))
        values, places = summed(terms, read, _axis)
        whole = build.segment(values.full([_axis(len(places))]), 0, build.indices(places), terms.size)
        found, start = {}, 0
        for matrix, own in self._matrices.items():
            found[matrix] = build.part(whole, 0, start, start + own.size)
            start += own.size
        return found


def _axis(size: int) -> Axis:
    return Axis("entry", size, (0,))


class _Group(NamedTuple):
    """Blocks that share a matrix, with the entries that it reads and the number that it writes."""

    members: tuple[int, ...]
    reads: frozenset[int]
    writes: int

    @property
    def size(self) -> int:
        return len(self.reads) * self.writes

    def joined(self, other: "_Group") -> "_Group":
        return _Group(self.members + other.members, self.reads | other.reads, self.writes + other.writes)


def _groups(learned: Sequence[Terms], launch: float) -> list[tuple[int, ...]]:
    """The two groups whose matrices gain the fewest zeros are joined, while those cost less than a launch."""
    reads = (frozenset(np.flatnonzero(np.bincount(terms.factors[0])).tolist()) for terms in learned)
    alike: dict[frozenset[int], _Group] = {}
    for k, (terms, read) in enumerate(zip(learned, reads, strict=True)):
        alike[read] = alike.get(read, _Group((), read, 0)).joined(_Group((k,), read, terms.size))
    groups = list(alike.values())

    def zeros(pair: tuple[_Group, _Group]) -> int:
        return pair[0].joined(pair[1]).size - pair[0].size - pair[1].size

    while len(groups) > 1 and zeros(best := min(combinations(groups, 2), key=zeros)) <= launch:
        groups = [best[0].joined(best[1]), *(group for group in groups if group not in best)]
    return [group.members for group in groups]
