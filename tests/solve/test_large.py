"""The shortcuts for large problems give what the plain methods give, and hopeless ones end early."""

from itertools import chain, product

import numpy as np
import pytest

from emlpc import CompileError, compile_source, solve
from emlpc.algebra.memo import forget
from emlpc.diagnostics import Source
from emlpc.diagnostics.limits import Limit, limits
from emlpc.elaborate import evaluate_rep
from emlpc.solve import bounds, equivariant, invariants
from emlpc.solve.linalg import sparsest
from emlpc.solve.nullspace import krylov, orbit_sums
from emlpc.solve.selection import most_invariants
from emlpc.solve.structure import orbits, schur
from tests.algebra.spelled import rep
from tests.solve.reference import null_projector, projector


def legs_of(group, text):
    return rep(group, text).terms[0].summand.legs


@pytest.mark.parametrize(
    ("group", "text"),
    [
        ("S(6)", "Sym(2, V) * Sym(2, V)"),
        ("S(6)", "Alt(2, V) * Alt(2, V)"),
        ("S(5)", "Alt(2, V) * V * Alt(3, V)"),
        ("wreath(C(4), 3)", "V**4"),
        ("wreath(C(4), 3)", "V**3"),
        ("embed(S(3), 7)", "V**3"),
    ],
)
def test_orbits_row_by_row_are_those_found_at_once(group, text, monkeypatch):
    legs = legs_of(group, text)
    at_once = orbits.orbits(legs)
    monkeypatch.setattr(orbits, "LONG_ROW", 1)
    monkeypatch.setattr(orbits, "_all_at_once", None)
    for found, wanted in zip(orbits.orbits.__wrapped__(legs), at_once, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("group", "text", "dimension"),
    [
        ("wreath(SO(3), 3)", "V**3", 1),
        ("wreath(SO(2), 2)", "V**4", 6 + 3 * 2 * 2),  # within one copy; three pairings across two
        ("wreath(D(5), 3)", "V**2", 1),
        ("wreath(O(2), 3)", "V**3", 0),
    ],
)
def test_orbit_sums_give_the_span_of_the_svd_and_the_basis_of_krylov(group, text, dimension):
    legs = legs_of(group, text)
    rows = orbit_sums.null_space(legs).rows()
    assert len(rows) == dimension
    np.testing.assert_allclose(projector(rows), null_projector(rep(group, text)), atol=1e-12)
    [iterated] = krylov.null_rows(legs, np.inf)
    size = rows.shape[1]
    np.testing.assert_allclose(sparsest(rows, size), sparsest(iterated, size), atol=1e-12)


@pytest.mark.parametrize(("parent", "period"), [("SO(2)", 100), ("C(13)", 13)])
def test_waves_couple_only_if_their_frequencies_add_up(parent, period):
    source = Source("waves", f"group Plane extends {parent} {{ rep Wave(k) on 2 from g = g ** k }}")
    text = " + ".join(["Scalar", *(f"Wave({k})" for k in range(1, 7))])
    waves = tuple(evaluate_rep("Plane", text, source).kinds)
    wanted = {
        (i, j, k)
        for i, j, k in product(range(7), repeat=3)
        if any((i + a * j + b * k) % period == 0 for a in (1, -1) for b in (1, -1))
    }
    assert set(map(tuple, np.argwhere(most_invariants(waves, waves, waves)).tolist())) == wanted
    paths = solve.all_couplings(waves, waves, waves)
    assert {(i, j, k) for k, found in enumerate(paths) for i, j, _ in found} == wanted

    with solve.spans_only():
        reused = solve.all_couplings(waves, waves, waves)
    assert len({id(tensor) for found in reused for _, _, tensor in found}) < 12
    for (*own, tensor), (*other, basis) in zip(chain(*paths), chain(*reused), strict=True):
        rows = np.concatenate([tensor, basis]).reshape(2 * len(tensor), -1)
        assert own == other and np.linalg.matrix_rank(rows, 1e-12) == len(tensor)


def test_a_basis_that_cannot_fit_is_refused_without_solving_it(monkeypatch):
    sizes = []

    def recording(summand, solver):
        sizes.append(summand.size)
        return invariants.solve_summand(summand, solver)

    monkeypatch.setattr(bounds, "solve_summand", recording)
    with pytest.raises(CompileError, match="at the very least"):
        compile_source("model M over SE(2) { input x: V**7  output y: V**7 = linear(x, V**7) }")
    assert 0 < max(sizes) <= bounds.SMALL


def test_the_bases_of_a_layer_count_together_and_are_refused_only_past_the_limit():
    text = "model M over SE(2) { input x: V**3 + V.T**3  output y: V**4 = linear(x, V**4) }"
    products = (rep("SE(2)", t) for t in ("V**4*V.T**3", "V**7"))
    dimensions = [invariants.solve_rep(each, "auto").space.dimension for each in products]
    needed = 8 * 3**7 * sum(dimensions)
    sources, targets = (list(rep("SE(2)", t).kinds) for t in ("V**3 + V.T**3", "V**4"))
    solve.check_maps(sources, targets)
    for source in sources:
        solve.maps(source, targets[0])  # remembered, so that only their total meets the limit
    with limits({Limit.DENSE_BYTES: needed}):
        solve.check_maps(sources, targets)
    with limits({Limit.DENSE_BYTES: needed - 1}), pytest.raises(CompileError, match="all the maps"):
        compile_source(text)


@pytest.mark.slow
def test_a_large_wreath_product_is_solved():
    """Rank 3 has the cross product of each copy. Rank 4 has three pairings, within one copy or across."""
    V, square = (rep("wreath(SO(3), 20)", text).terms[0].summand for text in ("V", "V**2"))
    assert [factor.dimension for (factor,) in solve.maps(V, square)] == [1]
    assert [factor.dimension for (factor,) in solve.maps(square, square)] == [6]
    forget()


@pytest.mark.parametrize(
    ("group", "text", "proved"),
    [
        ("SO(7)", "V", True),
        ("O(3, 4)", "V", True),
        ("SO(2)", "V", False),  # a quarter turn commutes with it
        ("SE(4)", "V", False),
        ("embed(SO(5), 6)", "V", False),
        ("SO(3)", "rebase(2*V, perm([0, 3, 1, 4, 2, 5]))", False),
    ],
)
def test_a_rep_that_is_plainly_irreducible_has_only_the_identity(group, text, proved, monkeypatch):
    monkeypatch.setattr(schur, "WORTH_IT_FROM", 1)
    A = rep(group, text)
    assert schur.is_plainly_irreducible.__wrapped__(A.multiplied) == proved
    if proved:
        assert [round(np.trace(null_projector(R))) for R in (A >> A, A, A.dual)] == [1, 0, 0]


def test_the_inner_product_and_the_maps_of_many_dimensions_need_no_solve(monkeypatch):
    monkeypatch.setattr(equivariant, "solve_summand", None)
    monkeypatch.setattr(equivariant, "through_irreducibles", None)
    text = "model M over SO(70) { input x: 2*V  output y: 3*Scalar = inner(x)  output z: V = linear(x, V) }"
    shapes = [weight.shape for weight in compile_source(text).network.graph.weights.values()]
    assert shapes == [(2, 1, 1)]
    V = rep("SO(70)", "V").terms[0].summand
    np.testing.assert_allclose(solve.forms(V, V), np.eye(70)[None] / np.sqrt(70))
