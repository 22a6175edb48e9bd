"""Selection rules: which triples of reps can have an invariant, judged by eigenvalues alone.

Under SO(2), waves of the frequencies i, j and k couple only if i ± j ± k = 0. In general an operator sends an
invariant to 0, so 0 must be one of its eigenvalues on the tensor product, and those follow from the factors'.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array, to_dense
from emlpc.algebra.reps.atom import Atom
from emlpc.algebra.reps.summand import Summand
from emlpc.solve.certify import Margins
from emlpc.solve.prepare.action import action
from emlpc.solve.prepare.generators import kappas, torus

FEW_TRIPLES = 200  # so many are solved as soon as they are sifted
MOST_EIGENVALUES = 4 * 10**6


def allowed_triples(*sides: Sequence[Summand]) -> Array:
    """A truth value for each choice of one summand from every side: False proves that it has no invariant.

    The singular values of a normal operator are the moduli of its eigenvalues. So a triple is only ruled out
    if every vector moves by more than a solver would have doubts about.
    """
    allowed = np.ones([len(side) for side in sides], bool)
    atoms = [atom for side in sides for summand in side for atom in summand.atoms]
    count = prod(sum(summand.size for summand in side) for side in sides)
    if allowed.size <= FEW_TRIPLES or count > MOST_EIGENVALUES or not atoms:
        return allowed
    if not all(action(atom).normal for atom in atoms):
        return allowed
    group, floor = atoms[0].group, Margins.of(atoms).floor
    for k in np.flatnonzero(torus(group)).tolist():
        kappa = kappas(group)[k]
        spectra = [np.concatenate([_spectrum(summand.atoms, k, kappa) for summand in side]) for side in sides]
        vanishes = np.abs(_on_product(spectra, kappa)) <= 2 * floor
        for axis, side in enumerate(sides):
            starts = np.cumsum([0, *(summand.size for summand in side[:-1])])
            vanishes = np.logical_or.reduceat(vanishes, starts, axis)
        allowed &= vanishes
    return allowed


def _spectrum(atoms: Sequence[Atom], k: int, kappa: float) -> Array:
    """The eigenvalues of operator k on a tensor product."""
    spectra = []
    for atom in atoms:
        operator = action(atom).operators[k]
        spectra.append(np.zeros(atom.size) if operator is None else np.linalg.eigvals(to_dense(operator)))
    return _on_product(spectra, kappa).ravel()


def _on_product(spectra: Sequence[Array], kappa: float) -> Array:
    """An axis for each factor. Eigenvalues combine as operators do: a + b + κab."""
    return reduce(lambda a, b: np.add.outer(a, b) + kappa * np.multiply.outer(a, b), spectra, np.zeros(()))
