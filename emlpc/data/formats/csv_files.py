"""CSV files, with a row for each sample, or for each element of a set."""

import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import Chunk, Request, listed, quoted
from emlpc.data.formats.compression import open_text, plain_suffix
from emlpc.data.formats.results import Results, unwritable
from emlpc.diagnostics.render import visible
from emlpc.ir.sets import Edges

SUFFIXES = (".csv", ".tsv", ".txt")

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS = 10_000  # that are held as Python objects at one time
_FEWER = "choose some with `--outputs`, or write an `.npz` file"


def read(path: Path, request: Request) -> Iterator[Chunk]:
    return read_text(f"`{path}`", lambda: open_text(path), request)


def read_text(source: str, opened: Callable[[], TextIO], request: Request) -> Iterator[Chunk]:
    from emlpc.data.formats.tables.rows import read_rows  # Arrow takes a tenth of a second to import

    return read_rows(source, opened, request)


def check(path: Path, results: Results) -> str | None:
    """Give the set whose elements are the rows. With none, a row is a sample."""
    sets = sorted({port.per for port in results.interface.outputs.values() if port.per})
    if len(sets) > 1:
        raise unwritable(f"a CSV file holds one set, but the outputs are per {listed(sets)}", _FEWER)
    return sets[0] if sets else None


def write(path: Path, results: Results) -> None:
    table = (
        _rollouts(results, results.time_step) if results.time_step else _table(results, check(path, results))
    )
    header = _header(table, results.columns)
    cell = np.vectorize(_text_cell, [object])
    with open_text(path, "w") as file:
        writer = csv.writer(file, delimiter="\t" if plain_suffix(path) == ".tsv" else ",")
        writer.writerow(header)
        for start in range(0, len(table[0][1]), _ROWS):
            parts = [values[start : start + _ROWS].T for _, values in table]
            columns = [
                column
                for part in parts
                for column in (cell(part) if part.dtype.kind == "U" else part).tolist()
            ]
            writer.writerows(zip(*columns, strict=True))


def _text_cell(text: str) -> str:
    """Make text that no spreadsheet runs as a formula, and no terminal as a command."""
    text = visible(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _rollouts(results: Results, time_step: float) -> list[tuple[str, Array]]:
    """Each row starts with its trajectory and its time. No `--columns` can name those, given their spaces."""
    count, times = next(iter(results.outputs.columns.values())).shape[:2]
    clock = np.array([f"{t * time_step:.12g}" for t in range(times)])
    table = [("trajectory ", np.repeat(np.arange(count), times)), ("time ", np.tile(clock, count))]
    return [
        (name, values.reshape(count * times, -1))
        for name, values in [*table, *results.outputs.columns.items()]
    ]


def _table(results: Results, per: str | None) -> list[tuple[str, Array]]:
    """A value for each sample is repeated in its elements' rows. Rows from a table keep their order."""
    named = results.named()
    if not all(named.per.values()) and not named.counts(per).all():
        sample = int(named.counts(per).argmin())
        raise unwritable(f"sample {sample} has no `{per}`, and so no row for its other outputs", _FEWER)
    columns = {name: x if named.per[name] else named.spread(x, per) for name, x in named.columns.items()}
    table = []
    if results.interface.sets:
        owners = named.owners(per)
        table.append(
            (
                f"{results.sample_column} ",
                (owners if results.names is None else results.names[owners])[:, None],
            )
        )
    if per and isinstance(results.interface.sets[per], Edges):
        table += [
            (f"{end} ", results.inputs.columns[f"{per}.{end}"].reshape(-1, 1)) for end in ("source", "target")
        ]
        columns.pop(per, None)
        table += [(f"{per}_shift", columns.pop(f"{per}_shift"))] if f"{per}_shift" in columns else []
    table += columns.items()
    if results.rows is None or not per or isinstance(results.interface.sets[per], Edges):
        return table
    order = np.argsort(results.rows)
    return [(name, values[order]) for name, values in table]


def _header(table: Sequence[tuple[str, Array]], columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Name the columns, which must all differ."""
    owners: dict[str, str] = {}
    for name, values in table:
        width, renamed, name = values.shape[-1], columns.get(name, ()), name.rstrip()
        own = [name] if width == 1 else [f"{name}_{k}" for k in range(width)]
        for column in map(_text_cell, renamed if len(renamed) == width else own):
            if column in owners:
                message = (
                    f"two columns would be named {quoted(column)}: of `{owners[column]}`, and of `{name}`"
                )
                raise unwritable(
                    message, f"give other names with `--columns {name}=A,B,...`, or write an `.npz` file"
                )
            owners[column] = name
    return list(owners)
