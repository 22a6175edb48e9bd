"""Numbers as spreadsheets write them: with a decimal comma, or with their thousands set apart.

One cell may be ambiguous: `1,125` is 1.125 in Paris and 1125 in London. A table has one convention,
so any cell that fits only one of the two, such as `0,25` or `1,125.5`, settles it for all the others.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from emlpc.training.fields import bad_data, quoted

_SPACERS = " '’\u00a0\u2009\u202f"  # between thousands, under either convention
_MINUS = "\u2212"


class Cell(NamedTuple):
    text: str
    line: int
    column: str

    @property
    def place(self) -> str:
        return f"row {self.line}, column {quoted(self.column)}"


@dataclass(frozen=True)
class Convention:
    decimal: str
    thousands: str

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        grouped = rf"[1-9]\d{{0,2}}(?:[{self.thousands}{_SPACERS}]\d{{3}})+"
        digits = rf"(?:{grouped}|\d+)(?:[{self.decimal}]\d*)?|[{self.decimal}]\d+"
        return re.compile(rf"[-+{_MINUS}]?(?:{digits})(?:[eEdD][-+{_MINUS}]?\d+)?")  # Fortran writes 1D-3

    @cached_property
    def _to_python(self) -> dict[int, int | None]:
        return str.maketrans(f"{self.decimal}{_MINUS}dD", ".-ee", self.thousands + _SPACERS)

    def fits(self, text: str) -> bool:
        return self._pattern.fullmatch(text.strip()) is not None

    def number(self, text: str) -> float:
        """Like `float`, it raises `ValueError` for text that is no number."""
        return float(text.translate(self._to_python) if self.fits(text) else text)


POINT = Convention(decimal=".", thousands=",")
COMMA = Convention(decimal=",", thousands=".")


def find_convention(source: str, cells: Iterable[Cell]) -> Convention:
    """The convention of a table's numbers. Cells that are no numbers are passed over."""
    proofs: dict[Convention, Cell] = {}  # the first cell that fits this convention alone
    doubts: dict[str, Cell] = {}  # the first `1,125` and the first `1.125`, by their mark
    groups_thousands = False
    for cell in cells:
        marks = [mark for mark in ".," if mark in cell.text]
        fitting = [convention for convention in (POINT, COMMA) if marks and convention.fits(cell.text)]
        if len(fitting) == 1:
            proofs.setdefault(fitting[0], cell)
            groups_thousands |= fitting[0].thousands in marks
        elif fitting:
            doubts.setdefault(marks[0], cell)

    hint = "write every number with a decimal point, and no thousands separator"
    if len(proofs) == 2:
        point, comma = proofs[POINT], proofs[COMMA]
        problem = (
            f"{quoted(point.text)} ({point.place}) has a decimal point, "
            f"but {quoted(comma.text)} ({comma.place}) has a decimal comma"
        )
        raise bad_data(source, problem, hint)
    convention = next(iter(proofs), POINT)
    # Beside `0,25`, `1.125` may still be a decimal from another program, unless there is a `1.125,5`.
    if convention.thousands in doubts and not groups_thousands:
        doubt = doubts[convention.thousands]
        readings = sorted(each.number(doubt.text) for each in (POINT, COMMA))
        problem = f"in {doubt.place}, {quoted(doubt.text)} could be {readings[0]:g} or {readings[1]:g}"
        raise bad_data(source, problem, hint)
    return convention
