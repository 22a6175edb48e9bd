"""What the packages of all targets share: their name, tables and arrays, and how they reach the disk."""

import keyword
import re
import shutil
import sys
from collections.abc import Mapping
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.listing import Listing, comment, literal
from emlpc.diagnostics import Code, Fault
from emlpc.ir.blocks import BlockGraph, Weight
from emlpc.system.files import writing

_MANIFEST = ".emlpc"  # lists the files that emlpc wrote in a folder


def package_name(model: str) -> str:
    """The name in snake case, with `_` after one that could not be imported or would hide a module."""
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W", "_", model).lower()
    taken = name in sys.stdlib_module_names or name in ("jax", "jaxlib", "numpy", "torch")
    return name + "_" * (taken or keyword.iskeyword(name))


def resource(name: str) -> str:
    """The text of a file that goes into packages. There, the planner that it imports lies beside it."""
    text = files("emlpc.backends").joinpath(name).read_text("utf-8")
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
    text = Template(resource(f"{target}_package.py.in")).substitute(
        fields,
        title=title(graph),
        tables=tables(graph),
        functions=code.functions,
        input_size=sum(port.size for port in graph.inputs.values()),
        output_size=sum(port.size for port in graph.outputs.values()),
    )
    contents = {
        "__init__.py": (text.rstrip() + "\n").encode(),
        "_runtime.py": resource(f"{target}_runtime.py").encode(),
        "constants.npz": archive(code.constants),
    }
    if target == "jax":
        contents["_contractions.py"] = files("emlpc.lower").joinpath("contractions.py").read_bytes()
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


def write_package(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Swap in the whole folder at once. Files that a user added to an earlier build are kept."""
    with writing(folder):
        target = folder.resolve()
        added = _added_files(folder, target, contents) if target.exists() else []
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".emlpc-", dir=target.parent) as staging:
            new, old = Path(staging, "new"), Path(staging, "old")
            new.mkdir()
            for name, content in {**contents, _MANIFEST: "\n".join([*contents, ""]).encode()}.items():
                (new / name).write_bytes(content)
            for path in added:
                if path.is_dir() and not path.is_symlink():
                    shutil.copytree(path, new / path.name, symlinks=True)
                else:
                    shutil.copy2(path, new, follow_symlinks=False)
            try:
                if target.exists():
                    target.rename(old)
                new.rename(target)
            finally:
                if old.exists() and not target.exists():
                    old.rename(target)


def _added_files(folder: Path, target: Path, contents: Mapping[str, bytes]) -> list[Path]:
    hint = "choose another folder with `-o`, or move this one away"
    manifest = target / _MANIFEST
    if not target.is_dir() or (any(target.iterdir()) and not manifest.is_file()):
        raise Fault(Code.UNWRITABLE_OUTPUT, f"`{folder}` exists, and emlpc did not write it", hint)
    written = manifest.read_text("utf-8", "replace").split() if manifest.exists() else []
    added = [path for path in target.iterdir() if path.name not in (*written, _MANIFEST, "__pycache__")]
    for path in added:
        if path.name in contents:
            raise Fault(
                Code.UNWRITABLE_OUTPUT, f"`{folder / path.name}` exists, and emlpc did not write it", hint
            )
    return added
