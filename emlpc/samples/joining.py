"""From users' samples to the arrays of one batch, padded or not, and from its results back to samples.

Each set's elements lie along one axis, sample after sample, and then any padding. `ir/signature.py` names the
arrays. For a `Point` output, a padded batch also has its `ORIGIN`, which is added to it: see `origins.py`.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from emlpc.ir.sets import Edges, Listed, Plain
from emlpc.ir.signature import REAL, Role, member_table, opposites, probe_numbers, probe_slots
from emlpc.ir.sizes import BATCH, Part
from emlpc.samples.checking import checked_inputs, default_of
from emlpc.samples.columns import Samples, concatenated
from emlpc.samples.edges import MOST_EDGES
from emlpc.samples.interface import Interface, SampleError
from emlpc.samples.origins import centred, shift_of
from emlpc.samples.periodicity import PBC, reads_pbc, require_images_seen, with_pbc
from emlpc.samples.ports import Port
from emlpc.samples.records import RawSample, Record, is_structure, runs, stated_count
from emlpc.samples.replacing import replaced
from emlpc.samples.searching import Search, search_afresh, with_edges

Array = np.ndarray
Sizes = Mapping[str, int]  # of `batch`, of each set, and perhaps of a table's `S.slot`


class Batch(NamedTuple):
    """Samples that are joined and padded, for `apply`. It is a pytree."""

    arrays: dict[str, Any]


def batch_type(interface: Interface) -> type[Batch]:
    """A model's own kind of batch. The interface is part of the type, and so no leaf of the pytree."""

    class ModelBatch(Batch):
        def split(self, outputs: Mapping[str, Any]) -> list[dict[str, Array]]:
            """A dict for each sample, without the padding."""
            return split(interface, self.arrays, outputs)

        def replace(self, /, **inputs: Any) -> "ModelBatch":
            """The batch with other values of some inputs, also under `jit` and `grad`. Its edges stay.

            A value has a row for each element, with or without the padding, or one row for all.
            """
            return ModelBatch(replaced(interface, self.arrays, inputs))

    return ModelBatch


def joined(interface: Interface, records: Iterable[Any]) -> dict[str, Array]:
    """The arrays of a batch of users' samples, near the origin, and padded to one of a few sizes."""
    given = samples_of(interface, records)
    samples, origins = centred(interface, given)
    for name, x in given.columns.items():
        if samples.columns[name] is not x or (name in interface.inputs and interface.inputs[name].points):
            key = Role.MOVED.of(name)
            samples = samples.with_columns({key: x - samples.columns[name]}, {key: given.per[name]})
    for name, port in interface.outputs.items():
        if port.points:
            shift = shift_of(port, samples, origins)
            shift = np.zeros((samples.rows(port.per), port.size)) if shift is None else shift
            key = Role.ORIGIN.of(name)
            samples = samples.with_columns({key: shift}, {key: port.per})
    sizes = {name: padded_size(samples.rows(name)) for name in interface.sets}
    return arrays_of(interface, samples, sizes | {BATCH: 1 << (samples.size - 1).bit_length()})


def given_ports(interface: Interface) -> dict[str, Port]:
    """The inputs, and each listed set as a pair of indices for each of its edges."""
    listed = [name for name, definition in interface.sets.items() if isinstance(definition, Listed)]
    return {**interface.inputs, **{name: Port("source, target", 2, name) for name in listed}}


def samples_of(
    interface: Interface, records: Iterable[Any], limit: int = MOST_EDGES, search: Search = search_afresh
) -> Samples:
    """Dicts or `ase.Atoms`, checked and with their edges. `limit` and `search` are those of `with_edges`."""
    if isinstance(records, Mapping) or is_structure(records):
        raise SampleError("this is one sample, where a list of them is wanted", "write `[sample]`")
    ports, parts = given_ports(interface), []
    ports |= {PBC: Port("flags", 0)} if reads_pbc(interface) else {}
    for run in runs(_values(interface, ports, records), {name: port.per for name, port in ports.items()}):
        try:
            part = checked_inputs(interface, run.size, run.columns, run.counts)
            part = with_pbc(interface, part, run.columns)
            require_images_seen(interface, part, run.boxes, run.pbc)
        except SampleError as error:
            raise error.at(run.first + (error.index or 0)) from None
        parts.append(part)
    if not parts:
        raise SampleError("there are no samples")
    return with_edges(interface, concatenated(parts), limit, search)


def _values(interface: Interface, ports: Mapping[str, Port], samples: Iterable[Any]) -> Iterator[RawSample]:
    plain = [name for name, definition in interface.sets.items() if isinstance(definition, Plain)]
    taken = {*ports, *interface.outputs}
    for sample in samples:
        record, values, counts = Record(sample, taken=taken), {}, {}
        for name, port in ports.items():
            if found := record.find(name, port.size, bool(port.per)):
                values[name] = found[1]
            elif name in interface.inputs and default_of(interface, name) is None:
                raise SampleError(
                    f"it has no `{name}`", f"its keys are {', '.join(record.names()) or 'none'}"
                )
        for name in plain:
            if record.atoms is not None and len(plain) == 1:  # the atoms, even if no input is per them
                counts[name] = len(record.atoms)
            elif found := record.find(f"{name}_count", 1):
                counts[name] = stated_count(name, found[1])
        yield RawSample(values, counts, record.box, record.pbc)


def padded_size(count: int) -> int:
    """The next of a few sizes, so that jit compiles rarely.

    Small ones cost little, and double. Large ones grow in eighths, since the padding is computed too.
    """
    power = max(count - 1, 7).bit_length()  # count is at most 2**power
    steps = 1 if power <= 9 else 2 if power <= 12 else 4 if power <= 14 else 8
    step = 2 ** (power - 1) // steps
    return max(-(-count // step) * step, 8)


def padded_slots(count: int) -> int:
    """The next of a few widths of attention's table: 8, 16, 32, 48, 64, ... Work grows with the square."""
    power = 1 << max(count - 1, 7).bit_length()
    return power * 3 // 4 if 32 < count <= power * 3 // 4 else power


def padded_probes(count: int) -> int:
    """The next of a few numbers of a divergence's passes: 1, 2, 3, 4, 6, 8, 12, ... Each is computed."""
    power = 1 << max(count - 1, 0).bit_length()
    return power * 3 // 4 if 2 < count <= power * 3 // 4 else power


def arrays_of(interface: Interface, samples: Samples, sizes: Sizes | None = None) -> dict[str, Array]:
    """All the samples' columns as one batch, padded to any `sizes`. There may be no samples at all.

    A table has one of a few widths, unless `sizes` has its `S.slot`.
    """
    arrays, per = dict(samples.columns), dict(samples.per)
    ends: dict[str, str] = {}  # for each index, what it points into
    if interface.sets:
        arrays[REAL], per[REAL] = np.ones(samples.size, np.float32), None
    for name, one in interface.sets.items():
        if not isinstance(one, Edges):
            key = Role.SAMPLE.of(name)
            arrays[key], per[key], ends[key] = samples.owners(name), name, BATCH
            continue
        for key, elements in (Role.SOURCE.of(name), one.source), (Role.TARGET.of(name), one.target):
            arrays[key], ends[key] = arrays[key].astype(np.int32, copy=False), elements
            if samples.size > 1:
                starts = samples.offsets[elements][:-1].astype(np.int32)
                arrays[key] = arrays[key] + samples.spread(starts, name)
        if (key := Role.SHIFT.of(name)) in arrays and arrays[key].dtype.kind != "f":
            arrays[key] = arrays[key].astype(np.float32)  # which holds them exactly
        if name in interface.reversed:
            key = Role.REVERSE.of(name)
            arrays[key], per[key], ends[key] = opposites(arrays, name), name, name
    for name, *rows in interface.probed:
        counts, key = samples.counts(name), Role.SEED.of(name)
        _require_few_passes(name, counts, [samples.counts(own) for own in rows if own in interface.sets])
        places = np.arange((sizes or {}).get(probe_slots(name)) or padded_probes(int(counts.max(initial=0))))
        ranks = np.arange(counts.sum()) - samples.spread(samples.offsets[name][:-1], name)
        arrays[key], per[key] = (ranks[:, None] == places).astype(np.float32), name

    if sizes is not None:
        for key, values in arrays.items():
            arrays[key] = _padded(values, sizes[per[key] or BATCH], sizes[ends[key]] if key in ends else 0)
    for name, *_ in interface.probed:
        arrays[probe_numbers(name).key] = np.arange(arrays[Role.SEED.of(name)].shape[1], dtype=np.int32)
    for name in interface.tabled:
        counts, shape = samples.counts(name), sizes or {BATCH: samples.size, name: samples.rows(name)}
        slots = shape.get(Part.SLOT.of(name)) or padded_slots(int(counts.max(initial=0)))
        assert counts.max(initial=0) <= slots
        counts = np.pad(counts, (0, shape[BATCH] - len(counts)))
        table = member_table(counts, np.arange(slots))  # in which an empty row must point past the end
        arrays[Role.MEMBERS.of(name)] = np.where(counts[:, None] > 0, table, shape[name]).astype(np.int32)
        arrays[Role.SLOTS.of(name)] = np.arange(slots, dtype=np.int32)
    return arrays


def _require_few_passes(name: str, counts: Array, rows: list[Array]) -> None:
    """A divergence takes a pass over a sample's `rows` for each of its elements, and all at once."""
    needed = counts * np.max(rows, 0).astype(float)
    if needed.max(initial=0) > MOST_EDGES:
        k = int(needed.argmax())
        message = f"a `divergence` over its {counts[k]:,} elements of `{name}` needs"
        hint = "leave that output out, with `model.only` or `--outputs`"
        raise SampleError(f"{message} {needed[k]:.3g} rows, and the limit is {MOST_EDGES:,}", hint, k)


def _padded(values: Array, rows: int, fill: int) -> Array:
    padded = np.empty((rows, *values.shape[1:]), values.dtype)
    padded[: len(values)], padded[len(values) :] = values, fill
    return padded


def with_their_edges(interface: Interface, results: Samples, samples: Samples) -> Samples:
    """An output per computed edges comes with them: `S` is (edges, 2), and with a cell there is `S_shift`."""
    for name in dict.fromkeys(results.per[output] for output in results.columns):
        if name and isinstance(interface.sets[name], Edges) and not isinstance(interface.sets[name], Listed):
            ends = [samples.columns[end.of(name)] for end in (Role.SOURCE, Role.TARGET)]
            columns = {name: np.stack(ends, 1, dtype=np.int64)}
            if Role.SHIFT.of(name) in samples.columns:
                columns[f"{name}_shift"] = samples.columns[Role.SHIFT.of(name)].astype(np.int64)
            results = results.with_columns(columns, dict.fromkeys(columns, name))
    return results


def split(
    interface: Interface, arrays: Mapping[str, Any], outputs: Mapping[str, Any]
) -> list[dict[str, Array]]:
    """A dict for each sample of a batch, from the outputs of that batch."""
    count = int(np.asarray(arrays[REAL]).sum())
    per = {name: interface.outputs[name].per for name in outputs}
    owners: dict[str, Array] = {}  # of each row; padding has a number past the last sample's
    for name, one in interface.sets.items():
        if not isinstance(one, Edges):
            owners[name] = np.minimum(np.asarray(arrays[Role.SAMPLE.of(name)]), count)
        elif name in per.values():
            owners[name] = np.append(owners[one.target], count)[np.asarray(arrays[Role.TARGET.of(name)])]
    layout = Samples(count, {}, {}, {k: np.searchsorted(x, np.arange(count + 1)) for k, x in owners.items()})

    edges = {}
    for name, one in interface.sets.items():
        if name in owners and isinstance(one, Edges):
            for key, elements in (Role.SOURCE.of(name), one.source), (Role.TARGET.of(name), one.target):
                starts = layout.spread(layout.offsets[elements][:-1], name)
                edges[key] = np.asarray(arrays[key])[: len(starts)] - starts
            if Role.SHIFT.of(name) in arrays:
                edges[Role.SHIFT.of(name)] = np.asarray(arrays[Role.SHIFT.of(name)])[: layout.rows(name)]
    results = {name: np.asarray(values)[: layout.rows(per[name])] for name, values in outputs.items()}
    return with_their_edges(
        interface, layout.with_columns(results, per), layout.with_columns(edges)
    ).as_dicts()
