"""Which summands the products pair up, and by which invariant forms and couplings."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import TypeGuard

import numpy as np

from emlpc import solve
from emlpc.algebra.echelon import echelon
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.leg import product_units
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.solve.linalg import cleaned

WRITTEN_FORMS_UP_TO = 2.0**30  # the ratio of the units of a form's entries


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


def require_pairs(x: Rep, y: Rep, result: Rep, layer: str) -> None:
    """The copies of x and y pair one to one, or a single one with all, and the result lies on their sites.

    Factors without sites may also give a permutation rep, such as `Regular`: see `coupling_paths`.
    """
    offered = []
    for (a, m), (b, n) in product(x.kinds.items(), y.kinds.items()):
        offered.append(shared_sites(a, b, layer))
        if m != n and 1 not in (m, n):
            raise Fault(
                Code.COPIES,
                f"`{layer}` pairs copies one to one, but there are {m} of `{a}` and {n} of `{b}`",
                hint="bring every summand of both sides to one count with `linear` first",
            )
    pairs = list(product(x.kinds, y.kinds))
    for kind in result.kinds:
        if offered and Summand(kind.sites) not in offered and not any(_gives_sites(*p, kind) for p in pairs):
            a, b = pairs[0]
            on_sites = Rep.of(result.group, [(1, offered[0] * a.fibre * b.fibre)])
            own, wanted = (
                f"`{sites}`" if sites.legs else "none" for sites in (offered[0], Summand(kind.sites))
            )
            raise Fault(
                Code.SITES,
                f"`{layer}` keeps its factors' sites, but `{kind}` lies on others",
                hint=f"ask for a result on the factors' sites, as `{on_sites}` is, then `linear({result})`",
                label=f"the factors' sites: {own}; the result's: {wanted}",
            )


def _gives_sites(a: Summand, b: Summand, result: Summand) -> bool:
    """Whether a and b have no sites, and the group that permutes the result's also moves their fibres."""
    moving = {factor for leg in a.legs + b.legs for factor in leg.support}
    return not (a.sites or b.sites) and all(moving.issuperset(site.support) for site in result.sites)


def coupling_paths(
    lefts: tuple[Summand, ...], rights: tuple[Summand, ...], results: tuple[Summand, ...]
) -> Iterator[list[tuple[int, int, Array, Summand]]]:
    """For each result, every (i, j, tensor, what the tensor gives) by which left i and right j reach it.

    A tensor gives the result's fibre. If no factor lies on the result's sites, it gives all of the result.
    """
    pairs = list(product(enumerate(lefts), enumerate(rights)))
    offered = {a.sites or b.sites for a, b in product(lefts, rights)}
    for result, paths in zip(results, solve.all_couplings(lefts, rights, results), strict=True):
        if result.sites in offered:
            yield [(i, j, tensor, result.fibre) for i, j, tensor in paths]
            continue
        whole = [
            (i, j, solve.couplings(a, b, result)) for (i, a), (j, b) in pairs if _gives_sites(a, b, result)
        ]
        yield [(i, j, tensor, result) for i, j, tensor in whole if len(tensor)]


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
        forms = solve.forms(a.fibre, b.fibre)
        if not len(forms):
            continue
        sites = shared_sites(a, b, "inner")
        parts: list[tuple[Array, int, int | None]] = [(forms, len(forms), None)]
        if y is None and a is b:  # an antisymmetric form vanishes on (xᵢ, xᵢ)
            transposed, symmetric = forms.swapaxes(1, 2), _count_symmetric(forms)
            parts = [(forms + transposed, symmetric, 0), (forms - transposed, len(forms) - symmetric, 1)]
        for spanning, count, above in parts:
            if count:
                reduced = _in_echelon_form(spanning, count, product_units(a.fibre.legs + b.fibre.legs))
                if (pairing := Pairing(a, b, sites, reduced, (m, n), above)).copies:
                    yield pairing


def _count_symmetric(forms: Array) -> int:
    """The dimension of the symmetric forms in a span. It needs no threshold.

    Transposing is +1 on the symmetric forms and −1 on the others, so its trace is their difference.
    """
    flat, transposed = forms.reshape(len(forms), -1), forms.swapaxes(1, 2).reshape(len(forms), -1)
    trace = np.trace(np.linalg.solve(flat @ flat.T, flat @ transposed.T))
    return round((len(forms) + trace) / 2)


def normalised_couplings(spanning: Array, left: Summand, right: Summand, result: Summand) -> Array:
    """A basis (couplings, result, left, right) in the forms' order and signs, scaled as `couple` promises."""
    units = product_units(result.dual.legs + left.fibre.legs + right.fibre.legs)
    reduced = _in_echelon_form(spanning, len(spanning), units)
    written = reduced.reshape(len(reduced), -1) / (units if _are_near(units) else 1.0)
    factors = np.sqrt(result.size) / np.linalg.norm(written, axis=1)
    return cleaned(reduced * factors[:, None, None, None])


def _are_near(units: Array | None) -> TypeGuard[Array]:
    return units is not None and units.max() <= WRITTEN_FORMS_UP_TO * units.min()


def _in_echelon_form(spanning: Array, count: int, units: Array | None) -> Array:
    """`count` forms on balanced coordinates, which are in reduced row echelon form as written.

    Where the units lie far apart, that would make the scalars vanishingly small: t² − x²/c² in seconds.
    The echelon form is then that of the balanced coordinates.
    """
    rows = spanning.reshape(len(spanning), -1)
    if _are_near(units):
        reduced, pivots = echelon(rows, 0.0, rank=count, units=1 / units)
        reduced *= units[pivots, None]
    else:
        reduced, _ = echelon(rows, 0.0, rank=count)
    return reduced.reshape(count, *spanning.shape[1:])
