"""Geometry of plain vectors: the `harmonics` of one, and the `volume` that several span."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, prod

import numpy as np

from emlpc import algebra
from emlpc.algebra import matrices
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.powers import projections
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.solid_harmonics import harmonic_coefficients, harmonic_recurrence
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.fibres import coupled_fibres, with_sites
from emlpc.expansion.ports import shape_of
from emlpc.ir.blocks import Shape
from emlpc.ir.typed import Node, Place
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector


def sites_and_vector(rep: Rep) -> tuple[Summand, Rep]:
    """A rep of one kind, as sites that each hold a vector.

    The vector is the fibre. A group that only permutes the axes of space, as the trivial point group does,
    leaves no fibre, and the last factor of sites is then the vector.
    """
    [kind] = rep.kinds
    count = len(kind.sites) if kind.fibre.legs else max(len(kind.sites) - 1, 0)
    return Summand(kind.legs[:count]), Rep.of(rep.group, [(1, Summand(kind.legs[count:]))])


@layer("harmonics")
def harmonics(place: Place, x: Node, l: int) -> Node:  # noqa: E741 (the degree's usual name)
    """The solid harmonics of one vector: `Scalar + V + Harmonic(2) + ... + Harmonic(l)`."""
    if x.rep.copies != 1:
        message = f"`harmonics` takes one vector, but `{x.rep}` has {x.rep.copies} copies"
        first = x.rep.terms[0].summand if x.rep.terms else "V"
        raise Fault(Code.COPIES, message, f"mix them into one first, with `linear({first})`")
    if l < 0:
        raise Fault(Code.BAD_VALUE, f"the degree of `harmonics` must be 0 or more, not {l}", "try `l=2`")
    sites, vector = sites_and_vector(x.rep)
    Limit.RANK.check(l, "`harmonics`")
    Limit.DENSE_BYTES.check(8 * vector.size * comb(vector.size + l - 1, l) ** 2, "`harmonics`")
    degrees = [algebra.harmonic(degree, vector) for degree in range(l + 1)]
    summands = tuple(sites * summand for rep in degrees for _, summand in rep.terms)
    return Harmonics(summands).node(place, [x], Rep.of(x.rep.group, ((1, s) for s in summands)))


@dataclass(frozen=True)
class Harmonics(LayerOp):
    """`summands` has one for each degree from 0. On a line, the degrees above 1 are empty and left out."""

    summands: tuple[Summand, ...]

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        """Each degree is a Clebsch–Gordan product of the one below it with the vector."""
        sites, vector = sites_and_vector(node.inputs[0].rep)
        site_sizes = shape_of(1, sites).sites
        [x] = xs[0].values()
        x = with_sites(b, x, site_sizes)
        parts = [b.constant(1.0, Shape(1, site_sizes))]
        for degree in range(1, len(self.summands)):
            tensor = harmonic_recurrence(vector.multiplied, degree)
            parts.append(coupled_fibres(b, parts[-1], x, tensor[None]))
            b.powers[parts[-1]] = 1.0  # for a unit vector, which is what it is usually given
        pairs = zip(self.summands, parts, strict=True)
        return b.collect((summand, with_sites(b, y, shape_of(1, summand).sites)) for summand, y in pairs)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        _, vector = sites_and_vector(node.inputs[0].rep)
        [(_, x)] = ref.copies(xs[0], node.inputs[0].rep)
        x = x.reshape(-1, vector.size)
        parts = []
        for degree in range(len(self.summands)):
            monomials, coefficients = harmonic_coefficients(vector.multiplied, degree)
            parts.append(ref.xp.prod(x[:, monomials], -1) @ coefficients.T)
        return ref.from_copies(parts, node.rep)


@layer("volume")
def volume(place: Place, cell: Node) -> Node:
    """The absolute determinant of n vectors in n dimensions."""
    if len(cell.rep.kinds) != 1:
        message = f"`volume` takes copies of one vector, not `{cell.rep}`"
        raise Fault(Code.REP_MISMATCH, message, "keep only the vectors, with `select(V)`")
    sites, vector = sites_and_vector(cell.rep)
    n = vector.size
    if cell.rep.copies != n:
        message = f"a volume in `{vector}` is spanned by {n} vectors, but `{cell.rep}` has {cell.rep.copies}"
        raise Fault(Code.COPIES, message, f"give it a `{n}*{cell.rep.terms[0].summand}`")
    Limit.DENSE_BYTES.check(8 * n * comb(n, n // 2) ** 2, "`volume`")
    _require_unit_determinants(vector.multiplied)
    return Volume().node(place, [cell], Rep.of(cell.rep.group, [(1, sites)]))


def _require_unit_determinants(leg: Leg) -> None:
    for k, generator in enumerate(leg.group.generators):
        image = matrices.to_dense(leg.image(k))
        growth = np.trace(image) if generator.lie else np.linalg.slogdet(image)[1]
        if abs(growth) > leg.size * leg.slack(k):
            raise Fault(
                Code.NOT_EQUIVARIANT,
                f"`volume` needs determinants of ±1, but {leg.group} changes volumes in `{leg}`",
                hint="use a group that keeps volumes, such as `SL(n)` or `O(n)`",
                label=f"`{generator.name}` changes them",
            )


@dataclass(frozen=True)
class Volume(LayerOp):
    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        """The wedge product, one vector after another: in three dimensions, (a × b) · c.

        It has no division, so its derivatives are finite for a flat or a zero cell too.
        """
        sites, vector = sites_and_vector(node.inputs[0].rep)
        [cell] = xs[0].values()
        cell = with_sites(b, cell, shape_of(1, sites).sites)
        n = vector.size
        wedge = b.take(cell, range(1))
        for k, projection in enumerate(list(projections(n, n, antisymmetric=True))[1:], 1):
            signs = np.sign(matrices.to_dense(projection)).reshape(1, comb(n, k + 1), comb(n, k), n)
            wedge = coupled_fibres(b, wedge, b.take(cell, range(k, k + 1)), signs)
        return {sites: b.combine((_unit_volume(vector), b.pointwise(wedge, "abs")))}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        _, vector = sites_and_vector(node.inputs[0].rep)
        [cell] = ref.blocks(xs[0], node.inputs[0].rep).values()
        matrix = cell.reshape(vector.size, -1, vector.size).swapaxes(0, 1)  # (sites, vectors, coordinates)
        return _unit_volume(vector) * ref.function("abs", ref.xp.linalg.det(matrix))


def _unit_volume(vector: Rep) -> float:
    """The written volume of the unit cube of the balanced coordinates."""
    return 1.0 if vector.units is None else float(prod(vector.units))
