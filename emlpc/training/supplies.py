"""What a batch supplies to the model's own losses: data, origins and noise, and the entries that count."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset, sample_weights
from emlpc.samples.columns import Samples, offsets_of
from emlpc.samples.scaling import origin
from emlpc.training.objective import Objective


def origins(objective: Objective, samples: Samples) -> dict[str, Array]:
    """Return the origin of each port that a loss reads, from samples that are in the data's units."""
    network, found = objective.model.network, {}
    for key, name in _supplied(objective, "origin"):
        port, rows = objective.port(name), samples.rows(objective.set_of(name))
        zero = np.nan_to_num(origin(network.graph, network.scalers[name], name, samples))
        shape = rows, prod(network.graph.cells(port)), port.size
        found[key] = np.broadcast_to(zero, shape).reshape(rows, shape[1] * port.size)
    return {key: values.astype(objective.settings.dtype) for key, values in found.items()}


def data_columns(objective: Objective, samples: Samples) -> dict[str, Array]:
    """Return the data that the losses read. Labels become one-hot vectors.

    A gap counts for nothing, but its derivatives must be finite, so it is filled from a row that has none.
    """
    found = {}
    for key, name in _supplied(objective, "data"):
        values, port = samples.columns[name], objective.port(name)
        if (gaps := np.isnan(values)).any():
            fullest = values[gaps.sum(1).argmin()]
            values = np.where(gaps, np.nan_to_num(fullest, nan=0 if port.labels else 1), values)
        if port.labels:
            values = (values[..., None] == np.arange(port.size)).reshape(-1, values.shape[1] * port.size)
        found[key] = values.astype(objective.settings.dtype, copy=False)
    return found


def noise_columns(
    objective: Objective, samples: Samples, sizes: Array, seeds: Sequence[Sequence[int]]
) -> dict[str, Array]:
    """Return the noise of batches of so many samples. Each batch's depends on its own seed alone."""
    found = {}
    generators = [np.random.default_rng(seed) for seed in seeds] if objective.is_noisy else []
    for key, supply in objective.supplies.items():
        if supply.port is None:
            port = objective.interface.inputs[key]
            counts = np.diff(samples.offsets[port.per][offsets_of(sizes)]) if port.per else sizes
            draws = (rng.random if supply.what == "uniform" else rng.standard_normal for rng in generators)
            # A float64 could round up to 1.
            parts = [draw((n, port.size), np.float32) for draw, n in zip(draws, counts, strict=True)]
            found[key] = np.concatenate(parts, dtype=objective.settings.dtype)
    return found


def counted(objective: Objective, loss: str, samples: Samples) -> Array:
    """Return (rows, columns): whether each entry of a loss counts, which it does if its data has no gap."""
    per, size = objective.set_of(loss), objective.port(loss).size
    rows, cells = samples.rows(per), objective.columns(loss) // size
    whole = np.ones((rows, cells), bool)
    for name, is_local in objective.data_read[loss].items():
        gaps = np.isnan(samples.columns[name])
        if is_local:
            whole &= ~gaps.reshape(rows, cells, gaps.shape[1] // cells).any(2)
        else:
            whole &= samples.spread(samples.summed(gaps.any(1), samples.per[name]) == 0, per)[:, None]
    return whole.repeat(size, 1)


def counted_entries(objective: Objective, loss: str, data: Dataset) -> Array:
    """Return how many entries of a loss count in each sample."""
    per, names = objective.set_of(loss), list(objective.data_read[loss])
    runs = (run.summed(counted(objective, loss, run).sum(1), per) for run in data.runs(names))
    return np.concatenate([np.zeros(0), *runs])


def loss_factors(objective: Objective, loss: str, samples: Samples) -> Array | None:
    """Return each sample's weight. A loss that reads one output's data takes that output's weights too."""
    names = list(objective.data_read[loss])
    return sample_weights(samples, names[0] if len(names) == 1 else loss)


def _supplied(objective: Objective, what: str) -> Iterator[tuple[str, str]]:
    return ((key, x.port) for key, x in objective.supplies.items() if x.what == what and x.port)
