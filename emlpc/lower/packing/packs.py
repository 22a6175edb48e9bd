"""Packs: arrays that hold the entries of many blocks side by side, along one axis.

The entries of all packs are numbered in one sequence, and entry 0 is the constant 1. A packed value is a
sparse matrix of those entries, its view. Taking, joining, scaling and adding only change the view.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.tensors import Einsum
from emlpc.lower import named
from emlpc.lower.named import Axis, Named, size_of
from emlpc.lower.packing.terms import Terms

ONE = 0
_FEW_RUNS = 8  # up to here, entries are sliced out and not gathered; a slice's derivative needs no scatter


class Packs:
    def __init__(self, rank: float) -> None:
        """The entries are stored at this rank among the axes."""
        self._axis = Axis("entry", 1, (rank,))
        self.arrays = [Named.of(1.0)]
        self._starts = [ONE, ONE + 1]

    def axis(self, size: int) -> Axis:
        return self._axis.resized(size)

    def add(self, x: Named, axes: Sequence[Axis]) -> Array:
        """Make a pack of these axes of x, row-major. Returns the numbers of its entries."""
        start, size = self._starts[-1], size_of(axes)
        self.arrays.append(x.regrouped(axes, [self.axis(size)]).sorted())
        self._starts.append(start + size)
        return np.arange(start, start + size)

    def covering(self, entries: Array, spare: float = 0) -> tuple[Named, Array]:
        """Return an array that holds these entries, and the numbers of all that it holds, in rising order.

        A matrix product reads a whole pack with no copy, so one with at most `spare` others is taken whole.
        """
        wanted = np.flatnonzero(np.bincount(entries))
        wholes, runs = self._wholes(wanted), self._runs(wanted)
        others = sum(map(len, wholes)) - len(wanted)
        is_stored = len(wholes) == 1 and isinstance(self.arrays[self._pack(wanted[0])].tensor.op, Einsum)
        if is_stored and others <= spare:
            runs = wholes
        return (
            (self._joined(runs), np.concatenate(runs))
            if len(runs) <= _FEW_RUNS
            else (self.read(wanted), wanted)
        )

    def _pack(self, entry: int) -> int:
        return int(np.searchsorted(self._starts, entry, "right")) - 1

    def _wholes(self, entries: Array) -> list[range]:
        """Return the packs that hold these entries."""
        packs = np.flatnonzero(np.bincount(np.searchsorted(self._starts, entries, "right") - 1))
        return [range(self._starts[k], self._starts[k + 1]) for k in packs]

    def _runs(self, entries: Array) -> list[range]:
        """Return the entries in order, as runs of neighbours in a pack."""
        packs = np.searchsorted(self._starts, entries, "right")
        breaks = np.flatnonzero((np.diff(entries) != 1) | (np.diff(packs) != 0)) + 1
        return [
            range(int(entries[a]), int(entries[b - 1]) + 1) for a, b in pairwise([0, *breaks, len(entries)])
        ]

    def _joined(self, runs: Sequence[range]) -> Named:
        """Each run lies within one pack."""
        parts = []
        for run in runs:
            k = self._pack(run.start)
            start, stop = self._starts[k : k + 2]
            own, inside = self.axis(len(run)), range(run.start - start, run.stop - start)
            parts.append((self.arrays[k].taken(self.axis(stop - start), inside, own), own))
        return named.concat(parts, self.axis(sum(map(len, runs))))

    def read(self, entries: Array) -> Named:
        """Return these entries, along `axis(len(entries))`."""
        if np.count_nonzero(np.diff(entries) != 1) < _FEW_RUNS:
            return self._joined(self._runs(entries))
        wholes = self._wholes(entries)
        held = np.concatenate(wholes)
        places = np.searchsorted(held, entries)
        return self._joined(wholes).taken(self.axis(len(held)), places, self.axis(len(entries)))

    def computed(self, terms: Terms) -> Terms:
        """Compute terms whose factors are entries, as a new pack. Returns their view, which has no sums."""
        if not len(terms):
            return replace(terms, factors=terms.factors[:1])
        y, order = summed(terms, self.read, self.axis)
        entries = self.add(y, [self.axis(len(order))])
        return Terms(terms.size, order, (entries,), np.ones(len(order)))

    def value(self, view: Terms) -> Named:
        """Return the view's entries in order, along `axis(view.size)`."""
        view = self.computed(view) if view.has_sums else view
        entries, coefficients = np.full(view.size, ONE), np.zeros(view.size)
        entries[view.targets], coefficients[view.targets] = view.factors[0], view.coefficients
        return named.multiply(self.read(entries), Named.of(coefficients, [self.axis(view.size)]))


def summed(terms: Terms, read: Callable[[Array], Named], axis: Callable[[int], Axis]) -> tuple[Named, Array]:
    """Compute the entries that have terms, and say which they are. All factors come from one gather.

    The sums are sorted by their length, which is padded to a power of two. Those of one length then form
    a table (length, sums), to be added up along its first axis. No scatter is needed, so the result does
    not depend on the order in which a GPU's threads run.
    """
    padded, groups = _in_tables(terms)
    count = len(padded)
    gathered = read(np.concatenate(padded.factors))
    every, each = axis(count * len(padded.factors)), axis(count)
    runs = (range(k * count, (k + 1) * count) for k in range(len(padded.factors)))
    products = reduce(named.multiply, (gathered.taken(every, run, each) for run in runs))
    products = named.multiply(products, Named.of(padded.coefficients, [each]))

    sums, start = [], 0
    for length, targets in groups.items():
        stop = start + length * len(targets)
        flat, kept = axis(stop - start), axis(len(targets))
        along = Axis("term", length, (kept.rank[0] - 0.5,))
        table = products.taken(each, range(start, stop), flat).regrouped([flat], [along, kept])
        sums.append((table.reduced([along]), kept))
        start = stop
    order = np.concatenate(list(groups.values()))
    return named.concat(sums, axis(len(order))), order


def _in_tables(terms: Terms) -> tuple[Terms, dict[int, Array]]:
    """Return the tables' terms, row by row; and for each length, the targets of that table's columns.

    A short column is filled with its first term, with the coefficient 0.
    """
    order = terms.by_target
    targets = terms.targets[order]
    firsts = np.flatnonzero(np.diff(targets, prepend=-1))
    counts = np.diff(firsts, append=len(order))
    powers = np.frexp(counts - 1)[1]  # the least for which 2**power holds the sum
    groups, places, real = {}, [], []
    for power in np.flatnonzero(np.bincount(powers)).tolist():
        own = np.flatnonzero(powers == power)
        rows = np.arange(2**power)[:, None]
        is_real = rows < counts[own]
        groups[2**power] = targets[firsts[own]]
        places.append((firsts[own] + rows * is_real).ravel())
        real.append(is_real.ravel())
    padded = terms.chosen(order[np.concatenate(places)])
    return replace(padded, coefficients=padded.coefficients * np.concatenate(real)), groups
