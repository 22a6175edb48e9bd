"""Large factors of few orbits, as gathers, against the oracle. Lower thresholds let small ones stand in."""

import pytest

from emlpc.lower.linear import sparse
from tests.compiler.harness import Case, program

COSTS = {"batch": 10**9, "element": 0, "operation": 0}  # only multiply-adds count


@pytest.fixture(autouse=True)
def small_factors_count(monkeypatch):
    monkeypatch.setattr(sparse, "ENTRIES_FROM", 1)
    monkeypatch.setattr(sparse, "SPARSE_BELOW", 0.48)
    monkeypatch.setattr(sparse, "GATHERED_AT_ONCE", 200)


def linear(group, x, y):
    case = Case(program(group, x, y, f"linear(x, {y})"))
    assert any("sparse" in words for words in case.program(**COSTS).ways.values())
    return case


@pytest.mark.parametrize(
    ("group", "x", "y"),
    [("S(9)", "Sym(2, V)", "3*Sym(2, V)"), ("S(9) * S(2)", "Sym(2, V[0])*V[1]", "2*V[1]*Sym(2, V[0])")],
)
def test_an_orbit_that_is_the_complement_of_others(group, x, y):
    assert linear(group, x, y).value_error(**COSTS) < 1e-10


def test_signed_orbits_and_two_derivatives():
    assert max(linear("S(7)", "2*Alt(2, V)", "Alt(2, V)").derivative_errors(**COSTS)) < 1e-10
