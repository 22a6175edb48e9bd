"""Which summands `inner` pairs up, and by which invariant forms."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from emlpc import solve
from emlpc.algebra.echelon import echelon
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit


def shared_sites(a: Summand, b: Summand, layer: str) -> Summand:
    """The sites on which two summands meet."""
    if a.sites and b.sites and a.sites != b.sites:
        raise Fault(
            Code.SITES,
            f"`{layer}` works site by site, but `{a}` and `{b}` have different sites",
            hint="bring one side to the other's sites with `linear` or `mean`, or use `outer` for all pairs",
            label=f"the sites are `{Summand(a.sites)}` and `{Summand(b.sites)}`",
        )
    return Summand(a.sites or b.sites)


@dataclass(frozen=True, eq=False)
class Pairing:
    """Scalars `xᵢ · form · yⱼ`, ordered by (i, j), then by form. `forms` is (P, left fibre, right fibre).

    Within one block, `above` keeps the pairs with j ≥ i + above.
    """

    left: Summand
    right: Summand
    sites: Summand
    forms: Array
    counts: tuple[int, int]
    above: int | None = None

    @property
    def copies(self) -> int:
        m, n = self.counts
        pairs = m * n if self.above is None else (n - self.above) * (n - self.above + 1) // 2
        return pairs * len(self.forms)

    def pairs(self) -> Array:
        """The kept values of i·n + j."""
        m, n = self.counts
        Limit.TUPLES.check(m * n, "pairing every two copies")
        return (
            np.arange(m * n) if self.above is None else np.flatnonzero(np.triu(np.ones((n, n)), self.above))
        )


def pairings(x: Rep, y: Rep | None) -> Iterator[Pairing]:
    """The parts of `inner(x, y)`, or of `inner(x)`, in order."""
    kinds = (
        product(x.kinds.items(), y.kinds.items()) if y else combinations_with_replacement(x.kinds.items(), 2)
    )
    for (a, m), (b, n) in kinds:
        forms = solve.couplings(a.fibre, b.fibre, SCALAR)[:, 0]
        if not len(forms):
            continue
        sites = shared_sites(a, b, "inner")
        parts: list[tuple[Array, int | None]] = [(forms, None)]
        if y is None and a is b:  # an antisymmetric form vanishes on (xᵢ, xᵢ)
            parts = [(forms + forms.swapaxes(1, 2), 0), (forms - forms.swapaxes(1, 2), 1)]
        floor = max(1e-9, 100 * x.group.tolerance)
        for part, above in parts:
            if np.abs(part).max() > floor * np.abs(forms).max():
                reduced = echelon(part.reshape(len(part), -1), floor)[0].reshape(-1, *part.shape[1:])
                if (pairing := Pairing(a, b, sites, reduced, (m, n), above)).copies:
                    yield pairing
