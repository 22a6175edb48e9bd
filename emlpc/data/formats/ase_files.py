"""The files of structures that no other module claims, which ASE reads and writes."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from typing import Any

from emlpc.data.formats import xyz_files
from emlpc.data.formats.chunks import Chunk, Request, bad_data
from emlpc.data.formats.compression import open_text
from emlpc.data.formats.lammps_types import elements_of_types
from emlpc.data.formats.lists import read_list
from emlpc.data.formats.registry import known_kinds
from emlpc.data.formats.results import Results, unwritable
from emlpc.data.formats.structure_output import check_structures, with_results
from emlpc.diagnostics import Fault
from emlpc.diagnostics.render import visible
from emlpc.samples.interface import SampleError
from emlpc.samples.records import Record, same_key
from emlpc.system.extras import require_extra

_ELSE = "write an `.xyz` or `.npz` file"
_XYZ = ("xyz", "extxyz")
# A line of a LAMMPS data file that names a type's element: `1 W` as a label, or `1 183.84 # W` as a mass.
_NAMED_TYPE = re.compile(r"\s*(\d+)\s+(?:\S+\s*#\s*)?([A-Z][a-z]?)\s*")


def read(path: Path, request: Request) -> Iterator[Chunk]:
    if _kind(path, request) in _XYZ:  # ASE has told by its contents
        return xyz_files.read(path, request)
    return read_list(f"`{path}`", structures(path, request), request)


def structures(path: Path, request: Request) -> Iterator[Any]:
    ase_io, kind = require_extra("ase.io", "ase"), _kind(path, request)
    if kind in _XYZ:
        yield from xyz_files.structures(path, request)
        return
    # ASE takes `-`, and a name that starts with `mysql`, for something else.
    name, options = str(path.absolute()), {"parallel": False, "do_not_split_by_at_sign": True}
    found = _rows(name) if kind in ("db", "json") else ase_io.iread(name, ":", kind, **options)
    if kind.startswith("lammps-"):
        found = _with_elements(found, path, kind, request)
    unreadable = bad_data(f"`{path}`", "ASE cannot read it", known_kinds())
    while True:
        with _refusals(unreadable):
            atoms = next(found, None)
        if atoms is None:
            return
        yield atoms


def _kind(path: Path, request: Request) -> str:
    path.stat()
    if path.is_dir() and any([*path.glob("type.raw"), *path.glob("*/type.raw"), *path.glob("coord.npy")]):
        hint = "convert it to extended XYZ, as DeePMD's `dpdata` does, or to an `.npz` file"
        raise bad_data(f"`{path}`", "this is a folder of DeePMD's, which is not read", hint)
    if path.is_dir() and not (path / "metadata.json").exists() and path.name != "states":  # ASE's two kinds
        raise bad_data(f"`{path}`", "this is a folder", "name the files in it")
    unknown = bad_data(f"`{path}`", "this kind of file is not known", known_kinds())
    if not request.sets:
        raise unknown
    formats = require_extra("ase.io.formats", "ase")
    with _refusals(unknown):
        kind = formats.filetype(str(path.absolute()))
    if kind not in formats.ioformats or kind == "runnerdata":  # which claims every `.data` file
        with open_text(path) as file:
            kind = "lammps-data" if re.search(r"\d\s+atom types", file.read(4096)) else kind
    if kind not in formats.ioformats:
        raise unknown
    return str(kind)


def _rows(name: str) -> Iterator[Any]:
    """Yield the rows of a database with their keys and their `data`, both of which `ase.io` drops."""
    from ase.db import connect

    for row in connect(name, serial=True, use_lock_file=False).select():
        atoms = row.toatoms()
        atoms.info = {**row.key_value_pairs, **row.data}
        yield atoms


def _with_elements(found: Iterator[Any], path: Path, kind: str, request: Request) -> Iterator[Any]:
    """ASE takes LAMMPS's types for atomic numbers, or guesses from masses, and makes up an energy of 0."""
    has_column, named = False, {}
    with open_text(path) as file:
        for line in file if kind != "lammps-dump-binary" else ():
            if kind == "lammps-data" and (label := _NAMED_TYPE.fullmatch(line)):
                named[int(label[1])] = label[2]
            if line.startswith("ITEM: ATOMS"):
                has_column = "element" in line.split()
                break
    for atoms in found:
        types = atoms.arrays.get("type", atoms.numbers)
        is_named = has_column or [named.get(k) for k in types.tolist()] == atoms.get_chemical_symbols()
        if not is_named or (request.types and "type" in atoms.arrays):
            atoms.numbers = elements_of_types(types, request.types)
        if atoms.calc:
            atoms.arrays["forces"], atoms.calc = atoms.calc.results["forces"], None
        yield atoms


@contextmanager
def _refusals(fault: Fault) -> Iterator[None]:
    """ASE's readers and writers each fail in their own way. Any failure becomes the fault, with a reason."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Fault, SampleError, MemoryError, PermissionError):
        raise
    except Exception as error:
        reason = visible(str(error)[:200]) or type(error).__name__
        code, message, hint, _ = fault.args
        raise Fault(code, f"{message}: {reason}", hint) from None


def check(path: Path, results: Results) -> str:
    """Give ASE's name of the format."""
    formats = require_extra("ase.io.formats", "ase")
    unknown = unwritable(f"cannot write `{path.name}`: this kind of file is not known", known_kinds())
    with _refusals(unknown):
        kind = formats.filetype(str(path.absolute()), read=False)
    if kind not in formats.ioformats or not formats.ioformats[kind].can_write:
        raise unknown
    check_structures(results)
    return str(kind)


def write(path: Path, results: Results) -> None:
    kind, name = check(path, results), str(path.absolute())
    import ase.io
    from ase.calculators.singlepoint import SinglePointCalculator
    from ase.io.extxyz import per_atom_properties, per_config_properties

    written, keys = [], []
    with _refusals(unwritable(f"ASE cannot write `{path.name}`", _ELSE)):
        for atoms, per_atom, others in with_results(results):
            if not (atoms.calc or atoms.constraints):  # ASE makes those of an XYZ file's keys
                atoms = ase.io.read(StringIO(xyz_files.frame_text(atoms, {}, {})), format="extxyz")
            computed, keys = getattr(atoms.calc, "results", {}), [*per_atom, *others]
            atoms.calc = SinglePointCalculator(atoms)
            atoms.calc.results.update(computed)
            for known, values in (per_atom_properties, per_atom), (per_config_properties, others):
                for key, value in values.items():
                    (atoms.calc.results if key in known else atoms.info)[key] = value
            written.append(atoms)
        ase.io.write(name, written, kind, parallel=False)
        back = Record(ase.io.read(name, -1, kind, parallel=False, do_not_split_by_at_sign=True))
    for key in keys:  # most formats drop what they have no place for, without a word
        if not any(same_key(key, kept) for kept in back.names()):
            raise unwritable(f"ASE's format `{kind}` cannot hold `{key}`", _ELSE)
