"""Declared groups, and the reps that they name."""

import numpy as np
import pytest

from emlpc.algebra.matrices import to_dense
from emlpc.diagnostics import Code, CompileError
from tests.elaborate.programs import errors, evaluate_group, graph, model, rep, source

BIPED = """
group Biped on 4 {
  let signs = [-1, 1, -1, 1]
  discrete mirror = perm([2, 3, 0, 1], signs=signs)
  rep Position on 3 { mirror = diag([1, -1, 1]) }
  rep Sign(k) on 1 { mirror = (-1)**k }
  rep Square on 16 from g = kron(g, g)
  rep Body = Position + V
}
group Quadruped extends Biped { discrete flip = -eye(4) }
"""


def images(representation):
    atom = representation.multiplied
    return [to_dense(atom.image(k)) for k in range(len(atom.images))]


def failure(group, expression, declarations=BIPED):
    with pytest.raises(CompileError) as raised:
        rep(group, expression, declarations)
    return [error.code for error in raised.value.diagnostics]


def test_equality_comes_from_the_generators():
    text = source("group G(n) on n { lie [unit(i, j) - unit(j, i) for i in range(n) for j in range(i)] }")
    assert evaluate_group("G(3)", text) == evaluate_group("SO(3)") != evaluate_group("G(4)", text)


def test_a_users_name_shadows_the_stdlib_without_changing_it():
    shadows = "group SO(n) on 1 {}\nlet eye(n) = 0\nlet _mirror(i, n) = 0\nlet gated(R) = 0\n"
    assert evaluate_group("SO(3)", source(shadows)).size == 1
    assert evaluate_group("O(3)", source(shadows)) == evaluate_group("O(3)")
    assert evaluate_group("SO(1, 3)", source(shadows)) == evaluate_group("SO(1, 3)")
    assert graph(model("input x: V output y: V = emlp(x, V)", before=shadows)).outputs["y"].rep.size == 3
    assert errors("let a = _mirror(0, 3)") == [(Code.UNKNOWN_NAME, "_mirror")]


def test_an_argument_is_remembered_by_kind_and_value():
    declarations = "group G(M) on 2 { discrete M }\nlet a = G([[0, 1], [1, 0]])\nlet b = G(-eye(2))"
    assert evaluate_group("a", source(declarations)) != evaluate_group("b", source(declarations))
    assert errors("let a = S(2)\nlet b = S(2.0)") == [(Code.OPERAND, "S(2.0)")]


def test_named_reps():
    np.testing.assert_array_equal(images(rep("Biped", "Position", BIPED)), [np.diag([1, -1, 1])])
    assert rep("Biped", "Sign(2) + Square + Body", BIPED) == rep(
        "Biped", "Scalar + V**2 + Position + V", BIPED
    )


def test_an_extension_keeps_a_function_but_lacks_images():
    assert rep("Quadruped", "Square", BIPED) == rep("Quadruped", "V**2", BIPED)
    assert failure("Quadruped", "Position") == [Code.IMAGES]
    again = BIPED + "group G extends Quadruped { rep Position on 1 { mirror = 1 flip = -1 } }"
    np.testing.assert_array_equal(images(rep("G", "Position", again)), [[[1]], [[-1]]])


def test_a_factors_reps_stay_visible_in_a_product():
    assert rep("S(3) * Biped", "Body", BIPED) == rep("S(3) * Biped", "Position + V[1]", BIPED)
    found = images(rep("Biped * Biped", "Position[1]", BIPED))
    np.testing.assert_array_equal(found, [np.eye(3), np.diag([1, -1, 1])])
    assert failure("Biped * Biped", "Position") == [Code.WHICH_FACTOR]
    assert failure("S(3) * Biped", "Position[0]") == [Code.NO_SUCH_REP]


@pytest.mark.parametrize("name", ["Det", "Regular", "Adjoint", "tensors(20)", "Harmonic(2)", "V[2]", "V[-1]"])
def test_a_product_asks_which_factor(name):
    assert failure("S(3) * O(3)", name) == [Code.WHICH_FACTOR]


@pytest.mark.parametrize(
    ("indexed", "spelt"),
    [
        ("Harmonic(2)[1]", "Harmonic(2, V[1])"),
        ("tensors(20)[1]", "tensors(20, V[1])"),
        ("T(1, 1)[0]", "V[0]**2"),
        ("Hidden[1] + Hidden", "Scalar + V[1] + Scalar + V[0]*V[1]"),
    ],
)
def test_an_index_picks_the_factor(indexed, spelt):
    assert rep("S(3) * O(3)", indexed, "rep Hidden = Scalar + V") == rep("S(3) * O(3)", spelt)


@pytest.mark.parametrize(
    ("group", "expression"),
    [
        ("O(3)", "VoigtStress + rebase(V, diag([1, 2, 3]))"),
        ("S(3) * O(3)", "V[0]*VoigtStrain[1]"),
        ("Biped * Biped", "Position[1] + Sign(1)[0]"),
        ("S(3) * Biped", "Body"),
        ("embed(Biped, 6)", "Square + Position"),
    ],
)
def test_a_rep_prints_as_source_for_itself(group, expression):
    found = rep(group, expression, BIPED)
    assert rep(group, str(found), BIPED) == found


def test_reps_that_a_product_names_follow_it_into_a_larger_one():
    text = "group Cloud extends S(4) * O(3) { rep Points = V[0]  rep Vectors = V }"
    assert rep("Z(2) * Cloud", "Points + Vectors", text) == rep("Z(2) * Cloud", "V[1] + V[1]*V[2]", text)


def test_embed_carries_named_reps():
    found = rep("S(2) * embed(Biped, 6)", "Body", BIPED)
    np.testing.assert_array_equal(images(found)[2], images(rep("Biped", "Body", BIPED))[0])


def test_new_generators_may_mix_the_factors_of_a_product():
    text = "group G extends Z(2) * Z(2) { discrete transpose = perm([0, 2, 1, 3]) }"
    group = evaluate_group("G", source(text))
    assert (len(group.factors), group.size, len(group.generators)) == (1, 4, 3)


def test_images_in_a_model_leave_unnamed_factors_alone():
    body = "rep Parity on 1 { swap = -1 cycle = 1 }\ninput x: Parity output y: Det[0] = x"
    assert graph(model(body, "S(3) * O(3)")).inputs["x"].rep.size == 1


def test_a_function_of_the_element_has_its_derivatives_as_lie_images():
    found = images(rep("SO(2)", "Psi(3)", "rep Psi(k) on 2 from g = g**k"))
    np.testing.assert_allclose(found, [3 * images(rep("SO(2)", "V"))[0]], atol=1e-12)


def test_unit_takes_its_size_from_the_enclosing_on():
    text = """
    let swap(i, j) = cycles([i, j])
    group G on 3 {
      let own(i, j) = cycles([i, j])
      discrete s = swap(0, 1)
      rep Pair on 2 { s = swap(0, 1) }
      rep Both on 5 { s = blockdiag(own(0, 1), eye(2)) }
    }"""
    assert rep("G", "V + Pair + Both", text).size == 10


def test_extends_keeps_the_tolerance_and_the_grid():
    text = source("group A extends Z(4) { tolerance 1e-3 }\ngroup B extends A { discrete -eye(4) }")
    (factor,) = evaluate_group("B", text).factors
    assert (factor.tolerance, factor.grid) == (1e-3, (4,))


def test_the_stdlibs_reps_are_evaluated_only_on_use():
    assert rep("p4(2)", "V").size == 4
    assert failure("p4(2)", "Orientation") == [Code.BAD_VALUE]


def test_large_groups_stay_sparse():
    assert all(g.matrix.nnz <= 100000 for g in evaluate_group("S(100000)").generators)
    assert all(g.matrix.nnz == 2 for g in evaluate_group("SO(200)").generators)
