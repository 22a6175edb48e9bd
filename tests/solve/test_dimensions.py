"""Dimensions that are known from tables, or from theorems."""

from math import comb, factorial

import pytest

from emlpc import basis
from emlpc.bases import Basis
from tests.algebra.spelled import rep
from tests.data.tables import known_rows
from tests.solve.reference import assert_invariant

SMALL = 20_000  # coordinates


def catalan(n):
    return comb(2 * n, n) // (n + 1)


def riordan(n):
    """The invariants of SO(3) in `V**n`."""
    return sum((-1) ** (n - k) * comb(n, k) * catalan(k) for k in range(n + 1))


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, id=f"{row.group} {row.rep}", marks=[pytest.mark.slow] * (row.size > SMALL))
        for row in known_rows()
    ],
)
def test_the_tables(row):
    found = basis(row.group, row.rep, row.source)
    assert (found.size, found.dimension) == (row.size, row.dimension)
    assert found.residual < 1e-9


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("group", "spelling", "dimension"),
    [
        # A dense subgroup has the invariants of its closure.
        ("Modular", "V**8", catalan(4)),
        ("Conjugates", "V**7", riordan(7)),
        ("Tumbling(1)", "V**8", riordan(8)),
        ("Tumbling(1e-5)", "V**6", riordan(6)),
        ("Winding", "V**6", comb(6, 3) ** 2),
        # So has a Borel subgroup those of the whole group.
        ("Borel(3)", "T(3,3)", factorial(3)),
        # A nilpotent generator has one invariant for each irreducible of the sl(2) that holds it.
        ("Jordan(2)", "V**10", comb(10, 5)),
        ("Jordan(7)", "V**3", 37),
        # Under a torus, the invariants are the tuples whose weights cancel.
        ("Cat", "V**12", comb(12, 6)),
        ("Squeeze(10)", "V**12", comb(12, 6)),
        ("Squeeze(1000)", "V**8", comb(8, 4)),
        ("Spiral", "T(5,5)", comb(10, 5)),
        ("C(100000)", "V**6", comb(6, 3)),
        ("Clock(5)", "T(2,2)", 5**2),
        # Many generators, which do or do not span their algebra.
        ("O(18)", "V**4", 3),
        ("Planes(9)", "V**4", 3),
        ("SO(40)", "V**2", 1),
        ("SO(40)", "V**3", 0),
        ("Chevalley(12)", "T(2,2)", 2),
        ("Sp(9)", "V >> V", 1),
        ("U(10)", "T(2,2)", 2),
        ("SO(19)*SO(3)", "V >> V", 1),
        ("SU(5)", "Adjoint**3", 2),
        # Coordinates of very different scales.
        ("Light(3e8)", "T(2,2)", 4),
        ("Sparing", "V**8", riordan(8)),
        ("SL2C", "V**4*conj(V)**6", catalan(2) * catalan(3)),
        ("Signed(6)", "V**6", 1 + 15 + 15),
        ("Icosahedral", "Regular*V**3", 27),
        ("SO(3)", "Harmonic(9)*Harmonic(7)*Harmonic(4)", 1),
        slow("O(32)", "V**4", 3),
        slow("O(1000)", "V**2", 1),
        slow("SO(20)", "V**5", 0),
        slow("GL(10)", "T(3,3)", factorial(3)),
        slow("Borel(4)", "T(4,4)", factorial(4)),
        slow("SU(8)", "Adjoint**3", 2),
        slow("Modular", "V**12", catalan(6)),
    ],
)
def test_theorems(group, spelling, dimension):
    found = Basis(rep(group, spelling))
    assert found.dimension == dimension
    assert found.residual < 1e-9


@pytest.mark.parametrize(
    ("group", "spelling", "solver"),
    [
        ("S(30)", "V**3", "partitions"),
        ("Neighbours(30)", "V**3", "partitions"),
        ("A(8)", "V**4", "partitions"),
        ("A(5)", "V**4", "orbits"),
        ("wreath(S(3), 3)", "V**3", "orbits"),
        ("Signed(5)", "V**4", "orbits"),
        ("p4m(12)", "V >> V*Orientation", "stencil"),
        ("SO(3)", "V**9", "irreducibles"),
        ("Planes(3)", "V**9", "irreducibles"),
        ("Lorentz", "T(3,3)", "irreducibles"),
        ("SU(3)", "T(4,4)", "irreducibles"),
        ("O(18)", "V**4", "weights"),
        ("E(3)", "T(3,3)", "weights"),
        ("S(6)*SO(3)", "V**3", "irreducibles+partitions"),
    ],
)
def test_structure_is_found_from_the_generators(group, spelling, solver):
    found = Basis(rep(group, spelling))
    assert found.solver == solver
    assert found.dimension
    assert_invariant(found)


def test_sizes_past_any_array_are_counted():
    assert basis("S(10000)", "V**8").dimension == 4140  # a Bell number
    assert basis("SO(3)", "10**12*V >> 10**12*V").dimension == 10**24


@pytest.mark.slow
def test_krylov_alone_solves_the_size_in_the_paper():
    found = basis("O(1,3)", "T(4,4)", solver="krylov")
    assert (found.size, found.dimension, found.solver) == (65536, 105, "krylov")
    assert_invariant(found)
