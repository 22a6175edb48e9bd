"""What potentials look up: `atomic_number`, `covalent_radius` and `cutoffof`."""

from collections.abc import Sequence

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.ir.sets import Neighbours
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers.fixed import fixed
from emlpc.layers.op import layer
from emlpc.samples.labels import SYMBOLS, label_indices

# In ångströms, by atomic number, from Cordero et al., Dalton Trans. 2008, 2832. The choices among their
# values are ASE's, as are 0.2 for its X and 2.0 for the elements after curium.
_MEASURED_RADII = """
0.20 0.31 0.28 1.28 0.96 0.84 0.76 0.71 0.66 0.57 0.58 1.66 1.41 1.21 1.11 1.07 1.05 1.02 1.06 2.03
1.76 1.70 1.60 1.53 1.39 1.39 1.32 1.26 1.24 1.32 1.22 1.22 1.20 1.19 1.20 1.20 1.16 2.20 1.95 1.90
1.75 1.64 1.54 1.47 1.46 1.42 1.39 1.45 1.44 1.42 1.39 1.39 1.38 1.39 1.40 2.44 2.15 2.07 2.04 2.03
2.01 1.99 1.98 1.98 1.96 1.94 1.92 1.92 1.89 1.90 1.87 1.87 1.75 1.70 1.62 1.51 1.44 1.41 1.36 1.36
1.32 1.45 1.46 1.48 1.40 1.50 1.50 2.60 2.21 2.15 2.06 2.00 1.96 1.90 1.87 1.80 1.69
"""
COVALENT_RADII = [*map(float, _MEASURED_RADII.split())]
COVALENT_RADII += [2.0] * (len(SYMBOLS) - len(COVALENT_RADII))

_HOW = 'declare the input as in `input species: OneOf(["H", "O"]) per Atom`, or with `OneOf([1, 8])`'


@layer("atomic_number")
def atomic_number(place: Place, species: Node) -> Node:
    """The atomic number of each label, which is a chemical symbol or that number."""
    return _looked_up(place, species, range(len(SYMBOLS)))


@layer("covalent_radius")
def covalent_radius(place: Place, species: Node) -> Node:
    """The covalent radius in ångströms of each label, which is a chemical symbol or an atomic number."""
    return _looked_up(place, species, COVALENT_RADII)


def _looked_up(place: Place, species: Node, table: Sequence[float]) -> Node:
    """The entry for each label, from a table by atomic number."""
    if not species.labels:
        raise Fault(Code.OPERAND, "this needs an input's labels, as they are or at one end of an edge", _HOW)
    numbers = label_indices(np.array([*map(str, species.labels)]), tuple(SYMBOLS), chemical=True)
    if (numbers < 0).any():
        label = species.labels[np.argmax(numbers < 0)]
        meant = str(label).capitalize()
        hint = f'write "{meant}"' if meant in SYMBOLS else _HOW
        raise Fault(Code.LABELS, f"the label `{label}` is no chemical symbol or atomic number", hint)
    return fixed(place, species, np.array(table, float)[None, numbers], Rep.scalar(species.rep.group))


@layer("cutoffof")
def cutoffof(place: Place, Edges: Elements) -> float:
    """The cutoff with which `neighbours` made these edges."""
    if not isinstance(Edges.definition, Neighbours):
        hint = "make the edges as in `set Bond = neighbours(position, 5.0)`"
        raise Fault(Code.SETS, f"only `neighbours` have a cutoff, and `{Edges}` is another set", hint)
    return Edges.definition.cutoff
