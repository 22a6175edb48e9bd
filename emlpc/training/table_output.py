"""Writing results as a CSV file."""

import csv
import os
from collections.abc import Mapping, Sequence

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.render import visible
from emlpc.samples.ports import Port
from emlpc.training.fields import Arrays, Columns, quoted
from emlpc.training.headers import column_names

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROLLOUT_COLUMNS = ("trajectory", "time")


def text_cell(text: str) -> str:
    """Text that no spreadsheet runs as a formula, and no terminal as a command."""
    text = visible(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def with_label_names(arrays: Arrays, ports: Mapping[str, Port]) -> dict[str, Array]:
    """A `OneOf` output becomes its likeliest labels, and its logits move to `NAME_logits`.

    Where a logit is not finite no label is likeliest, and the name is `nan`.
    """
    named = {}
    for name, values in arrays.items():
        labels = ports[name].labels if name in ports else None
        if not labels:
            named[name] = values
            continue
        if f"{name}_logits" in arrays:
            message = f"the logits of `{name}` would be written over the output `{name}_logits`"
            raise Fault(Code.UNWRITABLE_OUTPUT, message, "choose one of them with `--outputs`")
        logits = values.reshape(*values.shape[:-1], values.shape[-1] // len(labels), len(labels))
        likeliest = np.array(labels)[logits.argmax(-1)]
        finite = np.isfinite(logits).all(-1)
        named[name] = likeliest if finite.all() else np.where(finite, likeliest.astype(str), "nan")
        named[f"{name}_logits"] = values
    return named


def write_table(path: os.PathLike[str], arrays: Arrays, columns: Columns, time_step: float | None) -> None:
    """With a `time_step`, the arrays are rollouts, and each row starts with its trajectory and its time."""
    if time_step is None:
        write_columns(path, list(arrays.items()), columns)
        return
    count, times = next(iter(arrays.values())).shape[:2]
    clock = np.array([f"{t * time_step:.12g}" for t in range(times)])
    places = np.repeat(np.arange(count), times), np.tile(clock, count)
    table = [(name, values[:, None]) for name, values in zip(_ROLLOUT_COLUMNS, places, strict=True)]
    table += [(name, values.reshape(count * times, -1)) for name, values in arrays.items()]
    write_columns(path, table, columns, leading=len(places))


def write_columns(
    path: os.PathLike[str], table: Sequence[tuple[str, Array]], columns: Columns, leading: int = 0
) -> None:
    """Arrays of the shape (rows, width), of numbers or text. The `leading` ones place a row in a rollout."""
    header = _header(table, columns, leading)
    arrays = [np.vectorize(text_cell, [object])(x) if x.dtype.kind == "U" else x for _, x in table]
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if os.fspath(path).lower().endswith(".tsv") else ",")
        writer.writerow(header)
        for parts in zip(*arrays, strict=True):
            writer.writerow([cell for part in parts for cell in part.tolist()])


def _header(table: Sequence[tuple[str, Array]], columns: Columns, leading: int) -> list[str]:
    """The columns' names, which must all differ."""
    owners: dict[str, str] = {}
    for k, (name, values) in enumerate(table):
        width = values.shape[-1]
        renamed = k >= leading and len(columns.get(name, ())) == width
        for column in map(text_cell, columns.get(name, ()) if renamed else column_names(name, width)):
            if column in owners:
                message = f"two columns would be named {quoted(column)}: of {owners[column]}, and of `{name}`"
                hint = f"give other names with `--columns {name}=A,B,...`, or write an `.npz` file"
                raise Fault(Code.UNWRITABLE_OUTPUT, message, hint)
            owners[column] = "the rollout" if k < leading else f"`{name}`"
    return list(owners)
