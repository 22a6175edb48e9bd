"""A data set: checked columns, perhaps mapped from disk, of which it may show only some samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import LINE, NAME, ROW, listed, quoted, sample_place
from emlpc.data.request import GROUP, WEIGHT, Wanted
from emlpc.ir.sets import Listed, Plain
from emlpc.samples.columns import Samples
from emlpc.samples.interface import Interface

_MOST_BYTES = 2**22  # of a run of samples, if they are of the average size


@dataclass
class Keys:
    """What the data holds: its keys for each field that is read, its other keys, and the inputs it lacks."""

    read: dict[str, list[str]] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    defaulted: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set shows the samples of `whole` that have these `numbers`, or all of them for None.

    A target holds floats, with NaN for what is missing; for labels and classes, those are their indices.
    An output that no sample has has no column. `logits` has, for each output of labels or classes, the
    positions (labels, classes) of its logits. `sources` has each file's name, and its first sample.
    """

    wanted: Wanted
    whole: Samples
    sources: Sequence[tuple[str, int]]
    keys: Keys
    logits: Mapping[str, Array]
    numbers: Array | None = None
    _known: dict[str, Array] = field(default_factory=dict)  # for all of `whole`, and shared by subsets

    @property
    def interface(self) -> Interface:
        return self.wanted.interface

    @property
    def size(self) -> int:
        return self.whole.size if self.numbers is None else len(self.numbers)

    @property
    def source(self) -> str:
        """Name the files, for a message."""
        return ", ".join(name for name, _ in self.sources)

    @property
    def group_key(self) -> str | None:
        """The key by whose values errors are given, if the data has it."""
        return self.keys.read[self.wanted.field_of(GROUP)][0] if GROUP in self.whole.columns else None

    @cached_property
    def targets(self) -> list[str]:
        """The outputs for which some sample has a value."""
        return [name for name in self.interface.outputs if self.known(name).any()]

    def subset(self, numbers: Array) -> "Dataset":
        """Some of the samples. Nothing is copied."""
        return replace(self, numbers=self._in_whole(numbers))

    def take(self, numbers: Array) -> Samples:
        return self.whole.take(self._in_whole(numbers))

    def runs(self, names: Sequence[str] | None = None) -> Iterator[Samples]:
        """All the samples in order, a few megabytes at a time; with `names`, only those columns."""
        whole = self.whole if names is None else self.whole.only(names)
        each = sum(values.nbytes for values in whole.columns.values()) / whole.size
        step = 1 + int(_MOST_BYTES / (each + 8))
        for start in range(0, self.size, step):
            yield whole.take(self._in_whole(np.arange(start, min(start + step, self.size))))

    def counts(self, per: str | None) -> Array:
        counts = self.whole.counts(per)
        return counts if self.numbers is None else counts[self.numbers]

    def column(self, name: str) -> Array:
        return self.whole.only([name]).take(self._in_whole(np.arange(self.size))).columns[name]

    def with_columns(self, columns: Mapping[str, Array]) -> "Dataset":
        """The data with other values in some of its columns. They have rows for the samples that it shows."""
        whole = {}
        for name, values in columns.items():
            every_row = self.whole.only([name]).with_columns({name: np.arange(len(self.whole.columns[name]))})
            whole[name] = self.whole.columns[name].copy()
            whole[name][every_row.take(self._in_whole(np.arange(self.size))).columns[name]] = values
        return replace(self, whole=self.whole.with_columns(whole), _known={})

    def at_first_time(self) -> "Dataset":
        """Trajectories' first states."""
        first = {name: self.whole.columns[name][:, 0] for name in self.interface.inputs}
        return replace(self, whole=self.whole.with_columns(first))

    def known(self, name: str) -> Array:
        """Count, for each sample, an output's entries that are not missing."""
        if name not in self.whole.columns:
            return np.zeros(self.size, np.int64)
        if name not in self._known:
            parts = []
            for run in replace(self, numbers=None).runs([name]):
                present = ~np.isnan(run.columns[name])
                counts = run.counts(run.per[name]) * present.shape[1]
                parts.append(counts if present.all() else run.summed(present.sum(1), run.per[name]))
            self._known[name] = np.concatenate(parts).astype(np.int64)
        return self._known[name] if self.numbers is None else self._known[name][self.numbers]

    def digest(self) -> str:
        """A hash of all the numbers that training reads, whatever their format was. Edges that are computed
        follow from those, and their order may differ by machine."""
        given = [name for name, one in self.interface.sets.items() if isinstance(one, Plain | Listed)]
        names = [
            k for k in self.whole.columns if self.whole.per[k] in (None, *given) or k in self.wanted.outputs
        ]
        hashes = {name: sha256() for name in sorted(names) if name == WEIGHT or not name.startswith("/")}
        for run in self.runs(list(hashes)):
            for name, hashed in hashes.items():
                hashed.update(np.ascontiguousarray(run.columns[name], np.float64).reshape(-1).data)
        total = sha256(repr([(name, hashed.hexdigest()) for name, hashed in hashes.items()]).encode())
        for name in given:
            total.update(self.counts(name).tobytes())
        return total.hexdigest()

    def where(self, k: int) -> str:
        """A sample and its file, for a message."""
        number, columns = int(self._in_whole(np.array([k]))[0]), self.whole.columns
        source, first = next(pair for pair in reversed(self.sources) if pair[1] <= number)
        if NAME in columns and columns[NAME][number]:
            return f"{source}, sample {quoted(str(columns[NAME][number]))}"
        if self.interface.sets:
            return sample_place(source, number - first, columns[LINE][number] if LINE in columns else None)
        if ROW in columns and columns[ROW][number]:
            return f"{source}, row {columns[ROW][number]}"
        return f"{source}, row {number - first} (counting from 0)"

    def keys_note(self) -> str:
        """Which keys are read for what, which are ignored, and which inputs take their defaults."""
        uses = {self.wanted.field_of(WEIGHT): "weights", self.wanted.field_of(GROUP): "groups of errors"}
        for name in self.wanted.outputs:
            uses |= dict.fromkeys(self.wanted.weight_fields(name), f"the weights of `{name}`")
        parts = []
        for name, keys in self.keys.read.items():
            shown = listed(keys) if len(keys) < 4 else f"{quoted(keys[0])} to {quoted(keys[-1])}"
            parts.append(
                shown if keys == [name] and name not in uses else f"{shown} as {uses.get(name, f'`{name}`')}"
            )
        note = f"reading {', '.join(parts)}"
        if self.keys.ignored:
            note += f"; ignoring {listed(self.keys.ignored)}"
        if self.keys.defaulted:
            note += f"; using the default where there is no {listed(self.keys.defaulted)}"
        return note

    def _in_whole(self, numbers: Array) -> Array:
        return numbers if self.numbers is None else self.numbers[numbers]


def sample_weights(samples: Samples, output: str) -> Array | None:
    """Give each sample's factor on the loss of this output, if the data has any. A missing one is 1."""
    names = samples.columns.keys() & {WEIGHT, output + WEIGHT}
    return np.prod([np.nan_to_num(samples.columns[name], nan=1) for name in names], 0) if names else None
