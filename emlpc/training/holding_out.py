"""Dividing data into the part to train on and the part to validate on."""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.model import Model
from emlpc.training.scalers import needed_rows
from emlpc.training.settings import Settings
from emlpc.training.targets import splits_by_element

_MOST_HELD_OUT = 10_000  # samples


def split(model: Model, data: Dataset, settings: Settings) -> tuple[Dataset, Dataset]:
    """Samples without which an energy's zero would be unknown are never held out."""
    rng = np.random.default_rng([settings.seed, 0])
    order, cut = rng.permutation(data.size), min(int(settings.validation * data.size), _MOST_HELD_OUT)
    is_per_element = data.targets and all(data.whole.per[name] for name in data.targets)
    is_per_element = is_per_element and splits_by_element(model.network.graph)
    if not cut and is_per_element and (parts := _split_elements(data, settings.validation, rng)):
        return parts
    is_held = np.zeros(data.size, bool)
    is_held[order[:cut]] = True
    if cut and not settings.legacy:
        is_held[needed_rows(model, data, np.flatnonzero(~is_held))] = False
    return data.subset(np.flatnonzero(~is_held)), data.subset(np.flatnonzero(is_held))


def _split_elements(
    data: Dataset, fraction: float, rng: np.random.Generator
) -> tuple[Dataset, Dataset] | None:
    """Hold out some elements' targets, where there are too few samples to hold one out.

    So one large graph is validated on some of its labelled nodes.
    """
    samples = data.take(np.arange(data.size))
    targets = {name: samples.columns[name] for name in data.targets}
    is_held: dict[str, Array] = {name: np.zeros((len(x), 1), bool) for name, x in targets.items()}
    for k in range(data.size):
        for name, values in targets.items():
            start, stop = samples.offsets[samples.per[name] or ""][k : k + 2]
            known = rng.permutation(np.flatnonzero(~np.isnan(values[start:stop]).all(1)))
            is_held[name][start + known[: int(fraction * len(known))]] = True
    if not any(mask.any() for mask in is_held.values()):
        return None
    kept = {name: np.where(is_held[name], np.nan, values) for name, values in targets.items()}
    held = {name: np.where(is_held[name], values, np.nan) for name, values in targets.items()}
    return data.with_columns(kept), data.with_columns(held)
