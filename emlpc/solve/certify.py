"""What makes an answer certain: a gap between zero and non-zero, and a residual on every generator."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

import numpy as np

from emlpc.algebra.groups.group import DEFAULT_TOLERANCE
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics import Code, Fault
from emlpc.solve.prepare.action import action
from emlpc.solve.prepare.constraints import Constraints
from emlpc.solve.prepare.roughness import bracket_error, rounding

DOUBT = 3e-3  # generators that were learned, or rounded, leave singular values up to about here
LEAST_FLOOR = 1e-7
ROUGHEST = 0.025  # rank times tolerance, past which errors can grow as large as the constraints


@dataclass(frozen=True, eq=False)
class Margins:
    """What is at most `noise` counts as zero, what is over `floor` does not, and the rest is in doubt.

    `rank` is the number of generator entries that are multiplied in one entry of a constraint.
    """

    noise: float
    floor: float
    rank: int
    tolerance: float

    @staticmethod
    def of(legs: Sequence[Leg], growth: float = 1.0) -> "Margins":
        """`growth` is how much a product of discrete generators can magnify an error."""
        factors = [leg.group.factors[index] for leg in legs for index in leg.support]
        for factor in factors:
            if error := bracket_error(factor):
                message = f"the Lie generators of {factor.name} are closed under brackets only to {error:.1e}"
                raise Fault(Code.UNCERTIFIED, message, _hint(error, DEFAULT_TOLERANCE))
        noise = growth * sum(action(leg).noise for leg in legs) or DEFAULT_TOLERANCE
        rank = sum(leg.rank for leg in legs) or 1
        places = [place for place in map(rounding, factors) if place is not None]
        doubt = max(DOUBT, min(0.05, rank * max(places))) if places else 0.0
        tolerance = max([DEFAULT_TOLERANCE, *(factor.tolerance for factor in factors)])
        return Margins(noise, max(LEAST_FLOOR, 3 * noise, doubt), rank, tolerance)

    def check_separable(self) -> None:
        """Operators have a length near 1: if an error can be as long, anything passes for invariant."""
        if self.floor > 1:
            remedy = "write the group in coordinates where it stretches less"
            if self.tolerance > DEFAULT_TOLERANCE:
                remedy = "give more exact generators and a smaller `tolerance`"
            raise Fault(
                Code.UNCERTIFIED,
                f"at tensor rank {self.rank}, errors of {self.tolerance:g} in the generators can grow to "
                f"{self.noise:.1e}, which hides the constraints",
                hint=f"{remedy}, or use a lower tensor rank",
            )

    def check_gap(self, values: Array) -> None:
        """Refuse singular values that are neither clearly zero nor clearly not."""
        doubtful = values[(values > self.noise) & (values <= self.floor)]
        if len(doubtful):
            value = float(doubtful.max())
            raise Fault(
                Code.UNCERTIFIED,
                "no clear gap between invariant vectors and others: the generators move one "
                f"by only {value:.1e}",
                _hint(value / self.rank, self.tolerance, self.rank),
            )


def _hint(error: float, tolerance: float, rank: int = 1) -> str:
    """A `tolerance` of one digit that covers `error`, unless it would hide the constraints in turn."""
    wider = max(error, min(5 * error, 2e-3), 2 * tolerance)  # with a margin, where there is room for one
    power = floor(log10(wider))
    if rank * wider > ROUGHEST:
        return "the generators are too rough for this rep: give more digits, or formulas as in `cos(pi/4)`"
    bound = f"`tolerance {ceil(wider / 10**power)}e{power}`".replace(f" 10e{power}", f" 1e{power + 1}")
    if tolerance > DEFAULT_TOLERANCE:
        return f"make the group's `tolerance` the true bound on its generators' errors: try {bound}"
    return (
        "if the generators are rounded or learned, add a bound on their errors to the group, "
        f"such as {bound}; if they are exact, say so with `tolerance 1e-11`"
    )


def certified_residual(legs: Sequence[Leg], vector: Array) -> float:
    """How far the generators, as given, move a generic solution, relative to it and to themselves."""
    if not vector.any():
        return 0.0
    constraints = Constraints.given(legs)
    moved = max(
        (np.linalg.norm(constraints.apply(k, vector)) / scale for k, scale in enumerate(constraints.scales)),
        default=0.0,
    )
    residual = float(moved / np.linalg.norm(vector))
    if residual > 1e-12 and residual > max(1e-9, 4 * Margins.of(legs).noise):
        raise Fault(
            Code.UNCERTIFIED,
            f"the generators move the solution by {residual:.1e} of its length, which is more than their "
            "errors explain",
            hint="write the group in better-conditioned coordinates, or give it a `tolerance`",
        )
    return residual
