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
from emlpc.backends.interface import interface_of
from emlpc.backends.listing import Listing, comment, literal
from emlpc.backends.target import Build
from emlpc.ir.blocks import BlockGraph, Weight
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port

_IMPORT = re.compile(r"^from (emlpc[\w.]*)\.(\w+) import", re.MULTILINE)


def package_name(model: str) -> str:
    """Return the name in snake case, with `_` after one that could not be imported or would hide a module."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W", "_", model).lower()
    taken = name in sys.stdlib_module_names or name in ("jax", "jaxlib", "numpy", "torch")
    return name + "_" * (taken or keyword.iskeyword(name))


def resource(name: str) -> str:
    return files("emlpc.backends").joinpath(name).read_text("utf-8")


def self_contained(sources: Mapping[str, str]) -> dict[str, bytes]:
    """Return a package's Python files, with a private copy of each module of emlpc that they reach."""
    waiting, done = dict(sources), {}
    while waiting:
        name, text = waiting.popitem()
        done[name] = _IMPORT.sub(r"from ._\2 import", text).encode()
        for package, module in _IMPORT.findall(text):
            if f"_{module}.py" not in done:
                waiting[f"_{module}.py"] = files(package).joinpath(f"{module}.py").read_text("utf-8")
    return dict(sorted(done.items()))


def title(graph: BlockGraph) -> str:
    symmetry = (
        "approximately equivariant" if any(w.penalised for w in graph.weights.values()) else "equivariant"
    )
    return comment(f"{graph.name}, {symmetry} under {graph.group}.")


def tables(graph: BlockGraph) -> str:
    """Return Python source for INPUTS, OUTPUTS, SETS, WEIGHTS and RELAXED."""

    def table(name: str, rows: Mapping[str, str]) -> str:
        return "\n".join([f"{name} = {{", *(f"    {literal(key)}: {row}," for key, row in rows.items()), "}"])

    def weight(w: Weight) -> str:
        return f"Weight({w.shape}, {w.scale:.4g}{f', mean={w.mean!r}' if w.mean else ''})"

    def port(p: Port) -> str:
        options = [
            f", {key}={value!r}" for key, value in p._asdict().items() if value and key in p._field_defaults
        ]
        return f"Port({literal(p.rep)}, {p.size}{''.join(options)})"

    face = interface_of(graph)
    inputs, outputs = ({name: port(p) for name, p in side.items()} for side in (face.inputs, face.outputs))
    return "\n".join(
        [
            table("INPUTS", inputs),
            table("OUTPUTS", outputs),
            table("SETS", {name: repr(definition) for name, definition in face.sets.items()}),
            f"_INTERFACE = Interface(INPUTS, OUTPUTS, SETS, {', '.join(map(repr, face[3:]))})",
            "\n# Each has the shape (copies in, basis elements, copies out), and an initial scale.",
            table("WEIGHTS", {name: weight(w) for name, w in graph.weights.items()}),
            f"RELAXED = [{', '.join(literal(name) for name, w in graph.weights.items() if w.penalised)}]",
        ]
    )


def python_package(
    target: str,
    build: Build,
    code: Listing,
    others: Mapping[str, str] | None = None,
    **fields: object,
) -> dict[str, bytes]:
    """Fill in the target's template, and add its runtime, its arrays and the source of any `others`.

    Weights are saved by their place.
    """
    graph, weights, face = build.graph, build.trained, interface_of(build.graph)
    text = Template(resource(f"{target}/package.py.in")).substitute(
        fields,
        title=title(graph),
        imports=_imports(face),
        needs_float64=repr(build.needs_float64),
        tables=tables(graph),
        functions=code.functions,
        input_size=sum(port.size for port in face.inputs.values()),
        output_size=sum(port.size for port in face.outputs.values()),
    )
    sources = {"__init__.py": text.rstrip() + "\n", "_runtime.py": resource(f"{target}/runtime.py")}
    contents = self_contained({**sources, **(others or {})}) | {"constants.npz": archive(code.constants)}
    if weights is not None:
        contents["weights.npz"] = archive({str(k): weights[name] for k, name in enumerate(graph.weights)})
    return contents


def _imports(face: Interface) -> str:
    """Return the imports that the `tables` need."""
    kinds = ", ".join(sorted({type(definition).__name__ for definition in face.sets.values()}))
    lines = [
        "from emlpc.backends.calling import Weight, load",
        *(["from emlpc.ir.links import LinkGroup"] if any(x.links for x in face.inputs.values()) else []),
        *([f"from emlpc.ir.sets import {kinds}"] if kinds else []),
        "from emlpc.samples.interface import Interface",
        "from emlpc.samples.ports import Port",
    ]
    return "\n".join(lines)


def archive(arrays: Mapping[str, Array]) -> bytes:
    """Return an `.npz` file. It holds no dates, so equal arrays give equal bytes."""
    buffer = BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, array in arrays.items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(array), allow_pickle=False)
    return buffer.getvalue()
