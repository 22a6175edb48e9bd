"""The C target: `NAME.c` and `NAME.h`, with the weights in them. They need only libm.

`flat_entries.py` writes the public functions of a model without sets, and `batch_entries.py` of the others.
"""

from emlpc.backends.c.batch_entries import BatchEntries
from emlpc.backends.c.flat_entries import FlatEntries
from emlpc.backends.c.lowering import NATIVE
from emlpc.backends.c.names import comment
from emlpc.backends.c.program import headers, source_of
from emlpc.backends.interface import interface_of
from emlpc.backends.package import title
from emlpc.backends.target import Build, Package, Target
from emlpc.diagnostics import Code, Fault


def emit(build: Build) -> Package:
    """The sizes are a microcontroller's. A model with sets has no one size of workspace."""
    if build.dtype == "float32" and build.needs_float64:
        raise Fault(Code.NOT_FINITE, build.needs_float64, "build with `--dtype float64`")
    entries = BatchEntries(build) if interface_of(build.graph).sets else FlatEntries(build)
    workspace = entries.one_row_bytes if isinstance(entries, FlatEntries) else None
    memory = {"constant_bytes": entries.forms.constant_bytes, "workspace_bytes": workspace}
    return Package(file_pair(entries, about(build)), memory)


def about(build: Build) -> str:
    held = "untrained, initial weights" if build.trained is None else "the weights of a checkpoint"
    return f"{title(build.graph)} Built by emlpc, with {held}."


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
        headers(forms.dtype.itemsize),
        source_of("library.c"),
        source_of("entries.c"),
        forms.text,
        entries.definitions(),
    ]
    return {f"{name}.c": "\n".join(source).encode("ascii"), f"{name}.h": "\n\n".join(header).encode("ascii")}


TARGET = Target(NATIVE, emit, options=("dtype",), holds_weights=True)
