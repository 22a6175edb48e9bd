"""Packing samples of any size into bins that are all about equally full, so one padded shape serves them.

A bin is the batch of one step. The samples are dealt out once, largest first, each to the emptiest bin.
For sizes 9 8 5 4 3 1 and two bins, that gives

    bin 0:  9 4 3        a row of the table is a bin, and a column holds samples of about one size
    bin 1:  8 5 1

The fullest bin sets the budget. Each epoch starts from that table, and lets random pairs of bins swap samples
within columns, where both stay within the budget. So every epoch has the same number of steps and the same
shape, holds each sample once, and depends on nothing but its random numbers.
"""

import heapq
from dataclasses import dataclass
from math import ceil

import numpy as np

from emlpc.algebra.matrices import Array

EMPTY = -1  # in the table

_SLACK = 1.02  # the budget over the fullest bin's load, which leaves room for swaps
_ROUNDS = 12  # of swaps, in an epoch
_OVERSIZE = 1.1  # times an average bin, beyond which a sample gets a shape apart


@dataclass(frozen=True)
class Packing:
    """`table` is (bins, columns) of samples' numbers, and `sizes` is (samples + 1, sets), ending in zeros."""

    table: Array
    sizes: Array
    budget: Array

    def shuffled(self, rng: np.random.Generator) -> Array:
        table = self.table.copy()
        pairs, columns = len(table) // 2, table.shape[1]
        for turn in range(_ROUNDS):
            left, right = rng.permutation(len(table))[: 2 * pairs].reshape(2, pairs)
            chance = 1 / 2 if turn % 2 else 1 / columns  # a small swap may fit where a large one does not
            swapped = rng.random((pairs, columns)) < chance
            new_left = np.where(swapped, table[right], table[left])
            new_right = np.where(swapped, table[left], table[right])
            fit = self._fit(new_left) & self._fit(new_right)
            table[left[fit]], table[right[fit]] = new_left[fit], new_right[fit]
        return table

    def device_budget(self, devices: int) -> Array:
        """Room for one device's part of any bin. Device d takes the columns d, d + devices, and so on."""
        largest = self.sizes[self.table].max(0)  # of each column, which its samples never leave
        parts = [largest[device::devices].sum(0) for device in range(devices)]
        return np.minimum(np.max(parts, 0), self.budget)

    def _fit(self, bins: Array) -> Array:
        return (self.sizes[bins].sum(1) <= self.budget).all(1)


def pack(sizes: Array, batch: int, rng: np.random.Generator) -> list[Packing]:
    """Bins of about `batch` average samples. `sizes` is (samples, sets).

    Samples that would overfill such a bin by themselves get a second packing, so the rest need less padding.
    """
    work = _work(sizes)
    load = work.sum() / ceil(len(sizes) / batch)
    oversize = work > _OVERSIZE * load
    order = rng.permutation(len(sizes))  # for samples of equal size
    packings = [_dealt(sizes, work, order[~oversize[order]], load)]
    if oversize.any():
        packings.append(_dealt(sizes, work, order[oversize[order]], work.max()))
    return packings


def pack_evenly(sizes: Array, batch: int) -> Packing:
    """One packing for all the samples, in bins of `batch` average ones, or as large as the largest."""
    work = _work(sizes)
    return _dealt(sizes, work, np.arange(len(sizes)), max(batch * work.mean(), work.max()))


def _work(sizes: Array) -> Array:
    """One number for each sample, in which every set has the same say. Its mean is about 1."""
    return (sizes / np.maximum(sizes.mean(0), 1e-9)).mean(1) + 1e-3


def _dealt(sizes: Array, work: Array, samples: Array, load: float) -> Packing:
    """These samples in as many bins as give each about this much work."""
    count = min(max(ceil(work[samples].sum() / load - 1e-6), 1), len(samples))
    bins: list[list[int]] = [[] for _ in range(count)]
    emptiest = [(0.0, k) for k in range(count)]
    for sample in samples[np.argsort(-work[samples], kind="stable")].tolist():
        held, k = emptiest[0]
        bins[k].append(sample)
        heapq.heapreplace(emptiest, (held + float(work[sample]), k))
    table = np.full((count, max(map(len, bins))), EMPTY)
    for row, members in zip(table, bins, strict=True):
        row[: len(members)] = members
    padded = np.vstack([sizes, np.zeros_like(sizes[:1])])
    fullest = padded[table].sum(1).max(0)
    most = padded[table].max(0).sum(0)  # that any swaps could put in one bin
    return Packing(table, padded, np.minimum((_SLACK * fullest).astype(int), most))
