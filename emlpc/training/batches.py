"""A run's batches: the sampler's samples in the network's units, with the arguments of their loss."""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset, sample_weights
from emlpc.data.sampler import EMPTY, evenly, sampler_of
from emlpc.data.units import in_network_units
from emlpc.ir.block_rules import block_sets
from emlpc.ir.signature import probe_slots
from emlpc.ir.sizes import BATCH, Part
from emlpc.samples.columns import Samples
from emlpc.training import supplies
from emlpc.training.augmentation import augmented
from emlpc.training.loss import target_key
from emlpc.training.objective import Objective

_WORK = 2**28  # weights and activations that a chunk should pass, to outweigh the time that its call takes
_MOST_STEPS, _MOST_BYTES = 256, 2**23  # of one chunk
_SMALL_BYTES = 2**26  # data of up to this size is brought to the network's units once, and kept
_TRAINING_NOISE, _FIXED_NOISE = 3, 4  # they set these streams apart from a run's others

Sizes: TypeAlias = Mapping[str, int]


class Chunk(NamedTuple):
    """Batches that go to an engine in one call.

    `places` is (batches, width): the numbers of each batch's `samples`, which are in that order, or `EMPTY`.
    An engine that pads gives each device's part of a batch the `shape`, and a chunk room for `length`
    batches. `arrays` is the engine's own form of all that.
    """

    samples: Samples
    places: Array
    shape: Sizes
    length: int
    arrays: Any = None

    @property
    def used(self) -> int:
        return len(self.places)

    def batch(self, k: int) -> Samples:
        return self.samples.take(self.places[k][self.places[k] != EMPTY])

    def first(self, count: int) -> "Chunk":
        return self._replace(places=self.places[:count])


class Batches:
    """`arranged` gives a chunk's `arrays`. `steps` is the whole run's, which a time limit may lower."""

    def __init__(
        self,
        objective: Objective,
        data: Dataset,
        held_out: Dataset,
        devices: int,
        arranged: Callable[[Chunk], Any],
    ) -> None:
        self.objective, self._arranged, settings = objective, arranged, objective.settings
        self._sampler = sampler_of(data, settings.batch, settings.seed)
        self.steps = self._sampler.steps(settings.epochs)
        batch = min(settings.batch, data.size)
        self.held_out_batches = held_out.size / batch
        self._training = _Source(objective, data, self._sampler.per_epoch, settings.augment)
        self._first = _Source(objective, data.subset(np.arange(batch)), 1)
        self._held_out = _Source(objective, held_out, 1)

        sets, tables = (
            objective.interface.sets,
            {Part.SLOT.of(name): name for name in objective.interface.tabled},
        )
        tables |= {probe_slots(name): name for name, *_ in objective.interface.probed}
        slots: Sizes = {
            size: max(int(one.counts(name).max(initial=1)) for one in (data, held_out))
            for size, name in tables.items()
        }
        self._shapes = [{**shape, **slots} for shape in self._sampler.shapes(devices)]
        # The first loss is measured in the validation's shape, so that the two are compiled once.
        counts = {name: np.append(held_out.counts(name), data.counts(name)[:batch]) for name in sets}
        measured = evenly(counts, held_out.size + batch, settings.batch if sets else batch)
        self._measured, self._measured_shape = measured.table, {**measured.shape(devices), **slots}
        self._length = self._chunk_length(self._shapes[0], devices, _sample_bytes(data))
        self._last: tuple[Array, Chunk] | None = None
        self._validation = list(self._validation_chunks()) if self._held_out.is_small else None

    def training(self, steps: range) -> Iterator[Chunk]:
        """One batch for each of these steps, in order."""
        settings, pads = self.objective.settings, self.objective.settings.engine != "native"
        # A chunk's group elements must not depend on the engine, and JAX compiles each length of each shape.
        is_single = self.objective.interface.sets and (settings.augment or (pads and len(self._shapes) > 1))
        length = 1 if is_single else self._length
        for start in steps[::length]:
            own = range(start, min(start + length, steps.stop))
            members = self._sampler.members(own)
            is_same = self._last and np.array_equal(self._last[0], members)
            if not self._last or not is_same or settings.augment or self.objective.is_noisy:
                shape = self._shapes[self._sampler.shape_numbers(own)[0]]
                self._last = members, self._chunk(self._training, members, shape, length, start)
            yield self._last[1]  # so one large graph is joined only once

    def first(self) -> Iterator[Chunk]:
        """A little of the training data, on which the initial loss is measured."""
        return self._each_once(self._first, self._measured - self._held_out.data.size)

    def validation(self) -> Iterator[Chunk]:
        """Each held-out sample once, weighted so that the batches' losses add up to the mean."""
        return iter(self._validation) if self._validation else self._validation_chunks()

    def _validation_chunks(self) -> Iterator[Chunk]:
        return self._each_once(self._held_out, self._measured)

    def _each_once(self, source: "_Source", table: Array) -> Iterator[Chunk]:
        """Yield chunks that hold each of the source's samples once.

        The table's other numbers do not count.
        """
        table = np.where((table >= 0) & (table < source.data.size), table, EMPTY)
        table, length = table[(table != EMPTY).any(1)], min(self._length, len(self._measured))
        for start in range(0, len(table), length):
            yield self._chunk(source, table[start : start + length], self._measured_shape, length, start)

    def _chunk(self, source: "_Source", members: Array, shape: Sizes, length: int, first: int) -> Chunk:
        """`first` is the step of its first batch, or that batch's number in a pass over held-out data."""
        is_real, steps = members != EMPTY, range(first, first + len(members))
        places = np.where(is_real, is_real.cumsum().reshape(members.shape) - 1, EMPTY)
        samples = source.take(members[is_real], steps)
        if self.objective.is_noisy:
            stream = _TRAINING_NOISE if source is self._training else _FIXED_NOISE
            seeds = [(self.objective.settings.seed, stream, step) for step in steps]
            noise = supplies.noise_columns(self.objective, samples, is_real.sum(1), seeds)
            samples = _with_inputs(self.objective, samples, noise)
        chunk = Chunk(samples, places, shape, length)
        return chunk._replace(arrays=self._arranged(chunk))

    def _chunk_length(self, shape: Sizes, devices: int, sample_bytes: float) -> int:
        """Long enough to hide the cost of a call, and short enough to copy."""
        graph = self.objective.graph
        work = sum(
            block.shape.size * shape.get(per or "", shape[BATCH]) for block, per in block_sets(graph).items()
        )
        work += sum(prod(weight.shape) for weight in graph.weights.values())
        copied = int(_MOST_BYTES / (devices * shape[BATCH] * sample_bytes + 1))
        return max(min(_WORK // (devices * work), copied, _MOST_STEPS, self.steps), 1)


class _Source:
    """Data whose samples make up so many `batches`. With `moved`, each is under a random group element."""

    def __init__(self, objective: Objective, data: Dataset, batches: float, moved: bool = False) -> None:
        self.objective, self.data, self._moved = objective, data, moved
        self._dtype = "float64" if moved else objective.settings.dtype
        self.is_small = 0 < data.size * _sample_bytes(data) <= _SMALL_BYTES
        self._all = self._converted(np.arange(data.size)) if self.is_small else None
        self._weights = {
            name: one.weight * self._entry_weight(name, batches) for name, one in objective.scored.items()
        }

    def take(self, numbers: Array, steps: range) -> Samples:
        """These samples, with the inputs, the edges and the loss's arguments as their only columns."""
        objective, dtype = self.objective, self.objective.settings.dtype
        samples = self._all.take(numbers) if self._all else self._converted(numbers)
        if self._moved:
            samples = augmented(objective, samples, steps)
        columns: dict[str, Array] = {}
        per: dict[str, str | None] = {}
        for name, (_, _, summed) in objective.scored.items():
            own = samples.per.get(name) or objective.set_of(name)
            if name in objective.data_read:
                parts = {"weight": supplies.counted(objective, name, samples).astype(dtype)}
                factors = supplies.loss_factors(objective, name, samples)
            else:
                parts = {"data": self._targets(samples, name, own)}
                parts["weight"], factors = (
                    np.ones((samples.rows(own), 1), dtype),
                    sample_weights(samples, name),
                )
            parts["weight"] *= self._weights[name]
            if factors is not None:
                parts["weight"] *= samples.spread(factors.reshape(-1, 1), own)
            if summed:
                parts["fraction"] = 1 / np.maximum(samples.counts(summed), 1).astype(dtype)[:, None]
            columns |= {target_key(name, part): values for part, values in parts.items()}
            per |= {target_key(name, part): own for part in parts}
        if objective.settings.ode:
            columns |= {name: samples.columns[name][:, 0] for name in objective.model.inputs}
        samples = _with_inputs(objective, samples, supplies.data_columns(objective, samples))
        given = samples.columns.keys() & objective.signature.given.keys()
        return samples.only(sorted(given)).with_columns(columns, per)

    def _converted(self, numbers: Array) -> Samples:
        samples = self.data.take(numbers)
        converted = in_network_units(self.objective.model, samples, self._dtype)
        return _with_inputs(self.objective, converted, supplies.origins(self.objective, samples))

    def _targets(self, samples: Samples, name: str, per: str | None) -> Array:
        """A port's targets.

        Under `--ode` they are an input's later values, with a row's times side by side.
        """
        objective = self.objective
        if objective.settings.ode:
            return samples.columns[name][:, 1:].reshape(samples.size, -1)
        if name in samples.columns:
            return samples.columns[name]
        return np.full((samples.rows(per), objective.columns(name)), np.nan, objective.settings.dtype)

    def _entry_weight(self, name: str, batches: float) -> float:
        """The weight of one entry.

        It is the same in every batch, so the batches' losses average to the mean over all entries.

        Where few samples have an output, each counts as a batch.
        """
        objective, data = self.objective, self.data
        if objective.settings.ode:
            entries = np.full(data.size, data.whole.columns[name][0, 1:].size)
        elif name in objective.data_read:
            entries = supplies.counted_entries(objective, name, data)
        elif objective.settings.legacy and not objective.interface.sets:  # what was missing counted too
            entries = np.full(data.size, objective.columns(name))
        else:
            entries = data.known(name)
        return min(batches, int(np.count_nonzero(entries))) / max(int(entries.sum()), 1)


def _with_inputs(objective: Objective, samples: Samples, columns: Mapping[str, Array]) -> Samples:
    return samples.with_columns(columns, {key: objective.interface.inputs[key].per for key in columns})


def _sample_bytes(data: Dataset) -> float:
    return sum(values.nbytes for values in data.whole.columns.values()) / data.whole.size
