"""What the packages of all targets share: their name, tables and arrays."""

import keyword
import re
import sys
from collections.abc import Mapping
from importlib.resources import files
from io import BytesIO
from string import Template
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.listing import Listing, comment, literal
from emlpc.ir.blocks import BlockGraph, Weight

# The files that each target's packages carry, and where they are copied from.
_COPIED = {
    "jax": {
        "_runtime.py": "backends/jax_runtime.py",
        "_products.py": "backends/jax_products.py",
        "_contractions.py": "lower/contractions.py",
    },
    "torch": {"_runtime.py": "backends/torch_runtime.py"},
}


def package_name(model: str) -> str:
    """The name in snake case, with `_` after one that could not be imported or would hide a module."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W", "_", model).lower()
    taken = name in sys.stdlib_module_names or name in ("jax", "jaxlib", "numpy", "torch")
    return name + "_" * (taken or keyword.iskeyword(name))


def _source(path: str) -> str:
    """One of emlpc's files, as it goes into a package. There, the planner that it imports lies beside it."""
    text = files("emlpc").joinpath(path).read_text("utf-8")
    return text.replace("from emlpc.lower.contractions import", "from ._contractions import")


def title(graph: BlockGraph) -> str:
    symmetry = (
        "approximately equivariant" if any(w.penalised for w in graph.weights.values()) else "equivariant"
    )
    return comment(f"{graph.name}, {symmetry} under {graph.group}.")


def tables(graph: BlockGraph) -> str:
    """Python source for INPUTS, OUTPUTS, WEIGHTS and RELAXED, in terms of `rt.Port` and `rt.Weight`."""

    def table(name: str, rows: Mapping[str, str]) -> str:
        return "\n".join([f"{name} = {{", *(f"    {literal(key)}: {row}," for key, row in rows.items()), "}"])

    def weight(w: Weight) -> str:
        return f"rt.Weight({w.shape}, {w.scale:.4g}{f', mean={w.mean!r}' if w.mean else ''})"

    inputs, outputs = (
        {name: f"rt.Port({literal(port.rep)}, {port.size})" for name, port in ports.items()}
        for ports in (graph.inputs, graph.outputs)
    )
    return "\n".join(
        [
            table("INPUTS", inputs),
            table("OUTPUTS", outputs),
            "\n# Each has the shape (copies in, basis elements, copies out), and an initial scale.",
            table("WEIGHTS", {name: weight(w) for name, w in graph.weights.items()}),
            f"RELAXED = [{', '.join(literal(name) for name, w in graph.weights.items() if w.penalised)}]",
        ]
    )


def python_package(
    target: str, graph: BlockGraph, code: Listing, weights: Mapping[str, Array] | None, **fields: object
) -> dict[str, bytes]:
    """The target's template, filled in, with its runtime and arrays. Weights are saved by their place."""
    text = Template(_source(f"backends/{target}_package.py.in")).substitute(
        fields,
        title=title(graph),
        tables=tables(graph),
        functions=code.functions,
        input_size=sum(port.size for port in graph.inputs.values()),
        output_size=sum(port.size for port in graph.outputs.values()),
    )
    contents = {
        "__init__.py": (text.rstrip() + "\n").encode(),
        **{name: _source(path).encode() for name, path in _COPIED[target].items()},
        "constants.npz": archive(code.constants),
    }
    if weights is not None:
        contents["weights.npz"] = archive({str(k): weights[name] for k, name in enumerate(graph.weights)})
    return contents


def archive(arrays: Mapping[str, Array]) -> bytes:
    """An `.npz` file. It holds no dates, so equal arrays give equal bytes."""
    buffer = BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, array in arrays.items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(array), allow_pickle=False)
    return buffer.getvalue()
