"""The same batches without padding, for the native engine.

All the samples of a chunk are joined at once, since making each batch apart would take longer than a small
model's step. Listed edges are sorted by target, as native code needs them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.sets import Listed
from emlpc.samples.batches import join, totals
from emlpc.samples.edges import EdgeList
from emlpc.training.batches import Chunk, map_arrays
from emlpc.training.samples.dataset import Dataset
from emlpc.training.sets.batches import Pair, SampleBatches
from emlpc.training.sets.objective import SampleBatch, SampleObjective

_WORK = 2**28  # activations that a chunk should pass, to outweigh the time that its call takes
_MOST_NUMBERS, _MOST_STEPS = 2**20, 256  # of one chunk's inputs, and its steps


@dataclass(frozen=True)
class Joined:
    """The batches of a chunk, as if they were one. `sizes` has each one's samples, and rows of each set."""

    whole: SampleBatch
    sizes: Mapping[str, Array]
    alone: Callable[[int], SampleBatch]

    def __getitem__(self, k: int) -> SampleBatch:
        """One batch, in the form that `SampleBatches` gives it."""
        return self.alone(k)


class JoinedBatches(SampleBatches):
    def __init__(self, objective: SampleObjective, data: Dataset, held_out: Dataset, devices: int) -> None:
        super().__init__(objective, data, held_out, devices)
        self.data, self._measured = ([*map(self._by_target, own)] for own in (self.data, self._measured))
        self._length = self._joined_length()
        self._is_repeated = self.steps_per_epoch == 1 and not objective.settings.augment
        self._last = Chunk(None, 0)

    def training(self, steps: range) -> Iterator[Chunk]:
        for start in steps[:: self._length]:
            own = range(start, min(start + self._length, steps.stop))
            if not (self._is_repeated and self._last.used == len(own)):  # one large graph is joined only once
                self._last = self._joined(
                    [[*self._training_pairs(step).values()] for step in own], self._shares
                )
            yield self._last

    def _each_once(self, numbers: range) -> Iterator[Chunk]:
        shares = self._entry_shares([self._measured[k] for k in numbers], 1)
        bins = ([self._measured[k] for k in row if k in numbers] for row in self._measuring.table.tolist())
        batches = list(filter(None, bins))
        for start in range(0, len(batches), self._length):
            yield self._joined(batches[start : start + self._length], shares)

    def _joined_length(self) -> int:
        shape = self.shapes[0]
        affordable = min(_WORK // self._activations(shape), _MOST_NUMBERS // self._input_numbers(shape))
        return min(max(affordable, 1), _MOST_STEPS)

    def _joined(self, batches: Sequence[Sequence[Pair]], shares: Mapping[str, float]) -> Chunk:
        pairs = [pair for batch in batches for pair in batch]
        samples, counts = (
            [sample for sample, _ in pairs],
            np.array([len(batch) for batch in batches], np.intp),
        )
        rows = np.add.reduceat(self._counts(pairs).astype(np.intp), np.cumsum(counts) - counts)
        sizes = {"batch": counts} | dict(zip(self.interface.sets, rows.T, strict=True))
        shape = {name: int(own.sum()) for name, own in sizes.items()}
        arrays = join(self.interface._replace(tabled=()), samples, shape)
        targets = {name: self._target(name, pairs, shape, share) for name, share in shares.items()}
        whole = map_arrays(self._rounded, SampleBatch(arrays, targets))
        return Chunk(Joined(whole, sizes, partial(self._alone, batches, shares)), len(batches))

    def _alone(self, batches: Sequence[Sequence[Pair]], shares: Mapping[str, float], k: int) -> SampleBatch:
        pairs = batches[k]
        shape = totals([sample for sample, _ in pairs])
        return self._batch(np.arange(len(pairs)), dict(enumerate(pairs)), shape, shares)

    def _by_target(self, pair: Pair) -> Pair:
        sample, targets = pair
        inputs, targets, edges = dict(sample.inputs), dict(targets), dict(sample.edges)
        for name in (name for name, one in self.interface.sets.items() if isinstance(one, Listed)):
            order = np.argsort(edges[name].target, kind="stable")
            edges[name] = EdgeList(edges[name].source[order], edges[name].target[order])
            for values, ports in (inputs, self.interface.inputs), (targets, self.interface.outputs):
                values.update({key: x[order] for key, x in values.items() if ports[key].per == name})
        return sample._replace(inputs=inputs, edges=edges), targets
