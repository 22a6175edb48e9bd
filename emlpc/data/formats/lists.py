"""Samples that come one at a time: dicts, `ase.Atoms`, or the frames of an XYZ file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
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
from emlpc.data.formats.stresses import VIRIAL, stress_field, with_stress_of_virial
from emlpc.diagnostics.render import visible
from emlpc.samples.interface import SampleError
from emlpc.samples.records import Record, Values, as_array, runs, stated_count


def read_list(source: str, samples: Iterable[Any], request: Request) -> Iterator[Chunk]:
    return read_records(source, (Record(sample, taken=request.taken) for sample in samples), request)


def read_records(source: str, records: Iterable[Any], request: Request) -> Iterator[Chunk]:
    """Each record is a `Record`, or acts as one. If it has a `line`, messages give that."""
    fields = {**request.fields, **{f"{name}_count": Field(1) for name in request.sets}}
    stress = stress_field(request)
    by_virial = stress and stress not in request.columns and VIRIAL not in fields
    fields |= {VIRIAL: Field(9)} if by_virial else {}
    # A key that `--columns` names, and that no sample has, is a slip of the pen.
    unseen = {name: keys[0] for name, keys in request.columns.items() if name in fields}
    lines: list[int] = []  # of the samples from `first` on
    first, names = 0, []

    def values() -> Iterator[Values]:
        for record in records:
            lines.append(getattr(record, "line", 0))
            found = _values(record, fields, request)
            # Without a volume, a model's stress is 0 whatever its weights.
            if stress and (stress in found.values or VIRIAL in found.values):
                has_volume = record.box is not None and record.box.any(1).all()
                dropped = [VIRIAL] * bool(by_virial) + [stress] * (
                    record.box is not None and "cell" in fields
                )
                found = (
                    found
                    if has_volume
                    else found._replace(values={k: x for k, x in found.values.items() if k not in dropped})
                )
            yield found

    try:
        for run in runs(values(), {name: field.per for name, field in fields.items()}, CHUNK_BYTES):
            assert isinstance(run.note, tuple)
            names, keys = run.note[0], {name: own for name, own in run.note[1] if name in run.columns}
            ignored = [
                key
                for key in names
                if not any(key in own for name, own in run.note[1] if name in keys or name.endswith("_count"))
            ]
            unseen = {name: key for name, key in unseen.items() if name not in dict(run.note[1])}
            chunk = Chunk(
                source, first, run.size, run.columns, run.counts, keys, ignored, boxes=run.boxes, pbc=run.pbc
            )
            chunk = replace(chunk, lines=np.array(lines[: run.size])) if lines[0] else chunk
            del lines[: run.size]
            first += run.size
            _check_periodic(chunk, request)
            yield (
                with_stress_of_virial(chunk, stress, request)
                if stress and by_virial and VIRIAL in keys
                else chunk
            )
    except SampleError as error:
        sample = error.index or 0
        place = sample_place(source, sample, lines[sample - first] if sample - first < len(lines) else None)
        raise bad_data(place, visible(error.problem), visible(error.hint)) from None
    for key in unseen.values() if first else ():
        raise bad_data(source, f"no sample has {quoted(key)}", f"the last has {listed(names)}")


def _values(record: Any, fields: dict[str, Field], request: Request) -> Values:
    values, keys = {}, []
    for name, field in fields.items():
        wanted: Sequence[str] = request.columns.get(name, (name,))
        parts = [record.find(key, field.size, bool(field.per)) for key in wanted]
        if None in parts:
            if field.required or any(parts):
                hint = f"it has {listed(record.names())}; `--columns {name}=KEY` reads one of another name"
                raise SampleError(f"it has no {quoted(wanted[parts.index(None)])}", hint)
            continue
        own = tuple(key for key, _ in parts)
        found = [
            value.parsed(key, field.text and field.size < 2) if hasattr(value, "parsed") else value
            for key, value in parts
        ]
        values[name] = (
            found[0]
            if len(own) == 1
            else side_by_side(own, list(map(as_array, own, found)), bool(field.per) + field.timed)
        )
        keys.append((name, own))
    counts = {
        name: stated_count(name, values.pop(f"{name}_count"))
        for name in request.sets
        if f"{name}_count" in values
    }
    if request.elements and record.box is not None:
        counts.setdefault(request.elements, len(record.find("position")[1]))
    return Values(values, counts, record.box, record.pbc, (tuple(record.names()), tuple(keys)))


def _check_periodic(chunk: Chunk, request: Request) -> None:
    if chunk.boxes is None or chunk.pbc is None:
        return
    if "cell" in request.fields and "cell" not in request.columns:
        for sample, axis in np.argwhere(chunk.pbc & ~chunk.boxes.any(2))[:1]:
            problem = f"its `pbc` says that it repeats along cell vector {axis}, but it has no such vector"
            raise bad_data(
                chunk.place(sample), problem, 'give its cell, in XYZ as `Lattice="..."`, or make `pbc` false'
            )
