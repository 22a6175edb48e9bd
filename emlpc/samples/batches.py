"""Joining samples into one padded batch, and splitting its results again.

Each set's elements lie along one axis, sample after sample, and then padding. The arrays are named:

    NAME                 an input, (rows, size)
    S.sample             for a plain set, each element's sample
    S.source, S.target   for edges, their ends among the joined elements
    S.shift              for `neighbours` with a cell, the lattice vectors to the source's image
    S.table.members      for `attention` over a plain set, each sample's elements: see `tables.py`
    S.slot.number        the numbers of that table's columns, which only give the size `S.slot`
    batch.real           1 for a sample, and 0 for padding

A padding row holds zeros, and its indices are the size of the axis that they point into.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from emlpc.ir.sets import Edges, Listed, Neighbours
from emlpc.samples.interface import Interface, SampleError
from emlpc.samples.preparing import Sample, prepare_all
from emlpc.samples.tables import members, padded_slots

Array = np.ndarray


class Batch(NamedTuple):
    """Samples that are joined and padded, for `apply`. It is a pytree."""

    arrays: dict[str, Any]


def batch_type(interface: Interface) -> type[Batch]:
    """A model's own kind of batch. The interface is part of the type, and so no leaf of the pytree."""

    class ModelBatch(Batch):
        def split(self, outputs: Mapping[str, Any]) -> list[dict[str, Array]]:
            """A dict for each sample, without the padding."""
            return split(interface, self.arrays, outputs)

    return ModelBatch


def joined(interface: Interface, samples: Iterable[Any]) -> dict[str, Array]:
    """The arrays of a batch of users' samples, padded to one of a few sizes."""
    prepared = prepare_all(interface, samples)
    if not prepared:
        raise SampleError("there are no samples")
    sizes = {name: padded_size(count) for name, count in totals(prepared).items()}
    sizes["batch"] = 1 << (len(prepared) - 1).bit_length()
    return join(interface, prepared, sizes)


def totals(samples: Sequence[Sample]) -> dict[str, int]:
    """The number of samples, under `batch`, and of each set's elements."""
    names = samples[0].counts if samples else ()
    return {"batch": len(samples)} | {name: sum(sample.counts[name] for sample in samples) for name in names}


def padded_size(count: int) -> int:
    """The next of a few sizes, so that jit compiles rarely.

    Small ones cost little, and double. Large ones grow in eighths, since the padding is computed too.
    """
    power = max(count - 1, 7).bit_length()  # count is at most 2**power
    steps = 1 if power <= 9 else 2 if power <= 12 else 4 if power <= 14 else 8
    step = 2 ** (power - 1) // steps
    return max(-(-count // step) * step, 8)


def join(interface: Interface, samples: Sequence[Sample], sizes: Mapping[str, int]) -> dict[str, Array]:
    """`sizes` has the padded size of `batch` and of each set. There may be no samples at all.

    A table has one of a few widths, unless `sizes` has its `S.slot`.
    """
    counts = {name: np.array([sample.counts[name] for sample in samples], int) for name in interface.sets}
    arrays = {"batch.real": pad_rows([np.ones(len(samples))], sizes["batch"])}
    for name, port in interface.inputs.items():
        # float32, so that joining it to the samples leaves their dtype as it is.
        empty = np.zeros((0, port.size), np.int32 if port.labels else np.float32)
        arrays[name] = pad_rows(
            [empty, *(sample.inputs[name] for sample in samples)], sizes[port.per or "batch"]
        )

    for name, definition in interface.sets.items():
        if not isinstance(definition, Edges):
            owners = np.repeat(np.arange(len(samples)), counts[name])
            arrays[f"{name}.sample"] = _indices([owners], sizes[name], sizes["batch"])
            continue
        lists = [sample.edges[name] for sample in samples]
        for end, elements in ("source", definition.source), ("target", definition.target):
            starts = np.cumsum(counts[elements]) - counts[elements]
            ends = [getattr(edges, end) + start for edges, start in zip(lists, starts, strict=True)]
            arrays[f"{name}.{end}"] = _indices(ends, sizes[name], sizes[elements])
        if isinstance(definition, Neighbours) and definition.cell:
            vectors = interface.inputs[definition.cell].size // interface.inputs[definition.position].size
            shifts = [edges.shift for edges in lists if edges.shift is not None]
            arrays[f"{name}.shift"] = pad_rows([np.zeros((0, vectors)), *shifts], sizes[name])

    for name in interface.tabled:
        slots = sizes.get(f"{name}.slot") or padded_slots(int(counts[name].max(initial=0)))
        arrays[f"{name}.table.members"] = members(counts[name], sizes["batch"], slots, sizes[name])
        arrays[f"{name}.slot.number"] = np.arange(slots, dtype=np.int32)
    return arrays


def unpadded(interface: Interface, samples: Sequence[Sample]) -> dict[str, Array]:
    """The arrays without padding. A lone sample's are not copied, and it has no tables."""
    if len(samples) != 1:
        return join(interface, samples, totals(samples))
    [sample] = samples
    arrays = {"batch.real": np.ones(1)} | {name: sample.inputs[name] for name in interface.inputs}
    for name, definition in interface.sets.items():
        if not isinstance(definition, Edges):
            arrays[f"{name}.sample"] = np.zeros(sample.counts[name], np.int32)
            continue
        source, target, shift = sample.edges[name]
        arrays[f"{name}.source"] = source.astype(np.int32, copy=False)
        arrays[f"{name}.target"] = target.astype(np.int32, copy=False)
        if shift is not None:
            arrays[f"{name}.shift"] = shift
    return arrays


def pad_rows(parts: Sequence[Array], size: int, fill: float = 0) -> Array:
    """The parts one after another, and then `fill`, up to `size` rows."""
    dtype = np.result_type(*{part.dtype for part in parts})
    padding = np.full((size - sum(map(len, parts)), *parts[0].shape[1:]), fill, dtype)
    return np.concatenate([*parts, padding])


def _indices(parts: Sequence[Array], size: int, past_the_end: int) -> Array:
    return pad_rows([np.zeros(0, int), *parts], size, past_the_end).astype(np.int32)


def split(
    interface: Interface, arrays: Mapping[str, Any], outputs: Mapping[str, Any]
) -> list[dict[str, Array]]:
    """An output per a computed set comes with that set's edges, as (edges, 2) under the set's name."""
    count = int(np.sum(arrays["batch.real"]))
    owners: dict[str, Array] = {}  # of each row; padding has a number past the last sample's
    with_outputs = {interface.outputs[output].per or "" for output in outputs}
    for name, definition in interface.sets.items():
        if not isinstance(definition, Edges):
            owners[name] = np.minimum(np.asarray(arrays[f"{name}.sample"]), count)
        elif name in with_outputs:
            owners[name] = np.append(owners[definition.target], count)[np.asarray(arrays[f"{name}.target"])]
    starts = {name: np.searchsorted(rows, np.arange(count + 1)) for name, rows in owners.items()}

    samples: list[dict[str, Array]] = [{} for _ in range(count)]
    for name, value in outputs.items():
        per, value = interface.outputs[name].per, np.asarray(value)
        for k, sample in enumerate(samples):
            sample[name] = value[starts[per][k] : starts[per][k + 1]] if per else value[k]

    for name in with_outputs:
        edges = interface.sets.get(name)
        if isinstance(edges, Edges) and not isinstance(edges, Listed):
            ends = np.stack([arrays[f"{name}.source"], arrays[f"{name}.target"]], 1)
            for k, sample in enumerate(samples):
                rows = slice(starts[name][k], starts[name][k + 1])
                sample[name] = ends[rows] - starts[edges.elements][k]
                if f"{name}.shift" in arrays:
                    sample[f"{name}_shift"] = np.asarray(arrays[f"{name}.shift"])[rows].astype(int)
    return samples
