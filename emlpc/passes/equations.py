"""Homogeneous linear equations with rational coefficients, solved exactly as they arrive."""

from collections import defaultdict
from fractions import Fraction

Form = frozenset[tuple[int, Fraction]]  # Σ coefficient · unknown, as (unknown, coefficient)

ZERO: Form = frozenset()


def unknown(number: int) -> Form:
    return frozenset({(number, Fraction(1))})


def combination(*terms: tuple[Form, Fraction | int]) -> Form:
    total: dict[int, Fraction] = defaultdict(Fraction)
    for form, factor in terms:
        for number, coefficient in form:
            total[number] += factor * coefficient
    return frozenset(term for term in total.items() if term[1])


class Equations:
    """Each equation is solved for its highest unknown, so an unknown depends only on lower ones.

    After `equate(u2, 2·u0)` and `equate(u2, u1)`, u0 is free, and `reduced(u1)` is 2·u0.
    """

    def __init__(self) -> None:
        self.solved: dict[int, Form] = {}

    def equate(self, left: Form, right: Form) -> None:
        difference = self.reduced(combination((left, 1), (right, -1)))
        if difference:
            number, coefficient = max(difference)
            self.solved[number] = combination((unknown(number), 1), (difference, -1 / coefficient))

    def reduced(self, form: Form) -> Form:
        """The same form, in the free unknowns alone."""
        while bound := [term for term in form if term[0] in self.solved]:
            number, coefficient = max(bound)
            form = combination((form, 1), (unknown(number), -coefficient), (self.solved[number], coefficient))
        return form
