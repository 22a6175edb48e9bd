"""The header of a CSV file: which line it is, its separator, and which columns hold each field."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from emlpc.data.formats.chunks import Request, bad_data, quoted
from emlpc.samples.records import matching

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines, so that titles and comments may come first


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: Sequence[str]

    @property
    def width(self) -> int:
        """The number of columns, less any at the end that have no name."""
        return max((k + 1 for k, name in enumerate(self.names) if name), default=1)


def bare_name(cell: str) -> str:
    """`numpy.savetxt` starts a header with `#`, and a `'` keeps a name from being taken for a formula."""
    return cell.lstrip("#'\ufeff").strip()


def find_header(source: str, lines: Sequence[str], request: Request) -> Header:
    """The header is the line, with the separator, that gives the most of the wanted names."""
    keys = [key for name in request.fields for key in (name, *request.columns.get(name, ()))]
    wanted = {bare_name(key).casefold() for key in keys}
    candidates = []
    for number, line in enumerate(lines[:_HEADER_WITHIN], 1):
        for separator in _SEPARATORS if line.strip() else "":
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                candidates.append(Header(number, separator, [bare_name(cell) for cell in cells]))
    if not candidates:
        raise bad_data(source, "there is no header, and there are no rows")

    def score(header: Header) -> tuple[int, int]:
        names = [name.casefold() for name in header.names]
        return sum(name in wanted or name.rpartition("_")[0] in wanted for name in names), len(names)

    header = max(candidates, key=score)
    # Under a lone name, commas that are in some rows only cannot be separators, so they are decimal marks.
    has_comma = {"," in line for line in lines[header.line :] if line.strip()}
    if len(header.names) == 1 and len(has_comma) == 2:
        return Header(header.line, ";", header.names)
    return header


def find_columns(source: str, header: Header, request: Request) -> dict[str, list[int]]:
    """Find the positions of each field's columns. A field that may be absent, and is, has no entry."""
    positions: dict[str, list[int]] = {}
    owners: dict[int, str] = {}
    for name, field in request.fields.items():
        keys = request.columns.get(name) or _default_keys(name, header, request)
        if not keys:
            continue
        hint = f"the header is line {header.line}, and {request.hint(name, header.names, 'A,B,...')}"
        if field.size and len(keys) not in (field.size, *field.other_sizes):
            if len(keys) == 1 and not field.required:
                hint += f"; if these are class labels, pass `--loss {name}=cross_entropy`"
            raise bad_data(source, f"`{name}` needs {field.size} columns, but has {len(keys)}", hint)
        positions[name] = [_position(source, header, bare_name(key), hint) for key in keys]
        for k in positions[name] if name not in request.columns else ():
            if owners.setdefault(k, name) != name:
                problem = f"the column {quoted(header.names[k])} could belong to `{owners[k]}` or to `{name}`"
                raise bad_data(source, problem, f"name the columns of one, as in `--columns {name}=A,B,...`")
    return positions


def _default_keys(name: str, header: Header, request: Request) -> list[str]:
    """A field's columns are `name`, or `name_0`, `name_1`, ..., unless another field has just that name."""
    field, numbered = request.fields[name], dict[str, list[str]]()
    for column in header.names:
        if found := re.fullmatch(r"(.+)_\d+", column):
            numbered.setdefault(found[1], []).append(column)
    stem = next(iter(request.serving(name, list(numbered))), name)
    columns = numbered.get(stem, [])
    if set(columns) <= request.fields.keys() and (whole := request.serving(name, header.names)):
        return [name if len(set(whole)) > 1 else whole[0]]
    if not columns and not field.required:
        return []
    width = len(columns) if len(columns) in field.other_sizes else max(field.size, len(columns))
    return [name] if width == 1 and not columns else [f"{stem}_{k}" for k in range(width)]


def _position(source: str, header: Header, key: str, hint: str) -> int:
    spellings = [key] if key in header.names else matching(key, header.names)
    found = [k for k, name in enumerate(header.names) if name in spellings]
    if len(found) != 1:
        problem = f"there are {len(found)} columns named" if found else "there is no column"
        raise bad_data(source, f"{problem} {quoted(key)}", hint)
    return found[0]
