"""An `ase.Atoms` as a sample: the names under which it holds each value. ASE itself is never imported."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emlpc.ir.sets import Listed, Plain
from emlpc.samples.interface import Interface, SampleError
from emlpc.samples.ports import Port

Array = np.ndarray

VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])  # each entry's place in (xx, yy, zz, yz, xz, xy)

# What else a key is called: by other programs, or by ASE once it has read a file's column.
_OTHER_NAMES = {"forces": "force", "force": "forces", "charge": "charges", "z": "numbers", "pos": "positions"}


def is_structure(sample: Any) -> bool:
    return hasattr(sample, "get_chemical_symbols")


def as_dict(sample: Any, interface: Interface) -> Any:
    """What a structure holds of the model's inputs and sets. Anything else is returned as it is."""
    if not is_structure(sample):
        return sample
    structure = Structure(sample)
    found = {name: structure.get(name, port) for name, port in given_ports(interface).items()}
    for name, port in interface.inputs.items():
        if found[name] is None and port.default is None:
            raise SampleError(f"it has no `{name}`", f"its keys are {', '.join(structure.names())}")
    return atom_count(sample, interface) | {name: value for name, value in found.items() if value is not None}


def given_ports(interface: Interface) -> dict[str, Port]:
    """The inputs, and each listed set as a pair of indices for each of its edges."""
    listed = [name for name, definition in interface.sets.items() if isinstance(definition, Listed)]
    return {**interface.inputs, **{name: Port("source, target", 2, name) for name in listed}}


def atom_count(atoms: Any, interface: Interface) -> dict[str, Any]:
    """A model's only plain set is the atoms, even if no input says how many they are."""
    plain = [name for name, definition in interface.sets.items() if isinstance(definition, Plain)]
    return {f"{plain[0]}_count": len(atoms)} if len(plain) == 1 else {}


def periodic_cell(atoms: Any) -> Array:
    return atoms.cell.array * atoms.pbc[:, None]


def full_stress(stress: Any) -> Any:
    """Six Voigt entries as a matrix. Anything else is returned as it is."""
    return np.ravel(stress)[VOIGT] if np.size(stress) == 6 else stress


def voigt_stress(stress: Array) -> Array:
    matrix = stress.reshape(3, 3)
    return (matrix + matrix.T)[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]] / 2


def same_key(key: str, name: Any) -> bool:
    """Whether a structure's value of this name serves for the key."""
    return str(name).lower() in (key.lower(), _OTHER_NAMES.get(key.lower()))


class Structure:
    """The values of an `ase.Atoms`: its own, its arrays, its info and its calculator's results."""

    def __init__(self, atoms: Any, with_results: bool = True) -> None:
        self.atoms = atoms
        self.results: Mapping[str, Any] = getattr(atoms.calc, "results", {}) if with_results else {}

    def names(self) -> Sequence[str]:
        others = [*self.atoms.arrays, *self.atoms.info, *self.results]
        return ["species", "position", "cell", *(str(k) for k in others if k not in ("numbers", "positions"))]

    def get(self, key: str, port: Port) -> Any:
        """The value for this port under a key, in any case; or None."""
        match key.lower():
            case "species":
                by_symbol = port.labels and any(isinstance(label, str) for label in port.labels)
                return self._symbols() if by_symbol else self.atoms.numbers
            case "position":
                return self.atoms.positions
            case "cell":
                return periodic_cell(self.atoms)
        tables = self.atoms.arrays, self.atoms.info, self.results
        found = [(table, name) for table in tables for name in table if same_key(key, name)]
        if not found:
            return None
        # One name may serve twice, as `charge` does for a molecule and for each of its atoms.
        size = port.size * (len(self.atoms) if port.per else 1)
        fitting = [(table, name) for table, name in found if getattr(table[name], "size", 1) == size]
        found = fitting or found
        found = [(table, name) for table, name in found if name == key] or found
        table, name = found[0]
        for other_table, other_name in found[1:]:
            if not np.array_equal(table[name], other_table[other_name]):
                problem = f"it has two different values for `{key}`, under `{name}` and `{other_name}`"
                raise SampleError(problem, "remove or rename one")
        if table is self.results:
            self._require_fresh(name)
        return table[name]

    def _symbols(self) -> Array:
        """ASE is asked once for each chemical element, and not for each atom."""
        _, first, kinds = np.unique(self.atoms.numbers, return_index=True, return_inverse=True)
        return np.array([self.atoms.symbols[int(atom)] for atom in first], str)[kinds]

    def _require_fresh(self, name: str) -> None:
        """A calculator that several structures share holds the results of the last one only."""
        computed = getattr(self.atoms.calc, "atoms", None)
        for part in ("numbers", "positions", "cell", "pbc") if computed is not None else ():
            if not np.array_equal(getattr(computed, part)[:], getattr(self.atoms, part)[:], equal_nan=True):
                problem = f"its calculator's `{name}` is for a structure that differs in its {part}"
                raise SampleError(problem, "keep each structure's values in its `info` and `arrays`")
