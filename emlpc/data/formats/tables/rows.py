"""Samples from the rows of a table: a sample in each row or, with `--sample`, an element."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import TextIO

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import Chunk, Field, Request, bad_data, quoted
from emlpc.data.formats.tables.cells import Cells, texts
from emlpc.data.formats.tables.header import find_columns, find_header
from emlpc.data.formats.tables.numbers import Numbers
from emlpc.data.formats.tables.summaries import Summaries

_SAMPLE = "--sample"  # the field of the samples' names; no port can have this name


def read_rows(source: str, opened: Callable[[], TextIO], request: Request) -> Iterator[Chunk]:
    if request.sets:
        request = _of_elements(source, request)
    with opened() as file:
        lines = list(islice(file, 1000))
    header = find_header(source, lines, request)
    if "\0" in lines[header.line - 1] or "\0" in lines[0]:
        raise bad_data(source, "this is not UTF-8 text", "save it as `CSV UTF-8`")
    positions = find_columns(source, header, request)
    numeric = [k for name in positions if not request.fields[name].text for k in positions[name]]
    cells = Cells(source, opened, header, numeric)
    rows = _rows(cells, positions, request)
    return _samples(rows, cells, positions[_SAMPLE][0], request) if request.sets else rows


def _of_elements(source: str, request: Request) -> Request:
    """Ask for the samples' names too, and for nothing that is per another set than the rows'."""
    fields = {name: x for name, x in request.fields.items() if x.per in (None, request.elements)}
    if not request.elements or any(x.required for k, x in request.fields.items() if k not in fields):
        raise bad_data(source, "a CSV file holds one set, and the model takes several", "use an `.npz` file")
    if request.sample is None:
        hint = "name the column that says so, as in `--sample molecule`"
        raise bad_data(source, f"each row is an element of `{request.elements}`, but of which sample?", hint)
    fields[_SAMPLE] = Field(1, request.elements, required=True, text=True)
    return replace(request, fields=fields, columns={**request.columns, _SAMPLE: [request.sample]})


def _rows(cells: Cells, positions: Mapping[str, list[int]], request: Request) -> Iterator[Chunk]:
    """Yield each row as a sample."""
    names, numbers, first = cells.header.names, Numbers(cells), 0
    keys = {name: [names[k] for k in positions[name]] for name in positions}
    read = {k for name in positions for k in positions[name]}
    ignored = [name for k, name in enumerate(names) if name and k not in read]
    # The column of `--sample` or of `--by` may hold any text, and so may one that is not read.
    valued = {k for name in positions if name.isidentifier() for k in positions[name]}
    summaries = Summaries(cells.source, sorted(set(range(len(names))) - valued - set(cells.numeric)))
    for block in cells:
        parsed = {k: numbers.parse(block, k) for k in cells.numeric}
        summaries.add(block, list(parsed.values()))
        columns = {}
        for name, own in positions.items():
            as_text = request.fields[name].text
            columns[name] = np.stack([texts(block.columns[k]) if as_text else parsed[k] for k in own], 1)
        yield Chunk(cells.source, first, len(block.lines), columns, {}, keys, ignored, rows=block.lines)
        first += len(block.lines)
    if not first:
        raise bad_data(cells.source, "there are no rows below the header")
    summaries.finish()


def _samples(rows: Iterator[Chunk], cells: Cells, name_column: int, request: Request) -> Iterator[Chunk]:
    """Group rows by their sample's name. They need not be adjacent, so each is held until its sample ends."""
    last_lines: dict[str, int] = {}
    for block in cells:
        names, backwards = np.unique(texts(block.columns[name_column])[::-1], return_index=True)
        last_lines.update(zip(names.tolist(), block.lines[::-1][backwards].tolist(), strict=True))

    held: list[dict[str, Array]] = []
    first = reach = 0
    for chunk in rows:
        assert chunk.rows is not None
        names, owners = np.unique(chunk.columns[_SAMPLE].ravel(), return_inverse=True)
        if not names[0]:
            raise bad_data(chunk.place(int(owners.argmin()), name=_SAMPLE), "the name is missing")
        ends = np.array([last_lines[name] for name in names.tolist()])[owners]
        reaches = np.maximum.accumulate(np.maximum(ends, reach))
        reach, columns = reaches[-1], {**chunk.columns, "": chunk.rows}
        if cut := np.flatnonzero(reaches == chunk.rows).max(initial=-1) + 1:
            joined = {k: np.concatenate([*(part[k] for part in held), x[:cut]]) for k, x in columns.items()}
            samples = _grouped(replace(chunk, first=first, rows=joined.pop(""), columns=joined), request)
            yield samples
            held, first = [], first + samples.size
        held.append({name: values[cut:] for name, values in columns.items()})


def _grouped(rows: Chunk, request: Request) -> Chunk:
    """Sort rows into whole samples, in the order in which these first appear."""
    assert rows.rows is not None and request.elements
    columns = dict(rows.columns)
    names = columns.pop(_SAMPLE).ravel()
    _, firsts, owners = np.unique(names, return_index=True, return_inverse=True)
    order = np.argsort(firsts[owners], kind="stable")
    _, starts, counts = np.unique(firsts[owners][order], return_index=True, return_counts=True)
    columns = {name: values[order] for name, values in columns.items()}
    samples = replace(rows, size=len(counts), counts={request.elements: counts}, columns=columns)
    samples = replace(samples, rows=rows.rows[order], names=names[order][starts])
    for name in [name for name in columns if not request.fields[name].per]:
        values = columns[name]
        filled = values != "" if request.fields[name].text else ~np.isnan(values)
        chosen = np.maximum.reduceat(filled * np.arange(len(values))[:, None], starts)
        columns[name] = np.take_along_axis(values, np.maximum(chosen, starts[:, None]), 0)
        for row, entry in np.argwhere(filled & (values != np.repeat(columns[name], counts, 0)))[:1]:
            sample = int(np.searchsorted(starts, row, "right")) - 1
            lines = rows.rows[order[[row, chosen[sample, entry]]]]
            problem = f"{quoted(name)} is one value for the sample, but rows {lines[0]} and {lines[1]} differ"
            hint = "repeat it in each row, or leave all but one empty"
            raise bad_data(samples.place(sample), problem, hint)
        if default := request.fields[name].default:
            is_given = np.logical_or.reduceat(filled, starts).any(1, keepdims=True)
            columns[name] = np.where(is_given, columns[name], default)
    return samples
