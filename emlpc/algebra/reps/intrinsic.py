"""The reps that every factor has of its own: `Det`, `Adjoint` and `Regular`."""

from collections.abc import Sequence
from itertools import chain, combinations, islice, product

import numpy as np

from emlpc.algebra import matrices
from emlpc.algebra.echelon import orthonormal_in_units
from emlpc.algebra.groups import cayley
from emlpc.algebra.groups.closure import acted, lie_algebra
from emlpc.algebra.groups.group import Factor, Group
from emlpc.algebra.matrices import Matrix, from_permutation, largest, snapped
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.constructions import in_basis
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit


def determinant(group: Group, factor: int | None = None) -> Rep:
    factor, name = _chosen(group, factor, "Det")
    images = _determinants(group.factors[factor])
    if not all(np.isfinite(image).all() for image in images) or any(
        not generator.lie and not image.any()
        for generator, image in zip(group.factors[factor].generators, images, strict=True)
    ):
        message = f"`{name}` of {group} is beyond the range of float64"
        raise Fault(Code.BAD_VALUE, message, hint="scale the generators towards determinant 1")
    return Rep.leg(factor_leg(group, factor, name, 1, images))


def adjoint(group: Group, factor: int | None = None) -> Rep:
    """The action on the Lie algebra, in the real basis that Gram-Schmidt makes of generators and brackets."""
    factor, name = _chosen(group, factor, "Adjoint")
    own = group.factors[factor]
    algebra = lie_algebra(own, None)
    if not own.is_exact and algebra.clear_part().derivations != algebra.derivations:
        message = f"the dimension of {own.name}'s Lie algebra is unclear at the tolerance {own.tolerance:g}"
        raise Fault(Code.UNCERTIFIED, message, hint="list a whole basis of it, or give more digits")
    size, images = _adjoint_images(own)
    if size == 0:
        message = f"{own.name} has no Lie algebra, so `{name}` would be empty"
        raise Fault(Code.NO_SUCH_REP, message, hint="`V >> V` is the action by conjugation on all matrices")
    leg = factor_leg(group, factor, name, size, images, rank=2)
    if own.units is not None:  # the basis is orthonormal in the written coordinates
        rows = np.ascontiguousarray(matrices.to_dense(algebra.basis))
        units = np.outer(own.units, 1 / own.units).ravel()
        real_units = np.repeat(units, 2) if np.iscomplexobj(rows) else units
        mixing, _ = orthonormal_in_units(rows.view(np.float64), real_units)
        leg = in_basis(leg, mixing)
    return Rep.leg(leg)


def regular(group: Group, factor: int | None = None) -> Rep:
    """The action g·e_h = e_gh. Elements are ordered breadth first, from the identity."""
    factor, name = _chosen(group, factor, "Regular")
    own, most = group.factors[factor], Limit.ELEMENTS.current
    hint = "`tensors(w)` makes hidden features for any group"
    for generator in own.generators:
        if generator.lie and largest(generator.matrix):
            message = (
                f"`{name}` needs a finite group, but {own.name} has the Lie generator `{generator.name}`"
            )
            raise Fault(Code.NO_SUCH_REP, message, hint=hint)
    if (word := _endless_word(own, most)) is not None:
        element = cayley.spelling(word, [generator.name for generator in own.generators if not generator.lie])
        raise Fault(
            Code.NO_SUCH_REP,
            f"`{name}` needs a finite group of at most {most:,} elements, "
            f"but the powers of `{element}` do not come back to the identity",
            hint="if the generators are inexact, give them more digits or a `tolerance`; "
            f"if the group is that large, raise the limit with `{Limit.ELEMENTS.flag} N`",
        )
    found = _regular_images(own, most)
    if found is None:
        raise Fault(
            Code.LIMIT,
            f"`{name}` needs a finite group of at most {most:,} elements, but {own.name} has more",
            hint=f"if it is finite, raise the limit with `{Limit.ELEMENTS.flag} N`; {hint}",
        )
    return Rep.leg(factor_leg(group, factor, name, *found))


def factor_leg(
    group: Group, factor: int, name: str, size: int, images: Sequence[Matrix | None], rank: int = 1
) -> Leg:
    """The leg with these images of one factor's generators, on which the other factors act trivially."""
    own = dict(zip(group.generators_of(factor), images, strict=True))
    return Leg.of(group, name, size, map(own.get, range(len(group.generators))), rank)


def _chosen(group: Group, factor: int | None, name: str) -> tuple[int, str]:
    """The factor that is meant, and the rep's spelling."""
    if len(group.factors) == 1:
        return 0, name
    if factor is None:
        choices = ", ".join(f"`{name}[{k}]` for {own.name}" for k, own in enumerate(group.factors))
        raise Fault(Code.WHICH_FACTOR, f"which factor's `{name}` is meant?", hint=f"write {choices}")
    return factor, f"{name}[{factor}]"


@memoised
def _determinants(factor: Factor) -> tuple[np.ndarray, ...]:
    """A trace within its error of 0 is 0, and a determinant within its error of ±1 is ±1."""
    images = []
    for generator in factor.generators:
        matrix = generator.matrix
        if generator.lie:
            value, growth = matrix.trace(), factor.size * generator.scale
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                value = matrices.determinant(matrix)
            gradient = abs(matrices.inverse(matrix)).T  # of log det, in each entry
            growth = (gradient * abs(matrix) if factor.is_exact else gradient).sum()
        for exact in (0,) if generator.lie else (1, -1):
            if abs(value - exact) <= min(growth * factor.tolerance, 0.1 * generator.scale):
                value = exact
        images.append(np.array([[value]]) + 0.0)
    return tuple(images)


@memoised
def _adjoint_images(factor: Factor) -> tuple[int, tuple[Matrix, ...]]:
    algebra = lie_algebra(factor, None)
    if not algebra.derivations:
        return 0, ()
    images = (
        snapped(algebra.coordinates(acted(generator.matrix, generator.lie, algebra.basis)).T, generator.scale)
        for generator in factor.generators
    )
    return len(algebra.derivations), tuple(images)


@memoised
def _endless_word(factor: Factor, most: int) -> cayley.Word | None:
    """A short word whose order is above `most`. Finding one spares the listing of that many elements."""
    letters = [generator.matrix for generator in factor.generators if not generator.lie]
    words = chain(product(range(len(letters)), repeat=1), islice(combinations(range(len(letters)), 2), 16))
    for word in words:
        element = cayley.multiply(letters, word, factor.size)
        if cayley.order(element, len(word) * factor.tolerance, most) is None:
            return word
    return None


@memoised
def _regular_images(factor: Factor, most: int) -> tuple[int, tuple[Matrix | None, ...]] | None:
    letters = [generator.matrix for generator in factor.generators if not generator.lie]
    walk = cayley.walk(letters, factor.size, factor.tolerance, most)
    if not walk.is_complete:
        return None
    if (np.sort(walk.table, axis=0) != np.arange(len(walk.table))[:, None]).any():
        message = f"the elements of {factor.name} cannot be told apart at the tolerance {factor.tolerance:g}"
        raise Fault(Code.UNCERTIFIED, message, hint="give more digits, and a smaller `tolerance`")
    columns = iter(walk.table.T)
    images = (None if g.lie else from_permutation(np.argsort(next(columns))) for g in factor.generators)
    return len(walk.table), tuple(images)
