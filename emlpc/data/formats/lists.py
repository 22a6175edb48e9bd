"""Samples that come one at a time, each as a dict or an `ase.Atoms`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from emlpc.data.formats.arrays import side_by_side
from emlpc.data.formats.chunks import (
    CHUNK_BYTES,
    Chunk,
    Field,
    Request,
    bad_data,
    listed,
    quoted,
    sample_place,
)
from emlpc.data.formats.stresses import VIRIAL, may_read_virial
from emlpc.data.formats.xyz.header import Written
from emlpc.diagnostics.render import visible
from emlpc.samples.interface import SampleError
from emlpc.samples.records import RawSample, Record, as_array, matching, runs, stated_count


def read_list(source: str, samples: Iterable[Any], request: Request) -> Iterator[Chunk]:
    return read_numbered(source, zip(samples, repeat(0)), request)


def read_numbered(source: str, samples: Iterable[tuple[Any, int]], request: Request) -> Iterator[Chunk]:
    """Each sample comes with the number of its first line in a file, or with 0."""
    fields = {**request.fields, **{f"{name}_count": Field(1) for name in request.sets}}
    fields |= {VIRIAL: Field(9)} if may_read_virial(request) else {}
    lines: list[int] = []  # of the samples from `first` on
    first, names, seen = 0, (), set[str]()

    @lru_cache(64)
    def sought(names: Sequence[str]) -> dict[str, Field]:
        """Most samples have the same keys, so the fields that these lack are found once."""
        offered = [*names, "numbers", "positions"]
        keys = {name: request.keys(name) for name in fields}
        return {k: x for k, x in fields.items() if x.required or any(matching(y, offered) for y in keys[k])}

    def values() -> Iterator[RawSample]:
        for sample, line in samples:
            lines.append(line)
            record = Record(sample, taken=request.taken)
            yield _values(record, own := tuple(record.names()), sought(own), request)

    try:
        for run in runs(values(), {name: field.per for name, field in fields.items()}, CHUNK_BYTES):
            assert isinstance(run.note, tuple)
            names, keys, _ = run.note
            seen.update(keys)
            ignored = [key for key in names if not any(key in own for own in keys.values())]
            chunk = Chunk(source, first, run.size, run.columns, run.counts, keys, ignored)
            starts = np.array(lines[: run.size]) if lines[0] else None
            yield replace(chunk, lines=starts, boxes=run.boxes, pbc=run.pbc)
            first += run.size
            del lines[: run.size]
    except SampleError as error:
        place = sample_place(source, error.index or 0, lines[-1] if lines else 0)
        raise bad_data(place, visible(error.problem), visible(error.hint)) from None
    # A key that `--columns` names, and that no sample has, is a slip of the pen.
    if first and (unseen := [keys[0] for k, keys in request.columns.items() if k in fields.keys() - seen]):
        raise bad_data(source, f"no sample has {quoted(unseen[0])}", f"the last has {listed(names)}")


def _values(record: Record, names: Sequence[str], fields: Mapping[str, Field], request: Request) -> RawSample:
    values, keys = {}, {}
    for name, field in fields.items():
        found = [record.find(key, field.size, bool(field.per)) for key in request.keys(name)]
        if None in found and (field.required or any(found)):
            missing = request.keys(name)[found.index(None)]
            raise SampleError(f"it has no {quoted(missing)}", request.hint(name, names))
        if pairs := [pair for pair in found if pair]:
            as_text, keys[name] = field.text and field.size < 2, [key for key, _ in pairs]
            parts = [as_array(k, x.parsed(k, as_text) if isinstance(x, Written) else x) for k, x in pairs]
            values[name] = side_by_side(keys[name], parts, bool(field.per) + field.timed)
    counts = {k: stated_count(k, values.pop(f"{k}_count")) for k in request.sets if f"{k}_count" in values}
    if request.elements and record.atoms is not None:
        counts.setdefault(request.elements, len(record.atoms))
    # Structures with and without a volume go into separate chunks, since only the former have a stress.
    has_volume = (box := record.box) is not None and all(map(any, box.tolist()))
    return RawSample(values, counts, box, record.pbc, (names, keys, has_volume))  # type: ignore[arg-type]
