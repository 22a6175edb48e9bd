"""Writing structures with their results, in any of ASE's formats that can hold them."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port
from emlpc.samples.preparing import Sample
from emlpc.samples.structures import Structure, is_structure, same_key, voigt_stress
from emlpc.system.extras import require_extra
from emlpc.training.fields import Columns, quoted
from emlpc.training.samples.dataset import Dataset
from emlpc.training.samples.structure_files import FORMATS, reason
from emlpc.training.table_output import with_label_names

_XYZ = ("xyz", "extxyz")
_OWN_KEYS = {"species", "symbols", "numbers", "z", "pos", "positions", "lattice", "properties", "pbc"}
_OUTDATED = {"energy": "free_energy", "stress": "virial"}  # the data's, once the other is predicted
_ELSE = "write an `.xyz` or `.npz` file"


def check_structures(path: Path, interface: Interface, dataset: Dataset, columns: Columns) -> None:
    kind = _format(path)
    _structure(interface, dataset, 0)
    for name, port in interface.outputs.items():
        key = _key(name, columns)
        if key.lower() in _OWN_KEYS or not _is_word(key):
            hint = f"give it another with `--columns {name}=KEY`"
            raise Fault(Code.UNWRITABLE_OUTPUT, f"a structure cannot have the key {quoted(key)}", hint)
        for label in map(str, port.labels or ()) if kind in _XYZ and port.per else ():
            if label.split() != [label] or not label.isprintable():
                message = f"the label {quoted(label)} cannot stand in a column of an XYZ file"
                raise Fault(Code.UNWRITABLE_OUTPUT, message, "write a `.csv` or `.npz` file")


def write_structures(
    path: Path,
    interface: Interface,
    dataset: Dataset,
    results: Sequence[Mapping[str, Array]],
    columns: Columns,
) -> None:
    """The data's own keys stay, but for those that a result replaces."""
    ase_io = require_extra("ase.io", "ase")
    kind, name = _format(path), str(path.absolute())
    structures = [_structure(interface, dataset, k) for k in range(len(results))]
    keys: list[str] = []
    for atoms, sample, result in zip(structures, dataset.samples, results, strict=True):
        keys = _attach(atoms, interface, sample, result, columns, kind in _XYZ)
    try:
        with warnings.catch_warnings(action="ignore"):
            ase_io.write(name, structures, kind, parallel=False)
            if kind in _XYZ:
                return
            back = Structure(ase_io.read(name, -1, kind, parallel=False, do_not_split_by_at_sign=True))
    except (OSError, MemoryError):
        raise
    except Exception as error:  # each of ASE's writers fails in its own way
        raise Fault(
            Code.UNWRITABLE_OUTPUT, f"ASE cannot write `{path.name}`: {reason(error)}", _ELSE
        ) from None
    for key in keys:  # most formats drop what they have no place for, without a word
        if not any(same_key(key, kept) for kept in back.names()):
            raise Fault(Code.UNWRITABLE_OUTPUT, f"ASE's format `{kind}` cannot hold `{key}`", _ELSE)


def _format(path: Path) -> str:
    formats = require_extra("ase.io.formats", "ase")
    try:
        kind = formats.filetype(str(path.absolute()), read=False)
    except formats.UnknownFileTypeError:
        kind = ""
    if kind not in formats.ioformats or not formats.ioformats[kind].can_write:
        raise Fault(Code.UNWRITABLE_OUTPUT, f"cannot write `{path}`: this kind of file is not known", FORMATS)
    return "extxyz" if kind in _XYZ else str(kind)


def _key(name: str, columns: Columns) -> str:
    return columns[name][0] if len(columns.get(name, ())) == 1 else name


def _is_word(key: str) -> bool:
    return key.isprintable() and not set(key) & set(" :=\"'\\[]{}")


def _structure(interface: Interface, dataset: Dataset, k: int) -> Any:
    """A copy of the data's own structure, or one that is made from `species`, `position` and `cell`."""
    from ase import Atoms
    from ase.calculators.singlepoint import SinglePointCalculator

    record = dataset.records.items[k] if dataset.records else None
    if record is not None and is_structure(record):
        atoms = record.copy()
        atoms.calc = SinglePointCalculator(atoms)
        atoms.calc.results.update(Structure(record).results)
        return atoms

    inputs = {name.lower(): rows for name, rows in dataset.samples[k].inputs.items()}
    species = next((port for name, port in interface.inputs.items() if name.lower() == "species"), None)
    try:
        position = inputs["position"]
        symbols = [0] * len(position)
        if species and species.labels:
            symbols = [species.labels[index] for index in inputs["species"][:, 0]]  # type: ignore[misc]
        cell = inputs.get("cell", np.zeros(9)).reshape(3, 3)
        atoms = Atoms(symbols, position, cell=cell, pbc=cell.any(1))
    except (KeyError, ValueError, TypeError):
        message = "the samples are no structures, with a `position` in space and chemical `species`"
        raise Fault(Code.UNWRITABLE_OUTPUT, message, "write an `.npz` or `.csv` file") from None
    atoms.calc = SinglePointCalculator(atoms)
    return atoms


def _attach(
    atoms: Any,
    interface: Interface,
    sample: Sample,
    result: Mapping[str, Array],
    columns: Columns,
    as_xyz: bool,
) -> list[str]:
    """Put each result where ASE looks for it, and return the keys."""
    from ase.io.extxyz import per_atom_properties, per_config_properties

    keys = []
    for name, value in with_label_names(result, interface.outputs).items():
        port = interface.outputs.get(name) or interface.outputs.get(name.removesuffix("_logits"))
        key = _key(name, columns)
        per_atom = port is not None and _is_per_atom(port, sample, len(atoms))
        value = as_ase_has_it(key, value, port)
        for table in atoms.info, atoms.arrays, atoms.calc.results:
            for old in [old for old in table if same_key(key, old) or same_key(_OUTDATED.get(key, key), old)]:
                del table[old]
        if key in (per_atom_properties if per_atom else per_config_properties):
            atoms.calc.results[key] = value
        else:
            (atoms.arrays if per_atom and as_xyz else atoms.info)[key] = value
        keys.append(key)
    return keys


def _is_per_atom(port: Port, sample: Sample, atoms: int) -> bool:
    return port.per is not None and port.per not in sample.edges and sample.counts[port.per] == atoms


def as_ase_has_it(key: str, value: Array, port: Port | None) -> Any:
    """A lone number has no axis of its own, and a stress has six Voigt entries."""
    if port is None:
        return value
    if key == "stress" and not port.per and value.size == 9:
        return voigt_stress(value)
    if value.shape[-1] == 1:
        return value[:, 0] if port.per else value.item()
    return value
