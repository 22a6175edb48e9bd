"""Samples from named arrays, which are joined along the elements or are rectangular.

Three samples of 2, 0 and 1 atoms, with `Atom_count = [2, 0, 1]`, have positions of the shape (3, 3) if they
are joined, and of the shape (3, n, 3) if they are rectangular, for any n from 2 on.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import CHUNK_BYTES, Chunk, Field, Request, listed, quoted
from emlpc.samples.columns import offsets_of
from emlpc.samples.interface import SampleError
from emlpc.samples.records import as_array


@dataclass(frozen=True)
class _Stored:
    """An array, and the `size` of one of its values. That is 0 if it is not known, as for one of several."""

    key: str
    values: Any
    field: Field
    size: int

    def has_values_after(self, axes: int) -> bool:
        numbers = prod(self.values.shape[axes:]) * (1 + (self.values.dtype.kind == "c"))
        return len(self.values.shape) >= axes and self.size in (0, numbers)


def read_dict(source: str, given: Mapping[str, Any], request: Request) -> Iterator[Chunk]:
    present = [key for key in given if isinstance(key, str) and given[key] is not None]
    return read_arrays(source, present, lambda key: as_array(key, given[key]), request)


def read_arrays(
    source: str, present: Sequence[str], load: Callable[[str], Any], request: Request
) -> Iterator[Chunk]:
    """`load` gives a `present` key's array, or anything with a `shape` and `dtype` that is sliced in turn."""
    fields = {**request.fields, **{f"{name}_count": Field(1) for name in request.sets}}
    keys = {name: own for name, field in fields.items() if (own := _keys(name, field, present, request))}
    if not keys:
        raise SampleError(f"it has none of {listed(list(request.fields))}", f"it has {listed(present)}")
    stored = {
        name: [_Stored(key, load(key), fields[name], fields[name].size * (len(own) == 1)) for key in own]
        for name, own in keys.items()
    }
    arrays = [array for own in stored.values() for array in own]
    samples = _count_samples(arrays, [name for name in request.sets if f"{name}_count" in keys])
    stated = {
        name: _counts(stored.pop(f"{name}_count")[0]) for name in request.sets if f"{name}_count" in keys
    }
    counts = dict(stated)
    takers = {name: [_taker(x, samples, stated, counts) for x in own] for name, own in stored.items()}

    on_disk = sum(8 * prod(x.values.shape) for x in arrays if not isinstance(x.values, np.ndarray))
    step = max(1, samples * CHUNK_BYTES // max(on_disk, 1))
    ignored = [key for key in present if all(key != array.key for array in arrays)]
    for start in range(0, samples, step):
        stop, columns = min(start + step, samples), {}
        for name in takers:
            parts = [take(start, stop) for take in takers[name]]
            columns[name] = side_by_side(keys[name], parts, 1 + fields[name].timed)
        sizes = {name: sizes[start:stop] for name, sizes in counts.items()}
        yield Chunk(source, start, stop - start, columns, sizes, keys, ignored)


def side_by_side(keys: Sequence[str], parts: Sequence[Array], leading: int) -> Array:
    """Lay several keys' values next to each other, as the columns of a table, after their `leading` axes."""
    if len(parts) == 1:
        return parts[0]
    if len({part.shape[:leading] for part in parts}) > 1:
        raise SampleError(f"{listed(keys)} differ in their numbers of elements or times")
    return np.concatenate([x.reshape(*x.shape[:leading], prod(x.shape[leading:])) for x in parts], -1)


def _keys(name: str, field: Field, present: Sequence[str], request: Request) -> list[str]:
    keys = []
    for key in request.keys(name):
        found = request.serving(key, present)
        if len(found) > 1 or (not found and (field.required or name in request.columns)):
            problem = f"{listed(found)} could each be" if found else "there is no array"
            raise SampleError(f"{problem} {quoted(key)}", request.hint(name, present, "ARRAY"))
        keys += found
    return keys


def _counts(array: _Stored) -> Array:
    counts, key = array.values[:].ravel(), quoted(array.key)
    if counts.dtype.kind not in "iuf" or len(counts) != array.values.shape[0]:
        raise SampleError(f"{key} is not one number for each sample")
    for k in np.flatnonzero(~((counts >= 0) & (counts < 2**31) & (counts == np.floor(counts)))):
        raise SampleError(f"{key} is {counts[k]:g} for sample {k}, which is no number of elements")
    return counts.astype(int)


def _count_samples(arrays: Sequence[_Stored], counted: Sequence[str]) -> int:
    lengths, hint = {}, ""
    for array in (array for array in arrays if not array.field.shared):
        per, shape = array.field.per, array.values.shape
        if not shape or not (per or shape[0]):
            raise SampleError(f"{quoted(array.key)} has no rows", "write `[sample]` for one sample")
        if not per or (per not in counted and array.has_values_after(2)):
            lengths[array.key] = shape[0]
        if per and per not in counted and not hint:
            hint = f"joined arrays need each sample's size in `{per}_count`; in Python, give a list"
    if not lengths:
        raise SampleError("nothing says where one sample ends and the next starts", hint)
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{quoted(key)} has {length:,}" for key, length in lengths.items())
        raise SampleError(f"the numbers of samples differ: {found}", hint)
    return int(max(lengths.values()))


def _taker(
    array: _Stored, samples: int, stated: Mapping[str, Array], counts: dict[str, Array]
) -> Callable[[int, int], Array]:
    """Make the function from a range of samples to their joined rows. Unstated sizes go into `counts`."""
    values, per, shape = array.values, array.field.per, array.values.shape
    if array.field.shared and len(shape) < 2 and (shape != (samples,) or samples <= 3):
        row = values[slice(None) if shape else ()]
        if shape == (samples,) and len(np.unique(row)) > 1:
            hint = f"give it the shape ({samples}, 3)"
            raise SampleError(f"{quoted(array.key)} could be for each sample, or for all of them", hint)
        row = row[:1] if shape == (samples,) else row
        return lambda start, stop: np.tile(row, (stop - start, 1))
    if array.field.shared and shape[0] != samples:
        raise SampleError(f"{quoted(array.key)} has the shape {shape}, but there are {samples:,} samples")
    if per is None:
        return lambda start, stop: values[start:stop]
    rectangular = shape[0] == samples and array.has_values_after(2)
    if per in stated and shape[0] == stated[per].sum() and (array.has_values_after(1) or not rectangular):
        offsets = offsets_of(stated[per])
        return lambda start, stop: values[offsets[start] : offsets[stop]]

    # The frames of a trajectory share their species.
    shared = not rectangular and (samples == 1 or (array.field.text and array.size == len(shape) == 1))
    width, described = shape[1 if rectangular else 0], f"{quoted(array.key)} has the shape {shape}"
    sizes = counts.setdefault(per, np.full(samples, width))
    if (rectangular or shared) and (sizes == width).all():
        if shared:
            whole = values[:]
            return lambda start, stop: np.tile(whole, (stop - start, *[1] * (len(shape) - 1)))
        return lambda start, stop: values[start:stop].reshape((stop - start) * width, *shape[2:])
    if per not in stated:
        wanted = f"({samples}, {sizes[0] if rectangular or shared else per}, {array.size or '...'})"
        hint = f"if it is joined or padded, give each sample's size in `{per}_count`"
        raise SampleError(f"{described}, not {wanted}", hint)
    if not rectangular:
        raise SampleError(f"{described}, but `{per}_count` adds up to {sizes.sum():,}")
    if sizes.max() > width:
        raise SampleError(f"{described}, but `{per}_count` is {sizes.max()} for sample {sizes.argmax()}")
    return lambda start, stop: values[start:stop][np.arange(width) < sizes[start:stop, None]]
