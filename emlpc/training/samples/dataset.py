"""Reading data with sets, and checking all of it against a model before anything runs."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.diagnostics.render import visible
from emlpc.ir.sets import Listed, Plain
from emlpc.model import Model
from emlpc.samples.edges import EdgeList, TooManyEdges
from emlpc.samples.interface import Interface, SampleError
from emlpc.samples.ports import Port
from emlpc.samples.preparing import Sample, prepare
from emlpc.samples.structures import atom_count, given_ports, is_structure
from emlpc.training.data import TABLES, unreadable, wrong_order
from emlpc.training.fields import Columns, Field, bad_data, listed, port_field, quoted
from emlpc.training.samples.archives import read_archive, split_arrays
from emlpc.training.samples.element_tables import read_element_table
from emlpc.training.samples.periodicity import warn_of_lost_images
from emlpc.training.samples.records import Records, Renamed
from emlpc.training.samples.structure_files import read_structures
from emlpc.training.samples.targets import target_of
from emlpc.training.samples.values import VIRIAL, is_stress, keys_of, values_of, warn_of_stress_sign

SampleData: TypeAlias = str | os.PathLike[str] | Iterable[Any]

_PROBES = 16  # samples, from which the edges of all are estimated


class Dataset(NamedTuple):
    """A target is float64 (rows, size); for a `OneOf` output, it holds the labels' indices.

    A key that a sample lacks is absent, and NaN marks an entry to skip.
    `where(k)` names a sample and its file, for messages.
    """

    samples: list[Sample]
    targets: list[dict[str, Array]]
    where: Callable[[int], str]
    records: Records | None = None


def has_sets(model: Model) -> bool:
    """Whether the model takes samples. One whose only sets are lattices takes flat arrays."""
    return bool(interface_of(model.network.graph).sets)


def read_samples(
    data: SampleData,
    model: Model,
    columns: Columns | None = None,
    *,
    sample_column: str | None = None,
    outputs: bool = True,
    skip_missing: bool = False,
) -> Dataset:
    """`data` is a file, a list of dicts or of `ase.Atoms`, or a dict of arrays as an `.npz` file has them."""
    reader = _Reader(model, columns or {}, outputs, skip_missing)
    reader.check_columns()
    records = reader.records(data, sample_column)
    if not records.items:
        raise bad_data(records.source, "there are no samples")
    reader.probe_edges(records)

    samples, targets, edges = [], [], 0
    for k, record in enumerate(records.items):
        try:
            sample, target = reader.sample(record)
        except SampleError as error:
            raise located(error, records.where(k)) from None
        edges += reader.computed_edges(sample)
        Limit.EDGES.check(edges, f"{records.source}, up to sample {k},")
        samples.append(sample)
        targets.append(target)
    reader.check_renames(records)
    reader.warn_of_structures(records, targets)
    return Dataset(samples, targets, records.where, records)


def located(error: SampleError, place: str) -> Fault:
    problem, hint = visible(error.problem), visible(error.hint)
    if isinstance(error, TooManyEdges):
        return Fault(Code.LIMIT, f"{place}: {problem}", f"{hint}; or raise it with `{Limit.EDGES.flag} N`")
    return bad_data(place, problem, hint)


@dataclass
class _Reader:
    model: Model
    columns: Columns
    with_outputs: bool
    skip_missing: bool
    seen: set[str] = field(default_factory=set)  # the ports that some sample has

    @cached_property
    def interface(self) -> Interface:
        return interface_of(self.model.network.graph)

    @cached_property
    def outputs(self) -> Mapping[str, Port]:
        return self.interface.outputs if self.with_outputs else {}

    @cached_property
    def stresses(self) -> list[str]:
        return [name for name, port in self.outputs.items() if is_stress(name, port)]

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {name: port_field(self.model, name) for name in [*self.interface.inputs, *self.outputs]}

    @cached_property
    def ports(self) -> dict[str, Port]:
        """All that a sample may hold. A target on computed edges comes with its edges and their shifts."""
        ports = given_ports(self.interface) | dict(self.outputs)
        for name, definition in self.interface.sets.items():
            if isinstance(definition, Plain):
                ports[f"{name}_count"] = Port("a count", 1)
            elif name not in ports and any(port.per == name for port in self.outputs.values()):
                ports[name] = Port("source, target", 2, name)
                ports[f"{name}_shift"] = Port("lattice vectors", 0, name)
        return ports

    def check_columns(self) -> None:
        known = [*given_ports(self.interface), *self.interface.outputs]
        known += [f"{name}_count" for name in self.interface.sets]
        known += [VIRIAL for name, port in self.interface.outputs.items() if is_stress(name, port)]
        for name, keys in self.columns.items():
            if name not in known:
                message = f"`--columns` names {quoted(name)}, which is no input or output"
                raise Fault(Code.DATA, message, f"it may name {listed(known)}")
            if isinstance(keys, str) or not keys:
                raise ValueError(f"columns must give a list of names for {name!r}")

    def records(self, data: SampleData, sample_column: str | None) -> Records:
        is_file = isinstance(data, str | os.PathLike)
        is_table = isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in TABLES
        if sample_column is not None and not is_table:
            source = f"`{data}`" if is_file else "the data"
            raise bad_data(source, "`--sample` names a column of a CSV file, and this is none")
        if isinstance(data, str | os.PathLike):
            try:
                return self._file(Path(data), sample_column)
            except OSError as error:
                raise unreadable(f"`{data}`", error) from None
        if isinstance(data, Mapping):
            return split_arrays("the data", data, self.interface, self.ports, self.columns)
        if is_structure(data) or not isinstance(data, Iterable):
            problem = f"it is one `{type(data).__name__}`, where a list of samples is wanted"
            raise bad_data("the data", problem, "write `[sample]`")
        return Records("the data", list(data))

    def _file(self, path: Path, sample_column: str | None) -> Records:
        if path.suffix.lower() == ".npz":
            return read_archive(path, self.interface, self.ports, self.columns)
        if path.suffix.lower() in TABLES:
            options = self.columns, sample_column, self.skip_missing
            return read_element_table(path, self.interface, self.fields, *options)
        return read_structures(path)

    def sample(self, record: Any) -> tuple[Sample, dict[str, Array]]:
        values = values_of(record, self.ports, {} if isinstance(record, Renamed) else self.columns)
        self.seen.update(values)
        if is_structure(record):
            values = atom_count(record, self.interface) | values
        for name, port in self.interface.inputs.items():
            if name not in values and (port.default is None or name in self.columns):
                key = self.columns.get(name, [name])[0]
                hint = f"it has {listed(keys_of(record))}; `--columns {name}=KEY` reads one of another name"
                raise SampleError(f"it has no {quoted(key)}", hint)
        for name in values.keys() & self.fields.keys():
            self._check_order(name, values[name])

        sample = prepare(self.interface, values, Limit.EDGES.current)
        targets = {
            name: target_of(name, self.interface, values, sample, self.skip_missing)
            for name in self.outputs
            if name in values
        }
        return sample._replace(edges={name: _compact(edges) for name, edges in sample.edges.items()}), targets

    def _check_order(self, name: str, value: Any) -> None:
        field = self.fields[name]
        if len(field.axes) < 2:
            return
        try:
            shape = np.shape(value)
        except ValueError:  # ragged, which `prepare` says
            return
        inner = shape[1:] if self.ports[name].per else shape
        if np.prod(inner) == field.size and (refusal := wrong_order(name, shape, inner, field)):
            raise SampleError(*refusal)

    def computed_edges(self, sample: Sample) -> int:
        sets = self.interface.sets
        return sum(sample.counts[name] for name in sample.edges if not isinstance(sets[name], Listed))

    def probe_edges(self, records: Records) -> None:
        """Refuse a cutoff that is far too long at once, and not when its edges have filled the memory."""
        count = len(records.items)
        if count < 4 * _PROBES:
            return
        edges = 0
        for k in np.linspace(0, count - 1, _PROBES, dtype=int):
            with suppress(SampleError):  # it is named in its turn
                edges += self.computed_edges(self.sample(records.items[k])[0])
            if (estimate := edges * count // _PROBES) > 2 * Limit.EDGES.current:
                problem = f"with the others it would have over {estimate:.1g} edges"
                error = TooManyEdges(
                    f"{problem}, and the limit is {Limit.EDGES.current:,}", "lower the cutoff"
                )
                raise located(error, records.where(k))

    def warn_of_structures(self, records: Records, targets: Sequence[Mapping[str, Array]]) -> None:
        """Each warning is given for the first structure that deserves it."""
        structures = {k: record for k, record in enumerate(records.items) if is_structure(record)}
        for k, atoms in structures.items():
            if warn_of_lost_images(atoms, self.interface, records.where(k)):
                break
        for name in self.stresses if VIRIAL not in self.columns else ():
            for k, atoms in structures.items():
                if name in targets[k] and warn_of_stress_sign(atoms, targets[k][name], records.where(k)):
                    break

    def check_renames(self, records: Records) -> None:
        """A key that `--columns` names, and that no sample has, is a slip of the pen."""
        for name, keys in self.columns.items():
            ports: Sequence[str] = self.stresses if name == VIRIAL else [name] if name in self.outputs else []
            if ports and self.seen.isdisjoint(ports):
                hint = f"the first has {listed(keys_of(records.items[0]))}"
                raise bad_data(records.source, f"no sample has {quoted(keys[0])}", hint)


def _compact(edges: EdgeList) -> EdgeList:
    """Edges take most of a data set's memory. Shifts are small whole numbers, so float32 holds them."""
    shift = None if edges.shift is None else edges.shift.astype(np.float32)
    return EdgeList(edges.source.astype(np.int32), edges.target.astype(np.int32), shift)
