"""Estimates of mean squares, from which the initial weights are scaled to keep activations near 1.

They make up for what activations and gates take away, but not for a constant factor that the user
wrote, which is there on purpose. None depends on the number of sites under S(n).
"""

from collections.abc import Sequence
from math import prod
from typing import assert_never

import numpy as np

from emlpc.ir import blocks, functions
from emlpc.ir.bases import Dense, Irreducible, MapBasis, MapFactor, Orbits, Partitions, Stencil

_KEPT_BY_A_MEAN = 0.5  # a mean keeps all of a feature that the sites share, and none of one that varies


def basis_gain(basis: MapBasis) -> float:
    """The result's mean square, if weights and inputs have mean square 1."""
    return prod(map(_factor_gain, basis))


def _factor_gain(factor: MapFactor) -> float:
    match factor:
        case Dense(elements=elements):
            return float(np.vdot(elements, elements)) / elements.shape[1]
        case Irreducible(into=into, onto=onto, ends=ends):
            return len(ends) * float(np.square(into).sum() * np.square(onto).sum()) / prod(onto.shape[1:])
        case Orbits(values=values):
            return float(np.sum([np.abs(row).sum() for row in values])) / len(values)  # with no copy
        case Partitions(outputs=outputs, patterns=patterns):
            sides = ((set(labels[: len(outputs)]), set(labels[len(outputs) :])) for labels in patterns)
            off_diagonal = [read <= written for written, read in sides if len(written) == len(outputs)]
            return max(1.0, sum(1.0 if direct else _KEPT_BY_A_MEAN for direct in off_diagonal))
        case Stencil(kernel=kernel):
            return _factor_gain(kernel)
    assert_never(factor)


def mean_square(op: blocks.BlockOp, inputs: Sequence[float], copies: Sequence[int]) -> float:
    """The mean square of a block without weights, from its inputs' mean squares and numbers of copies."""
    match op:
        case blocks.Linear(terms) if len(terms) > 1:
            factors = [term.mixing if isinstance(term.mixing, float) else 1.0 for term in terms]
            largest = max(map(abs, factors)) or 1.0
            return sum(power * (factor / largest) ** 2 for power, factor in zip(inputs, factors, strict=True))
        case blocks.Attend():
            return inputs[2]
        case blocks.Join():
            return sum(power * count for power, count in zip(inputs, copies, strict=True)) / sum(copies)
        case blocks.Pointwise(function, exponent):
            return functions.lookup(function, exponent).mean_square
        case blocks.Couple(tensor=tensor) if tensor is not None:
            return prod(inputs) * float(np.square(tensor).sum()) / prod(tensor.shape[:2])
        case blocks.Couple():
            return prod(inputs)
        case blocks.Grad():
            return 1.0
    return inputs[0] if inputs else 1.0
