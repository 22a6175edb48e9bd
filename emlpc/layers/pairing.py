"""Which summands the layers of two factors pair up. Typing, splitting and the oracle all ask here."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from emlpc import solve
from emlpc.algebra.echelon import echelon
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.atom import Atom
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


@dataclass(frozen=True, eq=False)
class Partnership:
    """One term of `bilinear`: the first `count` copies of `partner` act as matrices from source to target.

    The partner's atom k is atom `order[k]` of target ⊗ source*.
    """

    source: Summand
    target: Summand
    partner: Summand
    order: tuple[int, ...]
    count: int


def partnerships(x: Rep) -> Iterator[Partnership]:
    by_size: dict[int, list[Summand]] = {}
    for kind in x.kinds:
        by_size.setdefault(kind.size, []).append(kind)
    for target, source in product(x.kinds, repeat=2):
        for partner in by_size.get(target.size * source.size, ()):
            order = _match(partner.atoms, target.atoms + source.dual.atoms)
            if order is not None and not partner.is_scalar:
                yield Partnership(source, target, partner, order, min(x.kinds[partner], partner.size))
                break


def _match(atoms: tuple[Atom, ...], wanted: tuple[Atom, ...]) -> tuple[int, ...] | None:
    """Where each atom stands in `wanted`. Atoms of size 1 may be left over if they cancel (`Det*Det`)."""
    free = dict(enumerate(wanted))
    order = []
    for atom in atoms:
        found = next((k for k, other in free.items() if other == atom), None)
        if found is None:
            return None
        order.append(found)
        del free[found]
    return tuple(order) if Summand.of(free.values()).is_scalar else None


def pooled_axes(summand: Summand, sites: Summand) -> list[int] | None:
    """Which site axes `sum(x, sites)` takes away: the last that match."""
    axes: list[int] = []
    for wanted in reversed(sites.atoms):
        matching = [k for k, site in enumerate(summand.sites) if site == wanted and k not in axes]
        if not matching:
            return None
        axes.append(matching[-1])
    return sorted(axes)
