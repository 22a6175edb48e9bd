"""Samples from a CSV file that has a row for each element, and a column that names the row's sample."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.sets import Listed, Plain
from emlpc.samples.interface import Interface
from emlpc.training.fields import Columns, Field, bad_data, quoted
from emlpc.training.samples.records import Records, Renamed
from emlpc.training.tables import read_table

_SAMPLE = "--sample"  # the field of the samples' names; no port can have this name


def table_set(interface: Interface) -> str | None:
    """The set whose elements are a table's rows: the only one that the data gives."""
    given = [name for name, one in interface.sets.items() if isinstance(one, Plain | Listed)]
    return given[0] if len(given) == 1 else None


def read_element_table(
    path: Path,
    interface: Interface,
    fields: Mapping[str, Field],
    columns: Columns,
    sample_column: str | None,
    skip_missing: bool,
) -> Records:
    """A value for each sample stands in all of its rows, or in some of them with the others left empty."""
    source, elements = f"`{path}`", table_set(interface)
    if elements is None:
        raise bad_data(source, "a CSV file holds one set, and the model takes several", "use an `.npz` file")
    if sample_column is None:
        hint = "name the column that says so, as in `--sample molecule`"
        raise bad_data(source, f"each row is an element of `{elements}`, but of which sample?", hint)

    ports = {**interface.inputs, **interface.outputs}
    wanted = {_SAMPLE: Field("a name", 1, required=True, text=True)}
    for name, field in fields.items():
        if ports[name].per in (None, elements):
            may_skip = skip_missing and name in interface.outputs
            wanted[name] = field._replace(gaps=may_skip or not ports[name].per)
    arrays = read_table(path, wanted, {**columns, _SAMPLE: [sample_column]})
    rows = _rows_by_name(arrays.pop(_SAMPLE)[:, 0])
    records = Records(source, [Renamed({f"{elements}_count": len(own)}) for own in rows.values()], rows=rows)

    for k, (item, own) in enumerate(zip(records.items, rows.values(), strict=True)):
        for name, values in arrays.items():
            value = values[own]
            if not ports[name].per:
                value = np.fmax.reduce(value)
                _require_alike(records, k, name, values[own], value)
                if np.isnan(value).all() and ports[name].default is not None:
                    continue
            item[name] = _as_labels(value, fields[name]) if fields[name].labels else value
    return records


def _rows_by_name(names: Array) -> dict[str, Array]:
    """In the order in which the samples first appear. A sample's rows need not be adjacent."""
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names.tolist()):
        rows.setdefault(name, []).append(row)
    return {name: np.array(own) for name, own in rows.items()}


def _require_alike(records: Records, k: int, name: str, rows: Array, largest: Array) -> None:
    differing = np.argwhere(rows < largest)
    if len(differing):
        problem = f"{quoted(name)} is one value for the sample, but element {differing[0, 0]} has another"
        raise bad_data(records.where(k), problem, "repeat it in each row, or leave all but one empty")


def _as_labels(indices: Array, field: Field) -> Array:
    """An empty text stands for NaN."""
    assert field.labels
    texts = np.array([*map(str, field.labels), ""])
    return texts[np.nan_to_num(indices, nan=-1).astype(int)]
