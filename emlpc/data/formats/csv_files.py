"""CSV files, with a row for each sample, or for each element of a set."""

import csv
from collections.abc import Iterator, Sequence
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import NAME, ROW, Chunk, Request, listed, quoted
from emlpc.data.formats.compression import open_text, plain_suffix
from emlpc.data.formats.results import Results, unwritable
from emlpc.diagnostics.render import visible
from emlpc.ir.sets import Edges
from emlpc.ir.signature import END_ROLES

SUFFIXES = (".csv", ".tsv", ".txt")
COMPRESSIBLE = True

_Columns: TypeAlias = dict[str, Array]  # each of the shape (rows, width)

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS = 10_000  # that are held as Python objects at one time
_FEWER = "choose some with `--outputs`, or write an `.npz` file"


def read(path: Path, request: Request) -> Iterator[Chunk]:
    from emlpc.data.formats.tables.rows import read_rows  # Arrow takes a tenth of a second to import

    return read_rows(f"`{path}`", lambda: open_text(path), request)


def read_data_frame(source: str, frame: Any, request: Request) -> Iterator[Chunk]:
    """Read the table that a pandas `DataFrame` would write. Arrow spells its rows, many times faster."""
    import pyarrow as pa
    import pyarrow.csv

    from emlpc.data.formats.tables.rows import read_rows

    columns = [frame.index.get_level_values(k).to_series() for k in range(frame.index.nlevels)]
    columns += [column for _, column in frame.items()]
    arrays = [pa.array(x if x.dtype.kind in "fiu" else x.astype("string")) for x in columns]
    (file := BytesIO()).write(frame.head(0).to_csv().encode())
    table = pa.table(arrays, [""] * len(arrays))
    pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
    return read_rows(source, lambda: TextIOWrapper(BytesIO(file.getvalue()), "utf-8"), request)


def check(path: Path, results: Results) -> str | None:
    """Give the set whose elements are the rows. With none, a row is a sample."""
    sets = sorted({port.per for port in results.interface.outputs.values() if port.per})
    if len(sets) > 1:
        raise unwritable(f"a CSV file holds one set, but the outputs are per {listed(sets)}", _FEWER)
    return sets[0] if sets else None


def write(path: Path, results: Results) -> None:
    step = results.time_step
    places, values = _rollouts(results, step) if step else _table(results, check(path, results))
    table = [*places.items(), *values.items()]
    header = _header(table, [()] * len(places) + [results.columns.get(name, ()) for name in values])
    cell = np.vectorize(_text_cell, [object])
    with open_text(path, "w") as file:
        writer = csv.writer(file, delimiter="\t" if plain_suffix(path) == ".tsv" else ",")
        writer.writerow(header)
        for start in range(0, len(table[0][1]), _ROWS):
            columns = [column for _, rows in table for column in rows[start : start + _ROWS].T]
            columns = [(cell(x) if x.dtype.kind == "U" else x).tolist() for x in columns]
            writer.writerows(zip(*columns, strict=True))


def _text_cell(text: str) -> str:
    """Make text that no spreadsheet runs as a formula, and no terminal as a command."""
    text = visible(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _rollouts(results: Results, time_step: float) -> tuple[_Columns, _Columns]:
    """Give the columns that place a row, which are its trajectory and its time, and those of the values."""
    count, times = next(iter(results.outputs.columns.values())).shape[:2]
    clock = np.array([[f"{t * time_step:.12g}"] for t in range(times)])
    places = {"trajectory": np.arange(count).repeat(times)[:, None], "time": np.tile(clock, (count, 1))}
    return places, {name: x.reshape(count * times, -1) for name, x in results.outputs.columns.items()}


def _table(results: Results, per: str | None) -> tuple[_Columns, _Columns]:
    """Give the columns that place a row, and those of the values. A sample's recur for each element."""
    named = results.named()
    if not all(named.per.values()) and not named.counts(per).all():
        sample = int(named.counts(per).argmin())
        raise unwritable(f"sample {sample} has no `{per}`, and so no row for its other outputs", _FEWER)
    values = {name: x if named.per[name] else named.spread(x, per) for name, x in named.columns.items()}
    names, rows = map(results.inputs.columns.get, (NAME, ROW))
    owners = named.owners(per) if names is None else names[named.owners(per)]
    places = {results.sample_column: owners[:, None]} if results.interface.sets else {}
    if per and isinstance(results.interface.sets[per], Edges):
        values.pop(per, None)
        for end in "source", "target":
            places[end] = results.inputs.columns[END_ROLES[end].of(per)].reshape(-1, 1)
        places |= {name: values.pop(name) for name in [f"{per}_shift"] if name in values}
    elif per and rows is not None:  # rows from a table keep their order
        order = np.argsort(rows)
        return {k: x[order] for k, x in places.items()}, {k: x[order] for k, x in values.items()}
    return places, values


def _header(table: Sequence[tuple[str, Array]], renames: Sequence[Sequence[str]]) -> list[str]:
    """Name the columns, which must all differ."""
    owners: dict[str, str] = {}
    for (name, values), renamed in zip(table, renames, strict=True):
        own = [name] if values.shape[1] == 1 else [f"{name}_{k}" for k in range(values.shape[1])]
        for column in map(_text_cell, renamed if len(renamed) == len(own) else own):
            if column in owners:
                hint = f"give other names with `--columns {name}=A,B,...`, or write an `.npz` file"
                both = f"of `{owners[column]}`, and of `{name}`"
                raise unwritable(f"two columns would be named {quoted(column)}: {both}", hint)
            owners[column] = name
    return list(owners)
