"""Numbers as spreadsheets write them: with a decimal comma, or with their thousands set apart.

One cell may be ambiguous: `1,125` is 1.125 in Paris and 1125 in London. A table has one convention,
so the first cell that fits only one of the two, such as `0,25` or `1,125.5`, settles it for all the others.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import bad_data, quoted
from emlpc.data.formats.tables.cells import Cells, TextRows, matches, to_numpy
from emlpc.samples.labels import GAPS

_SPACERS = " '’\u00a0\u2009\u202f"  # between thousands, under either convention
_MINUS = "\u2212"
_OTHER = {".": ",", ",": "."}
_MARKS = {".": "a decimal point", ",": "a decimal comma"}
_GAP = "|".join(sorted(GAPS))
_HINT = "write every number with a decimal point, and no thousands separator"


def _fits(column: Any, mark: str) -> Array:
    """Say which cells are numbers with this decimal mark. Fortran writes 1D-3."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_SPACERS}]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return matches(column, rf"[-+{_MINUS}]?(?:{digits})(?:[ed][-+{_MINUS}]?\d+)?")


def _has_point(column: Any) -> bool:
    return bool(pc.any(pc.match_substring(column, ".")).as_py())


@dataclass(frozen=True)
class Numbers:
    cells: Cells

    def parse(self, block: TextRows, k: int) -> Array:
        """Parse one column of a block. A missing value is NaN."""
        column = block.columns[k]
        with suppress(pa.ArrowInvalid):
            values = to_numpy(column.cast(pa.float64()))
            if not (_has_point(column[:9]) or _has_point(column)) or self._proof[0] == ".":
                return values
        mark = self._proof[0]
        if mark == "," and not _has_point(column):
            with suppress(pa.ArrowInvalid):
                return to_numpy(pc.replace_substring(column, ",", ".").cast(pa.float64()))
        fits, fits_other = _fits(column, mark), _fits(column, _OTHER[mark])
        # Beside `0,25`, `1.125` may still be a decimal from another program, unless there is a `1.125,5`.
        doubtful = fits & fits_other & matches(column, f".*[{_OTHER[mark]}].*")
        refused = ~(fits | matches(column, rf"{_GAP}|[-+]?(?:nan|inf|infinity)"))
        if doubtful.any() and not self._groups_thousands:
            refused |= doubtful
        if refused.any():
            row = int(refused.argmax())
            text, place = column[row].as_py(), self.cells.place(block, row, k)
            if doubtful[row]:
                readings = text.replace(",", "."), text.replace(",", "").replace(".", "")
                problem = f"in {place}, {quoted(text)} could be {' or '.join(readings)}"
            elif fits_other[row]:
                problem = f"{self._proof[1]} has {_MARKS[mark]}, but {quoted(text)} ({place}) has not"
            else:
                raise bad_data(self.cells.source, f"in {place}, {quoted(text)} is not a number")
            raise bad_data(self.cells.source, problem, _HINT)
        spellings = {f"[{_OTHER[mark]}{_SPACERS}]": "", ",": ".", _MINUS: "-", "[dD]": "e"}
        for pattern, plain in (*spellings.items(), (f"(?i)^(?:{_GAP})$", "nan")):
            column = pc.replace_substring_regex(column, pattern, plain)
        return to_numpy(column.cast(pa.float64()))

    @cached_property
    def _proof(self) -> tuple[str, str]:
        """The table's decimal mark, and the cell that shows it."""
        found = self._first(lambda column: _fits(column, ".") != _fits(column, ","))
        return (".", "") if found is None else ("." if _fits(found[0], ".")[0] else ",", found[1])

    @cached_property
    def _groups_thousands(self) -> bool:
        mark, other = self._proof[0], _OTHER[self._proof[0]]
        return bool(self._first(lambda x: _fits(x, mark) & ~_fits(x, other) & matches(x, f".*[{other}].*")))

    def _first(self, test: Callable[[Any], Array]) -> tuple[Any, str] | None:
        """Search the table for a cell of numbers that passes a test, and describe it."""
        for block in self.cells:
            for k in self.cells.numeric:
                if (passed := test(column := block.columns[k])).any():
                    row = int(passed.argmax())
                    place = self.cells.place(block, row, k)
                    return column[row : row + 1], f"{quoted(column[row].as_py())} ({place})"
        return None
