"""A batch of samples with sets and its targets, in the network's units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from emlpc.algebra.matrices import Array
from emlpc.ir.sets import parent_end, set_at
from emlpc.training.objective import Objective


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


class SampleObjective(Objective):
    """Its batches are `SampleBatch`es."""

    def traced(self, batch: Any) -> list[tuple[dict[str, Array], list[str]]]:
        parts = [
            {name: x[k] for name, x in batch.arrays.items()} for k in range(len(batch.arrays["batch.real"]))
        ]
        return [(self._unpadded(part), list(self.scored)) for part in parts if part["batch.real"].any()]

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
