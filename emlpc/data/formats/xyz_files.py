"""Extended XYZ files. ASE's writer is not used, since it rounds values per atom to 8 decimals."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from emlpc.data.formats.chunks import Chunk, Request, quoted
from emlpc.data.formats.compression import open_text
from emlpc.data.formats.lists import read_records
from emlpc.data.formats.results import Results, unwritable
from emlpc.data.formats.stresses import full_stress
from emlpc.data.formats.structure_output import check_structures, with_results
from emlpc.data.formats.xyz_frames import read_frames
from emlpc.data.formats.xyz_header import header_text, words_of
from emlpc.system.extras import require_extra

SUFFIXES = (".xyz", ".extxyz")

_KINDS = {"f": "R", "i": "I", "u": "I", "b": "L"}


def read(path: Path, request: Request) -> Iterator[Chunk]:
    return read_records(f"`{path}`", read_frames(path, request), request)


def structures(path: Path, request: Request) -> Iterator[Any]:
    """Yield each frame as an `ase.Atoms`, whose `info` has the text of its keys."""
    ase = require_extra("ase", "ase")
    for frame in read_frames(path, request):
        atoms = ase.Atoms(
            frame.arrays.pop("species"),
            frame.arrays.pop("position"),
            cell=frame.box,
            pbc=frame.pbc,
            info=frame.info,
        )
        atoms.arrays = frame.arrays | atoms.arrays
        yield atoms


def check(path: Path, results: Results) -> None:
    check_structures(results)
    for port in results.interface.outputs.values():
        _check_words(list(map(str, port.labels or ())) if port.per else [])


def write(path: Path, results: Results) -> None:
    with open_text(path, "w") as file:
        for atoms, per_atom, others in with_results(results):
            file.write(_frame_text(atoms, per_atom, others))


def _frame_text(atoms: Any, per_atom: dict[str, Any], others: dict[str, Any]) -> str:
    arrays = {"species": np.array(atoms.get_chemical_symbols(), str), "pos": atoms.positions}
    arrays |= {key: values for key, values in atoms.arrays.items() if key not in ("numbers", "positions")}
    info = dict(atoms.info)
    if atoms.calc:
        from ase.io.extxyz import per_atom_properties

        for key, value in atoms.calc.results.items():
            (arrays if key in per_atom_properties else info)[key] = value
    for constraint in atoms.constraints:
        if type(constraint).__name__ in ("FixAtoms", "FixCartesian"):
            free = arrays.setdefault("move_mask", np.ones((len(atoms), 3), bool))
            free[constraint.index] &= ~np.asarray(getattr(constraint, "mask", True), bool)
    arrays, info = arrays | per_atom, info | others
    if np.shape(info.get("stress", ())) == (6,):
        info["stress"] = full_stress(info["stress"][None])[0]

    properties, columns = [], list[list[str]]()
    for key, values in arrays.items():
        values = np.reshape(values, (len(atoms), prod(np.shape(values)[1:])))
        properties.append(f"{key}:{_KINDS.get(values.dtype.kind, 'S')}:{values.shape[1]}")
        columns += map(words_of, values.T)
        if values.dtype.kind not in _KINDS:
            _check_words(words_of(values.ravel()))
    pairs = {"Lattice": atoms.cell.array.ravel()} if atoms.cell.any() else {}
    pairs |= {"Properties": ":".join(properties), **info, "pbc": atoms.pbc}
    lines = [str(len(atoms)), " ".join(header_text(str(key), value) for key, value in pairs.items())]
    return "\n".join([*lines, *map(" ".join, zip(*columns, strict=True)), ""])


def _check_words(words: list[str]) -> None:
    for word in set(words):
        if word.split() != [word] or not word.isprintable():
            message = f"the label {quoted(word)} cannot stand in a column of an XYZ file"
            raise unwritable(message, "write a `.csv` or `.npz` file")
