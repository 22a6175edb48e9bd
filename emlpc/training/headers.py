"""The header of a CSV file: which line it is, its separator, and which columns hold each field."""

import csv
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from emlpc.training.fields import Columns, Field, bad_data, listed, quoted

_SEPARATORS = ",;\t|"


class Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of columns, less any at the end that have no name."""
        return max((k + 1 for k, cell in enumerate(self.cells) if cell.strip()), default=0)


def column_names(name: str, width: int) -> list[str]:
    return [name] if width == 1 else [f"{name}_{k}" for k in range(width)]


def loose_name(cell: str) -> str:
    """`numpy.savetxt` starts a header with `#`, and a `'` keeps a name from being taken for a formula."""
    return cell.lstrip("#'\ufeff").strip().casefold()


def find_header(source: str, lines: list[str], fields: Mapping[str, Field], columns: Columns) -> Header:
    """The line and separator that give the most of the wanted names."""
    if any("\0" in line for line in lines):
        raise bad_data(source, "this is not UTF-8 text", "save it as `CSV UTF-8`")
    wanted = {loose_name(column) for name in fields for column in (name, *columns.get(name, ()))}
    best: tuple[tuple[int, int], Header] | None = None
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                names = map(loose_name, cells)
                known = sum(name in wanted or name.rpartition("_")[0] in wanted for name in names)
                score = known, len(cells)
                if line.strip() and (best is None or score > best[0]):
                    best = score, Header(number, separator, cells)
    if best is None:
        raise bad_data(source, "there is no header, and there are no rows")
    return best[1]


def find_columns(
    source: str, header: Header, fields: Mapping[str, Field], columns: Columns
) -> dict[str, list[int]]:
    """The positions of each field's columns. A field that may be absent, and is, has no entry."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for k, cell in enumerate(header.cells):
        exact.setdefault(cell.strip(), []).append(k)
        loose.setdefault(loose_name(cell), []).append(k)

    positions: dict[str, list[int]] = {}
    for name, field in fields.items():
        names = list(columns[name]) if name in columns else _default_names(name, fields, list(loose))
        if names is None:
            continue
        hint = f"the header (line {header.line}) has {listed(header.cells)}; "
        hint += f"`--columns {name}=A,B,...` names others"
        if field.text:
            hint = f"the header (line {header.line}) has {listed(header.cells)}"
        if len(names) not in field.widths:
            if len(names) == 1 and not field.required and not field.default:
                hint = f"if these are class labels, pass `--loss {name}=cross_entropy`"
            problem = f"`{name}` needs {field.widths[0]} columns for `{field.rep}`, but has {len(names)}"
            raise bad_data(source, problem, hint)
        positions[name] = []
        for column in names:
            found = exact.get(column) or loose.get(loose_name(column), [])
            if len(found) != 1:
                problem = f"there are {len(found)} columns named" if found else "there is no column"
                raise bad_data(source, f"{problem} {quoted(column)}", hint)
            positions[name] += found
    _check_unshared(source, header, {name: positions[name] for name in positions if name not in columns})
    return positions


def _default_names(name: str, fields: Mapping[str, Field], present: list[str]) -> list[str] | None:
    """`name`, or `name_0`, `name_1`, ... None if the field may be absent, and is."""
    field = fields[name]
    numbered = [column for column in present if re.fullmatch(re.escape(name.casefold()) + r"_\d+", column)]
    all_of_others = set(numbered) <= {other.casefold() for other in fields}  # the field `y_0` beside `y`
    if all_of_others and name.casefold() in present:
        return [name]
    if not numbered:
        return column_names(name, field.widths[0]) if field.required else None
    width = len(numbered) if len(numbered) in field.widths else max(field.widths[0], len(numbered))
    return [f"{name}_{k}" for k in range(width)]


def _check_unshared(source: str, header: Header, positions: Mapping[str, list[int]]) -> None:
    """Two fields read one column only if `--columns` says so."""
    owners: dict[int, str] = {}
    for name, found in positions.items():
        for k in found:
            if owners.setdefault(k, name) != name:
                problem = f"the column {quoted(header.cells[k])} could belong to `{owners[k]}` or to `{name}`"
                raise bad_data(source, problem, f"name the columns of one, as in `--columns {name}=A,B,...`")
