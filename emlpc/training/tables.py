"""CSV files: finding the header and each field's columns, reading numbers, and writing them."""

import csv
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.training.fields import Arrays, Columns, Field, bad_data, first_bad, listed, quoted

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines, so that titles and comments may come first
_TOTALS = frozenset(["total", "totals", "total:", "grand total"])
_CELLS = 100_000  # held as text at one time


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def column_names(name: str, width: int) -> list[str]:
    return [name] if width == 1 else [f"{name}_{k}" for k in range(width)]


def read_table(
    path: str | os.PathLike[str], fields: Mapping[str, Field], columns: Columns
) -> dict[str, Array]:
    source = f"`{path}`"
    # Bytes that are not UTF-8 do no harm in a column that is not read.
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        first = list(islice(file, _HEADER_WITHIN))
        header = _find_header(source, first, fields, columns)
        places = {name: _places(source, header, name, field, columns) for name, field in fields.items()}
        places = {name: found for name, found in places.items() if found is not None}
        parts: dict[str, list[Array]] = {name: [] for name in places}
        rows = _rows(source, header, chain(first[header.line :], file))
        while chunk := list(islice(rows, 1 + _CELLS // len(header.cells))):
            last = chunk[-1]
            for name, found in places.items():
                parts[name].append(_numbers(source, header, chunk, found or [], fields[name]))
    if not all(parts.values()):
        raise bad_data(source, "there are no rows below the header")
    if not _TOTALS.isdisjoint(map(_key, last[1])):
        raise bad_data(source, f"row {last[0]} is a total, and no sample", "delete that row")
    tables = {name: np.concatenate(parts.pop(name)) for name in places}
    return {name: table[:, None] if fields[name].timed else table for name, table in tables.items()}


def _key(cell: str) -> str:
    return cell.lstrip("#\ufeff").strip().casefold()  # `numpy.savetxt` starts a header with `#`


def _find_header(source: str, lines: list[str], fields: Mapping[str, Field], columns: Columns) -> _Header:
    """The line and separator that give the most of the wanted names."""
    if any("\0" in line for line in lines):
        raise bad_data(source, "this is not UTF-8 text", "save it as `CSV UTF-8`")
    wanted = {_key(column) for name in fields for column in (name, *columns.get(name, ()))}
    best: tuple[tuple[int, int], _Header] | None = None
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                known = sum(not wanted.isdisjoint((key, key.rpartition("_")[0])) for key in map(_key, cells))
                score = known, len(cells)
                if line.strip() and (best is None or score > best[0]):
                    best = score, _Header(number, separator, cells)
    if best is None:
        raise bad_data(source, "there is no header, and there are no rows")
    return best[1]


def _places(source: str, header: _Header, name: str, field: Field, columns: Columns) -> list[int] | None:
    """The field's columns; None if it may be absent, and is."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for k, cell in enumerate(header.cells):
        exact.setdefault(cell.strip(), []).append(k)
        loose.setdefault(_key(cell), []).append(k)
    hint = (
        f"the header (line {header.line}) has {listed(header.cells)}; `--columns {name}=A,B,...` names others"
    )
    if name in columns:
        names = list(columns[name])
    else:
        numbered = [key for key in loose if re.fullmatch(re.escape(name.casefold()) + r"_\d+", key)]
        if not numbered and _key(name) not in loose and not field.required:
            return None
        if not numbered and _key(name) in loose:
            names = [name]
        else:
            width = len(numbered) if len(numbered) in field.widths else max(field.widths[0], len(numbered))
            names = [f"{name}_{k}" for k in range(width)] if numbered else column_names(name, width)
    if len(names) not in field.widths:
        if len(names) == 1 and not field.required:
            hint = f"if these are class labels, pass `--loss {name}=cross_entropy`"
        problem = f"`{name}` needs {field.widths[0]} columns for `{field.rep}`, but has {len(names)}"
        raise bad_data(source, problem, hint)
    places = []
    for column in names:
        found = exact.get(column) or loose.get(_key(column), [])
        if len(found) != 1:
            problem = f"there are {len(found)} columns named" if found else "there is no column"
            raise bad_data(source, f"{problem} {quoted(column)}", hint)
        places += found
    return places


def _rows(source: str, header: _Header, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its line."""
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    width, line = len(header.cells), header.line + 1
    while width and not header.cells[width - 1].strip():
        width -= 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                if len(cells) < width or any(map(str.strip, cells[len(header.cells) :])):
                    problem = f"row {line} has {len(cells)} fields, but the header has {width}"
                    raise bad_data(source, problem, f"it starts with {quoted(header.separator.join(cells))}")
                if reader.line_num + header.line > line and cells[-1].endswith(("\n", "\r")):
                    raise bad_data(source, f"row {line} opens a quote that is never closed")
                yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise bad_data(source, f"row {line} is not CSV: {error}") from None


def _numbers(
    source: str, header: _Header, rows: Sequence[tuple[int, list[str]]], places: list[int], field: Field
) -> Array:
    def place(row: int, column: int) -> str:
        return f"in row {rows[row][0]}, column {quoted(header.cells[places[column]])}"

    texts = [cells[k] for _, cells in rows for k in places]
    try:
        values = np.fromiter(map(float, texts), np.float64, len(texts)).reshape(len(rows), len(places))
    except ValueError:
        k, text = next((k, text.strip()) for k, text in enumerate(texts) if not _is_number(text))
        problem = f"{quoted(text)} is not a number" if text else "the value is missing"
        commas = "," in text and _is_number(text.replace(",", ""))
        hint = "write numbers with a decimal point, and no thousands separator" if commas else ""
        raise bad_data(source, f"{place(*divmod(k, len(places)))}, {problem}", hint) from None
    if bad := first_bad(values, field):
        raise bad_data(source, f"{place(*bad[0])}, {bad[1]}")
    return values


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def write_table(path: os.PathLike[str], arrays: Arrays, columns: Columns, time_step: float | None) -> None:
    """With a `time_step`, the arrays are rollouts, and each row starts with its trajectory and its time."""
    names = [c for name, x in arrays.items() for c in columns.get(name) or column_names(name, x.shape[-1])]
    table = np.concatenate(list(arrays.values()), -1)
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if os.fspath(path).lower().endswith(".tsv") else ",")
        if time_step is None:
            writer.writerow(names)
            writer.writerows(row.tolist() for row in table)
        else:
            writer.writerow(["trajectory", "time", *names])
            for k, states in enumerate(table):
                writer.writerows([k, f"{t * time_step:.12g}", *x] for t, x in enumerate(states.tolist()))
