"""The solid harmonics of a vector x: the coordinates, in `Harmonic`, of the traceless part of its power.

Each degree is scaled to a mean square of 1 over its written coordinates and the Euclidean unit sphere.
The arrays returned here are between balanced coordinates, in which a model computes.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array, kron, snapped, to_dense
from emlpc.algebra.memo import memoised
from emlpc.algebra.monomials import all_monomials, normal_mean_squares, power_coordinates
from emlpc.algebra.reps.harmonics import harmonic, invariant_form, trace_map, traceless_basis, written_basis
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.powers import power_units, projections
from emlpc.algebra.reps.rep import Rep


def harmonic_coefficients(vector: Leg, degree: int) -> tuple[Array, Array]:
    """The monomials of a degree, and their coefficients in each harmonic: (harmonics, monomials)."""
    monomials = all_monomials(vector.size, degree)
    part = _traceless_part(vector, degree)
    factors = power_coordinates(monomials) * _rescaling(vector)[monomials].prod(axis=1)
    return monomials, part.coordinates @ part.projection * factors


@memoised
def harmonic_recurrence(vector: Leg, degree: int) -> Array:
    """C of shape (harmonics, those of the degree below, vector), such that hₗ = C · (hₗ₋₁ ⊗ x).

    xˡ⁻¹ and its traceless part differ by a multiple of the form, which the next projection removes.
    """
    part, below = _traceless_part(vector, degree), _traceless_part(vector, degree - 1)
    *_, symmetrise = projections(vector.size, degree, antisymmetric=False)
    embed = kron(below.basis.T, np.eye(vector.size))
    product = to_dense(snapped(part.projection @ symmetrise @ embed))
    product = (part.coordinates @ product).reshape(len(product), -1, vector.size)
    return np.einsum("obx,bc,x->ocx", product, np.linalg.inv(below.coordinates), _rescaling(vector))


@dataclass(frozen=True, eq=False)
class _TracelessPart:
    """The traceless tensors in a symmetric power of a vector that has had all its units taken out.

    basis        (harmonics, symmetric power), with orthonormal rows
    projection   of the same shape: the coefficients, in that basis, of any symmetric tensor's traceless part
    coordinates  (harmonics, harmonics): from those coefficients to the layer's result
    """

    basis: Array
    projection: Array
    coordinates: Array


@memoised
def _traceless_part(vector: Leg, degree: int) -> _TracelessPart:
    leg, units = vector.without_units
    if degree == 0:
        return _TracelessPart(np.eye(1), np.eye(1), np.eye(1))
    power = power_units(units, degree, antisymmetric=False)
    if degree == 1:
        basis = projection = np.eye(leg.size)
        written = np.diag(_or_ones(units, leg.size))
    else:
        # The rest of a tensor is a multiple of the inverse form. It is orthogonal only to a Euclidean trace.
        basis = to_dense(traceless_basis(leg, degree))
        multiples = to_dense(trace_map(np.linalg.inv(invariant_form(leg)), degree))
        projection = np.linalg.inv(np.concatenate([basis, multiples]).T)[: len(basis)]
        written = np.eye(len(basis)) if power is None else np.linalg.inv(written_basis(basis, power)).T
    projection = to_dense(snapped(projection))

    monomials = all_monomials(leg.size, degree)
    coefficients = written @ projection * (power_coordinates(monomials) / _or_ones(power, len(monomials)))
    largest = np.abs(coefficients).max()
    radial_part = prod(range(leg.size, leg.size + 2 * degree, 2))  # E|x|²ˡ for a standard normal x
    rms = largest * np.sqrt(normal_mean_squares(monomials, coefficients / largest).mean() / radial_part)
    result_units = _or_ones(harmonic(degree, Rep.leg(vector)).units, len(basis))
    return _TracelessPart(basis, projection, written / rms / result_units[:, None])


def _rescaling(vector: Leg) -> Array:
    """The factors from a vector's balanced coordinates to those without its ordinary units either."""
    return _or_ones(vector.units, vector.size) / _or_ones(vector.without_units[1], vector.size)


def _or_ones(units: Array | None, size: int) -> Array:
    return np.ones(size) if units is None else units
