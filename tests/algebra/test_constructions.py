"""Each construction against its definition on sampled elements, which makes it a homomorphism."""

from functools import reduce
from itertools import combinations, combinations_with_replacement, permutations

import numpy as np
import pytest
from scipy.linalg import block_diag

from emlpc.algebra.groups.closure import lie_algebra
from emlpc.algebra.matrices import to_dense
from emlpc.diagnostics import Code
from tests.algebra.spelled import assert_close, images, invariants, refusal, rep, samples

GROUPS = ["O(3)", "GL(2)", "SU(2)", "U(2)", "S(4)", "SE(2)", "Lorentz", "Shear", "Sparing", "Z(2) * O(2)"]


def power_basis(size, k, antisymmetric):
    """The normalised (anti)symmetrisation of each sorted index tuple, as rows."""
    rows = []
    for indices in (combinations if antisymmetric else combinations_with_replacement)(range(size), k):
        tensor = np.zeros((size,) * k)
        for order in permutations(range(k)):
            sign = np.linalg.det(np.eye(k)[list(order)]) if antisymmetric else 1
            tensor[tuple(indices[p] for p in order)] = sign
        rows.append(tensor.ravel() / np.linalg.norm(tensor))
    return np.array(rows)


def interleaved(matrix):
    return np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, -1], [1, 0]])


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize(("name", "k"), [("Sym", 2), ("Sym", 3), ("Alt", 2), ("Alt", 3)])
def test_a_power_of_a_sum_is_the_tensor_power_in_sorted_coordinates(group, name, k):
    for g, found in samples(rep(group, f"{name}({k}, Scalar + V.T)")):
        inner = block_diag(1, np.linalg.inv(g).T)
        basis = power_basis(len(inner), k, name == "Alt")
        assert_close(found, basis @ reduce(np.kron, [inner] * k) @ basis.T)


@pytest.mark.parametrize("group", GROUPS)
def test_sums_and_products_keep_the_written_layout(group):
    value = rep(group, "(V + 2*Scalar) * (conj(V) + Scalar) + V*(2*Scalar) + (V >> 2*V)")
    for g, found in samples(value):
        product = np.kron(block_diag(g, np.eye(2)), block_diag(g.conj(), 1))
        maps = np.kron(block_diag(g, g), np.linalg.inv(g).T)
        assert_close(found, block_diag(product, np.kron(g, np.eye(2)), maps))


def test_a_whole_rep_multiplies_out_in_the_written_layout():
    value = rep("O(2)", "V*(2*Scalar) + Scalar")
    for generator, image in zip(value.group.generators, images(value), strict=True):
        assert_close(image, block_diag(np.kron(generator.matrix, np.eye(2)), not generator.lie))


def test_tiny_entries_are_not_taken_for_rounding():
    (image,) = images(rep("Halving", "Sym(60, V)"))
    assert np.diag(image) == pytest.approx(0.5 ** np.arange(60, -1, -1), rel=1e-12, abs=0)
    (image,) = images(rep("SO(2)", "rebase(V, diag([1e-8, 1e8]))"))
    assert image[0, 1] * image[1, 0] == pytest.approx(-1)


def test_powers_of_permutations_stay_sparse_permutations():
    symmetric, antisymmetric = (rep("S(300)", f"{name}(2, V)").multiplied for name in ("Sym", "Alt"))
    assert symmetric.is_permutation
    assert antisymmetric.permutations is not None and not antisymmetric.is_permutation
    assert symmetric.images[1].nnz == symmetric.size == 45150


@pytest.mark.parametrize(
    ("group", "spelling", "same"),
    [
        ("GL(3)", "Alt(3, V)", "Det"),
        ("O(60)", "Alt(60, V)", "Det"),
        ("GL(3)", "Alt(4, V) + Sym(0, V) + Sym(1, V)", "Scalar + V"),
        ("O(3)", "Sym(2, 3*Scalar)", "6*Scalar"),
        ("Lorentz", "Harmonic(0) + Harmonic(1)", "Scalar + V"),
        ("O(1)", "Harmonic(2)", "0*Scalar"),
        ("O(3)", "V.T + Det*Det + 2*V + 7*V", "V + Scalar + 9*V"),
        ("O(3)", "VoigtStrain.T", "VoigtStress"),
        ("U(1)", "real(V*conj(V))", "Scalar"),
        ("O(3)", "real(V)", "V"),
        ("O(3)", "gated(2*Scalar + 3*V + Det)", "2*Scalar + 3*V + Det + 4*Scalar"),
        ("S(3) * O(2)", "gated(V[0] + 2*V[1]*V[0] + V[1])", "V[0] + 2*V[1]*V[0] + V[1] + 2*V[0] + Scalar"),
        ("O(5)", "tensors(384)", "134*Scalar + 25*V + 5*V**2"),
        ("O(3)", "tensors(384)", "102*Scalar + 34*V + 11*V**2 + 3*V**3"),
        ("GL(3)", "tensors(54)", "18*Scalar + 3*V + 3*V.T + T(2, 0) + T(1, 1)"),
        ("GL(3)", "tensors(7)", "4*Scalar + V"),
    ],
)
def test_equal_types(group, spelling, same):
    assert rep(group, spelling) == rep(group, same)


def test_types_differ_where_matrices_do():
    assert rep("GL(3)", "V.T") != rep("GL(3)", "V")
    assert rep("O(3)", "Alt(2, V)") != rep("O(3)", "V")


@pytest.mark.parametrize("group", ["O(2)", "Lorentz", "SU(3)"])
def test_tensors_fill_the_width_exactly(group):
    for width in (8, 9, 31, 100, 384, 3840, 10**6):
        assert rep(group, f"tensors({width})").size == width


@pytest.mark.parametrize(
    ("group", "degree", "size"),
    [
        ("SO(2)", 7, 2),
        ("O(3)", 2, 5),
        ("O(3)", 12, 25),
        ("SO(5)", 3, 30),
        ("Lorentz", 4, 25),
        ("O(2, 2)", 2, 9),
        ("Sparing", 3, 7),
        ("G2", 2, 27),
    ],
)
def test_harmonics_are_irreducible_and_complete_the_symmetric_power(group, degree, size):
    value = rep(group, f"Harmonic({degree})")
    assert value.size == size
    lower, whole = (samples(rep(group, f"Sym({k}, V)")) for k in (degree - 2, degree))
    for (_, found), (_, traces), (_, symmetric) in zip(samples(value), lower, whole, strict=True):
        assert_close(np.trace(found), np.trace(symmetric) - np.trace(traces))


def test_harmonics_have_the_documented_coordinates():
    def quadratic(x, y, z):
        root = np.sqrt(2)
        return np.array(
            [
                (2 * x * x - y * y - z * z) / 6**0.5,
                root * x * y,
                root * x * z,
                (y * y - z * z) / root,
                root * y * z,
            ]
        )

    point = np.array([0.3, -1.2, 0.7])
    for g, found in samples(rep("O(3)", "Harmonic(2)")):
        assert_close(found @ quadratic(*point), quadratic(*g @ point))


def test_high_harmonics_are_orthogonal_and_sparse():
    leg = rep("SO(3)", "Harmonic(20)").multiplied
    assert leg.is_orthogonal
    assert all(np.count_nonzero(image) < leg.size**2 / 3 for image in leg.images)


@pytest.mark.parametrize(
    ("group", "spelling", "size"),
    [
        ("Skewed", "Harmonic(2)", 5),
        ("SU(2)", "Harmonic(2, Sym(2, V))", 5),
        ("SU(2)", "Harmonic(3, Adjoint)", 7),
        ("SO(3)", "Harmonic(2, rebase(V, diag([1, 1j, 2])))", 5),
        ("Rounded(5)", "Harmonic(3)", 2),
        ("SO(40)", "Harmonic(2)", 819),
    ],
)
def test_harmonics_of_awkward_reps(group, spelling, size):
    assert rep(group, spelling).size == size


def test_harmonics_in_complex_coordinates_have_the_same_character():
    plain, odd = (
        samples(rep("SO(3)", f"Harmonic(3, {A})"))
        for A in ("V", "rebase(V, eye(3) + 0.5j*Lz + unit(0, 2, size=3))")
    )
    assert_close([np.trace(g) for _, g in odd], [np.trace(g) for _, g in plain])


@pytest.mark.parametrize("group", [*GROUPS[:-1], "S(100)", "A(70)", "O(70)", "Halving", "Quaternions"])
def test_det_is_the_determinant(group):
    for g, found in samples(rep(group, "Det"), 6):
        assert_close(found, [[np.linalg.det(g)]])


@pytest.mark.parametrize(
    ("group", "size"),
    [
        ("O(3)", 3),
        ("Lorentz", 6),
        ("SU(3)", 8),
        ("SL2C", 6),
        ("E(2)", 3),
        ("Sparing", 3),
        ("Redundant", 3),
        ("Conjugates", 3),
        ("Heisenberg", 3),
        ("wreath(SO(2), 3)", 3),
        ("SO(10)", 45),
        ("embed(SU(2), 70)", 3),
    ],
)
def test_adjoint_is_conjugation_on_the_closed_algebra(group, size):
    value = rep(group, "Adjoint")
    assert value.size == size
    basis = to_dense(lie_algebra(value.group.factors[0], None).basis).reshape(size, value.group.size, -1)
    for g, found in samples(value):
        assert np.isrealobj(found)
        assert_close(np.tensordot(found.T, basis, 1), g @ basis @ np.linalg.inv(g))


@pytest.mark.parametrize(
    ("group", "order"),
    [
        ("Trivial(2)", 1),
        ("S(4)", 24),
        ("C(50)", 50),
        ("Quaternions", 8),
        ("Hexagonal", 12),
        ("wreath(O(1), 3)", 48),
    ],
)
def test_regular_is_the_group_acting_on_itself(group, order):
    value = rep(group, "Regular")
    assert value.size == order and invariants(value) == 1
    pairs = samples(value, 40)
    for (g, left), (h, right) in combinations(pairs, 2):
        assert np.allclose(g, h) == (left == right).all() == (left[:, 0] == right[:, 0]).all()


@pytest.mark.parametrize("k", [3, 7, 12, 50])
def test_regular_of_inexact_generators(k):
    assert rep(f"Rounded({k})", "Regular").size == 2 * k


def test_regular_tells_elements_apart_on_every_orbit():
    source = "group G on 9 { discrete [cycles([3, 4], [5, 6]), cycles([5, 6, 7]), cycles([0, 1])] }"
    assert rep("G", "Regular", source).size == 12


def test_an_index_picks_the_factor():
    value = rep("S(3) * O(2)", "Regular[0] + Det[1] + Adjoint[1]")
    assert [sorted(summand.legs[0].support) for _, summand in value.terms] == [[0], [1]]
    assert value.size == 8


def test_rebase_changes_coordinates():
    change = np.array([[1, 2, 0], [0, 1, 0], [3, 0, 1j]])
    for g, found in samples(rep("GL(2)", "rebase(V + Det, [[1, 2, 0], [0, 1, 0], [3, 0, 1j]])")):
        assert_close(found @ change, change @ block_diag(g, np.linalg.det(g)))


@pytest.mark.parametrize(
    "spelling", ["V[0]*V[1]", "V[1]*V[0]", "V[1]*V[2]", "V[2]*V[1]*V[0]*V[1].T", "V[1]*(2*Scalar + V[0])"]
)
def test_real_interleaves_in_the_written_layout(spelling):
    group = "S(3) * U(2) * O(2)"
    value = rep(group, f"real({spelling})")
    for (_, found), (_, inner) in zip(samples(value), samples(rep(group, spelling)), strict=True):
        assert np.isrealobj(found)
        assert_close(found, interleaved(inner))
    assert value.terms[-1].summand.sites == rep(group, spelling).terms[-1].summand.sites


def test_real_leaves_real_summands_alone():
    for g, found in samples(rep("SU(2)", "real(Scalar + V + Scalar)")):
        assert_close(found, block_diag(1, interleaved(g), 1))


@pytest.mark.parametrize(
    ("group", "spelling"),
    [
        ("GL(2)", "Sym(2, V + Det).T + Alt(2, 2*V)*Adjoint + (V*(2*Scalar)).T"),
        ("SU(2)", "real(V*V.T + conj(V)) + conj(Sym(2, V)).T + tensors(20)"),
        ("O(3)", "Harmonic(2) + Harmonic(2, Det*V) + VoigtStress + rebase(V, skew).T"),
        ("S(3) * U(1)", "gated(real(V[1]*V[0])) + Regular[0]*Det[0]"),
    ],
)
def test_a_rep_prints_as_source(group, spelling):
    value = rep(group, spelling)
    again = rep(group, str(value))
    assert again == value and (again.positions() == value.positions()).all()


@pytest.mark.parametrize(
    ("group", "spelling", "dimension"),
    [
        ("SO(3) * S(5)", "(V[1] + V[0]*V[1]) >> V[0]", 1),
        ("SO(3)", "2*V >> Scalar", 0),
        ("O(3)", "V**2 >> V", 0),
        ("O(3)", "V**2 >> Det*V", 1),
        ("Weights", "V >> V", 2),
        ("Weights", "V**2", 0),
        ("Weights", "V**2 >> V", 1),
        ("GL(2)", "(V**2 + V.T) >> (V**2 + V.T)", 3),
        ("O(3)", "(V**2 + V.T) >> (V**2 + V.T)", 4),
        ("SO(3)", "(V**2 + V.T) >> (V**2 + V.T)", 6),
        ("SU(2)", "V >> V", 1),
        ("SU(2)", "real(V) >> real(V)", 4),
        ("SO(3) * SO(3)", "V[0] >> V[1]", 0),
        ("SO(3) * SO(3)", "V >> V", 1),
        ("SO(3)", "Harmonic(6) >> Harmonic(6)", 1),
        ("SL(2)", "Sym(4, Sym(3, V))", 1),
        ("Radian", "Sym(22, V)", 1),
        ("wreath(S(3), 3)", "V >> V", 3),
        ("embed(O(2), 3)", "V >> V", 2),
    ],
)
def test_known_dimensions(group, spelling, dimension):
    assert invariants(rep(group, spelling, "group Weights on 2 { lie diag([1, 2]) }")) == dimension


@pytest.mark.parametrize(
    ("group", "spelling", "code", "words"),
    [
        ("GL(3)", "Harmonic(2)", Code.NO_SUCH_REP, "has none"),
        ("Sp(1)", "Harmonic(2)", Code.NO_SUCH_REP, "has none"),
        ("Lorentz", "Harmonic(2, V + Scalar)", Code.NO_SUCH_REP, "has several"),
        ("SE(2)", "Harmonic(2)", Code.NO_SUCH_REP, "degenerate"),
        ("S(3)", "Adjoint", Code.NO_SUCH_REP, "no Lie algebra"),
        ("O(2)", "Regular", Code.NO_SUCH_REP, "Lie generator `rotations[0]`"),
        ("Radian", "Regular", Code.NO_SUCH_REP, "powers of `step`"),
        ("Shear", "Regular", Code.NO_SUCH_REP, "powers of `shear`"),
        ("Modular", "Regular", Code.NO_SUCH_REP, "powers of `s @ u`"),
        ("Rounded(120)", "Regular", Code.NO_SUCH_REP, "powers of `step`"),
        ("RubiksCube", "Regular", Code.LIMIT, "has more"),
        ("O(3)", "rebase(V, ones(3))", Code.BAD_VALUE, "singular"),
        ("O(3)", "rebase(V, eye(2))", Code.BAD_VALUE, "must be 3×3"),
        ("O(1)", "tensors(8)", Code.BAD_VALUE, "size 1"),
        ("O(3)", "tensors(5)", Code.BAD_VALUE, "too small"),
        ("S(1000)", "Sym(5, V)", Code.LIMIT, "index tuples"),
        ("O(3)", "Sym(65, V)", Code.LIMIT, "tensor factors"),
        ("O(30)", "Harmonic(30)", Code.LIMIT, "index tuples"),
    ],
)
def test_refusals(group, spelling, code, words):
    error = refusal(group, spelling)
    assert error.code == code and words in error.message and error.hint
