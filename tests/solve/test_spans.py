"""Every solver spans what one dense SVD spans."""

import copy
import pickle

import numpy as np
import pytest

from emlpc import basis
from emlpc.bases import SOLVERS, Basis
from emlpc.solve.certify import Margins
from emlpc.solve.nullspace import svd
from emlpc.solve.nullspace import weight_zero as weights
from emlpc.solve.structure.orbits import orbits
from emlpc.solve.structure.partitions import ties
from tests.algebra.spelled import assert_close, rep
from tests.solve.reference import null_projector, projector

CASES = [
    ("Trivial(2)", "V**2 + Scalar"),
    ("S(4)", "V**3"),
    ("S(2)", "V**5"),
    ("A(4)", "V**3"),
    ("Signed(3)", "V**4"),
    ("Z(6)", "V >> V"),
    ("p4(3)", "V*Orientation*V"),
    ("SO(2)", "V**6"),
    ("O(3)", "(V + Det*V + Scalar) >> (V**2 + 2*V)"),
    ("SO(3)", "V*(2*Scalar + V)*V**2"),
    ("SO(3)", "V"),
    ("Lorentz", "T(2,1)*V"),
    ("Sp(1)", "V**6"),
    ("GL(2)", "T(3,3)"),
    ("SU(3)", "T(2,2)"),
    ("U(2)", "V*conj(V) + real(V)**2"),
    ("Quaternions", "real(V)**3*real(V)"),
    ("SE(2)", "T(2,2)"),
    ("Heisenberg", "T(2,2)"),
    ("Modular", "V**6"),
    ("Hexagonal", "T(3,2)*V"),
    ("Icosahedral", "Sym(2, V)**2"),
    ("S(3)*O(2)", "V[1]*V[0]*V[1]*V[0]"),
    ("SU(2)*Z(3)", "V >> V"),
    ("wreath(SO(2), 2)", "V**3*V"),
]


@pytest.mark.parametrize(("group", "spelling"), CASES)
def test_all_solvers_have_the_span_of_the_svd(group, spelling):
    value, rng = rep(group, spelling), np.random.default_rng(0)
    expected = null_projector(value)
    for solver in SOLVERS:
        found = Basis(value, solver)
        columns = found.dense()
        assert columns.dtype == expected.dtype
        assert_close(columns.conj().T @ columns, np.eye(found.dimension), 1e-12)
        assert_close(columns @ columns.conj().T, expected)
        vectors = rng.normal(size=(2, 3, found.size)) + 1j * rng.normal(size=found.size)
        assert_close(found.project(vectors), vectors @ expected.T)
        assert_close(found.project(vectors.real), vectors.real @ expected.T)
        coefficients = rng.normal(size=(2, found.dimension))
        assert_close(found.expand(coefficients), coefficients @ columns.T)


@pytest.mark.parametrize(
    ("group", "spelling"),
    [
        ("SO(4)", "V**4"),
        ("O(3)", "V**4"),
        ("O(3)", "V**3"),
        ("Lorentz", "T(2,2)"),
        ("SL(3)", "T(3,0)"),
        ("SU(3)", "T(2,2)"),
        ("SU(2)", "real(V)**2*V**2"),
        ("E(2)", "T(2,2)"),
        ("Poincare", "T(1,2)"),
        ("Borel(3)", "T(2,2)"),
        ("Wallpaper", "T(2,2)"),
        ("Halving", "T(3,3)"),
        ("Signed(3)", "Sym(2, V)**2"),
    ],
)
def test_nothing_lies_outside_weight_zero(group, spelling):
    value = rep(group, spelling)
    problem = weights.reduced(value.terms[0].summand.legs)
    assert len(problem.tuples) < value.size
    space, expected = weights.null_space(problem), null_projector(value)
    rows = space.rows()
    assert rows.dtype == expected.dtype
    assert_close(rows.T @ rows.conj(), expected)
    vectors = np.random.default_rng(0).normal(size=(2, value.size))
    assert_close(space.project(vectors), vectors @ expected.T)


@pytest.mark.parametrize(
    ("group", "spelling"),
    [("SE(3)", "T(3,3)"), ("Wallpaper", "T(3,3)"), ("SL(3)", "T(4,1)"), ("Cube", "V**3")],
)
def test_auto_and_krylov_agree_where_a_dense_svd_is_slow(group, spelling):
    auto, krylov = (Basis(rep(group, spelling), solver) for solver in ("auto", "krylov"))
    vector = np.random.default_rng(0).normal(size=auto.size)
    assert auto.solver != krylov.solver
    assert auto.dimension == krylov.dimension > 0
    assert_close(auto.project(vector), krylov.project(vector))


@pytest.mark.parametrize("nullity", [0, 3, 40, 200])
def test_a_large_block_loses_no_null_vector(nullity):
    rng, size = np.random.default_rng(0), svd.SMALL + 50
    rows = np.linalg.qr(rng.normal(size=(size, size)))[0]
    values = np.concatenate([np.zeros(nullity), [1e-5, 1e-3], rng.uniform(0.05, 2, size - nullity - 2)])
    found = svd.null_rows(values[:, None] * rows, Margins(1e-9, 1e-7, 1, 1e-12))
    assert_close(projector(found), projector(rows[:nullity]), 1e-7)


@pytest.mark.parametrize(("size", "rank"), [(2, 1), (2, 7), (3, 5), (6, 4)])
def test_partitions_are_the_orbits_of_the_symmetric_group(size, rank):
    legs = rep(f"S({size})", f"V**{rank}").terms[0].summand.legs
    assert np.array_equal(ties(rank, size), orbits(legs))


def test_empty_reps_and_batches():
    nothing = basis("SO(3)", "0*V")
    assert (nothing.size, nothing.dimension, nothing.dense().shape) == (0, 0, (0, 0))
    square = basis("SO(3)", "V**2")
    assert square.project(np.zeros((0, 9))).shape == square.expand(np.zeros((0, 1))).shape == (0, 9)
    assert_close(square.project(range(9)), 4 * np.eye(3).ravel())


def test_a_basis_survives_copying_and_its_callers_edits():
    found = basis("SE(2)", "T(1,1)")
    expected = found.dense().copy()
    found.dense()[:] = 0
    for other in (found, copy.deepcopy(found), pickle.loads(pickle.dumps(found))):
        assert np.array_equal(other.dense(), expected)


def test_wrong_calls_say_what_is_wrong():
    found = basis("SO(3)", "V**2")
    with pytest.raises(ValueError, match=r"`V\*\*2` has size 9.*\(3, 3\)"):
        found.project(np.eye(3))
    with pytest.raises(ValueError, match="has dimension 1"):
        found.expand([1, 2])
    with pytest.raises(ValueError, match="auto, svd, krylov"):
        basis("SO(3)", "V", solver="qr")
    with pytest.raises(TypeError, match="`rep` must be source text"):
        basis("SO(3)", 3)
