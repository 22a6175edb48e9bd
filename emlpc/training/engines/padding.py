"""A chunk in the fixed shapes that JAX compiles for. Each array's first axis counts the batches."""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.sampler import EMPTY
from emlpc.ir.sizes import BATCH
from emlpc.samples.joining import arrays_of
from emlpc.training.batches import Chunk
from emlpc.training.loss import target_key
from emlpc.training.objective import Objective


def padded(objective: Objective, chunk: Chunk, devices: int) -> dict[str, Array]:
    """The second axis is divided among the devices. It counts rows; with sets, it counts the devices."""
    if not objective.interface.sets:
        return _padded_rows(objective, chunk, devices * chunk.shape[BATCH])
    stacked: dict[str, Array] = {}
    for k, device in np.ndindex(chunk.used, devices):
        own = chunk.places[k, device::devices]
        for name, x in arrays_of(
            objective.interface, chunk.samples.take(own[own != EMPTY]), chunk.shape
        ).items():
            if name not in stacked:
                dtype = objective.settings.dtype if x.dtype.kind == "f" else x.dtype
                stacked[name] = np.zeros((chunk.length, devices, *x.shape), dtype)
            stacked[name][k, device] = x
    return stacked


def _padded_rows(objective: Objective, chunk: Chunk, width: int) -> dict[str, Array]:
    """A spare row repeats a real one, so that its derivatives are finite, and has the weight 0."""
    if chunk.samples.size == chunk.length * width:
        return {
            name: x.reshape(chunk.length, width, *x.shape[1:]) for name, x in chunk.samples.columns.items()
        }
    places = np.full((chunk.length, width), EMPTY)
    places[: chunk.used, : chunk.places.shape[1]] = chunk.places
    rows = np.where(places == EMPTY, np.maximum(places.max(1, keepdims=True), 0), places)
    stacked = {name: x.take(rows, 0) for name, x in chunk.samples.columns.items()}
    for name in objective.scored:
        stacked[target_key(name, "weight")][places == EMPTY] = 0
    return stacked
