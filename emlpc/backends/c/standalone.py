"""The C target: `NAME.c` and `NAME.h`, with the weights in them. They need only libm.

`flat_entries.py` writes the public functions of a model without sets, and `batch_entries.py` of the others.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from emlpc.algebra.matrices import Array
from emlpc.backends.c.batch_entries import BatchEntries
from emlpc.backends.c.flat_entries import FlatEntries
from emlpc.backends.c.names import comment, library_name
from emlpc.backends.c.program import headers, source_of
from emlpc.backends.interface import interface_of
from emlpc.backends.package import initial_weights, title
from emlpc.ir.blocks import BlockGraph, Scaler


class Library(NamedTuple):
    """The sizes are a microcontroller's. A model with sets has no one size of workspace."""

    files: dict[str, bytes]
    constant_bytes: int
    workspace_bytes: int | None = None


def library(
    graph: BlockGraph,
    scalers: Mapping[str, Scaler] | None,
    trained: Mapping[str, Array] | None,
    name: str,
    dtype: DTypeLike = np.float32,
) -> Library:
    name, real, interface = library_name(name), np.dtype(dtype), interface_of(graph)
    weights = initial_weights(graph) if trained is None else trained
    entries = (BatchEntries if interface.sets else FlatEntries)(graph, scalers, weights, name, real)
    files = file_pair(entries, about(graph, trained))
    one_row = entries.one_row_bytes if isinstance(entries, FlatEntries) else None
    return Library(files, entries.forms.constant_bytes, one_row)


def about(graph: BlockGraph, trained: Mapping[str, Array] | None) -> str:
    held = "untrained, initial weights" if trained is None else "the weights of a checkpoint"
    return f"{title(graph)} Built by emlpc, with {held}."


def file_pair(entries: BatchEntries | FlatEntries, summary: str) -> dict[str, bytes]:
    name, forms = entries.name, entries.forms
    header = [
        comment(summary),
        f"#ifndef EMLPC_{name}_H\n#define EMLPC_{name}_H",
        "#include <stddef.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        entries.declarations(),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    source = [
        comment(f"{summary} The interface is in {name}.h.") + "\n",
        f'#include "{name}.h"\n',
        source_of("preamble.h"),
        headers(forms.dtype.itemsize),
        source_of("library.c"),
        source_of("entries.c"),
        forms.text,
        entries.definitions(),
    ]
    return {f"{name}.c": "\n".join(source).encode("ascii"), f"{name}.h": "\n\n".join(header).encode("ascii")}
