"""What small solves prove about large ones, so that a basis that cannot fit is refused before it is sought.

The tensor product of invariants is invariant, so dim Inv(A ⊗ B) ≥ dim Inv(A) · dim Inv(B). Under SE(2),
for example, `V**6` has 25 invariants and `V**4` has 6, so `V**10` has at least 150. Nor does a dimension
depend on the order of the factors: one solve stands for all the orders.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from typing import TypeAlias

from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Fault
from emlpc.diagnostics.limits import Limit
from emlpc.solve.invariants import check_size, solve_summand

SMALL = 800  # coordinates: up to here, a solve takes milliseconds and its basis takes no room
MOST_CUTS = 1000  # of one product, that are tried

Powers: TypeAlias = tuple[int, ...]  # how often each of some legs is a factor


def check_dense_bases(products: Iterable[tuple[Leg, ...]], what: str) -> None:
    """Refuse `what` as soon as it is sure that the invariants of these tensor products cannot be listed.

    The products are solved from the smallest up, and each answer tightens the bounds on those that are left.
    """
    large = sorted((legs for legs in products if _size(legs) > SMALL), key=_size)
    for legs in large:
        check_size(legs)
    if sum(8 * _size(legs) ** 2 for legs in large) <= Limit.DENSE_BYTES.current:
        return
    bounds = _Bounds([leg for legs in large for leg in legs])
    counts = Counter(map(bounds.powers, large))
    examples = {bounds.powers(legs): legs for legs in large}

    def check_total() -> None:
        needed = sum(8 * count * _size(examples[p]) * bounds.least(p) for p, count in counts.items())
        Limit.DENSE_BYTES.check(needed, f"{what}, at the very least,")

    check_total()
    for powers in sorted(counts, key=lambda powers: (_size(examples[powers]), -counts[powers])):
        bounds.solve(examples[powers])
        check_total()


class _Bounds:
    """Lower bounds on the numbers of invariants of the tensor products of some legs."""

    def __init__(self, legs: Sequence[Leg]) -> None:
        self.legs = {leg.digest: leg for leg in legs}
        self.exact: dict[Powers, int] = {}
        self.derived: dict[Powers, int] = {}

    def powers(self, legs: Sequence[Leg]) -> Powers:
        counts = Counter(leg.digest for leg in legs)
        return tuple(counts[digest] for digest in self.legs)

    def solve(self, legs: tuple[Leg, ...]) -> None:
        self.exact[self.powers(legs)] = solve_summand(Summand(legs), "auto").space.dimension
        self.derived.clear()

    def least(self, powers: Powers) -> int:
        if powers in self.exact:
            return self.exact[powers]
        if powers not in self.derived:
            self.derived[powers] = self._derive(powers)
        return self.derived[powers]

    def _derive(self, powers: Powers) -> int:
        factors = zip(self.legs.values(), powers, strict=True)
        legs = tuple(leg for leg, power in factors for _ in range(power))
        if _size(legs) <= SMALL:
            with suppress(Fault):  # nobody asked for this solve, so its failure only weakens the bound
                self.solve(legs)
            return self.exact.setdefault(powers, 0)
        if prod(power + 1 for power in powers) > MOST_CUTS:
            return 0
        best = 0
        for first in product(*(range(power + 1) for power in powers)):
            rest = tuple(power - taken for power, taken in zip(powers, first, strict=True))
            if any(first) and first <= rest:
                best = max(best, self.least(first) * self.least(rest))
        return best


def _size(legs: Sequence[Leg]) -> int:
    return prod(leg.size for leg in legs)
