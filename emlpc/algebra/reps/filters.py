"""The filters of a steerable kernel: rings times harmonics, sampled on a window.

A turn mixes the harmonics of one ring and degree among themselves, so the filters span a rep of any group
that keeps lengths. On a window of 5×5 cells, up to degree 3, there are 13 of them:

    radius     0     1         2
    degrees    0     0 1 2     0 1 2 3

A ring of radius r stops at degree 2r, since it has too few cells to tell higher degrees from lower ones.
Plain samples still alias: on a square grid, degree 3 answers a slope, as only degree 1 should. So each filter
is moved, as little as it can be, to one that answers polynomials just as a continuous one would.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce
from hashlib import sha256
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.groups.group import Group
from emlpc.algebra.matrices import Array, to_dense
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.harmonics import harmonic
from emlpc.algebra.reps.lattices import axis_leg, from_centre
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.solid_harmonics import harmonic_coefficients
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics.limits import Limit

_WIDTH, _OUTER_WIDTH = 0.6, 0.4  # of a ring's Gaussian, in cells; the window's edge cuts the outer one
_EXACT_UP_TO = 6  # the degree of polynomials; to go higher would bend a filter's answer to fine detail


class FilterLeg(Leg):
    """The rep of a window's filters. Like the window's cells, it is held as an axis of sites."""

    is_permutation = True

    @cached_property
    def digest(self) -> bytes:
        return sha256(b"filters" + super().digest).digest()


class _Ring(NamedTuple):
    """One ring's harmonics of one degree. `values` is (harmonics, cells)."""

    degree: int
    rep: Rep
    values: Array


def steerable_filters(
    group: Group, supports: tuple[int, ...], spheres: tuple[tuple[int, ...], ...], most: int, name: str
) -> tuple[Summand, Array]:
    """The rep of the filters up to the degree `most`, and their values: (filters, cells of the window).

    `spheres` groups the axes that have equal windows. Each group has rings of its own, and a filter is a
    product of one from each. The group must keep the spheres apart.
    """
    leg, values = _filters(group, supports, spheres, most)
    return Summand((replace(leg, group=group, name=name),)) if leg.size > 1 else SCALAR, values


@memoised
def _filters(
    group: Group, supports: tuple[int, ...], spheres: tuple[tuple[int, ...], ...], most: int
) -> tuple[Leg, Array]:
    whole, each = axis_leg(group, sum(map(len, spheres))), []
    for axes in spheres:
        images = (None if image is None else to_dense(image)[np.ix_(axes, axes)] for image in whole.images)
        each.append(_rings(Leg.of(group, "V", len(axes), images), supports[axes[0]], most))
    kept = [rings for rings in product(*each) if sum(ring.degree for ring in rings) <= most]
    leg = Rep.sum(group, [reduce(Rep.__mul__, (ring.rep for ring in rings)) for rings in kept]).multiplied
    Limit.DENSE_BYTES.check(8 * leg.size * prod(supports), "this window's basis")
    values = np.concatenate([reduce(np.kron, (ring.values for ring in rings)) for rings in kept])
    order = [axis for axes in spheres for axis in axes]
    values = values.reshape(-1, *(supports[axis] for axis in order)).transpose(0, *np.argsort(order) + 1)
    return FilterLeg(group, "", leg.size, leg.images, leg.rank), values.reshape(leg.size, -1)


def _rings(vector: Leg, support: int, most: int) -> Iterator[_Ring]:
    """The filters on a cube of cells. The rows of each have a mean squared length of 1."""
    places, outer = from_centre([support] * vector.size), (support - 1) / 2
    distances = np.linalg.norm(places, axis=1)
    exact, most = min(support - 1, _EXACT_UP_TO), min(most, support - 1)
    degrees = range((max(exact, most) if vector.size > 1 else min(exact, 1)) + 1)
    Limit.DENSE_BYTES.check(
        8 * len(places) * support * len(degrees) ** (vector.size - 1), "this window's basis"
    )
    solid = [_solid_harmonics(vector, degree, places / max(outer, 1)) for degree in degrees]
    relative = distances / max(outer, 1)
    polynomials = [(n, solid[n] * relative**k) for n in degrees for k in range(0, exact - n + 1, 2)]
    project = _Projection(polynomials)
    for radius in np.arange(outer % 1, outer + 1):
        width = _OUTER_WIDTH if radius == outer else _WIDTH
        ring = np.exp(-0.5 * np.square((distances - radius) / width)) if radius else 1.0 * (distances == 0)
        for degree in degrees[: min(most, int(2 * radius)) + 1]:
            values = project(degree, ring * solid[degree] / np.where(relative > 0, relative, 1) ** degree)
            scale = np.sqrt(len(values)) / np.linalg.norm(values)
            yield _Ring(degree, harmonic(degree, Rep.leg(vector)), scale * values)


def _solid_harmonics(vector: Leg, degree: int, places: Array) -> Array:
    monomials, coefficients = harmonic_coefficients(vector, degree)
    return coefficients @ places[:, monomials].prod(axis=-1).T


class _Projection:
    """The projection onto filters without aliasing. `polynomials` are harmonics times powers of the radius.

    Such a filter's sum with a polynomial of another degree of harmonics is 0. With those of its own degree,
    it is a multiple of the identity. So it lies outside the polynomials' span, but for their dual basis.
    """

    def __init__(self, polynomials: list[tuple[int, Array]]) -> None:
        self.span = np.concatenate([values for _, values in polynomials])
        self.dual = np.linalg.pinv(self.span).T
        parts = np.split(self.dual, np.cumsum([len(values) for _, values in polynomials])[:-1])
        self.duals = [(degree, part.ravel()) for (degree, _), part in zip(polynomials, parts, strict=True)]

    def __call__(self, degree: int, values: Array) -> Array:
        own = np.reshape([part for other, part in self.duals if other == degree], (-1, values.size))
        inside = np.linalg.lstsq(own.T, values.ravel())[0] @ own
        return values - values @ self.span.T @ self.dual + inside.reshape(values.shape)
