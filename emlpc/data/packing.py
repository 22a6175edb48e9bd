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
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.sizes import BATCH

EMPTY = -1  # in the table

_SLACK = 1.02  # the budget over the fullest bin's load, which leaves room for swaps
_ROUNDS = 12  # of swaps, in an epoch
_OVERSIZE = 1.1  # times an average bin, beyond which a sample gets a shape apart


@dataclass(frozen=True)
class Packing:
    """`table` is (bins, columns) of samples' numbers, and `sizes` is (samples + 1, sets), ending in zeros."""

    table: Array
    sets: tuple[str, ...]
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

    def shape(self, devices: int) -> dict[str, int]:
        """Room for one device's part of any bin. Device d takes the columns d, d + devices, and so on."""
        largest = self.sizes[self.table].max(0)  # of each column, which its samples never leave
        parts = [largest[device::devices].sum(0) for device in range(devices)]
        room = np.maximum(np.minimum(np.max(parts, 0), self.budget), 1).tolist()
        return {BATCH: ceil(self.table.shape[1] / devices), **dict(zip(self.sets, room, strict=True))}

    def _fit(self, bins: Array) -> Array:
        return (self.sizes[bins].sum(1) <= self.budget).all(1)


def pack(counts: Mapping[str, Array], batch: int, rng: np.random.Generator) -> list[Packing]:
    """Bins of about `batch` average samples. `counts` has each set's size in each sample.

    Samples that would overfill such a bin by themselves get a second packing, so the rest need less padding.
    """
    work = _work(counts)
    load = work.sum() / ceil(len(work) / batch)
    oversize = work > _OVERSIZE * load
    order = rng.permutation(len(work))  # for samples of equal size
    packings = [_dealt(counts, work, order[~oversize[order]], load)]
    if oversize.any():
        packings.append(_dealt(counts, work, order[oversize[order]], work.max()))
    return packings


def evenly(counts: Mapping[str, Array], samples: int, batch: int) -> Packing:
    """One packing for all the samples, in bins of `batch` average ones, or as large as the largest.

    Samples without sets are all alike, and stay in their order.
    """
    if not counts:
        table = np.pad(np.arange(samples), (0, -samples % batch), constant_values=EMPTY).reshape(-1, batch)
        return Packing(table, (), np.zeros((samples + 1, 0), int), np.zeros(0, int))
    work = _work(counts)
    return _dealt(counts, work, np.arange(samples), max(batch * work.mean(), work.max()))


def _work(counts: Mapping[str, Array]) -> Array:
    """One number for each sample, in which every set has the same say. Its mean is about 1."""
    sizes = np.stack(list(counts.values()), 1)
    return (sizes / np.maximum(sizes.mean(0), 1e-9)).mean(1) + 1e-3


def _dealt(counts: Mapping[str, Array], work: Array, samples: Array, load: float) -> Packing:
    """Deal these samples into as many bins as give each about this much work."""
    count = min(max(ceil(work[samples].sum() / load - 1e-6), 1), len(samples))
    samples = samples[np.argsort(-work[samples], kind="stable")]
    emptiest = [(0.0, k, 0) for k in range(count)]  # each bin's work, its number and its samples
    rows, columns = np.empty((2, len(samples)), int)
    for turn, own in enumerate(map(float, work[samples])):
        held, k, filled = emptiest[0]
        rows[turn], columns[turn] = k, filled
        heapq.heapreplace(emptiest, (held + own, k, filled + 1))
    table = np.full((count, columns.max() + 1), EMPTY)
    table[rows, columns] = samples
    sizes = np.pad(np.stack(list(counts.values()), 1), [(0, 1), (0, 0)])
    fullest = sizes[table].sum(1).max(0)
    most = sizes[table].max(0).sum(0)  # that any swaps could put in one bin
    return Packing(table, tuple(counts), sizes, np.minimum((_SLACK * fullest).astype(int), most))
