"""Which samples each step of training takes. That depends only on the seed and the step.

So a run can resume anywhere, and the random numbers here must stay as they are for a released run to do so.
"""

from math import ceil

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.data.packing import EMPTY, Packing, evenly, pack

__all__ = ["EMPTY", "Packing", "Sampler", "evenly", "sampler_of"]


class Sampler:
    """An epoch is the samples in a new order, and a step is the next `width` places in it.

    Samples with sets are first packed into bins of about equal size, one for each step, and a bin's spare
    places are `EMPTY`. Samples without sets need no bins, so a step may run on into the next epoch.
    """

    def __init__(self, counts: dict[str, Array], samples: int, batch: int, seed: int) -> None:
        self._samples, self._seed = samples, seed
        if counts:
            self._packings = pack(counts, batch, np.random.default_rng([seed, 3]))
        else:
            self._packings = [evenly({}, min(batch, samples), min(batch, samples))]
        self._width = max(packing.table.shape[1] for packing in self._packings)
        bins = sum(len(packing.table) for packing in self._packings)
        self._places = bins * self._width if counts else samples  # in an epoch
        self._epochs: dict[int, tuple[Array, Array]] = {}  # those in use

    @property
    def per_epoch(self) -> float:
        """The steps in an epoch."""
        return self._places / self._width

    def steps(self, epochs: int) -> int:
        return ceil(epochs * self._places / self._width)

    def shapes(self, devices: int) -> list[dict[str, int]]:
        """The one or two padded sizes that hold one device's part of any step."""
        return [packing.shape(devices) for packing in self._packings]

    def members(self, steps: range) -> Array:
        """(steps, width): the samples' numbers. Device d takes the columns d, d + devices, and so on."""
        return self._places_of(steps, 0)

    def shape_numbers(self, steps: range) -> Array:
        """Say which of the `shapes` each step has."""
        if len(self._packings) == 1:
            return np.zeros(len(steps), int)
        return self._places_of(steps, 1)[:, 0]

    def _places_of(self, steps: range, part: int) -> Array:
        start, stop = steps.start * self._width, steps.stop * self._width
        epochs = range(start // self._places, max(stop - 1, start) // self._places + 1)
        self._epochs = {epoch: self._epochs.get(epoch) or self._epoch(epoch) for epoch in epochs}
        runs = [
            parts[part][max(start - epoch * self._places, 0) : stop - epoch * self._places]
            for epoch, parts in self._epochs.items()
        ]
        return np.concatenate(runs).reshape(len(steps), self._width)

    def _epoch(self, epoch: int) -> tuple[Array, Array]:
        """Give each place's sample and the number of its packing."""
        rng = np.random.default_rng([self._seed, 1, epoch])
        if not self._packings[0].sets:
            return rng.permutation(self._samples), np.zeros(0, int)
        tables = [packing.shuffled(rng) for packing in self._packings]
        kinds = np.repeat(np.arange(len(tables), dtype=np.int8), [len(table) for table in tables])
        bins = np.full((len(kinds), self._width), EMPTY)
        for k, table in enumerate(tables):
            bins[kinds == k, : table.shape[1]] = table
        order = rng.permutation(len(bins))
        return bins[order].ravel(), kinds[order].repeat(self._width)


def sampler_of(dataset: Dataset, batch: int, seed: int) -> Sampler:
    """Steps of about `batch` average samples."""
    return Sampler({name: dataset.counts(name) for name in dataset.interface.sets}, dataset.size, batch, seed)
