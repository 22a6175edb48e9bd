"""Declared reps: true ones pass, and a false one is refused with the relation that it breaks."""

import numpy as np
import pytest

from emlpc.algebra import rep_from_images
from emlpc.diagnostics import Code, Fault
from tests.algebra.spelled import assert_close, images, refusal, rep, samples

PAULI = """
let sx = [[0, 1], [1, 0]]
let sy = [[0, -1j], [1j, 0]]
let sz = [[1, 0], [0, -1]]
"""


def arguments(group, declaration):
    return "G", "R", f"{PAULI} group G extends {group} {{ rep R on {declaration} }}"


@pytest.mark.parametrize(
    ("group", "declaration"),
    [
        ("S(6)", "1 { swap = -1  cycle = -1 }"),
        ("S(1001)", "1 { swap = -1  cycle = 1 }"),
        ("Z(1000)", "2 { shift = turn(2*pi * 7 / 1000) }"),
        ("SO(2)", "2 { rotations = [sqrt(2) * [[0, -1], [1, 0]]] }"),
        ("Sparing", "2 { a = -0.5e-6j*sx  b = -0.5e6j*sz }"),
        ("Skewed", "3 { all = [Lx, Ly, Lz] }"),
        ("Conjugates", "3 { spin = skew @ Lz @ inv(skew)  next = skew @ cycles([0, 1, 2]) @ inv(skew) }"),
        ("Halving", "1 { half = 3 }"),
        ("Radian", "2 { step = [[1, 1], [0, 1]] }"),
        ("Modular", "1 { s = 1j  u = -1 }"),
        ("Rounded(5)", "2 { step = [[-0.809, -0.588], [0.588, -0.809]]  mirror = diag([1, -1]) }"),
        ("O(2)", "2 { rotations = [0.5j*sz]  mirror = 1j*sx }"),
    ],
)
def test_true_reps_and_covers_pass(group, declaration):
    assert not rep(*arguments(group, declaration)).multiplied.is_trivial


def test_dirac_spinors_pass_although_their_mirrors_anticommute():
    source = f"""{PAULI}
    let gamma = concat([kron(sz, eye(2))], [kron(1j*sy, s) for s in [sx, sy, sz]])
    group G extends Lorentz {{
      rep R on 4 {{
        rotations = [0.5 * gamma[p[1]] @ gamma[p[0]] for p in [[2, 1], [3, 1], [3, 2]]]
        boosts = [0.5 * gamma[i] @ gamma[0] for i in [1, 2, 3]]
        time_mirror = gamma[0]
        space_mirror = gamma[1]
      }}
    }}"""
    time, space = images(rep("G", "R", source))[-2:]
    assert_close(time @ space, -space @ time)


@pytest.mark.parametrize(
    ("group", "declaration", "relation"),
    [
        ("O(1)", "2 { rotations = []  mirror = [[0, -1], [1, 0]] }", "mirror**2 = 1"),
        (
            "O(2)",
            "2 { rotations = [[[0, -1], [1, 0]]]  mirror = eye(2) }",
            "mirror @ rotations[0] @ mirror**-1 = -rotations[0]",
        ),
        ("Z(1000)", "2 { shift = turn(2*pi / 999) }", "shift**1000 = 1"),
        ("C(500)", "1 { rotation = 1j ** (1/3) }", "rotation**500 = 1"),
        ("S(6)", "1 { swap = -1  cycle = 1 }", ")**5 = 1"),
        ("S(1000)", "1 { swap = -1  cycle = 1 }", ")**999 = 1"),
        ("D(4)", "2 { rotation = turn(pi / 2)  mirror = eye(2) }", ")**2 = 1"),
        ("p4(5)", "2 { down = turn(2*pi / 5)  right = eye(2)  turn = eye(2) }", "down"),
        ("Modular", "2 { s = sx  u = turn(pi / 3) }", " = "),
        ("SO(3)", "3 { rotations = [Lz, Ly, Lx] }", "[rotations[0], rotations[1]] = rotations[2]"),
        ("SO(3)", "2 { rotations = [-1j*sz, 1j*sy, -1j*sx] }", "[rotations[0], rotations[1]] = rotations[2]"),
        ("Sparing", "3 { a = 1e-6*Lx  b = 2e6*Lz }", "[b, [a, b]] = 1e+12*a"),
        ("Heisenberg", "3 { a = Lx  b = Ly }", "[a, [a, b]] = 0"),
        (
            "Redundant",
            "3 { all = [Lx, Ly, 0*Lx, Lx + 2*Ly, Lz]  same = eye(3)  minus = eye(3) }",
            "all[1] = all[0]",
        ),
        ("Redundant", "3 { all = [Lx, Lx, Lx, Lx + 2*Ly, Lz]  same = eye(3)  minus = eye(3) }", "all[2] = 0"),
        ("Redundant", "1 { all = [0, 0, 0, 0, 0]  same = -1  minus = 1 }", "same = 1"),
        ("Rounded(5)", "2 { step = turn(1.2)  mirror = diag([1, -1]) }", "step**5 = 1"),
    ],
)
def test_the_broken_relation_is_named(group, declaration, relation):
    error = refusal(*arguments(group, declaration))
    assert error.code == Code.BROKEN_RELATION and relation in error.message


def test_a_near_miss_suggests_a_tolerance():
    error = refusal(*arguments("C(3)", "2 { rotation = [[-0.5, -0.866], [0.866, -0.5]] }"))
    assert "`tolerance`" in error.hint


def test_a_singular_image_is_refused():
    error = refusal(*arguments("Shear", "2 { shear = [[1, 2], [2, 4]] }"))
    assert error.code == Code.IMAGES and "`shear`" in error.message


def test_factors_must_commute():
    group = rep("C(2) * C(2)", "V").group
    with pytest.raises(Fault, match="rotation @ rotation = rotation @ rotation"):
        rep_from_images(group, None, "R", 2, [np.diag([1.0, -1.0]), np.eye(2)[::-1]])


@pytest.mark.parametrize(
    "group", ["SO(12)", "SU(3)", "G2", "Sp(2)", "E(3)", "Lorentz", "Icosahedral", "p4m(3)", "wreath(O(2), 3)"]
)
def test_a_conjugated_rep_passes_until_any_one_image_changes(group):
    value = rep(group, "V.T + Det")
    rng = np.random.default_rng(0)
    change = np.eye(value.size) + rng.normal(size=(value.size,) * 2) / (2 * value.size)
    true = [change @ image @ np.linalg.inv(change) for image in images(value)]
    assert rep_from_images(value.group, 0, "R", value.size, true).size == value.size
    for k in (0, len(true) - 1):
        false = [*true[:k], true[k] + 1e-5 * rng.normal(size=true[k].shape), *true[k + 1 :]]
        with pytest.raises(Fault, match="break the relation"):
            rep_from_images(value.group, 0, "R", value.size, false)


@pytest.mark.parametrize(
    ("group", "declaration", "slow"),
    [
        ("SO(3)", "9 from g = kron(g, g)", "V**2"),
        ("GL(3)", "3 from g = inv(g).T", "V.T"),
        ("SL2C", "4 from g = kron(g, conj(g))", "V * conj(V)"),
        ("U(2)", "1 from g = det(g)", "Det"),
        ("Sparing", "9 from g = kron(g, g)", "V**2"),
        ("Redundant", "3 from g = det(g) * g", "Det * V"),
        ("U(1)", "1 from g = g ** 40", "V**40"),
        ("S(200)", "200 from g = g", "V"),
        ("Rounded(50)", "4 from g = kron(g, g)", "V**2"),
    ],
)
def test_a_function_gives_the_images_to_13_digits(group, declaration, slow):
    found, expected = rep(*arguments(group, declaration)), rep(group, slow)
    for generator, a, b in zip(found.group.generators, images(found), images(expected), strict=True):
        assert_close(a / generator.scale, b / generator.scale, 1e-13)


@pytest.mark.parametrize(
    ("group", "declaration", "function"),
    [
        ("SO(2)", "2 from g = g ** 50", lambda g: np.linalg.matrix_power(g, 50)),
        ("GL(2)", "1 from g = abs(det(g)) ** 0.3", lambda g: [[abs(np.linalg.det(g)) ** 0.3]]),
        ("Scaling(1)", "2 from g = [[1, log(g[0][0])], [0, 1]]", lambda g: [[1, np.log(g[0, 0])], [0, 1]]),
        ("E(2)", "2 from g = [row[:2] for row in g[:2]]", lambda g: g[:2, :2]),
    ],
)
def test_a_function_agrees_with_its_rep_everywhere(group, declaration, function):
    for g, found in samples(rep(*arguments(group, declaration))):
        assert_close(found, function(g), 1e-9)


def test_a_fast_function_does_not_wrap_around():
    (image,) = images(rep(*arguments("SO(2)", "2 from g = g ** 1000")))
    assert_close(image, [[0, -1000], [1000, 0]])


def test_a_function_may_describe_a_cover():
    (image,) = images(rep(*arguments("SO(2)", "2 from g = turn(atan2(g[1][0], g[0][0]) / 2)")))
    assert_close(image, [[0, -0.5], [0.5, 0]], 1e-13)


@pytest.mark.parametrize(
    ("group", "declaration"),
    [
        ("SO(3)", "3 from g = g ** 2"),
        ("SO(3)", "3 from g = g.T"),
        ("SO(2)", "2 from g = 2*g"),
        ("SO(2)", "2 from g = (g + eye(2)) * 0.5"),
        ("SO(2)", "1 from g = 1 + abs(g[1][0])"),
        ("SO(2)", "1 from g = 1 if g[1][0] == 0 else 2"),
        ("S(3)", "3 from g = g.T"),
        ("O(2)", "2 from g = g ** 2"),
    ],
)
def test_a_function_that_is_no_homomorphism_is_refused(group, declaration):
    assert refusal(*arguments(group, declaration)).code == Code.BROKEN_RELATION


def test_an_image_that_rounding_makes_singular_is_refused():
    source = """group G on 4 {
      discrete perm([2, 3, 0, 1], signs=[-1, 1, -2**64, 1])
      rep Square on 16 from g = kron(g, g)
    }"""
    assert "singular to within rounding" in refusal("G", "Square", source).message
