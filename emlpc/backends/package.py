"""What the packages of all targets share: their name, tables and arrays."""

import keyword
import re
import sys
import zlib
from collections.abc import Mapping
from importlib.resources import files
from io import BytesIO
from string import Template
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.backends.listing import Listing, comment, literal
from emlpc.ir.blocks import BlockGraph, Weight
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port

_IMPORT = re.compile(r"^from (emlpc[\w.]*)\.(\w+) import", re.MULTILINE)


def package_name(model: str) -> str:
    """The name in snake case, with `_` after one that could not be imported or would hide a module."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W", "_", model).lower()
    taken = name in sys.stdlib_module_names or name in ("jax", "jaxlib", "numpy", "torch")
    return name + "_" * (taken or keyword.iskeyword(name))


def resource(name: str) -> str:
    return files("emlpc.backends").joinpath(name).read_text("utf-8")


def self_contained(sources: Mapping[str, str]) -> dict[str, bytes]:
    """Python files for a package, with a private copy of each module of emlpc that they import, in turn."""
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


def initial_weights(graph: BlockGraph) -> dict[str, Array]:
    """What the JAX package's `init` draws from `jax.random.key(0)`."""
    weights = {}
    for name, weight in graph.weights.items():
        normal = np.random.RandomState([zlib.crc32(name.encode()), 0, 0]).standard_normal(weight.shape)
        weights[name] = weight.mean + float(f"{weight.scale:.4g}") * normal
    return weights


def tables(graph: BlockGraph) -> str:
    """Python source for INPUTS, OUTPUTS, WEIGHTS and RELAXED, in terms of `rt.Port` and `rt.Weight`."""

    def table(name: str, rows: Mapping[str, str]) -> str:
        return "\n".join([f"{name} = {{", *(f"    {literal(key)}: {row}," for key, row in rows.items()), "}"])

    def weight(w: Weight) -> str:
        return f"rt.Weight({w.shape}, {w.scale:.4g}{f', mean={w.mean!r}' if w.mean else ''})"

    def port(p: Port) -> str:
        options = [
            f", {key}={value!r}" for key, value in p._asdict().items() if value and key in p._field_defaults
        ]
        return f"rt.Port({literal(p.rep)}, {p.size}{''.join(options)})"

    face = interface_of(graph)
    inputs, outputs = ({name: port(p) for name, p in side.items()} for side in (face.inputs, face.outputs))
    definitions = {name: repr(definition) for name, definition in face.sets.items()}
    about_sets = [
        table("SETS", definitions),
        f"_INTERFACE = Interface(INPUTS, OUTPUTS, SETS, {face.nonempty!r}, {face.tabled!r})",
    ]
    return "\n".join(
        [
            table("INPUTS", inputs),
            table("OUTPUTS", outputs),
            *(about_sets if face.sets else []),
            "\n# Each has the shape (copies in, basis elements, copies out), and an initial scale.",
            table("WEIGHTS", {name: weight(w) for name, w in graph.weights.items()}),
            f"RELAXED = [{', '.join(literal(name) for name, w in graph.weights.items() if w.penalised)}]",
        ]
    )


def python_package(
    target: str,
    graph: BlockGraph,
    code: Listing,
    weights: Mapping[str, Array] | None,
    others: Mapping[str, str] | None = None,
    **fields: object,
) -> dict[str, bytes]:
    """The target's template, filled in, with its runtime, its arrays and the source of any `others`.

    Weights are saved by their place.
    """
    face = interface_of(graph)
    text = Template(resource(f"{target}/package.py.in")).substitute(
        fields,
        title=title(graph),
        imports=_imports_for_sets(face),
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


def _imports_for_sets(face: Interface) -> str:
    kinds = ", ".join(sorted({type(definition).__name__ for definition in face.sets.values()}))
    return (
        f"from emlpc.ir.sets import {kinds}\nfrom emlpc.samples.interface import Interface\n" if kinds else ""
    )


def archive(arrays: Mapping[str, Array]) -> bytes:
    """An `.npz` file. It holds no dates, so equal arrays give equal bytes."""
    buffer = BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, array in arrays.items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(array), allow_pickle=False)
    return buffer.getvalue()
