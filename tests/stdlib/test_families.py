"""Each family is the group that its name says, at its smallest sizes too, in the documented coordinates."""

from itertools import permutations

import numpy as np
import pytest
from sympy.combinatorics import Permutation, PermutationGroup

from emlpc.algebra.groups.closure import lie_algebra
from emlpc.diagnostics import CompileError
from tests.algebra.spelled import assert_close, images, invariants, refusal, rep, samples

ORDERS = {
    **{"Trivial(1)": 1, "Z(1)": 1, "Z(2)": 2, "Z(12)": 12, "S(1)": 1, "S(2)": 2, "S(3)": 6, "S(6)": 720},
    **{"A(1)": 1, "A(2)": 1, "A(3)": 3, "A(4)": 12, "A(5)": 60, "A(6)": 360, "A(7)": 2520},
    **{"C(1)": 1, "C(2)": 2, "C(4)": 4, "C(7)": 7, "D(1)": 2, "D(2)": 4, "D(6)": 12},
    **{"SO(1)": 1, "O(1)": 2, "SU(1)": 1, "SL(1)": 1, "O(1, 0)": 2, "O(0, 1)": 2, "SO(0, 1)": 1},
    **{"p4(1)": 1, "p4(2)": 8, "p4(3)": 36, "p4(4)": 64, "p4m(1)": 1, "p4m(2)": 8, "p4m(5)": 200},
    **{"Cube": 24, "Icosahedral": 60},
}
DIMENSIONS = {
    **{"SO(2)": 1, "O(3)": 3, "SO(8)": 28, "SO(9)": 36, "SOplus(1, 1)": 1, "Lorentz": 6, "O(5, 6)": 55},
    **{"O(3, 0)": 3, "SO(0, 3)": 3, "SE(1)": 1, "E(3)": 6, "SE(9)": 45, "Scaling(4)": 1, "G2": 14},
    **{"SL(2)": 3, "SL(9)": 80, "GL(1)": 1, "GL(3)": 9, "Sp(1)": 3, "Sp(3)": 21, "Sp(9)": 171},
    **{"U(1)": 1, "SU(2)": 3, "U(3)": 9, "SU(9)": 80, "SL2C": 6},
}


def generators(group, spelling="V"):
    value = rep(group, spelling)
    return dict(zip((generator.name for generator in value.group.generators), images(value), strict=True))


def matrices(group, count=12):
    return [g for g, _ in samples(rep(group, "V"), count)]


@pytest.mark.parametrize("group", ORDERS)
def test_orders(group):
    assert rep(group, "Regular").size == ORDERS[group]


@pytest.mark.parametrize("group", DIMENSIONS)
def test_dimensions(group):
    assert len(lie_algebra(rep(group, "V").group.factors[0], None).derivations) == DIMENSIONS[group]


@pytest.mark.parametrize(
    ("family", "p", "q", "components"),
    [
        ("SOplus", 1, 1, 1),
        ("SO", 1, 1, 2),
        ("O", 1, 1, 4),
        ("SO", 2, 3, 2),
        ("O", 4, 6, 4),
        ("O", 3, 0, 2),
        ("SO", 0, 2, 1),
    ],
)
def test_the_metric_is_kept_and_the_components_are_all_there(family, p, q, components):
    metric, found = np.diag([1] * p + [-1] * q), set()
    for g in matrices(f"{family}({p}, {q})", 40):
        assert_close(g.T @ metric @ g, metric)
        assert family == "O" or np.linalg.det(g) > 0
        found.add((np.linalg.det(g[:p, :p]) > 0, np.linalg.det(g[p:, p:]) > 0))
    assert len(found) == components


@pytest.mark.parametrize("n", [1, 2, 9])
def test_the_symplectic_form_is_positions_then_momenta(n):
    form = np.kron([[0, 1], [-1, 0]], np.eye(n))
    for g in matrices(f"Sp({n})"):
        assert_close(g.T @ form @ g, form)


@pytest.mark.parametrize("group", ["SU(3)", "SL(3)", "SL2C", "SO(4)", "SE(2)", "A(6)", "Icosahedral"])
def test_special_groups_have_determinant_one(group):
    assert rep(group, "Det") == rep(group, "Scalar")


@pytest.mark.parametrize("group", ["U(1)", "U(3)", "SU(9)", "O(100)", "G2"])
def test_compact_groups_are_unitary(group):
    assert rep(group, "V").multiplied.is_orthogonal


def test_rigid_motions_are_in_homogeneous_coordinates():
    for g in matrices("E(3)"):
        assert_close(g[3], [0, 0, 0, 1])
        assert_close(g[:3, :3].T @ g[:3, :3], np.eye(3))


def test_g2_keeps_the_octonion_product():
    product = np.zeros((7, 7, 7))
    for k in range(7):
        for order in permutations(range(3)):
            product[tuple((k + (0, 1, 3)[p]) % 7 for p in order)] = Permutation(list(order)).signature()
    for g in matrices("G2"):
        assert_close(np.einsum("ia,jb,kc,abc->ijk", g, g, g, product), product)


def test_the_rubiks_cube_group():
    moves = {name: Permutation(g.argmax(axis=0).tolist()) for name, g in generators("RubiksCube").items()}
    assert PermutationGroup(list(moves.values())).order() == 43252003274489856000
    assert (moves["right"] * moves["up"]).order() == 105
    assert (moves["right"] * ~moves["up"]).order() == 63
    # Clockwise from +x, the corner at y = z = -1 goes to y = -1, z = +1.
    assert moves["right"](0) == 2


def test_the_cube_turns_its_faces_as_rotations_turn_their_normals():
    normals = np.kron(np.eye(3), [1, -1])
    turns = generators("Cube")
    assert_close(normals @ turns["turn_z"], [[0, -1, 0], [1, 0, 0], [0, 0, 1]] @ normals)
    assert_close(normals @ turns["turn_x"], [[1, 0, 0], [0, 0, -1], [0, 1, 0]] @ normals)


def test_the_icosahedron_has_a_vertex_on_the_fivefold_axis():
    vertex = np.array([0, 1, (1 + 5**0.5) / 2])
    assert_close(generators("Icosahedral")["fivefold"] @ vertex, vertex)


def test_image_generators_are_numpy_functions():
    x = np.arange(25.0).reshape(5, 5)
    expected = {
        "down": np.roll(x, 1, 0),
        "right": np.roll(x, 1, 1),
        "turn": np.rot90(x),
        "mirror": np.fliplr(x),
    }
    for name, matrix in generators("p4m(5)").items():
        assert_close(matrix @ x.ravel(), expected[name].ravel())


@pytest.mark.parametrize(("group", "size"), [("p4(3)", 4), ("p4(28)", 4), ("p4m(4)", 8)])
def test_orientations_are_the_point_group_acting_on_itself(group, size):
    value = rep(group, "Orientation")
    assert value.size == size and value.multiplied.is_permutation
    assert invariants(value >> value) == size


def test_tiny_images_have_no_orientations():
    assert "3 or more pixels" in refusal("p4(2)", "Orientation").message


def test_rotations_are_in_the_documented_order():
    axes = [[g[2, 1], g[0, 2], g[1, 0]] for g in generators("SO(3)").values()]
    assert axes == [[0, 0, 1], [0, -1, 0], [1, 0, 0]]


def test_large_groups_have_few_sparse_generators():
    assert [g.matrix.nnz for g in rep("S(100000)", "V").group.generators] == [100000] * 2
    assert [g.matrix.nnz for g in rep("SO(100)", "V").group.generators] == [2] * 99


@pytest.mark.parametrize(
    "group", ["S(0)", "Z(-1)", "SO(2.5)", "C(0)", "D(2.5)", "O(-1, 3)", "O(0, 0)", "E(0)", "p4(-2)", "Sp(0)"]
)
def test_sizes_that_mean_nothing_are_refused(group):
    with pytest.raises(CompileError):
        rep(group, "V")
