"""A model's labels as the species that `pair_coeff` names, and the energy of each."""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.lammps.locality import LocalEnergy, refuse
from emlpc.ir.blocks import Port
from emlpc.ir.scalers import Scaler
from emlpc.samples.labels import SYMBOLS

ELEMENTS = SYMBOLS[1:]
_OTHERS = [f"user{k:02}" for k in range(1, 21)]  # all the other names that the KIM API has
_ATOMIC_NUMBERS = "species", "numbers", "z"  # the inputs to which ASE gives them


def species_codes(energy: LocalEnergy) -> dict[str, int]:
    """Each name's label, as an index. Labels that are no element are `user01`, `user02`, ... in turn.

    An untrained label has no name, so that LAMMPS refuses it.
    """
    if energy.species is None:
        return dict.fromkeys([*ELEMENTS, *_OTHERS], 0)
    port = energy.graph.inputs[energy.species]
    labels = port.labels or ()
    trained = [code for code, label in enumerate(labels) if label not in port.untrained]
    if energy.species.lower() in _ATOMIC_NUMBERS:
        labels = tuple(dict(enumerate(ELEMENTS, 1)).get(x, x) if isinstance(x, int) else x for x in labels)
    others = [label for label in labels if label not in ELEMENTS]
    if len(others) > len(_OTHERS):
        reason = f"{len(others)} labels of `{energy.species}` are no chemical element"
        refuse(reason, f"`pair_style kim` has names for the elements, and for {len(_OTHERS)} more species")
    names = dict(zip(others, _OTHERS, strict=False))
    return {names.get(labels[code], str(labels[code])): code for code in trained}


def atom_energies(energy: LocalEnergy, scaler: Scaler | None) -> tuple[Array, list[str]]:
    """Return the offsets that training took out of the data, and the inputs of labels on which they depend.

    The table has an axis for each of those, and a last one for the species. It is added back in float64.
    """
    inputs, offsets = energy.graph.inputs, scaler.offsets if scaler else {}
    if scaler and (scaler.shift.any() or any(one[:2] != ("sum", energy.atoms) for one in offsets)):
        refuse("the offset of its energy is not a sum over atoms")
    names = list(dict.fromkeys(name for one in offsets for name in one.labels if name != energy.species))
    for name in names:
        if inputs[name].default is None:
            refuse(f"the offset of its energy depends on `{name}`", f"give `{name}` a default")
    axes = [*names, energy.species]
    table = np.zeros([inputs[name].size if name else 1 for name in axes])
    for composition, entries in offsets.items():
        places = np.indices(table.shape)[[axes.index(name) for name in composition.labels]]
        table += entries.reshape(composition.sizes(energy.graph))[*places]
    usual = table[*(int(default_of(inputs[name])[0]) for name in names)]
    if unknown := [name for name, code in species_codes(energy).items() if np.isnan(usual[code])]:
        hint = "train it on data that has one, or leave that label out with `-D`"
        refuse(f"it was trained on no energy of {unknown[0]} with the default labels", hint)
    return table, names


def default_of(port: Port) -> list[float]:
    """An input's numbers, or the index of its label."""
    assert port.default is not None
    return [float(x) for x in np.ravel(port.default)]
