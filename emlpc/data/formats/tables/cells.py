"""The cells of a CSV file as columns of text, a block of rows at a time. Arrow does the work for each row.

Arrow imports pandas, which takes half a second, as soon as it converts a Python value or calls `to_numpy`.
So nothing here gives it a Python value, and its arrays reach NumPy through DLPack.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from io import StringIO
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import CHUNK_BYTES, bad_data, quoted
from emlpc.data.formats.tables.header import Header


@dataclass(frozen=True)
class TextRows:
    lines: Array  # of each row
    columns: Sequence[Any]  # Arrow's arrays of text, without the spaces around it


def to_numpy(column: Any) -> Array:
    return np.from_dlpack(column)


def matches(column: Any, pattern: str) -> Array:
    """Say for each cell whether all of it matches, in any case."""
    found = pc.match_substring_regex(column, f"^(?:{pattern})$", ignore_case=True)
    return to_numpy(found.cast(pa.uint8())).view(bool)


def texts(column: Any) -> Array:
    coded = column.dictionary_encode()
    return np.array(coded.dictionary.to_pylist(), str)[to_numpy(coded.indices)]


@dataclass(frozen=True)
class Cells:
    """Each iteration reads the rows below the header anew. `numeric` lists the columns of wanted numbers."""

    source: str
    opened: Callable[[], TextIO]
    header: Header
    numeric: Sequence[int]

    def __iter__(self) -> Iterator[TextRows]:
        with self.opened() as file:
            line, blank = 1 + len(list(islice(file, self.header.line))), np.inf
            while text := file.read(CHUNK_BYTES) + file.readline():
                block, line = self._regular(text, line) or self._tidied(text, file, line)
                filled = reduce(pc.or_, (pc.binary_length(x).cast(pa.bool_()) for x in block.columns))
                kept = to_numpy(pc.indices_nonzero(filled))
                if len(kept) < len(filled):
                    blank = min(blank, np.delete(block.lines, kept)[0])
                    block = TextRows(block.lines[kept], [column.filter(filled) for column in block.columns])
                if self.header.width == 1 and block.lines.max(initial=0) > blank:  # it is an empty cell
                    raise bad_data(self.source, f"in row {blank}, the value is missing", "fill or delete it")
                if len(block.lines):
                    yield block

    def place(self, block: TextRows, row: int, k: int) -> str:
        return f"row {block.lines[row]}, column {quoted(self.header.names[k])}"

    def _parsed(self, text: str, spare: int = 0) -> list[Any]:
        names = [str(k) for k in range(len(self.header.names) + spare)]
        data = text.encode()
        syntax = {"delimiter": self.header.separator, "newlines_in_values": True, "ignore_empty_lines": False}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(**syntax),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
        return [pc.utf8_trim_whitespace(column).combine_chunks() for column in table.columns]

    def _regular(self, text: str, line: int) -> tuple[TextRows, int] | None:
        """Parse a block in which each line is one row, all of one width, and give the next line too."""
        if '"' in text and f'{self.header.separator} "' in text:  # Arrow sees no quote after a space
            return None
        width = len(self.header.names)
        spare = (
            0 if '"' in text else max(text.count(self.header.separator, 0, text.find("\n")) + 1 - width, 0)
        )
        try:
            # A quote that is still open swallows the added line, and so a row is missing.
            columns = self._parsed(text := text.removesuffix("\n") + "\n\n", spare)
        except pa.ArrowInvalid:
            return None
        rows = len(columns[0]) - 1
        if ('"' in text and rows + 1 != text.count("\n")) or not all(
            matches(x, "").all() for x in columns[width:]
        ):
            return None
        return TextRows(np.arange(line, line + rows), [x[:rows] for x in columns[:width]]), line + rows

    def _tidied(self, text: str, file: TextIO, line: int) -> tuple[TextRows, int]:
        """Parse any other block row by row, since Arrow neither evens out rows nor says where they start."""
        separator, width, columns = self.header.separator, self.header.width, len(self.header.names)
        stop, starts, tidy = line + text.count("\n"), [], StringIO()
        writer = csv.writer(tidy, delimiter=separator)
        lines: list[str] = []  # of the present row: several, if a quoted cell holds a line break

        def remembered() -> Iterator[str]:
            for one in chain(StringIO(text), iter(file.readline, "")):
                lines.append(one)
                yield one

        try:
            for cells in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
                self._check_quotes(line, lines)
                if "".join(cells[0 if len(cells) < width else columns :]).strip():
                    hint = f"it starts with {quoted(lines[0].strip())}"
                    hint += "; if that is a decimal comma, end the header with `;`" * (columns == 1)
                    problem = f"row {line} has {len(cells)} fields, but the header has {width}"
                    raise bad_data(self.source, problem, hint)
                writer.writerow((cells + [""] * columns)[:columns])
                starts.append(line)
                line += len(lines)
                lines.clear()
                if line >= stop + (not text.endswith("\n")):
                    break
        except csv.Error as error:
            self._check_quotes(line, lines)
            raise bad_data(self.source, f"row {line} is not CSV: {error}") from None
        return TextRows(np.array(starts), self._parsed(tidy.getvalue())), line

    def _check_quotes(self, line: int, lines: Sequence[str]) -> None:
        """A stray quote mark, for ditto or for inches, swallows every row up to the next one.

        A note with a line break looks the same to a CSV reader. But only one of its lines looks like a row.
        """
        rows = [line + k for k, text in enumerate(lines) if len(lines) > 1 and self._looks_like_a_row(text)]
        if len(rows) > 1:
            hint = 'write a cell that holds a quote mark as `"5"" disk"`, or delete the mark'
            raise bad_data(self.source, f"row {line} opens a quote that runs on over row {rows[1]}", hint)

    def _looks_like_a_row(self, text: str) -> bool:
        cells = text.replace('"', "").split(self.header.separator)
        extra = len(cells) - self.header.width  # separators in a quoted note push the later columns along
        if extra < 0 or not self.numeric:
            return extra >= 0
        return any(
            re.match(r"[-+\u2212., ]*\d", cells[k + shift]) for k in self.numeric for shift in (0, extra)
        )
