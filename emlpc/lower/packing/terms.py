"""Sparse sums of products, as arrays of indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emlpc.algebra.matrices import Array


@dataclass(frozen=True, eq=False)
class Terms:
    """A vector of `size` entries: y[targets[t]] += coefficients[t] · Πₖ xₖ[factors[k][t]].

    With one factor this is a sparse matrix. y = (2·x₃, x₀ + x₁) has the targets [0, 1, 1], the factor
    [3, 0, 1] and the coefficients [2, 1, 1].
    """

    size: int
    targets: Array
    factors: tuple[Array, ...]
    coefficients: Array

    @staticmethod
    def picking(entries: Array) -> "Terms":
        """Return the terms of y = x[entries]."""
        return Terms(entries.size, np.arange(entries.size), (entries.ravel(),), np.ones(entries.size))

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def counts(self) -> Array:
        """The number of terms of each entry."""
        return np.bincount(self.targets, minlength=self.size)

    @property
    def has_sums(self) -> bool:
        return bool(self.counts.max(initial=0) > 1)

    @property
    def by_target(self) -> Array:
        """The terms in the order of their targets. Distinct keys sort much sooner than ties do."""
        return np.sort(self.targets << 32 | np.arange(len(self))) & 2**32 - 1

    def chosen(self, terms: Array) -> "Terms":
        factors = tuple(factor[terms] for factor in self.factors)
        return Terms(self.size, self.targets[terms], factors, self.coefficients[terms])

    def part(self, start: int, stop: int) -> "Terms":
        """Return the terms of y[start:stop]."""
        kept = self.chosen(np.flatnonzero((start <= self.targets) & (self.targets < stop)))
        return replace(kept, size=stop - start, targets=kept.targets - start)

    def substituted(self, k: int, x: "Terms") -> "Terms":
        """Replace xₖ by a sparse matrix. Where an entry of xₖ is a sum, the terms are multiplied out."""
        counts, repeated, places = x.counts, self, self.factors[k]
        if (counts != 1).any():
            repeated = self.chosen(np.repeat(np.arange(len(self)), counts[places]))
            firsts = np.cumsum(counts) - counts
            places = firsts[repeated.factors[k]] + _places_in_runs(counts[places])
        inner = x.by_target[places]
        factors = (*repeated.factors[:k], x.factors[0][inner], *repeated.factors[k + 1 :])
        return replace(repeated, factors=factors, coefficients=repeated.coefficients * x.coefficients[inner])


def _places_in_runs(lengths: Array) -> Array:
    """Return [0, 1, 2, 0, 1] for the lengths [3, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def added(size: int, parts: Sequence[Terms]) -> Terms:
    if len(parts) == 1:
        return replace(parts[0], size=size)
    if not parts:
        return Terms(size, np.zeros(0, int), (np.zeros(0, int),), np.zeros(0))
    factors = tuple(map(np.concatenate, zip(*(part.factors for part in parts), strict=True)))
    targets = np.concatenate([part.targets for part in parts])
    return Terms(size, targets, factors, np.concatenate([part.coefficients for part in parts]))


def stacked(parts: Sequence[Terms]) -> Terms:
    """Return the vectors, one after another."""
    starts = np.cumsum([0, *(part.size for part in parts)])
    moved = [replace(part, targets=part.targets + start) for part, start in zip(parts, starts, strict=False)]
    return added(int(starts[-1]), moved)


def unstacked(whole: Terms, sizes: Sequence[int]) -> list[Terms]:
    ends = np.cumsum(sizes)
    return [whole.part(int(end - size), int(end)) for size, end in zip(sizes, ends, strict=True)]
