"""Samples from named arrays, which are joined along the elements or are rectangular.

Three samples of 2, 0 and 1 atoms, with `Atom_count = [2, 0, 1]`, have positions of the shape (3, 3) if they
are joined, and of the shape (3, n, 3) if they are rectangular, for any n from 2 on.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import CHUNK_BYTES, Chunk, Field, Request, bad_data, listed, quoted
from emlpc.samples.interface import SampleError
from emlpc.samples.records import as_array

_Take: TypeAlias = Callable[[int, int], Array]  # from a range of samples to their rows, joined


@dataclass(frozen=True)
class _Stored:
    """An array, and the `size` of one of its values. That is 0 if it is not known, as for one of several.

    `values` needs only a `shape`, and slices of its rows, which are taken in order.
    """

    key: str
    values: Any
    field: Field
    size: int

    def has_values_after(self, axes: int) -> bool:
        return len(self.values.shape) >= axes and self.size in (0, prod(self.values.shape[axes:]))


def read_dict(source: str, given: Mapping[str, Any], request: Request) -> Iterator[Chunk]:
    present = [key for key in given if isinstance(key, str) and given[key] is not None]
    return read_arrays(source, present, lambda key: as_array(key, given[key]), request, whole=True)


def read_arrays(
    source: str, present: Sequence[str], load: Callable[[str], Any], request: Request, whole: bool = False
) -> Iterator[Chunk]:
    """`load` gives the array of one of the `present` keys. Arrays in memory are best yielded `whole`."""
    keys = {
        name: _keys(source, name, present, request)
        for name in [*request.fields, *(f"{name}_count" for name in request.sets)]
    }
    read = {key for own in keys.values() for key in own}
    counts = {name: _counts(source, key, load(key)) for name in request.sets for key in keys[f"{name}_count"]}
    keys = {name: keys[name] for name in request.fields if keys[name]}
    stored = {
        name: [_Stored(key, load(key), field, field.size * (len(keys[name]) == 1)) for key in keys[name]]
        for name, field in request.fields.items()
        if name in keys
    }
    arrays = [array for own in stored.values() for array in own]
    if not arrays and not counts:
        raise bad_data(source, f"it has none of {listed(list(request.fields))}", f"it has {listed(present)}")
    samples = _count_samples(source, arrays, counts)
    takers: dict[str, list[_Take]] = {name: [] for name in stored}
    found: dict[str, tuple[str, Array]] = {}  # for each set, the first array per it, and its sizes there
    for name, own in stored.items():
        for array in own:
            take, sizes = _layout(source, array, samples, counts.get(array.field.per or ""))
            takers[name].append(take)
            if per := array.field.per:
                other, known = found.setdefault(per, (array.key, sizes))
                if not np.array_equal(sizes, known):
                    both = f"{known[0]} by {quoted(other)}, {sizes[0]} by {quoted(array.key)}"
                    raise bad_data(source, f"`{per}` has different numbers of elements: {both}")
    counts |= {per: sizes for per, (_, sizes) in found.items()}
    step = max(
        1,
        samples
        if whole
        else samples * CHUNK_BYTES // max(1, 8 * sum(prod(array.values.shape) for array in arrays)),
    )
    ignored = [key for key in present if key not in read]
    for start in range(0, samples, step):
        stop = min(start + step, samples)
        columns = {
            name: side_by_side(
                keys[name], [take(start, stop) for take in own], 1 + request.fields[name].timed
            )
            for name, own in takers.items()
        }
        sizes = {name: sizes[start:stop] for name, sizes in counts.items()}
        yield Chunk(source, start, stop - start, columns, sizes, keys, ignored)


def side_by_side(keys: Sequence[str], parts: Sequence[Array], leading: int) -> Array:
    """Lay several keys' values next to each other, as the columns of a table, after their `leading` axes."""
    if len(parts) == 1:
        return parts[0]
    if len({part.shape[:leading] for part in parts}) > 1:
        raise SampleError(f"{listed(keys)} differ in their numbers of elements or times")
    return np.concatenate(
        [part.reshape(*part.shape[:leading], prod(part.shape[leading:])) for part in parts], -1
    )


def _keys(source: str, name: str, present: Sequence[str], request: Request) -> list[str]:
    keys = []
    for key in request.columns.get(name, [name]):
        found = request.serving(key, present)
        if len(found) > 1:
            raise bad_data(
                source,
                f"{listed(found)} could each be {quoted(key)}",
                f"choose one with `--columns {name}=ARRAY`",
            )
        if not found and (
            name in request.columns or (name in request.fields and request.fields[name].required)
        ):
            hint = f"it has {listed(present)}; `--columns {name}=ARRAY` reads one of another name"
            raise bad_data(source, f"there is no array {quoted(key)}", hint)
        keys += found
    return keys


def _counts(source: str, key: str, stored: Any) -> Array:
    if not stored.shape:
        raise bad_data(source, f"{quoted(key)} has no rows", "write `[size]` for one sample")
    if (counts := stored[:].ravel()).dtype.kind not in "iuf":
        raise bad_data(source, f"{quoted(key)} holds no numbers")
    for k in np.flatnonzero(~((counts >= 0) & (counts < 2**31) & (counts == np.floor(counts))))[:1]:
        raise bad_data(
            source, f"{quoted(key)} is {counts[k]:g} for sample {k}, which is no number of elements"
        )
    return counts.astype(int)


def _count_samples(source: str, arrays: Sequence[_Stored], counts: dict[str, Array]) -> int:
    lengths = {f"{name}_count": len(sizes) for name, sizes in counts.items()}
    uncounted = [array.field.per for array in arrays if array.field.per not in (None, *counts)]
    for array in arrays:
        if not array.values.shape or not (array.field.per or array.values.shape[0]):
            raise bad_data(source, f"{quoted(array.key)} has no rows", "write `[sample]` for one sample")
        if not array.field.per or (array.field.per in uncounted and array.has_values_after(2)):
            lengths[array.key] = array.values.shape[0]
    if len(set(lengths.values())) == 1:
        return next(iter(lengths.values()))
    found = ", ".join(f"{quoted(key)} has {length:,}" for key, length in lengths.items())
    problem = (
        f"the numbers of samples differ: {found}"
        if found
        else "nothing says where one sample ends and the next starts"
    )
    hint = (
        f"joined arrays need each sample's size in `{uncounted[0]}_count`; in Python, give a list of samples"
        if uncounted
        else ""
    )
    raise bad_data(source, problem, hint)


def _layout(source: str, array: _Stored, samples: int, sizes: Array | None) -> tuple[_Take, Array]:
    """Find how an array is laid out, given its set's `sizes` if the data states them. Give those too."""
    values, per, shape = array.values, array.field.per, array.values.shape
    if per is None:
        return lambda start, stop: values[start:stop], np.ones(0)
    described = f"{quoted(array.key)} has the shape {shape}"
    rectangular = shape[0] == samples and array.has_values_after(2)
    if sizes is not None and shape[0] == sizes.sum() and (array.has_values_after(1) or not rectangular):
        offsets = np.append(0, sizes.cumsum())
        return lambda start, stop: values[offsets[start] : offsets[stop]], sizes

    # The frames of a trajectory share their species.
    shared = samples == 1 or (array.field.text and array.size == 1 and len(shape) == 1)
    width = shape[1] if rectangular else shape[0]
    if sizes is None and not (rectangular or shared):
        problem = f"{described}, not ({samples}, {per}, {array.size or '...'})"
        raise bad_data(source, problem, f"if it is joined, give each sample's size in `{per}_count`")
    sizes = np.full(samples, width) if sizes is None else sizes
    if not rectangular:
        if not shared or (sizes != width).any():
            raise bad_data(source, f"{described}, but `{per}_count` adds up to {sizes.sum():,}")
        whole = values[:]
        return lambda start, stop: np.tile(whole, (stop - start, *[1] * (len(shape) - 1))), sizes
    if (sizes > width).any():
        raise bad_data(source, f"{described}, but `{per}_count` is {sizes.max()} for sample {sizes.argmax()}")
    if (sizes == width).all():
        return lambda start, stop: values[start:stop].reshape((stop - start) * width, *shape[2:]), sizes
    return lambda start, stop: values[start:stop][np.arange(width) < sizes[start:stop, None]], sizes
