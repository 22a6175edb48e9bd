"""Reading data as raw columns, before any model checks it."""

from pathlib import Path

import numpy as np
import pytest

from emlpc import CompileError
from emlpc.data.formats import read
from emlpc.data.formats.chunks import Field, Request

POTENTIAL = {
    "species": Field(1, "Atom", required=True, text=True),
    "position": Field(3, "Atom", required=True),
    "cell": Field(9),
    "energy": Field(1),
    "forces": Field(3, "Atom"),
    "stress": Field(9),
}


def saved(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def columns_of(data, fields, **options):
    """Each field's rows, and each set's counts, over all chunks. A value is flat."""
    sets = list(dict.fromkeys(field.per for field in fields.values() if field.per))
    found = {}
    for chunk in read(data, Request(fields, sets, sets[0] if sets else None, **options)):
        for name, values in chunk.columns.items():
            found.setdefault(name, []).extend(np.ravel(row).tolist() for row in values)
        for name, counts in chunk.counts.items():
            found.setdefault(f"{name}_count", []).extend(counts.tolist())
    return found


def refusal(function, *arguments, **options):
    with pytest.raises(CompileError) as raised:
        function(*arguments, **options)
    return str(raised.value)
