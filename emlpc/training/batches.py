"""Batches on the host. Those of a step depend only on the seed and the step, so a run can resume anywhere."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import ceil, prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.training.data import count_rows
from emlpc.training.fields import Arrays
from emlpc.training.objective import SHARE, Objective

_FEWEST_STEPS, _MOST_STEPS, _MOST_BYTES = 32, 256, 2**23  # in one chunk
_WORK = 2**28  # weights and activations that a chunk should pass, to outweigh a millisecond of dispatch
_ELEMENTS, _FEWEST_ELEMENTS = 2, 16  # fresh group elements for each step, and in a chunk


@dataclass
class Batches:
    """A chunk holds `length` batches of `width` rows, padded so that each device gets as many."""

    objective: Objective
    data: Arrays
    devices: int
    _orders: dict[int, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.rows = count_rows(self.data)
        self.batch = min(self.objective.settings.batch, self.rows)
        self.steps = ceil(self.objective.settings.epochs * self.rows / self.batch)
        self.width = ceil(self.batch / self.devices) * self.devices
        row_bytes = sum(x.nbytes for x in self._take(self.data, np.zeros((1, 1), int)).values())
        graph = self.objective.model.network.graph
        work = sum(prod(w.shape) for w in graph.weights.values()) + sum(b.shape.size for b in graph.blocks)
        wanted = min(max(_WORK // (work * self.batch), _FEWEST_STEPS), _MOST_STEPS, self.steps)
        self.length = min(wanted, 1 + _MOST_BYTES // (row_bytes * self.batch))

    def training(self, steps: range) -> dict[str, Array]:
        """The chunk for these steps. Batches run on from one shuffled epoch into the next."""
        start, stop = steps.start * self.batch, (steps.start + self.length) * self.batch
        epochs = range(start // self.rows, (stop - 1) // self.rows + 1)
        seed = self.objective.settings.seed
        self._orders = {
            k: self._orders[k]
            if k in self._orders
            else np.random.default_rng([seed, 1, k]).permutation(self.rows)
            for k in epochs
        }
        parts = [self._orders[k][max(start - k * self.rows, 0) : stop - k * self.rows] for k in epochs]
        chunk = self._take(self.data, np.concatenate(parts).reshape(self.length, self.batch))
        if self.objective.settings.augment:
            self._move(chunk, len(steps), np.random.default_rng([seed, 2, steps.start]))
        return self._padded(chunk, np.full((self.length, self.batch), 1 / self.batch))

    def whole(self, data: Arrays) -> Iterator[tuple[dict[str, Array], int]]:
        """Chunks that hold each row once, with their numbers of batches. The shares add up to 1."""
        total, held = count_rows(data), self.length * self.batch
        for start in range(0, total, held):
            rows = np.arange(start, start + held).reshape(self.length, self.batch)
            chunk = self._take(data, np.minimum(rows, total - 1))
            yield self._padded(chunk, (rows < total) / total), ceil(min(held, total - start) / self.batch)

    def _take(self, data: Arrays, rows: Array) -> dict[str, Array]:
        chunk = {name: values.take(rows, 0) for name, values in data.items()}
        for name, positions in self.objective.logits.items():
            chosen = positions[np.arange(len(positions)), chunk[name].astype(np.intp)]
            chunk[name] = np.zeros((*rows.shape, positions.size), self.objective.settings.dtype)
            np.put_along_axis(chunk[name], chosen, 1, -1)
        return chunk

    def _move(self, chunk: Mapping[str, Array], steps: int, rng: np.random.Generator) -> None:
        """Scalers commute with the group, so it can act in the network's units."""
        model = self.objective.model
        reps = {**model.inputs, **model.outputs}
        count = min(max(_ELEMENTS * steps, _FEWEST_ELEMENTS), steps * self.batch)
        for k in range(count):
            element = model.group.sample(rng)
            for name, values in chunk.items():
                some = values[:steps].reshape(steps * self.batch, *values.shape[2:])[k::count]
                some[:] = reps[name].act(element, some)

    def _padded(self, chunk: dict[str, Array], shares: Array) -> dict[str, Array]:
        if extra := self.width - self.batch:  # real rows, so that their derivatives are finite
            chunk = {name: np.concatenate([x, x[:, [0] * extra]], 1) for name, x in chunk.items()}
            shares = np.pad(shares, [(0, 0), (0, extra)])
        return {**chunk, SHARE: shares.astype(self.objective.settings.dtype)}
