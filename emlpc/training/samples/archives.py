"""Samples from an `.npz` file, whose arrays are joined along the elements or are rectangular.

Three samples of 2, 0 and 1 atoms, with `Atom_count = [2, 0, 1]`, have positions of the shape (3, 3) if they
are joined, and of the shape (3, n, 3) if they are rectangular, for any n from 2 on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port
from emlpc.training.data import opened_archive, stored_array
from emlpc.training.fields import Columns, bad_data, listed, quoted
from emlpc.training.samples.records import Records


def read_archive(path: Path, interface: Interface, ports: Mapping[str, Port], columns: Columns) -> Records:
    with opened_archive(path) as archive:
        return split_arrays(f"`{path}`", archive, interface, ports, columns)


def split_arrays(
    source: str, given: Mapping[str, Any], interface: Interface, ports: Mapping[str, Port], columns: Columns
) -> Records:
    """A dict for each sample, under the arrays' own names."""
    present = [str(key) for key in given]
    for name, port in ports.items():
        required = name in interface.inputs and port.default is None
        for key in columns.get(name, [name] if required else []):
            if key not in present:
                hint = f"it has {listed(present)}; `--columns {name}=ARRAY` reads one of another name"
                raise bad_data(source, f"there is no array {quoted(key)}", hint)

    counts = {}
    for name in interface.sets:
        key = columns.get(f"{name}_count", [f"{name}_count"])[0]
        if key in present or f"{name}_count" in columns:
            counts[name] = _counts(source, given, key)
    arrays = []
    for name, port in ports.items():
        keys = [key for key in columns.get(name, [name]) if key in present]
        cells = port.size // len(port.labels) if port.labels and name in interface.outputs else port.size
        size = cells if len(keys) == 1 else 0
        if name.removesuffix("_count") not in counts or port.per:
            arrays += [_Stored(key, stored_array(source, given, key), port, size) for key in keys]

    samples = _count_samples(source, arrays, counts)
    items: list[dict[str, Any]] = [{} for _ in range(samples)]
    for array in arrays:
        per = array.port.per
        parts = _elements(source, array, samples, counts.get(per)) if per else array.values
        for item, part in zip(items, parts, strict=True):
            item[array.key] = part
    for name, sizes in counts.items():
        for item, size in zip(items, sizes, strict=True):
            item[columns.get(f"{name}_count", [f"{name}_count"])[0]] = size
    return Records(source, items)


@dataclass
class _Stored:
    """An array, and the `size` of one of its values. That is 0 if it is not known, as for one of several."""

    key: str
    values: Array
    port: Port
    size: int

    def has_values_after(self, axes: int) -> bool:
        return self.values.ndim >= axes and self.size in (0, prod(self.values.shape[axes:]))


def _counts(source: str, given: Mapping[str, Any], key: str) -> Array:
    if key not in given:
        raise bad_data(source, f"there is no array {quoted(key)}")
    counts = stored_array(source, given, key).ravel()
    if counts.dtype.kind not in "iuf":
        raise bad_data(source, f"{quoted(key)} holds no numbers")
    whole = (counts >= 0) & (counts < 2**31) & (counts == np.floor(counts))
    if not whole.all():
        k = whole.argmin()
        raise bad_data(
            source, f"{quoted(key)} is {counts[k]:g} for sample {k}, which is no number of elements"
        )
    return counts.astype(int)


def _count_samples(source: str, arrays: Sequence[_Stored], counts: Mapping[str, Array]) -> int:
    lengths = {f"{name}_count": len(sizes) for name, sizes in counts.items()}
    for array in arrays:
        if not array.values.ndim:
            raise bad_data(source, f"{quoted(array.key)} has no rows", "write `[sample]` for one sample")
        if not array.port.per or (array.port.per not in counts and array.has_values_after(2)):
            lengths[array.key] = len(array.values)
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{quoted(key)} has {length:,}" for key, length in lengths.items())
        raise bad_data(source, f"the numbers of samples differ: {found}", _hint(arrays, counts))
    if not lengths:
        raise bad_data(
            source, "nothing says where one sample ends and the next starts", _hint(arrays, counts)
        )
    return next(iter(lengths.values()))


def _hint(arrays: Sequence[_Stored], counts: Mapping[str, Array]) -> str:
    uncounted = [array.port.per for array in arrays if array.port.per and array.port.per not in counts]
    if not uncounted:
        return ""
    return (
        f"joined arrays need each sample's size in `{uncounted[0]}_count`; in Python, give a list of samples"
    )


def _elements(source: str, array: _Stored, samples: int, counts: Array | None) -> Sequence[Array]:
    """Each sample's part of an array that is per an element."""
    values, per = array.values, array.port.per
    rectangular = len(values) == samples and array.has_values_after(2)
    described = f"{quoted(array.key)} has the shape {values.shape}"
    if counts is None:
        if rectangular:
            return list(values)
        if samples == 1 or (array.port.labels and array.port.size == 1 and values.ndim == 1):
            return [values] * samples  # the frames of a trajectory share their species
        problem = f"{described}, not ({samples}, {per}, {array.size or '...'})"
        raise bad_data(source, problem, f"if it is joined, give each sample's size in `{per}_count`")

    if len(values) == counts.sum() and (array.has_values_after(1) or not rectangular):
        return np.split(values, np.cumsum(counts)[:-1])
    if not rectangular:
        raise bad_data(source, f"{described}, but `{per}_count` adds up to {counts.sum():,}")
    if samples and counts.max() > values.shape[1]:
        raise bad_data(
            source, f"{described}, but `{per}_count` is {counts.max()} for sample {counts.argmax()}"
        )
    return [rows[:count] for rows, count in zip(values, counts, strict=True)]
