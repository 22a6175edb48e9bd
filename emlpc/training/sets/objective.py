"""The loss of a batch of samples with sets, in the network's units."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.sets import parent_end, set_at
from emlpc.samples.batches import Batch
from emlpc.training.objective import Objective, unscaled
from emlpc.training.sets.outputs import Scored


class Target(NamedTuple):
    """An output's data, as (rows, columns) of numbers or of labels' indices.

    `shares` has each entry's part in the loss, and is 0 for padding and for what is missing.
    A row's error is divided by its `elements`, which is 1 unless the output is a sum.
    """

    values: Any
    shares: Any
    elements: Any


class SampleBatch(NamedTuple):
    """In a step's batch, each array has a first axis for the devices, which get whole samples."""

    arrays: dict[str, Any]
    targets: dict[str, Target]


@dataclass(frozen=True)
class SampleObjective(Objective):
    """`graph` is the model's, cut down to the `scored` outputs."""

    graph: BlockGraph
    scored: Mapping[str, Scored]

    @property
    def package(self) -> ModuleType:
        return unscaled(self.graph)

    def loss(self, params: Any, batch: Any, constants: jax.Array, key: jax.Array | None) -> jax.Array:
        devices = len(batch.arrays["batch.real"])
        if devices == 1:  # without `vmap`, the emitted code has faster kernels on a CPU
            return self._part(params, jax.tree.map(lambda x: x[0], batch), key)
        keys = None if key is None else jax.random.split(key, devices)
        return jax.vmap(partial(self._part, params))(batch, keys).sum()

    def traced(self, batch: Any) -> list[tuple[dict[str, Array], list[str]]]:
        parts = [
            {name: x[k] for name, x in batch.arrays.items()} for k in range(len(batch.arrays["batch.real"]))
        ]
        return [(self._unpadded(part), list(self.scored)) for part in parts if part["batch.real"].any()]

    def _part(self, params: Any, batch: SampleBatch, key: jax.Array | None) -> jax.Array:
        found = self.package.apply(params, Batch(batch.arrays), key=key)
        total = jnp.zeros(())
        for name, (loss, weight, _) in self.scored.items():
            values, shares, elements = batch.targets[name]
            if name in self.logits:
                logs = jax.nn.log_softmax(found[name][:, self.logits[name]])
                errors = -jnp.take_along_axis(logs, values.astype(np.int32)[..., None], -1)[..., 0]
            else:
                miss = jnp.where(shares > 0, found[name] - values, 0)
                errors = self.errors(name, loss, miss / elements)
            total += weight * jnp.sum(jnp.where(shares > 0, shares * errors, 0))
        return total

    def _unpadded(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """A padding row's index points past the end of its parents' axis, and padding comes last."""
        counts = {"batch": int(arrays["batch.real"].sum())}
        for name, definition in self.graph.sets.items():
            end = parent_end(definition)
            if f"{name}.{end}" in arrays:
                parents = counts[set_at(definition, end) or "batch"]
                counts[name] = int((arrays[f"{name}.{end}"] < parents).sum())
        rows = {name: counts.get(port.per or "", counts["batch"]) for name, port in self.graph.inputs.items()}
        return {  # the tables of `attention` stay whole
            name: x[: rows[name] if name in rows else counts.get(name.rpartition(".")[0])]
            for name, x in arrays.items()
        }
