"""Structures with their results attached, for any format that holds structures."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.formats.chunks import quoted
from emlpc.data.formats.results import SPREAD, Results, unwritable
from emlpc.data.formats.stresses import voigt_stress
from emlpc.ir.sets import Plain
from emlpc.samples.ports import Port
from emlpc.samples.records import same_key
from emlpc.system.extras import require_extra

_OWN_KEYS = re.compile("species|symbols|numbers|z|pos|positions?|lattice|properties|pbc", re.IGNORECASE)
_OUTDATED = {"energy": "free_energy", "stress": "virial"}  # the data's, once the other is predicted
_MATRICES = ("dielectric_tensor", "born_effective_charges")


def check_structures(results: Results) -> None:
    next(_structures(results))
    for name in results.interface.outputs:
        key = _key(name, results)
        if _OWN_KEYS.fullmatch(key) or not key.isprintable() or set(key) & set(" :=\"'\\[]{}"):
            hint = f"give it another with `--columns {name}=KEY`"
            raise unwritable(f"a structure cannot have the key {quoted(key)}", hint)


def _key(name: str, results: Results) -> str:
    return results.columns[name][0] if len(results.columns.get(name, ())) == 1 else name


def with_results(results: Results) -> Iterator[tuple[Any, dict[str, Any], dict[str, Any]]]:
    """Yield each structure, less the keys that results replace, with its results per atom and the others."""
    named, interface = results.named(), results.interface
    inputs = {key for name in interface.inputs for key in results.columns.get(name, [name])}
    for sample, atoms in enumerate(_structures(results)):
        per_atom, others = dict[str, Any](), dict[str, Any]()
        for name, value in named.part(sample, sample + 1).as_dicts()[0].items():
            key, per = _key(name, results), named.per[name]
            is_per_atom = per and isinstance(interface.sets[per], Plain) and len(value) == len(atoms)
            table, outdated = atoms.arrays if is_per_atom else atoms.info, (key, _OUTDATED.get(key, key))
            for old in [old for old in table if any(same_key(one, old) for one in outdated)]:
                if old not in inputs and not old.startswith("initial_"):
                    del table[old]
            for old in outdated if atoms.calc else ():
                atoms.calc.results.pop(old.lower(), None)
            is_stress = name.lower().removesuffix(SPREAD) in ("stress", "stresses")
            if is_stress and "cell" in interface.inputs and atoms.cell.rank < 3:
                continue  # there is no volume
            port = interface.outputs.get(name) or interface.outputs.get(name.removesuffix("_logits"))
            (per_atom if is_per_atom else others)[key] = as_ase_has_it(key, value, port)
        yield atoms, per_atom, others


def as_ase_has_it(key: str, value: Array, port: Port | None) -> Any:
    """Give one sample's value ASE's shape: a lone number has no axis, and a stress has six Voigt entries."""
    if port is None:
        return value
    key = key.removesuffix(SPREAD)
    if value.shape[-1] == 9 and key == ("stresses" if port.per else "stress"):
        return voigt_stress(value)
    if value.shape[-1] == 9 and key in _MATRICES:
        return value.reshape(*value.shape[:-1], 3, 3)
    if value.shape[-1] == 1:
        return value[:, 0] if port.per else value.item()
    return value


def _structures(results: Results) -> Iterator[Any]:
    """Yield the data's own structures, or ones that are made from `species`, `position` and `cell`."""
    ase = require_extra("ase", "ase")
    if results.structures:
        yield from results.structures()
        return
    labels = {name.lower(): port.labels for name, port in results.interface.inputs.items()}.get("species")
    for sample in range(results.inputs.size):
        inputs = {name.lower(): x for name, x in results.inputs.part(sample, sample + 1).columns.items()}
        try:
            position, cell = inputs["position"], inputs.get("cell", np.zeros(9)).reshape(3, 3)
            symbols = [labels[k] for k in inputs["species"][:, 0]] if labels else [0] * len(position)
            atoms = ase.Atoms(symbols, position, cell=cell, pbc=cell.any(1))
        except (KeyError, ValueError, TypeError):
            message = "the samples are no structures, with a `position` in space and chemical `species`"
            raise unwritable(message, "write an `.npz` or `.csv` file") from None
        yield atoms
