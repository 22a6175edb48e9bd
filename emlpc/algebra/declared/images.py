"""Reps that a user declares: by the generators' images, or by a function of the group element."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import ceil

import numpy as np

from emlpc.algebra.declared.brackets import check_brackets
from emlpc.algebra.declared.relations import FINEST, check_factors_commute, check_relations
from emlpc.algebra.groups.cayley import Word, letter_error, multiply, spelling
from emlpc.algebra.groups.group import Group
from emlpc.algebra.invertible import check_matrix, is_invertible
from emlpc.algebra.matrices import (
    Array,
    Matrix,
    distance,
    exponential,
    identity,
    largest,
    snapped,
    tidy,
    to_dense,
)
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.scaling import EVEN
from emlpc.algebra.units import balanced, to_balanced, to_written
from emlpc.diagnostics import Code, Fault

SHORT_STEP = 0.2  # the norm of a logarithm: small enough for its series, large enough to keep 15 digits
TRIAL_PAIRS, TRIAL_WORDS = 36, 8


def rep_from_images(group: Group, factor: int | None, name: str, size: int, images: Sequence[Matrix]) -> Rep:
    """`images` has one matrix for each generator of the factor, or of the whole group if that is None."""
    own = _generators(group, factor)
    for k, image in zip(own, images, strict=True):
        generator = group.generators[k]
        what = f"the image of `{generator.name}` in `{name}`"
        hint = "a generator that does nothing has the identity as its image"
        check_matrix(image, size, what, Code.IMAGES, not generator.lie, hint)
    given = dict(zip(own, images, strict=True))
    return _checked(Leg.from_written(group, name, size, map(given.get, range(len(group.generators)))))


def rep_from_function(
    group: Group, factor: int | None, name: str, size: int, function: Callable[[Matrix], Matrix]
) -> Rep:
    """The rep g ↦ function(g) of the base matrices. Lie images are its derivatives at the identity."""
    base = Rep.base(group).multiplied if factor is None else Leg.base(group, factor)
    own = _generators(group, factor)
    rho = _Function(name, size, function, base.units)
    if distance(rho(identity(base.size)), identity(size)) > FINEST:
        raise rho.fault("it does not send the identity to the identity")
    if (units := _rough_units(rho, base, own)) is not None:
        with suppress(Fault):  # the units may come of rounding in the function's values
            return _from_function(replace(rho, units=units), base, own)
    return _from_function(rho, base, own)


def _rough_units(rho: "_Function", base: Leg, own: range) -> Array | None:
    """The units of the function's values, from one element for each generator, unless they hardly matter."""
    elements = []
    for k in own:
        image = base.image(k)
        is_lie = base.group.generators[k].lie
        elements.append(exponential(SHORT_STEP / (_norm(image) or 1.0) * image) if is_lie else image)
    units = balanced([*map(rho, elements)], [1.0] * len(elements), base.group.tolerance).units
    return None if units is None or units.max() <= EVEN * units.min() else units


def _from_function(rho: "_Function", base: Leg, own: range) -> Rep:
    group = base.group
    images = {
        k: rho.derivative(base.image(k)) if group.generators[k].lie else rho(base.image(k)) for k in own
    }
    rank = 1 if all(factor.is_exact for factor in group.factors) else rho.sensitivity(base)
    _check_products(rho, base, images, max(rank * group.tolerance, FINEST))
    draft = Leg.of(group, rho.name, rho.size, map(images.get, range(len(group.generators))), rank, rho.units)
    written = draft.without_errors(rounding_only=rank * group.tolerance > FINEST and rho.units is None)
    return _checked(Leg.from_written(group, rho.name, rho.size, written.written_images(), rank))


def _generators(group: Group, factor: int | None) -> range:
    return range(len(group.generators)) if factor is None else group.generators_of(factor)


def _checked(leg: Leg) -> Rep:
    if leg.size < 1:
        message = f"`{leg}` would have {leg.size} coordinates"
        raise Fault(Code.BAD_VALUE, message, hint="`0*Scalar` is empty")
    for generator, image in zip(leg.group.generators, leg.images, strict=True):
        if image is not None and not generator.lie and not is_invertible(image):
            message = f"the image of `{generator.name}` in `{leg}` is singular to within rounding"
            hint = "its entries differ too much in size, in any units; choose a generator nearer the identity"
            raise Fault(Code.IMAGES, message, hint=hint)
    for factor in sorted(leg.support):
        check_brackets(leg, factor)
        check_relations(leg, factor)
    if len(leg.support) > 1:
        check_factors_commute(leg)
    return Rep.leg(leg)


@dataclass(frozen=True)
class _Function:
    """A user's function, whose every value is checked, between balanced coordinates."""

    name: str
    size: int
    function: Callable[[Matrix], Matrix]
    base_units: Array | None
    units: Array | None = None

    def __call__(self, element: Matrix) -> Matrix:
        value = self.function(tidy(to_written(element, self.base_units)))
        hint = "a rep sends each group element to an invertible matrix"
        check_matrix(value, self.size, f"a value of `{self.name}`", Code.IMAGES, True, hint)
        return tidy(to_balanced(value, self.units))

    def fault(self, reason: str) -> Fault:
        hint = "a rep must have ρ(g @ h) = ρ(g) @ ρ(h) for all elements g and h"
        return Fault(Code.BROKEN_RELATION, f"`{self.name}` is not a rep: {reason}", hint=hint)

    def derivative(self, generator: Matrix) -> Matrix:
        """dρ(X) is log ρ(exp tX) / t for every small t, so no limit is taken and no digit is lost."""
        if largest(generator) == 0:
            return np.zeros((self.size, self.size))

        def change(time: float) -> Array:
            return to_dense(self(exponential(time * generator))) - np.eye(self.size)

        tiny = 1e-7 / _norm(generator)  # a rough first derivative, so that a fast rep does not wrap around
        time = SHORT_STEP / max(_norm(change(tiny)) / tiny, _norm(generator))
        difference = change(time)
        if _norm(difference) > 2 * SHORT_STEP:
            raise self.fault("it is not smooth at the identity")
        series = np.zeros_like(difference)
        for power in range(40, 0, -1):  # log(1 + E) = E (1 − E (1/2 − E (1/3 − ...)))
            series = difference @ (np.eye(self.size) / power - series)
        unit = largest(generator) * max(1, round(largest(series) / time / largest(generator)))
        return snapped(series / time, unit)

    def sensitivity(self, base: Leg) -> int:
        """The factor by which the image multiplies an error in the base matrix's entries."""
        nudge = 1e-6 * np.random.default_rng(0).choice([-1.0, 1.0], (base.size, base.size))
        return max(1, ceil(distance(self(np.eye(base.size) + nudge), identity(self.size)) / 1e-6))


def _check_products(rho: _Function, base: Leg, images: dict[int, Matrix], tolerance: float) -> None:
    """The function must agree with its images on short words. Lie steps are short too: covers are allowed."""
    generators, rng = base.group.generators, np.random.default_rng(0)
    names, letters, values = [], [], []
    for k, image in images.items():
        if not generators[k].lie:
            names.append(generators[k].name)
            letters.append(base.image(k))
            values.append(image)
        elif largest(base.image(k)):
            for time in rng.uniform([0.5, -2], [1, -1]) * SHORT_STEP / _norm(base.image(k)):
                names.append(f"expm({time:.3g}*{generators[k].name})")
                letters.append(exponential(time * base.image(k)))
                values.append(exponential(time * image))
    if not letters:
        return
    pairs = list(product(range(len(letters)), repeat=2))
    words: list[Word] = [pairs[k] for k in rng.permutation(len(pairs))[:TRIAL_PAIRS]]
    words += map(tuple, rng.integers(len(letters), size=(TRIAL_WORDS, 4)).tolist())
    error = letter_error([*letters, *values], base.size, tolerance)
    for word in words:
        expected = multiply(values, word, rho.size)
        found = rho(multiply(letters, word, base.size))
        if not distance(found, expected) <= min(len(word) * error, 0.1) * max(1.0, largest(expected)):
            raise rho.fault(
                f"its value at `{spelling(word, names)}` is not the product of the generators' images"
            )


def _norm(matrix: Matrix) -> float:
    """The largest absolute sum of a row."""
    return float(abs(matrix).sum(axis=1).max())
