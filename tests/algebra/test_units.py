"""Units are found, and taken out, before anything is decided."""

import numpy as np
import pytest

from emlpc import CompileError, basis
from emlpc.algebra import Generator, Rep, adjoint, alt, declare_group, harmonic, real, rebase, regular, sym
from emlpc.algebra.matrices import to_dense
from emlpc.bases import SOLVERS, Basis
from tests.algebra.spelled import assert_close, refusal, rep

GROUPS = [
    *["O(3)", "Lorentz", "D(5)", "C(2)", "S(4)", "Icosahedral", 'PointGroup("3m")', "embed(O(2), 3)"],
    *["SU(2)", "Sp(1)", "GL(2)", "SL2C", "SE(2)", "E(3)", "Shear", "Modular", "Hexagonal", "Rounded(5)"],
]


def random_units(size, seed, orders=30):
    return 10 ** np.random.default_rng(seed).uniform(-orders / 2, orders / 2, size)


def conjugated(name, units):
    """V of the group whose generators are those of `name`, written in other units."""
    group = rep(name, "V").group
    generators = [
        Generator(g.name, g.lie, to_dense(g.matrix) * np.outer(units, 1 / units)) for g in group.generators
    ]
    return Rep.base(declare_group(name, group.size, generators, group.tolerance))


def dimensions(V):
    reps = [V, V.dual, V**2, V >> V, V**2 >> V, sym(2, V) >> sym(2, V), alt(2, V) * V.dual**2, real(V) ** 2]
    return [Basis(value).dimension for value in reps]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
@pytest.mark.parametrize("name", GROUPS)
def test_units_change_no_dimension(name, seed):
    V = rep(name, "V")
    units = random_units(V.size, seed, orders=3 if seed % 3 == 1 else 30)
    assert dimensions(conjugated(name, units)) == dimensions(V)
    assert dimensions(rebase(V, np.diag(units))) == dimensions(V)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_turn_in_micrometres_and_metres(solver):
    source = """let M = diag([1e6, 1, 1])
    group G on 3 { discrete M @ [[cos(1), -sin(1), 0], [sin(1), cos(1), 0], [0, 0, 1]] @ inv(M) }"""
    assert basis("G", "V >> V", source, solver=solver).dimension == 3
    assert basis("SO(3)", "rebase(V, diag([1e8, 1, 1]))", solver=solver).dimension == 0


@pytest.mark.parametrize("name", ["O(3)", "Lorentz", "SU(2)", "SE(2)", 'PointGroup("3m")'])
def test_a_basis_is_orthonormal_as_written_and_invariant_in_every_coordinate(name):
    units = random_units(rep(name, "V").size, 0)
    E = rebase(rep(name, "V"), np.diag(units))
    Q = Basis(E**2 * E.dual**2).dense()
    assert_close(Q.conj().T @ Q, np.eye(Q.shape[1]), 1e-12)
    plain = Q.T / np.einsum("i,j,k,l", units, units, 1 / units, 1 / units).ravel()
    plain /= np.abs(plain).max(axis=1, keepdims=True)
    assert_close(Basis(rep(name, "T(2,2)")).project(plain), plain, 1e-11)


@pytest.mark.parametrize("name", ["O(3)", "Lorentz", "SE(2)", "Shear", "Hexagonal"])
def test_elements_act_on_the_written_coordinates(name):
    V = rep(name, "V")
    units = random_units(V.size, 0)
    g = V.group.sample(np.random.default_rng(0))
    found = rebase(V, np.diag(units)).matrix(g)
    assert_close(found / np.outer(units, 1 / units), V.matrix(g), 1e-12)


def test_reps_with_the_same_written_matrices_are_one_type():
    D = "diag([1e-12, 3e7, 1])"
    for left, right in [
        (f"rebase(rebase(V, {D}), inv({D}))", "V"),
        (f"rebase(V, {D}).T", f"rebase(V, inv({D}))"),
        (f"rebase(V, {D})**2", f"rebase(V**2, kron({D}, {D}))"),
        (f"rebase(V, {D})", f"rebase(V, 1e9*{D})"),
    ]:
        assert rep("O(3)", left) == rep("O(3)", right)
    assert rep("O(3)", f"rebase(V, {D})") not in (rep("O(3)", "V"), rep("O(3)", f"rebase(V, {D}).T"))


def test_ordinary_units_stay_in_the_matrices():
    for group, spelling in [
        ("O(3)", "VoigtStress + VoigtStrain"),
        ("Hexagonal", "Sym(2, V)"),
        ("SE(3)", "Adjoint"),
    ]:
        assert rep(group, spelling).units is None


SECONDS = """let M = diag([1/299792458, 1, 1, 1])
let boost = unit(0, 1, size=4) + unit(1, 0, size=4)
group Boosts on 4 {
  lie x = M @ boost @ inv(M)
  discrete y = expm(M @ (unit(0, 2, size=4) + unit(2, 0, size=4)) @ inv(M))
  rep Same on 4 from g = g
  rep Dual on 4 from g = inv(g).T
  rep Square on 16 from g = det(g) * kron(g, g)
  rep Listed on 4 { x = M @ boost @ inv(M)  y = M @ expm(unit(0, 2, size=4) + unit(2, 0, size=4)) @ inv(M) }
}
group More extends Boosts { lie z = unit(1, 3, size=4) - unit(3, 1, size=4) }"""


def test_declared_reps_and_derived_groups_keep_the_units():
    assert rep("Boosts", "Same + Dual + Square + Listed", SECONDS) == rep(
        "Boosts", "V + V.T + V**2 + V", SECONDS
    )
    for group, size in [("More", 4), ("embed(More, 4)", 4), ("wreath(More, 2)", 8)]:
        [form] = basis(group, "V.T**2", SECONDS).dense().T
        diagonal = np.diag(form.reshape(size, size))[:4]
        assert_close(diagonal / diagonal[1] / [299792458**2, 1, 1, 1], [-1, 1, 1, 1], 1e-12)


@pytest.mark.parametrize("orders", [2, 30])
def test_reps_of_the_group_itself(orders):
    V = conjugated("SO(3)", random_units(3, 0, orders))
    for value, size in [(adjoint(V.group), 3), (harmonic(2, V), 5), (harmonic(3, V), 7)]:
        assert (value.size, Basis(value >> value).dimension, Basis(V**3 >> value).dimension > 0) == (
            size,
            1,
            True,
        )
    assert regular(conjugated("D(5)", random_units(2, 0, orders)).group).size == 10
    assert Basis(harmonic(2, conjugated('PointGroup("3m")', random_units(3, 0, orders)))).dimension == 1


def test_harmonic_is_laid_out_on_the_written_coordinates():
    """Its basis is the traceless parts of the symmetric power's, orthonormalised in order."""
    E = rep("SO(3)", "rebase(V, diag([30, 1, 2]))")
    trace = np.array([1 / 900, 0, 0, 1, 0, 1 / 4])
    Q, R = np.linalg.qr((np.eye(6) - np.outer(trace, trace) / (trace @ trace))[:, :5])
    Q *= np.sign(np.diag(R))
    g = E.group.sample(np.random.default_rng(0))
    assert_close(harmonic(2, E).matrix(g), Q.T @ sym(2, E).matrix(g) @ Q, 1e-9)


def test_rounding_in_a_translation_is_not_taken_for_a_boost():
    group, rng = rep("SE(2)", "V").group, np.random.default_rng(0)
    noisy = [Generator(g.name, g.lie, g.matrix + 1e-16 * rng.normal(size=(3, 3))) for g in group.generators]
    assert dimensions(Rep.base(declare_group("Noisy", 3, noisy))) == dimensions(Rep.base(group))


@pytest.mark.parametrize("tolerance", [1e-2, 2e-2])
def test_a_turn_too_small_for_its_tolerance_is_refused(tolerance):
    source = f"group G on 2 {{ discrete [[1, -0.03], [0.03, 1]]  tolerance {tolerance} }}"
    assert "too little to tell" in refusal("G", "V", source).message


def test_a_small_turn_is_no_permutation_in_any_power():
    source = "group G on 2 { discrete [[1, -0.05], [0.05, 1]]  tolerance 1e-2 }"
    assert not rep("G", "Sym(2, V)", source).terms[0].summand.sites
    with pytest.raises(CompileError, match="hides the constraints"):
        basis("G", "V**4", source)


def test_harmonic_is_euclidean_under_every_point_group():
    symbols = (
        "1 -1 2 m 2/m 222 mm2 mmm 4 -4 4/m 422 4mm -42m 4/mmm 3 -3 32 3m -3m 6 -6 6/m 622 6mm -6m2 6/mmm"
    )
    counts = [5] * 2 + [3] * 3 + [2] * 3 + [1] * 19 + [0] * 5  # by crystal system
    for symbol, count in zip([*symbols.split(), "23", "m-3", "432", "-43m", "m-3m"], counts, strict=True):
        found = basis(f'PointGroup("{symbol}")', "Harmonic(2)")
        assert (found.size, found.dimension) == (5, count)


def test_units_that_float64_cannot_hold_are_refused():
    E = "rebase(V, diag([1e40, 1e-40]))"
    assert "beyond the range" in refusal("O(2)", f"Sym(9, {E})").message
    found = basis("O(2)", f"{E}**8")
    assert found.dimension == 35
    with pytest.raises(CompileError, match="beyond the range"):
        found.dense()
