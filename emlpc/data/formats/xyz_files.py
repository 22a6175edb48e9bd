"""Extended XYZ files. ASE's writer is not used: it rounds to 8 decimals, and makes the label `F` false."""

import json
import re
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import Chunk, Request, quoted
from emlpc.data.formats.compression import open_text
from emlpc.data.formats.lists import read_numbered
from emlpc.data.formats.results import Results, unwritable
from emlpc.data.formats.stresses import full_stress
from emlpc.data.formats.structure_output import check_structures, with_results
from emlpc.data.formats.xyz.frames import read_frames
from emlpc.data.formats.xyz.header import MATRICES, Written

SUFFIXES = (".xyz", ".extxyz")
COMPRESSIBLE = True

_KINDS = {"f": "R", "i": "I", "u": "I", "b": "L"}


def read(path: Path, request: Request) -> Iterator[Chunk]:
    return read_numbered(f"`{path}`", read_frames(path, request), request)


def structures(path: Path, request: Request) -> Iterator[Any]:
    return (atoms for atoms, _ in read_frames(path, request))


def check(path: Path, results: Results) -> None:
    check_structures(results)
    _check_words(str(x) for port in results.interface.outputs.values() if port.per for x in port.labels or ())


def write(path: Path, results: Results) -> None:
    with open_text(path, "w") as file:
        file.writelines(frame_text(*structure) for structure in with_results(results))


def frame_text(atoms: Any, per_atom: dict[str, Any], others: dict[str, Any]) -> str:
    arrays = {"species": np.array(atoms.get_chemical_symbols(), str), "pos": atoms.positions}
    arrays |= {key: values for key, values in atoms.arrays.items() if key not in ("numbers", "positions")}
    info = {"Lattice": atoms.cell.array.ravel()} if atoms.cell.any() else {}
    info |= {"Properties": "", **atoms.info}
    if atoms.calc:
        from ase.io.extxyz import per_atom_properties

        for key, value in atoms.calc.results.items():
            (arrays if key in per_atom_properties else info)[key] = value
    for fixed in [one for one in atoms.constraints if type(one).__name__ in ("FixAtoms", "FixCartesian")]:
        free = arrays.setdefault("move_mask", np.ones((len(atoms), 3), bool))
        free[fixed.index] &= ~np.asarray(getattr(fixed, "mask", True), bool)

    properties, columns = [], list[list[str]]()
    for key, values in (arrays | per_atom).items():
        values = np.reshape(values, (len(atoms), prod(np.shape(values)[1:])))
        properties.append(f"{key}:{_KINDS.get(values.dtype.kind, 'S')}:{values.shape[1]}")
        columns += map(_words, values.T)
        _check_words(() if values.dtype.kind in _KINDS else _words(values.ravel()))
    info |= {"Properties": ":".join(properties), **others, "pbc": atoms.pbc}
    header = " ".join(f"{_enclosed(str(key))}={_enclosed(_text(key, value))}" for key, value in info.items())
    return "\n".join([str(len(atoms)), header, *map(" ".join, zip(*columns, strict=True)), ""])


def _text(key: str, value: Any) -> str:
    """Spell a value so that it is read back as it is, here and by ASE."""
    if isinstance(value, Written):
        if key != "stress":  # of which ASE reads no six entries
            return value
        value = value.parsed(key)
    value = getattr(value, "symbol", value)  # of a space group
    if isinstance(value, str):
        read = Written(value).parsed(key)
        if isinstance(read, str) and read == value and value.isprintable() and value.strip(" ,"):
            return value
    elif isinstance(value, np.ndarray | np.number | np.bool_ | int | float):
        array = full_stress(np.asarray(value)[None])[0] if key == "stress" else np.asarray(value)
        keeps_shape = not array.ndim or (array.size > 1 and (array.ndim == 1 or key in MATRICES))
        if array.dtype.kind in _KINDS and keeps_shape:
            return " ".join(_words(array.T.ravel()))
    return "_JSON " + json.dumps(value, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))


def _words(values: Array) -> list[str]:
    return list(map(str, (np.where(values, "T", "F") if values.dtype == bool else values).tolist()))


def _enclosed(text: str) -> str:
    escaped = re.sub(r'(["\\])', r"\\\1", text)
    return text if re.fullmatch(r"""[^\s"'\\=\[\]{}]+""", text) else f'"{escaped}"'


def _check_words(words: Iterable[str]) -> None:
    for word in set(words):
        if word.split() != [word] or not word.isprintable():
            message = f"the label {quoted(word)} cannot stand in a column of an XYZ file"
            raise unwritable(message, "write a `.csv` or `.npz` file")
