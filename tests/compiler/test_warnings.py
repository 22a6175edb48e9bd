"""What the types allow but nobody means, and the type errors that keep the guarantee."""

import numpy as np
import pytest

import emlpc
from emlpc.verify import perturbed
from tests.compiler.harness import EXAMPLES, program, quickly

GATED = "x |> repeat 2 { linear(gated(tensors(40))) |> gate(tensors(40)) } |> linear(Scalar)"
SIGNED = "group Signed on 2 { discrete perm([1, 0], signs=[1, -1]) }\n"


def warnings(source):
    return {warning.code: warning for warning in emlpc.compile_source(source).warnings}


def outputs(model):
    rng = np.random.default_rng(0)
    return quickly(model.apply)(perturbed(model, rng, float), rng.normal(size=(5, model.input_rep.size)))


@pytest.mark.parametrize(("group", "body"), [("SO(3)", "linear(x, Scalar)"), ("O(3)", GATED)])
def test_a_constant_output_is_reported_and_is_constant(group, body):
    source = program(group, "2*V", "Scalar", body)
    [warning] = warnings(source).values()
    assert warning.code == "W0001"
    assert "`bilinear`" in warning.hint and "`inner`" in warning.hint
    assert np.ptp(outputs(emlpc.compile_source(source))) == 0


def test_following_that_hint_ends_the_warning():
    for body in "x |> emlp(tensors(40)) |> linear(Scalar)", "x |> inner |> linear(Scalar)":
        assert not warnings(program("O(3)", "2*V", "Scalar", body))


def test_the_paper_s_block_at_width_64_gives_only_multiples_of_the_identity():
    model = emlpc.compile(EXAMPLES / "inertia.emlp", width=64)
    assert [warning.code for warning in model.warnings] == ["W0002"]
    y = np.asarray(outputs(model))
    assert abs(y - y[:, :1] * np.eye(3).ravel()).max() < 1e-12 * abs(y).max()


@pytest.mark.parametrize(
    ("group", "x", "y", "codes"),
    [
        ("O(3)", "Scalar + Harmonic(2)", "V**2", []),
        ("GL(2) * S(3)", "V[1]*Sym(2, V[0])", "V**2", []),
        ("O(3)", "Harmonic(2)", "V**2", ["W0002"]),  # traceless too
        ("O(2)", "Det + Harmonic(2)", "V**2", ["W0002"]),  # as many dimensions, but other ones
        ("O(3)", "Det + Det*Harmonic(2)", "Det*V**2", []),
    ],
)
def test_a_matrix_that_is_merely_symmetric_draws_no_warning(group, x, y, codes):
    model = emlpc.compile_source(program(group, x, y, f"linear(x, {y}, bias=false)"))
    assert [warning.code for warning in model.warnings] == codes


def test_an_input_that_reaches_no_output():
    source = (
        "model M over O(3) { input m: Scalar  input r: V  output y: Scalar = linear(concat(m, r), Scalar) }"
    )
    assert "`r`" in warnings(source)["W0003"].message


def test_an_image_declared_as_scalars():
    assert "p4(28)" in warnings(program("SO(2)", "784*Scalar", "Scalar", "linear(x, Scalar)"))["W0004"].hint


def test_a_cancellation_draws_no_warning():
    forces = "grad(linear(norm(differences(x)), Scalar), x)"
    assert not warnings(program("S(3) * O(3)", "V", "V[1]", f"sum({forces}, V[0])"))


@pytest.mark.parametrize(
    ("source", "code", "hint"),
    [
        (program("SO(2)", "V", "V", "tanh(x)"), "E0302", "gate"),
        (SIGNED + program("Signed", "V", "V", "relu(x)"), "E0302", "gate"),
        (program("O(2)", "V", "V", "x + 1"), "E0302", "param"),
        (program("O(2)", "V", "V", "x * x"), "E0302", "product"),
        (program("O(2)", "V", "V", "x ** 2"), "E0302", "inner"),
        (program("Lorentz", "V", "Scalar", "norm(x)"), "E0306", "inner"),
        (program("GL(2)", "V", "V", "layernorm(x)"), "E0306", "inner"),
        (program("GL(2)", "V", "Scalar", "inner(x)"), "E0307", "V.T"),
        (program("GL(2)", "V", "V.T", "x"), "E0301", "linear"),
        (program("O(2)", "V", "V", "fixed(x, diag([1, 2]), V)"), "E0307", "linear"),
        (program("SU(2)", "V", "V", "x"), "E0303", "real"),
        (program("O(2)", "V", "V", "differences(x)"), "E0304", "permutation"),
        (program("O(2)", "V", "Scalar", "sum(x, V)"), "E0304", "linear"),
        (program("O(2)", "2*V", "V", "product(x, linear(x, 3*V), V)"), "E0305", "linear"),
        (program("S(4)", "V", "V", "linear(x, V, support=3)"), "E0308", "grid"),
        (program("O(2)", "V", "V", "grad(param(Scalar), x)"), "E0309", "let"),
    ],
)
def test_a_layer_with_no_equivariant_meaning_is_an_error_that_offers_the_fix(source, code, hint):
    with pytest.raises(emlpc.CompileError) as raised:
        emlpc.compile_source(source)
    first = raised.value.diagnostics[0]
    assert (first.code, hint in first.hint) == (code, True)


def test_an_odd_function_may_act_on_a_signed_permutation():
    assert not warnings(SIGNED + program("Signed", "V", "V", "tanh(x)"))


WAVES = "group Plane extends SO(2) { rep Wave(k) on 2 from g = g ** k }\n"


def test_a_part_of_an_input_that_reaches_no_output_is_named():
    def waves(body):
        return warnings(WAVES + program("Plane", "Wave(1) + Wave(3)", "Wave(1)", body))

    assert "`Wave(3)` of the input `x`" in waves("linear(x, Wave(1))")["W0005"].message
    assert not waves("product(x, product(x, x, Wave(2)), Wave(1))")
    assert not waves("fixed(x, [[1, 0, 0, 0], [0, 1, 0, 0]], Wave(1)) |> linear(Wave(1))")  # on purpose


@pytest.mark.parametrize(
    ("y", "body", "value"),
    [("V[0]**2", "x |> differences |> inner", 0), ("V[0]", "inner(x)", 1), ("V[0]", "linear(x, V[0])", None)],
)
def test_points_in_homogeneous_coordinates_give_no_lengths(y, body, value):
    model = emlpc.compile_source(program("S(2) * E(3)", "V", y, body))
    [warning] = model.warnings
    assert warning.code == "W0007" and "`Point(V)`" in warning.hint
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.normal(size=(5, 2, 3)), np.ones((5, 2, 1))], -1).reshape(5, -1)
    found = np.asarray(quickly(model.apply)(perturbed(model, rng, float), points))
    np.testing.assert_allclose(found, found[0, 0] if value is None else value, atol=1e-12)


def test_no_hint_leads_to_those_lengths():
    with pytest.raises(emlpc.CompileError) as raised:
        emlpc.compile_source(program("S(2) * E(3)", "V", "V[0]**2", "x |> differences |> norm"))
    [error] = raised.value.diagnostics
    assert "`Point(V)`" in error.hint and "inner" not in error.hint
    assert not emlpc.compile(EXAMPLES / "rigid.emlp").warnings
