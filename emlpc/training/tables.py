"""Reading the rows of a CSV file as numbers."""

import csv
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, TextIO

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.training.fields import (
    Columns,
    Field,
    bad_data,
    first_bad,
    is_gap,
    label_indices,
    quoted,
    unknown_label,
)
from emlpc.training.headers import Header, find_columns, find_header, loose_name
from emlpc.training.numerals import COMMA, POINT, Cell, find_convention

_HEADER_WITHIN = 50  # lines, so that titles and comments may come first
_TOTALS = frozenset(["total", "totals", "total:", "grand total"])
_CELLS = 100_000  # held as text at one time
_QUOTE_HINT = 'write a cell that holds a quote mark as `"5"" disk"`, or delete the mark'


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _NotANumber(Exception):
    def __init__(self, cell: Cell) -> None:
        self.cell = cell


def read_table(
    path: str | os.PathLike[str], fields: Mapping[str, Field], columns: Columns
) -> dict[str, Array]:
    source = f"`{path}`"
    # Bytes that are not UTF-8 do no harm in a column that is not read.
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        header = find_header(source, list(islice(file, _HEADER_WITHIN)), fields, columns)
        table = _Table(source, file, header, fields, find_columns(source, header, fields, columns))
        arrays = table.read()
    return {name: values[:, None] if fields[name].timed else values for name, values in arrays.items()}


@dataclass
class _Table:
    source: str
    file: TextIO
    header: Header
    fields: Mapping[str, Field]
    positions: Mapping[str, list[int]]

    def read(self) -> dict[str, Array]:
        """Plain numbers take one pass over the file. Any others take one more, to find their convention."""
        try:
            return self._arrays(float)
        except _NotANumber as refused:
            cell = refused.cell
        if _is_number(cell.text):
            cells = (self._cell(row, k) for row in self._rows() for k in self._number_positions)
            try:
                return self._arrays(find_convention(self.source, cells).number)
            except _NotANumber as refused:
                cell = refused.cell
        problem = f"{quoted(cell.text)} is not a number" if cell.text else "the value is missing"
        raise bad_data(self.source, f"in {cell.place}, {problem}")

    @property
    def _number_positions(self) -> list[int]:
        numbers = [
            name for name in self.positions if not (self.fields[name].labels or self.fields[name].text)
        ]
        return [k for name in numbers for k in self.positions[name]]

    def _cell(self, row: _Row, k: int) -> Cell:
        return Cell(row.cells[k].strip(), row.line, self.header.cells[k])

    def _arrays(self, number: Callable[[str], float]) -> dict[str, Array]:
        parts: dict[str, list[Array]] = {name: [] for name in self.positions}
        rows, last = self._rows(), None
        while chunk := list(islice(rows, 1 + _CELLS // len(self.header.cells))):
            last = chunk[-1]
            for name in parts:
                is_text = self.fields[name].labels or self.fields[name].text
                parts[name].append(
                    self._texts(chunk, name) if is_text else self._numbers(chunk, name, number)
                )
        if last is None:
            raise bad_data(self.source, "there are no rows below the header")
        if not _TOTALS.isdisjoint(map(loose_name, last.cells)):
            message = "%s: row %d says `total`, but is read as a sample; delete it if it sums the others"
            logging.getLogger("emlpc").warning(message, self.source, last.line)
        return {name: np.concatenate(parts.pop(name)) for name in self.positions}

    def _texts(self, rows: Sequence[_Row], name: str) -> Array:
        """Names as they are, and labels as their indices."""
        field, positions = self.fields[name], self.positions[name]
        texts = [row.cells[k].strip() for row in rows for k in positions]
        values = np.array(texts) if field.text else label_indices(texts, field)
        refused = values == ("" if field.text else -1)
        if refused.any():
            row, column = divmod(int(refused.argmax()), len(positions))
            cell = self._cell(rows[row], positions[column])
            problem = "the name is missing" if field.text else unknown_label(cell.text, field)
            raise bad_data(self.source, f"in {cell.place}, {problem}")
        return values.reshape(len(rows), len(positions))

    def _numbers(self, rows: Sequence[_Row], name: str, number: Callable[[str], float]) -> Array:
        positions = self.positions[name]
        if self.fields[name].gaps:
            number = partial(_number_or_gap, number)
        texts = [row.cells[k] for row in rows for k in positions]
        try:
            values = np.fromiter(map(number, texts), np.float64, len(texts))
        except ValueError:
            cells = (self._cell(row, k) for row in rows for k in positions)
            raise _NotANumber(next(cell for cell in cells if not _converts(number, cell.text))) from None
        values = values.reshape(len(rows), len(positions))
        if bad := first_bad(values, self.fields[name]):
            (row, column), problem = bad
            raise bad_data(self.source, f"in {self._cell(rows[row], positions[column]).place}, {problem}")
        return values

    def _rows(self) -> Iterator[_Row]:
        """Each row that is not empty, from the top."""
        header, width = self.header, self.header.width
        lines: list[str] = []  # of the present row: several, if a quoted cell holds a line break

        def remembered() -> Iterator[str]:
            self.file.seek(0)
            for text in islice(self.file, header.line, None):
                lines.append(text)
                yield text

        line = header.line + 1
        try:
            for cells in csv.reader(remembered(), delimiter=header.separator, skipinitialspace=True):
                if len(lines) > 1:
                    self._check_one_row(line, lines)
                if len(header.cells) == 1 and len(cells) == 2 and cells[1].strip():
                    cells = [lines[0].strip()]  # a lone column has no separator, so this is a decimal comma
                if any(map(str.strip, cells)):
                    if len(cells) < width or any(map(str.strip, cells[len(header.cells) :])):
                        problem = f"row {line} has {len(cells)} fields, but the header has {width}"
                        raise bad_data(self.source, problem, f"it starts with {quoted(lines[0].strip())}")
                    yield _Row(line, cells)
                line += len(lines)
                lines.clear()
        except csv.Error as error:
            self._check_one_row(line, lines)
            raise bad_data(self.source, f"row {line} is not CSV: {error}") from None

    def _check_one_row(self, line: int, lines: list[str]) -> None:
        """A stray quote mark, for ditto or for inches, swallows every row up to the next one.

        A note with a line break looks the same to a CSV reader. But only one of its lines looks like a row.
        """
        rows = [line + k for k, text in enumerate(lines) if self._looks_like_a_row(text)]
        if len(rows) > 1:
            problem = f"row {line} opens a quote that runs on over row {rows[1]}"
            raise bad_data(self.source, problem, _QUOTE_HINT)

    def _looks_like_a_row(self, text: str) -> bool:
        cells = text.replace('"', "").split(self.header.separator)
        extra = len(cells) - self.header.width  # separators in a quoted note push the later columns along
        shifts = (0, extra) if extra >= 0 else ()
        return any(_is_number(cells[k + shift]) for k in self._number_positions for shift in shifts)


def _number_or_gap(number: Callable[[str], float], text: str) -> float:
    return np.nan if is_gap(text) else number(text)


def _converts(number: Callable[[str], float], text: str) -> bool:
    try:
        number(text)
    except ValueError:
        return False
    return True


def _is_number(text: str) -> bool:
    return POINT.fits(text) or COMMA.fits(text)
