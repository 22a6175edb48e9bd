"""Writing each sample's results: as joined arrays, as a table, or beside their structures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.package import archive
from emlpc.diagnostics import Code, Fault
from emlpc.ir.sets import Edges
from emlpc.samples.interface import Interface
from emlpc.training.data import TABLES
from emlpc.training.fields import Columns, listed
from emlpc.training.samples.dataset import Dataset
from emlpc.training.samples.element_tables import table_set
from emlpc.training.samples.structure_output import check_structures, write_structures
from emlpc.training.table_output import with_label_names, write_columns

Results = Sequence[Mapping[str, Array]]


def check_writable(path: Path, interface: Interface, dataset: Dataset, columns: Columns) -> None:
    """Refuse a format that cannot hold the outputs, before they are computed."""
    if path.suffix.lower() in TABLES:
        _row_set(interface)
    elif path.suffix.lower() != ".npz":
        check_structures(path, interface, dataset, columns)


def write_results(
    path: Path, interface: Interface, dataset: Dataset, results: Results, columns: Columns, sample_column: str
) -> None:
    """`columns` renames outputs, and `sample_column` heads the column of samples in a table."""
    if path.suffix.lower() == ".npz":
        path.write_bytes(archive(_joined(interface, dataset, results)))
    elif path.suffix.lower() in TABLES:
        write_columns(path, _table(interface, dataset, results, sample_column), columns)
    else:
        write_structures(path, interface, dataset, results, columns)


def _joined(interface: Interface, dataset: Dataset, results: Results) -> dict[str, Array]:
    arrays = {}
    for name in results[0]:
        per_sample = name in interface.outputs and not interface.outputs[name].per
        arrays[name] = (np.stack if per_sample else np.concatenate)([result[name] for result in results])
    for port in interface.outputs.values():
        if port.per:
            arrays[f"{port.per}_count"] = np.array([sample.counts[port.per] for sample in dataset.samples])
    return with_label_names(arrays, interface.outputs)


def _row_set(interface: Interface) -> str | None:
    """The set that has a table's rows. With none, a row is a sample."""
    sets = sorted({port.per for port in interface.outputs.values() if port.per})
    if len(sets) > 1:
        message = f"a CSV file holds one set, but the outputs are per {listed(sets)}"
        raise Fault(Code.UNWRITABLE_OUTPUT, message, "choose some with `--outputs`, or write an `.npz` file")
    return sets[0] if sets else None


def _table(
    interface: Interface, dataset: Dataset, results: Results, sample_column: str
) -> list[tuple[str, Array]]:
    """A value for each sample is repeated in its elements' rows. Rows from a table keep their order."""
    per = _row_set(interface)
    given = dataset.records.rows if dataset.records else None
    counts = [sample.counts[per] if per else 1 for sample in dataset.samples]
    owners = np.repeat(np.arange(len(counts)), counts)
    if 0 in counts and not all(port.per for port in interface.outputs.values()):
        message = f"{dataset.where(counts.index(0))} has no `{per}`, and so no row for its other outputs"
        raise Fault(Code.UNWRITABLE_OUTPUT, message, "choose some with `--outputs`, or write an `.npz` file")

    table = [(sample_column, (np.array(list(given))[owners] if given else owners)[:, None])]
    if per and isinstance(interface.sets[per], Edges):
        edges = [sample.edges[per] for sample in dataset.samples]
        table.append(("source", np.concatenate([one.source for one in edges])[:, None]))
        table.append(("target", np.concatenate([one.target for one in edges])[:, None]))
        if f"{per}_shift" in results[0]:
            table.append((f"{per}_shift", np.concatenate([result[f"{per}_shift"] for result in results])))
    outputs = {}
    for name, port in interface.outputs.items():
        values = [result[name] for result in results]
        outputs[name] = np.concatenate(values) if port.per else np.stack(values)[owners]
    table += with_label_names(outputs, interface.outputs).items()

    if given and per == table_set(interface):
        order = np.argsort(np.concatenate(list(given.values())))
        table = [(name, values[order]) for name, values in table]
    return table
