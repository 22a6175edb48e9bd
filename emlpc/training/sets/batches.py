"""Batches of samples with sets, on the host. Those of a step depend only on the seed and the step."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from math import ceil
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.ir.block_rules import block_sets
from emlpc.samples.batches import join, pad_rows
from emlpc.samples.preparing import Sample
from emlpc.training.batches import Chunk, map_arrays
from emlpc.training.fields import Arrays
from emlpc.training.samples.dataset import Dataset
from emlpc.training.sets.objective import SampleBatch, SampleObjective, Target
from emlpc.training.sets.packing import EMPTY, Packing, pack, pack_evenly

_WORK = 2**24  # activations that a chunk should pass, to outweigh the time that its dispatch takes
_MOST_STEPS = 32  # in one chunk
_MOST_NUMBERS = 2**22  # of one chunk's inputs, which bounds its memory

Sizes = Mapping[str, int]
Pair = tuple[Sample, Arrays]  # a sample and its targets


class _Bin(NamedTuple):
    """A row of a packing's table, and which packing that is."""

    packing: int
    members: Array


class SampleBatches:
    """The data is in the network's units. Training has one padded shape or two, and validation has one."""

    def __init__(self, objective: SampleObjective, data: Dataset, held_out: Dataset, devices: int) -> None:
        self.objective, self.devices = objective, devices
        self.interface = interface_of(objective.graph)
        # Rounding once spares each step a copy. Samples that will be moved are rounded after that.
        samples = data.samples if objective.settings.augment else map(self._rounded_sample, data.samples)
        self.data: list[Pair] = list(zip(samples, data.targets, strict=True))
        self.held_out: list[Pair] = list(zip(held_out.samples, held_out.targets, strict=True))
        self._slots = {  # every batch's table has room for the largest sample
            f"{name}.slot": max(sample.counts[name] for sample in [*data.samples, *held_out.samples]) or 1
            for name in self.interface.tabled
        }
        settings = objective.settings
        rng = np.random.default_rng([settings.seed, 3])
        self.packings = pack(self._counts(self.data), settings.batch, rng)
        self.shapes = [self._shape(packing) for packing in self.packings]
        self.steps_per_epoch = sum(len(packing.table) for packing in self.packings)
        self.steps = settings.epochs * self.steps_per_epoch
        self.held_out_batches = len(self.held_out) / min(settings.batch, len(self.data))
        self._shares = self._entry_shares(self.data, self.steps_per_epoch)
        self._epoch: tuple[int, list[_Bin]] = -1, []  # the one in use

        # The first loss is measured in the validation's shape, so that the two are compiled once.
        self._measured = [*self.held_out, *self.data[: settings.batch]]
        self._measuring = pack_evenly(self._counts(self._measured), settings.batch)

    def training(self, steps: range) -> Iterator[Chunk]:
        for packing, run in groupby(steps, lambda step: self._bin(step).packing):
            shape, alike = self.shapes[packing], list(run)
            length = self._chunk_length(shape) if len(self.shapes) == 1 else 1
            for start in range(0, len(alike), length):
                yield _chunk(
                    [self._training_batch(step, shape) for step in alike[start : start + length]], length
                )

    def first(self) -> Iterator[Chunk]:
        return self._each_once(range(len(self.held_out), len(self._measured)))

    def validation(self) -> Iterator[Chunk]:
        return self._each_once(range(len(self.held_out)))

    def _counts(self, pairs: Sequence[Pair]) -> Array:
        return np.array([[sample.counts[name] for name in self.interface.sets] for sample, _ in pairs])

    def _shape(self, packing: Packing) -> Sizes:
        """The padded sizes on one device."""
        budget = np.maximum(packing.device_budget(self.devices), 1).tolist()
        samples = ceil(packing.table.shape[1] / self.devices)
        return {"batch": samples} | dict(zip(self.interface.sets, budget, strict=True)) | self._slots

    def _chunk_length(self, shape: Sizes) -> int:
        affordable = min(_WORK // self._activations(shape), _MOST_NUMBERS // self._input_numbers(shape))
        return min(max(affordable, 1), _MOST_STEPS)

    def _input_numbers(self, shape: Sizes) -> int:
        ports = self.interface.inputs.values()
        return sum(shape.values()) + sum(port.size * shape[port.per or "batch"] for port in ports)

    def _activations(self, shape: Sizes) -> int:
        sets = block_sets(self.objective.graph)
        return sum(block.shape.size * shape.get(per or "", shape["batch"]) for block, per in sets.items())

    def _bin(self, step: int) -> _Bin:
        epoch, place = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch[0]:
            rng = np.random.default_rng([self.objective.settings.seed, 1, epoch])
            bins = [_Bin(k, row) for k, packing in enumerate(self.packings) for row in packing.shuffled(rng)]
            self._epoch = epoch, [bins[k] for k in rng.permutation(len(bins))]
        return self._epoch[1][place]

    def _training_batch(self, step: int, shape: Sizes) -> SampleBatch:
        return self._batch(self._bin(step).members, self._training_pairs(step), shape, self._shares)

    def _training_pairs(self, step: int) -> dict[int, Pair]:
        pairs = {k: self.data[k] for k in self._bin(step).members.tolist() if k != EMPTY}
        if self.objective.settings.augment:
            rng = np.random.default_rng([self.objective.settings.seed, 2, step])
            pairs = {k: self._moved(pair, rng) for k, pair in pairs.items()}
        return pairs

    def _each_once(self, numbers: range) -> Iterator[Chunk]:
        """Chunks that hold each of these measured samples once. Their losses add up to the mean."""
        pairs = {k: self._measured[k] for k in numbers}
        shape, shares = self._shape(self._measuring), self._entry_shares(list(pairs.values()), 1)
        rows = [row for row in self._measuring.table if not pairs.keys().isdisjoint(row.tolist())]
        length = self._chunk_length(shape)
        for start in range(0, len(rows), length):
            yield _chunk(
                [self._batch(row, pairs, shape, shares) for row in rows[start : start + length]], length
            )

    def _entry_shares(self, pairs: Sequence[Pair], batches: int) -> dict[str, float]:
        """For each output, one entry's share in the loss of one of the batches that hold these samples.

        It is the same in every batch, so an entry counts alike whatever comes with it, and the batches'
        losses average to the mean over all entries. Where few samples have an output, each counts as a batch.
        """
        shares = {}
        for name in self.objective.scored:
            entries = [np.count_nonzero(~np.isnan(own[name])) for _, own in pairs if name in own]
            shares[name] = min(batches, int(np.count_nonzero(entries))) / max(int(sum(entries)), 1)
        return shares

    def _batch(
        self, members: Array, pairs: Mapping[int, Pair], shape: Sizes, shares: Mapping[str, float]
    ) -> SampleBatch:
        """Those of a bin's members that are among the `pairs`, divided among the devices."""
        parts = []
        for device in range(self.devices):
            own = [pairs[k] for k in members[device :: self.devices].tolist() if k in pairs]
            arrays = join(self.interface, [sample for sample, _ in own], shape)
            targets = {name: self._target(name, own, shape, share) for name, share in shares.items()}
            parts.append(SampleBatch(arrays, targets))
        return map_arrays(lambda *arrays: self._rounded(_stacked(*arrays)), *parts)

    def _target(self, name: str, pairs: Sequence[Pair], shape: Sizes, share: float) -> Target:
        port, summed = self.interface.outputs[name], self.objective.scored[name].summed
        columns = len(self.objective.logits[name]) if name in self.objective.logits else port.size
        parts = [np.zeros((0, columns))]
        for sample, own in pairs:
            rows = sample.counts[port.per] if port.per else 1
            parts.append(own[name] if name in own else np.full((rows, columns), np.nan))
        values = pad_rows(parts, shape[port.per or "batch"], np.nan)
        elements = np.ones((len(values), 1))
        if summed:
            elements[: len(pairs), 0] = [max(sample.counts[summed], 1) for sample, _ in pairs]
        known = ~np.isnan(values)
        return Target(np.where(known, values, 0), known * share, elements)

    def _rounded(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            is_real = values.dtype.kind == "f"
            return values.astype(self.objective.settings.dtype, copy=False) if is_real else values

    def _rounded_sample(self, sample: Sample) -> Sample:
        return sample._replace(inputs={name: self._rounded(x) for name, x in sample.inputs.items()})

    def _moved(self, pair: Pair, rng: np.random.Generator) -> Pair:
        """Under a random group element. Edges stay, since a search needs a group that keeps lengths."""
        model = self.objective.model
        element = model.group.sample(rng)
        sample, targets = pair
        inputs, targets = dict(sample.inputs), dict(targets)
        for values, reps in (inputs, model.inputs), (targets, model.outputs):
            for name in values.keys() - self.objective.labelled:
                values[name] = reps[name].act(element, values[name])
        return sample._replace(inputs=inputs), targets


def _chunk(batches: Sequence[SampleBatch], length: int) -> Chunk:
    unused = [batches[0]] * (length - len(batches))
    return Chunk(map_arrays(_stacked, *batches, *unused), len(batches))


def _stacked(*arrays: Array) -> Array:
    """A lone array is not copied."""
    return np.stack(arrays) if len(arrays) > 1 else arrays[0][None]
