"""Samples as columns: one array for each value, and offsets for each set.

Three molecules of 2, 0 and 1 atoms have `offsets["Atom"] = [0, 2, 2, 3]`. Their `energy` has three rows, one
for each sample, and so has their `position`, one for each atom. Samples without sets have no offsets.

Edges are columns too: `Bond.source` and `Bond.target` count from the start of their own sample, so that
samples can be taken in any order, and with a cell `Bond.shift` has the lattice vectors to the source's image.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

Array = np.ndarray


@dataclass(frozen=True, eq=False)
class Samples:
    """`per` gives each column's set, or None if it has a row for each sample. Columns may be read-only."""

    size: int
    columns: Mapping[str, Array]
    per: Mapping[str, str | None]
    offsets: Mapping[str, Array]

    def counts(self, per: str | None) -> Array:
        """The number of rows that each sample has in a column of this set."""
        return self.offsets[per][1:] - self.offsets[per][:-1] if per else np.ones(self.size, np.int64)

    def rows(self, per: str | None) -> int:
        """The number of rows in a column of this set."""
        return int(self.offsets[per][-1]) if per else self.size

    def owners(self, per: str | None) -> Array:
        """The sample of each row in a column of this set."""
        return self.spread(np.arange(self.size, dtype=np.int32), per)

    def spread(self, values: Array, per: str | None) -> Array:
        """Each sample's row of `values`, repeated for each of its elements."""
        return values.repeat(self.counts(per), 0) if per else values

    def summed(self, values: Array, per: str | None) -> Array:
        """Sum a number for each element over each sample."""
        return np.bincount(self.owners(per), values, self.size) if per else values

    def locate(self, row: int, per: str | None) -> tuple[int, int | None]:
        """The sample that a row belongs to, and which of its elements that is."""
        if not per:
            return row, None
        sample = int(np.searchsorted(self.offsets[per], row, "right")) - 1
        return sample, row - int(self.offsets[per][sample])

    def part(self, start: int, stop: int) -> "Samples":
        """A run of the samples, whose columns are views."""
        stop = min(stop, self.size)
        if stop - start == self.size:
            return self
        rows = {name: slice(starts[start], starts[stop]) for name, starts in self.offsets.items()}
        columns = {k: x[rows.get(self.per[k] or "", slice(start, stop))] for k, x in self.columns.items()}
        offsets = {name: starts[start : stop + 1] - starts[start] for name, starts in self.offsets.items()}
        return Samples(stop - start, columns, self.per, offsets)

    def take(self, numbers: Array) -> "Samples":
        """The samples with these numbers, in any order and with any repeats."""
        if len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1 and (np.diff(numbers) == 1).all():
            return self.part(int(numbers[0]), int(numbers[-1]) + 1)
        offsets, rows = {}, {"": numbers}
        for name, starts in self.offsets.items():
            counts = starts[numbers + 1] - starts[numbers]
            offsets[name] = offsets_of(counts)
            if any(self.per[column] == name for column in self.columns):
                rows[name] = (starts[numbers] - offsets[name][:-1]).repeat(counts)
                rows[name] += np.arange(len(rows[name]))
        columns = {name: x.take(rows[self.per[name] or ""], 0) for name, x in self.columns.items()}
        return Samples(len(numbers), columns, self.per, offsets)

    def with_columns(
        self, columns: Mapping[str, Array], per: Mapping[str, str | None] | None = None
    ) -> "Samples":
        """The samples with these columns added or replaced. A new one is per sample unless `per` has it."""
        sets = {**dict.fromkeys(columns), **self.per, **(per or {})}
        return Samples(self.size, {**self.columns, **columns}, sets, self.offsets)

    def only(self, names: Iterable[str]) -> "Samples":
        """The samples with just these columns, and all their sets."""
        return replace(self, columns={name: self.columns[name] for name in names})

    def as_dicts(self) -> list[dict[str, Array]]:
        """A dict for each sample. A value per sample loses its axis of rows."""
        found: list[dict[str, Array]] = [{} for _ in range(self.size)]
        for name, values in self.columns.items():
            per = self.per[name]
            parts = (values[a:b] for a, b in pairwise(self.offsets[per].tolist())) if per else values
            for sample, part in zip(found, parts, strict=True):
                sample[name] = part
        return found


def offsets_of(counts: Array) -> Array:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, out=offsets[1:], dtype=np.int64)
    return offsets


def concatenated(parts: Sequence[Samples]) -> Samples:
    """The samples of these parts in turn. All have the same columns."""
    first = parts[0]
    if len(parts) == 1:
        return first
    columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in first.columns}
    counts = {name: np.concatenate([part.counts(name) for part in parts]) for name in first.offsets}
    offsets = {name: offsets_of(own) for name, own in counts.items()}
    return Samples(sum(part.size for part in parts), columns, first.per, offsets)
