"""Batches on the host. Those of a step depend only on the seed and the step, so a run can resume anywhere.

The loop knows only `Batches` and `Chunk`. `RowBatches` serves data whose samples are rows of one size.
"""

from collections.abc import Callable, Iterator, Mapping
from math import ceil, prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.training.data import count_rows
from emlpc.training.fields import Arrays
from emlpc.training.objective import SHARE, Objective

_FEWEST_STEPS, _MOST_STEPS, _MOST_BYTES = 32, 256, 2**23  # in one chunk
_WORK = 2**28  # weights and activations that a chunk should pass, to outweigh a millisecond of dispatch
_ELEMENTS, _FEWEST_ELEMENTS = 2, 16  # fresh group elements for each step, and in a chunk


class Chunk(NamedTuple):
    """Batches of one shape, which go to the devices together.

    `stacked` is any pytree of arrays. Their first axis counts batches, of which only the first `used` are
    real, and their second axis is divided among the devices. Each new shape is compiled once.
    """

    stacked: Any
    used: int


def map_arrays(function: Callable[..., Any], *trees: Any) -> Any:
    """`jax.tree.map` for dicts and named tuples, without importing JAX."""
    first = trees[0]
    if isinstance(first, dict):
        return {name: map_arrays(function, *(tree[name] for tree in trees)) for name in first}
    if isinstance(first, tuple):
        return type(first)(*(map_arrays(function, *parts) for parts in zip(*trees, strict=True)))
    return function(*trees)


class Batches(Protocol):
    """All that the loop needs of the data."""

    steps: int  # of the whole run; under a time limit, the loop lowers it
    held_out_batches: float  # the size of the validation data; 0 if there is none

    def training(self, steps: range) -> Iterator[Chunk]:
        """One batch for each of these steps, in order."""

    def first(self) -> Iterator[Chunk]:
        """A little of the training data, on which the initial loss is measured."""

    def validation(self) -> Iterator[Chunk]:
        """Each held-out sample once, weighted so that the batches' losses add up to the mean."""


class RowBatches:
    """A chunk holds `length` batches of `width` rows, padded so that each device gets as many."""

    def __init__(self, objective: Objective, data: Arrays, held_out: Arrays, devices: int) -> None:
        self.objective, self.data, self.held_out = objective, data, held_out
        self.rows = count_rows(data)
        self.batch = min(objective.settings.batch, self.rows)
        self.steps = ceil(objective.settings.epochs * self.rows / self.batch)
        self.held_out_batches = count_rows(held_out) / self.batch
        self.width = ceil(self.batch / devices) * devices
        self.length = self._chunk_length()
        self._orders: dict[int, Array] = {}  # the shuffled rows of the epochs in use

    def training(self, steps: range) -> Iterator[Chunk]:
        settings = self.objective.settings
        shares = np.full((self.length, self.batch), 1 / self.batch)
        for start in steps[:: self.length]:
            count = min(self.length, steps.stop - start)
            stacked = self._take(self.data, self._shuffled_rows(start))
            if settings.augment:
                self._augment(stacked, count, np.random.default_rng([settings.seed, 2, start]))
            yield Chunk(self._padded(stacked, shares), count)

    def first(self) -> Iterator[Chunk]:
        return self._each_row({name: values[: self.batch] for name, values in self.data.items()})

    def validation(self) -> Iterator[Chunk]:
        return self._each_row(self.held_out)

    def _chunk_length(self) -> int:
        """Long enough to hide the cost of a call, and short enough to copy."""
        graph = self.objective.model.network.graph
        weights = sum(prod(weight.shape) for weight in graph.weights.values())
        activations = sum(block.shape.size for block in graph.blocks)
        wanted = max(_WORK // ((weights + activations) * self.batch), _FEWEST_STEPS)
        one_row = self._take(self.data, np.zeros((1, 1), int))
        batch_bytes = self.batch * sum(values.nbytes for values in one_row.values())
        return min(wanted, _MOST_STEPS, self.steps, 1 + _MOST_BYTES // batch_bytes)

    def _shuffled_rows(self, step: int) -> Array:
        """(length, batch): the rows from this step on. Batches run on from one epoch into the next."""
        start, stop = step * self.batch, (step + self.length) * self.batch
        epochs = range(start // self.rows, (stop - 1) // self.rows + 1)
        self._orders = {epoch: self._order(epoch) for epoch in epochs}
        parts = []
        for epoch, order in self._orders.items():
            before = epoch * self.rows
            parts.append(order[max(start - before, 0) : stop - before])
        return np.concatenate(parts).reshape(self.length, self.batch)

    def _order(self, epoch: int) -> Array:
        if epoch in self._orders:
            return self._orders[epoch]
        return np.random.default_rng([self.objective.settings.seed, 1, epoch]).permutation(self.rows)

    def _each_row(self, data: Arrays) -> Iterator[Chunk]:
        """Chunks that hold each row once. The rows' shares add up to 1."""
        total, capacity = count_rows(data), self.length * self.batch
        for start in range(0, total, capacity):
            rows = np.arange(start, start + capacity).reshape(self.length, self.batch)
            stacked = self._take(data, np.minimum(rows, total - 1))
            shares = (rows < total) / total
            count = ceil(min(capacity, total - start) / self.batch)
            yield Chunk(self._padded(stacked, shares), count)

    def _take(self, data: Arrays, rows: Array) -> dict[str, Array]:
        """These rows, with class labels made one-hot in their output's layout. A missing one is all zeros."""
        stacked = {name: values.take(rows, 0) for name, values in data.items()}
        for name, positions in self.objective.logits.items():
            known = ~np.isnan(stacked[name])
            chosen = positions[np.arange(len(positions)), np.where(known, stacked[name], 0).astype(np.intp)]
            stacked[name] = np.zeros((*rows.shape, positions.size), self.objective.settings.dtype)
            np.put_along_axis(stacked[name], chosen, known, -1)
        return stacked

    def _augment(self, stacked: Mapping[str, Array], steps: int, rng: np.random.Generator) -> None:
        """Move the rows in place. Scalers commute with the group, so it can act in the network's units."""
        model = self.objective.model
        reps = {**model.inputs, **model.outputs}
        count = min(max(_ELEMENTS * steps, _FEWEST_ELEMENTS), steps * self.batch)
        for k in range(count):
            element = model.group.sample(rng)
            for name in stacked.keys() - self.objective.labelled:
                some = stacked[name][:steps].reshape(steps * self.batch, *stacked[name].shape[2:])[k::count]
                some[:] = reps[name].act(element, some)

    def _padded(self, stacked: dict[str, Array], shares: Array) -> dict[str, Array]:
        if extra := self.width - self.batch:  # real rows, so that their derivatives are finite
            stacked = {name: np.concatenate([x, x[:, [0] * extra]], 1) for name, x in stacked.items()}
            shares = np.pad(shares, [(0, 0), (0, extra)])
        return {**stacked, SHARE: shares.astype(self.objective.settings.dtype)}
