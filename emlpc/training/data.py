"""Reading and checking data: an `.npz` file, a CSV file, or arrays from Python."""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault
from emlpc.training.axes import is_reordered
from emlpc.training.fields import (
    Columns,
    Field,
    bad_data,
    first_bad,
    label_indices,
    listed,
    quoted,
    unknown_label,
)
from emlpc.training.tables import read_table

Data: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

TABLES = (".csv", ".tsv", ".txt")
_DAMAGE = ValueError, EOFError, RuntimeError, BadZipFile, zlib.error  # what NumPy and zipfile raise for it


def read_data(data: Data, fields: Mapping[str, Field], columns: Columns) -> dict[str, Array]:
    """An array for each field that has data, all with the same number of rows."""
    found = _read(data, fields, columns)
    defaults = {name: field for name, field in fields.items() if field.default and name not in found}
    if defaults and not found:
        raise bad_data(describe(data), f"it has none of {listed(list(fields))}")
    for name, field in defaults.items():
        leading = next(iter(found.values())).shape[: 1 + field.timed]
        found[name] = np.broadcast_to(np.array(field.default), (*leading, field.size))
    return {name: found[name] for name in fields if name in found}


def _read(data: Data, fields: Mapping[str, Field], columns: Columns) -> dict[str, Array]:
    source = describe(data)
    if isinstance(data, Mapping):
        return _gather(source, data, fields, columns)
    suffix = Path(data).suffix.lower()
    try:
        if suffix in TABLES:
            return read_table(data, fields, columns)
        if suffix != ".npz":
            Path(data).stat()
            hint = "save it as CSV, or with `numpy.savez(path, name=array, ...)`"
            raise bad_data(source, "data is read from `.npz` and `.csv` files", hint)
        with opened_archive(data) as archive:
            return _gather(source, archive, fields, columns)
    except OSError as error:
        raise unreadable(source, error) from None


def unreadable(source: str, error: OSError) -> Fault:
    return Fault(Code.UNREADABLE_FILE, f"cannot read {source}: {error.strerror or error}")


@contextmanager
def opened_archive(path: str | os.PathLike[str]) -> Iterator[Mapping[str, Any]]:
    with open(path, "rb") as file:
        try:
            archive = NpzFile(file, allow_pickle=False)
        except _DAMAGE:
            raise bad_data(f"`{path}`", "this is no `.npz` file, or it is cut short") from None
        with archive:
            yield archive


def stored_array(source: str, given: Mapping[str, Any], key: str) -> Array:
    try:
        return np.asarray(given[key])
    except _DAMAGE:
        problem = f"{quoted(key)} is damaged, or holds Python objects or rows of unequal length"
        raise bad_data(source, problem, "store one rectangular array of numbers") from None


def describe(data: Data) -> str:
    return "the data" if isinstance(data, Mapping) else f"`{data}`"


def count_rows(arrays: Mapping[str, Array]) -> int:
    return len(next(iter(arrays.values())))


def _gather(
    source: str, given: Mapping[str, Any], fields: Mapping[str, Field], columns: Columns
) -> dict[str, Array]:
    found: dict[str, Array] = {}
    present = [str(key) for key in given]
    for name, field in fields.items():
        keys = columns.get(name, [name])
        if missing := [key for key in keys if key not in present]:
            if not field.required and name not in columns:
                continue
            hint = f"it has {listed(present)}; `--columns {name}=ARRAY` reads one of another name"
            raise bad_data(source, f"there is no array {quoted(missing[0])}", hint)
        parts = {
            key: _indices(source, given, key, field) if field.labels else _numbers(source, given, key)
            for key in keys
        }
        _check_rows(source, {**found, **parts})
        values = parts[keys[0]] if len(keys) == 1 else _joined(source, parts, field)
        found[name] = _shaped(source, ",".join(keys), values, field)
    if len({values.shape[1] for name, values in found.items() if fields[name].timed}) > 1:
        lengths = ", ".join(f"`{name}` has {values.shape[1]}" for name, values in found.items())
        raise bad_data(source, f"the numbers of times differ: {lengths}")
    return found


def _indices(source: str, given: Mapping[str, Any], key: str, field: Field) -> Array:
    values = stored_array(source, given, key)
    if not values.ndim or not len(values):
        raise bad_data(source, f"{quoted(key)} has no rows")
    texts = (values.astype(int) if values.dtype == bool else values).astype(str).ravel().tolist()
    indices = label_indices(texts, field)
    if (indices == -1).any():
        first = int((indices == -1).argmax())
        row = first // values[0].size if values.ndim > 1 else first
        problem = unknown_label(texts[first], field)
        raise bad_data(source, f"in {quoted(key)}, row {row} (counting from 0), {problem}")
    return indices.reshape(values.shape)


def _numbers(source: str, given: Mapping[str, Any], key: str) -> Array:
    values = stored_array(source, given, key)
    if values.dtype.kind not in "biuf":
        kind = {"c": "complex numbers", "U": "text", "S": "text"}.get(values.dtype.kind, values.dtype.name)
        hint = "store (re, im) as a last axis" if values.dtype.kind == "c" else ""
        raise bad_data(source, f"{quoted(key)} holds {kind}, not real numbers", hint)
    if not values.ndim or not len(values):
        raise bad_data(source, f"{quoted(key)} has no rows")
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _check_rows(source: str, arrays: Mapping[str, Array]) -> None:
    if len(set(map(len, arrays.values()))) > 1:
        counts = ", ".join(f"{quoted(name)} has {len(values):,}" for name, values in arrays.items())
        raise bad_data(source, f"the numbers of rows differ: {counts}")


def _joined(source: str, parts: Mapping[str, Array], field: Field) -> Array:
    leading = {values.shape[: 1 + field.timed] for values in parts.values()}
    if len(leading) > 1:
        raise bad_data(source, f"the numbers of times differ among {listed(list(parts))}")
    return np.concatenate([values.reshape(*min(leading), -1) for values in parts.values()], -1)


def _shaped(source: str, key: str, values: Array, field: Field) -> Array:
    shape = values.shape
    if prod(shape[1:]) in field.widths:
        _check_order(source, key, shape, shape[1:], field)
        flat = values.reshape(len(values), *[1] * field.timed, prod(shape[1:]))
    elif field.timed and len(shape) > 1 and shape[1] and prod(shape[2:]) == field.size:
        _check_order(source, key, shape, shape[2:], field)
        flat = values.reshape(*shape[:2], field.size)
    else:
        wanted = f"`{field.rep}` needs {field.size} numbers a row{' and time' * field.timed}"
        hint = ""
        if field.classes is not None:
            wanted = f"class labels are {' or '.join(map(str, field.widths))} a row"
        elif field.labels:
            wanted = f"`{field.rep}` needs {field.size} label{'s' * (field.size > 1)} a row"
        elif not field.required and not field.default and prod(shape[1:]) == 1:
            hint = f"if these are class labels, pass `--loss {key}=cross_entropy`"
        elif not field.timed and prod(shape[2:]) == field.size:
            hint = "if the second axis is time, pass `--ode DT`"
        raise bad_data(source, f"{quoted(key)} has the shape {shape}, but {wanted}", hint)
    if bad := first_bad(flat, field):
        (row, *time, column), problem = bad
        place = f"row {row}, {''.join(f'time {t}, ' for t in time)}column {column} (counting from 0)"
        raise bad_data(source, f"in {quoted(key)}, {place}, {problem}")
    return flat


def _check_order(source: str, key: str, shape: tuple[int, ...], inner: tuple[int, ...], field: Field) -> None:
    if refusal := wrong_order(key, shape, inner, field):
        raise bad_data(source, *refusal)


def wrong_order(
    key: str, shape: tuple[int, ...], inner: tuple[int, ...], field: Field
) -> tuple[str, str] | None:
    """A problem and its hint, if `inner`, the end of the shape that holds one value, has its axes swapped."""
    if not is_reordered(inner, field.axes):
        return None
    problem = f"{quoted(key)} has the shape {shape}, but the axes of `{field.rep}` are {field.axes}"
    hint = (
        "put them in that order with `numpy.moveaxis`, or write the rep's factors in the array's order; "
        f"if the numbers are in order already, reshape the array to (..., {field.size})"
    )
    return f"{problem}, in another order", hint
