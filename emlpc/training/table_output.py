"""Writing results as a CSV file."""

import csv
import os

import numpy as np

from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.render import visible
from emlpc.training.fields import Arrays, Columns, quoted
from emlpc.training.headers import column_names

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROLLOUT_COLUMNS = ("trajectory", "time")


def text_cell(text: str) -> str:
    """Text that no spreadsheet runs as a formula, and no terminal as a command."""
    text = visible(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def write_table(path: os.PathLike[str], arrays: Arrays, columns: Columns, time_step: float | None) -> None:
    """With a `time_step`, the arrays are rollouts, and each row starts with its trajectory and its time."""
    header = _header(arrays, columns, timed=time_step is not None)
    table = np.concatenate(list(arrays.values()), -1)
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if os.fspath(path).lower().endswith(".tsv") else ",")
        writer.writerow(header)
        if time_step is None:
            writer.writerows(row.tolist() for row in table)
        else:
            for k, states in enumerate(table):
                writer.writerows([k, f"{t * time_step:.12g}", *x] for t, x in enumerate(states.tolist()))


def _header(arrays: Arrays, columns: Columns, timed: bool) -> list[str]:
    """The columns' names, which must all differ."""
    owners = {column: "the rollout" for column in _ROLLOUT_COLUMNS if timed}
    for name, values in arrays.items():
        for column in map(text_cell, columns.get(name) or column_names(name, values.shape[-1])):
            if column in owners:
                message = f"two columns would be named {quoted(column)}: of {owners[column]}, and of `{name}`"
                hint = f"give other names with `--columns {name}=A,B,...`, or write an `.npz` file"
                raise Fault(Code.UNWRITABLE_OUTPUT, message, hint)
            owners[column] = f"`{name}`"
    return list(owners)
