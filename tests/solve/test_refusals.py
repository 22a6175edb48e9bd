"""A solve is right, or it is an error that says why and what to try."""

import re

import numpy as np
import pytest

from emlpc import CompileError, basis
from emlpc.algebra import Generator, Rep, declare_group
from emlpc.algebra.memo import forget
from emlpc.bases import SOLVERS, Basis
from emlpc.diagnostics.limits import Limit, limits
from emlpc.solve.certify import certified_residual
from emlpc.solve.nullspace import krylov
from emlpc.solve.prepare import thinning
from tests.algebra.spelled import invariants, rep


def refusal(action, *arguments):
    with pytest.raises(CompileError) as raised:
        action(*arguments)
    [diagnostic] = raised.value.diagnostics
    return diagnostic


@pytest.fixture
def unremembered():
    forget()
    yield
    forget()


def noisy(name, noise, tolerance):
    group, rng = rep(name, "V").group, np.random.default_rng(0)
    errors = noise * rng.uniform(-1, 1, (len(group.generators), group.size, group.size))
    generators = [
        Generator(g.name, g.lie, g.matrix + e) for g, e in zip(group.generators, errors, strict=True)
    ]
    V = Rep.base(declare_group("Learned", group.size, generators, tolerance))
    return V**4


@pytest.mark.parametrize("noise", [1e-9, 1e-6, 1e-4])
@pytest.mark.parametrize("name", ["O(3)", "D(5)", "SU(2)", "A(3)", "SOplus(1,2)", "SE(2)"])
def test_learned_generators_need_their_tolerance(name, noise):
    expected = invariants(rep(name, "V**4"))
    for solver in SOLVERS:
        assert Basis(noisy(name, noise, noise), solver).dimension == expected
    diagnostic = refusal(Basis, noisy(name, noise, None))
    assert diagnostic.code == "E0207"
    suggested = float(re.search(r"such as `tolerance (\S+)`", diagnostic.hint)[1])
    assert Basis(noisy(name, noise, suggested)).dimension == expected


@pytest.mark.parametrize("places", [2, 3, 5])
@pytest.mark.parametrize("order", [3, 5, 8, 12])
@pytest.mark.parametrize("text", ["V**2", "V**4"])
def test_the_tolerance_that_a_hint_suggests_is_not_refused_in_turn(text, order, places):
    c, s = np.round([np.cos(2 * np.pi / order), np.sin(2 * np.pi / order)], places)
    body = f"discrete [[{c}, {-s}], [{s}, {c}]]"
    hint = refusal(basis, "G", text, f"group G on 2 {{ {body} }}").hint
    if suggested := re.search(r"such as `(tolerance \S+)`", hint):
        found = basis("G", text, f"group G on 2 {{ {body}  {suggested[1]} }}")
        assert found.dimension == basis(f"C({order})", text).dimension
    else:
        assert places == 2 and "more digits" in hint


def test_exact_generators_that_nearly_resonate_can_be_declared_exact():
    body = "lie blockdiag([[0, -1], [1, 0]], 1.001*[[0, -1], [1, 0]])"
    assert "`tolerance 1e-11`" in refusal(basis, "G", "V**2", f"group G on 4 {{ {body} }}").hint
    assert basis("G", "V**2", f"group G on 4 {{ {body} tolerance 1e-11 }}").dimension == 4


def test_errors_that_outgrow_the_constraints():
    assert "smaller `tolerance`" in refusal(Basis, rep("Rounded(5)", "Sym(60, V)**3")).hint
    assert "stretches less" in refusal(Basis, rep("Cat", "Sym(30, V)")).hint


def test_a_vector_that_one_generator_of_many_moves_is_no_solution():
    legs = rep("SO(30)", "V**2").terms[0].summand.legs
    assert certified_residual(legs, np.eye(30).ravel()) < 1e-15
    assert refusal(certified_residual, legs, np.diag([1.0] * 29 + [0.0]).ravel()).code == "E0207"


def test_generators_thinned_too_far_are_caught(monkeypatch, unremembered):
    monkeypatch.setattr(thinning, "PARTNERS", 0)
    assert refusal(basis, "SO(20)", "V**2").code == "E0207"


def test_an_iteration_that_does_not_converge_gives_nothing(monkeypatch, unremembered):
    monkeypatch.setattr(krylov, "ITERATIONS", 3)
    assert "--solver svd" in refusal(Basis, rep("SE(3)", "T(2,2)"), "krylov").hint


@pytest.mark.parametrize(
    ("group", "spelling", "solver", "limit"),
    [
        ("SO(3)", "V**30", "auto", Limit.DENSE_BYTES),
        ("SE(3)", "T(7,7)", "auto", Limit.DENSE_BYTES),
        ("SO(3)", "V**15", "svd", Limit.DENSE_BYTES),
        ("SO(3)", "V**30", "krylov", Limit.DENSE_BYTES),
        ("RubiksCube", "V**6", "auto", Limit.TUPLES),
    ],
)
def test_a_solve_past_a_limit_names_its_flag(group, spelling, solver, limit):
    assert limit.flag in refusal(Basis, rep(group, spelling), solver).hint


def test_a_basis_that_would_not_fit_is_never_cut_short(unremembered):
    value = rep("SO(2)", "V**10")
    with limits({Limit.DENSE_BYTES: 10**6}):
        assert "a basis of about" in refusal(Basis, value, "krylov").message
        lazy = Basis(value)
        assert lazy.expand(np.ones(252)).shape == (1024,)
        assert "252 vectors of size 1,024" in refusal(lazy.dense).message
        assert refusal(lazy.expand, np.ones((200, 252))).code == "E0004"
