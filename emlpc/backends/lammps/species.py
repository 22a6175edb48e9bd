"""A model's labels as the species that `pair_coeff` names, and the energy of each."""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.lammps.locality import LocalEnergy, refuse
from emlpc.ir.blocks import Scaler

_TABLE = """H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W
Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg
Cn Nh Fl Mc Lv Ts Og"""
ELEMENTS = _TABLE.split()
_OTHERS = [f"user{k:02}" for k in range(1, 21)]  # all the other names that the KIM API has
_ATOMIC_NUMBERS = "species", "numbers", "z"  # the inputs to which ASE gives them


def species_codes(energy: LocalEnergy) -> dict[str, int]:
    """Each name's label, as an index. Labels that are no element are `user01`, `user02`, ... in turn."""
    if energy.species is None:
        return dict.fromkeys([*ELEMENTS, *_OTHERS], 0)
    labels = energy.graph.inputs[energy.species].labels or ()
    if energy.species.lower() in _ATOMIC_NUMBERS:
        labels = tuple(dict(enumerate(ELEMENTS, 1)).get(x, x) if isinstance(x, int) else x for x in labels)
    others = [label for label in labels if label not in ELEMENTS]
    if len(others) > len(_OTHERS):
        reason = f"{len(others)} labels of `{energy.species}` are no chemical element"
        refuse(reason, f"`pair_style kim` has names for the elements, and for {len(_OTHERS)} more species")
    names = dict(zip(others, _OTHERS, strict=False))
    return {names.get(label, str(label)): code for code, label in enumerate(labels)}


def atom_energies(energy: LocalEnergy, scaler: Scaler | None) -> Array:
    """For each label, the offset that training took out of the data. It is added back in float64."""
    offsets = np.zeros(energy.graph.inputs[energy.species].size if energy.species else 1)
    if scaler is None:
        return offsets
    if scaler.shift.any() or not {f"{energy.atoms}.sum", f"{energy.species}.sum"}.issuperset(scaler.slopes):
        refuse("the offset of its energy is not a sum over atoms")
    return sum((slope.ravel() for slope in scaler.slopes.values()), offsets)
