"""Selection rules: which triples of reps can have an invariant, judged by eigenvalues alone.

Under SO(2), waves of the frequencies i, j and k couple only if i ± j ± k = 0. In general an operator sends an
invariant to 0, so 0 must be one of its eigenvalues on the tensor product, and those follow from the factors'.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array, to_dense
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.summand import Summand
from emlpc.solve.certify import Margins
from emlpc.solve.linalg import ROUNDING, generic
from emlpc.solve.prepare.action import action
from emlpc.solve.prepare.constraints import Constraints
from emlpc.solve.prepare.generators import kappas, torus

FEW_TRIPLES = 200  # so many are solved as soon as they are sifted
MOST_EIGENVALUES = 4 * 10**6


def most_invariants(*sides: Sequence[Summand]) -> Array:
    """For each choice of one summand from every side, a bound on its invariants; infinite if none is known.

    The singular values of a normal operator are the moduli of its eigenvalues. So a vector is only ruled out
    if it moves by more than a solver would have doubts about.
    """
    most = np.full([len(side) for side in sides], np.inf)
    legs = [leg for side in sides for summand in side for leg in summand.legs]
    count = prod(sum(summand.size for summand in side) for side in sides)
    if most.size <= FEW_TRIPLES or count > MOST_EIGENVALUES or not legs:
        return most
    if not all(action(leg).normal for leg in legs):
        return most
    group, floor = legs[0].group, Margins.of(legs).floor
    for k in np.flatnonzero(torus(group)).tolist():
        kappa = kappas(group)[k]
        spectra = [np.concatenate([_spectrum(summand.legs, k, kappa) for summand in side]) for side in sides]
        vanishes = np.abs(_on_product(spectra, kappa)) <= 2 * floor
        for axis, side in enumerate(sides):
            starts = np.cumsum([0, *(summand.size for summand in side[:-1])])
            vanishes = np.add.reduceat(vanishes, starts, axis, int)
        most = np.minimum(most, vanishes)
    return most


def fitting(known: Sequence[Array], legs: Sequence[Leg]) -> Array | None:
    """The first of some bases that the generators fix, to rounding, as vectors of this tensor product."""
    if not known or not legs:
        return None
    constraints = Constraints.given(legs)
    samples = np.array([generic(len(basis)) @ basis.reshape(len(basis), -1) for basis in known])
    fixed = np.ones(len(known), bool)
    for k, scale in enumerate(constraints.scales):
        fixed &= np.abs(constraints.apply(k, samples)).max(axis=1) <= ROUNDING * scale
    return known[int(fixed.argmax())] if fixed.any() else None


def _spectrum(legs: Sequence[Leg], k: int, kappa: float) -> Array:
    """The eigenvalues of operator k on a tensor product."""
    spectra = []
    for leg in legs:
        operator = action(leg).operators[k]
        spectra.append(np.zeros(leg.size) if operator is None else np.linalg.eigvals(to_dense(operator)))
    return _on_product(spectra, kappa).ravel()


def _on_product(spectra: Sequence[Array], kappa: float) -> Array:
    """An axis for each factor. Eigenvalues combine as operators do: a + b + κab."""
    return reduce(lambda a, b: np.add.outer(a, b) + kappa * np.multiply.outer(a, b), spectra, np.zeros(()))
