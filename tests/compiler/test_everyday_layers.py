"""Local layers, parts, constants, `rmsnorm`, `clip` and Jacobians: against formulas, and the oracle."""

import json
import re

import jax
import numpy as np
import pytest
from scipy import special

import emlpc
from emlpc.cli.main import main
from emlpc.diagnostics import Code
from tests.compiler.harness import EXAMPLES, Case, relative
from tests.compiler.interpreted import interpreted, only_error, results, source
from tests.compiler.with_sets import SetCase

MINKOWSKI = np.array([1, -1, -1, -1])


def initial_outputs(text):
    case = Case(text)
    return interpreted(case, case.model.init(jax.random.key(0), dtype=float), case.x)[0]


@pytest.mark.parametrize(
    ("group", "x", "y", "weights"),
    [
        ("S(4)", "2*V + Scalar", "3*V", 2 * 3 + 3 + 3),
        ("S(3)", "V**2", "2*V**2", 2 + 2),
        ("S(3) * SO(2)", "V + V[1]", "V + V[0]", 2 + 2 + 1),
        ("p4(3)", "V*Orientation + Scalar", "V*Orientation", 1 + 1 + 1),
        ("D(3)", "Regular*V", "Regular*V**2", 1 + 1),
        ("O(3)", "V**2", "V**2", 3 + 1),
    ],
)
def test_a_local_layer_has_the_weights_of_one_site(group, x, y, weights):
    body = f"linear(x, {y}, local=true)"
    results(group, x, body)
    graph = emlpc.compile_source(source(group, x, body)).network.graph
    assert sum(np.prod(weight.shape) for weight in graph.weights.values()) == weights


def test_a_local_layer_is_one_function_of_each_site():
    sites = [[1, 2, 1, 5, 6, 5], [1, 9, 8, 5, 7, 4]]
    _, y = results("S(3)", "2*V", "linear(x, V, local=true)", sites)
    assert y[0, 0] == pytest.approx(y[0, 2]) == pytest.approx(y[1, 0])
    assert y[0, 0] != pytest.approx(y[0, 1])


def test_a_local_layer_can_have_weights_for_each_label():
    text = """model M over S(3) { set A  input x: V + Scalar per A  input kind: OneOf(3) per A
      output y: 2*V per A = linear(x, 2*V, local=true, by=kind) }"""
    assert SetCase(text).interpreted_error() < 1e-12


@pytest.mark.parametrize(
    ("rep", "body", "wanted"),
    [
        ("2*V + Scalar + V", "split(x, V, V + Scalar, V)[1]", [2, 3, 4]),
        ("2*V + Scalar + V", "x[2:-2]", [2, 3, 4]),
        ("2*V + Scalar + V", "select(x, V)", [0, 1, 2, 3, 5, 6]),
        ("2*(V + Scalar)", "split(x, V + Scalar, V + Scalar)[1]", [3, 4, 5]),
        ("V*(2*Scalar)", "split(x, V, V)[1]", [1, 3]),
        ("3*V", "split(x, V, V*(2*Scalar))[1]", [2, 4, 3, 5]),
    ],
)
def test_parts_are_the_coordinates_that_they_name(rep, body, wanted):
    x, y = results("O(2)", rep, body)
    np.testing.assert_array_equal(y, x[:, wanted])


@pytest.mark.parametrize("part", ["x[:2]", "select(x, V)", "split(x, V, Scalar)[0]", "stop_gradient(x)[:2]"])
def test_a_part_of_a_point_is_a_point(part):
    text = f"model M over O(2) {{ input x: Point(V + Scalar)  output y: Point(V) = {part} }}"
    emlpc.compile_source(text)
    with pytest.raises(emlpc.CompileError, match="is a point"):
        emlpc.compile_source(text.replace("y: Point(V)", "y: V"))


def test_the_actor_s_slices_and_splits_cost_no_arithmetic(capsys):
    assert main(["explain", str(EXAMPLES / "actor.emlp"), "--json"]) == 0
    layers = json.loads(capsys.readouterr().out)["layers"]
    assert [layer["flops"] for layer in layers if layer["op"] == "slice"] == [0, 0, 0]


@pytest.mark.parametrize(
    ("group", "rep", "values", "wanted"),
    [
        ("O(2)", "V**2 + Scalar", "[2, 0, 0, 2, 1e-9]", [2, 0, 0, 2, 1e-9]),
        ("S(2)", "V + V**2", "3", [3] * 6),
        ("embed(O(2), 3)", "V*(2*Scalar)", "[0, 0, 0, 0, 1, 2]", [0, 0, 0, 0, 1, 2]),
        ("Slow", "V**2", "diag([1, -9])", [1, 0, 0, -9]),
        ("O(2)", "V", "0", [0, 0]),
    ],
)
def test_a_constant_is_its_values(group, rep, values, wanted):
    _, y = results(group, "V", f"constant({rep}, {values})")
    np.testing.assert_allclose(y[0], wanted, rtol=1e-13)


@pytest.mark.parametrize(("group", "rep"), [("S(3)", "V**2 + 2*Scalar"), ("p4(3)", "V"), ("Signed", "V**2")])
def test_a_param_starts_at_its_init_and_keeps_all_its_freedom(group, rep):
    started, plain = (source(group, "V", f"param({rep}{init})") for init in (", init=-0.5", ""))
    np.testing.assert_allclose(initial_outputs(started), -0.5, rtol=1e-14)
    assert jax.tree.map(np.shape, Case(started).params) == jax.tree.map(np.shape, Case(plain).params)
    results(group, "V", f"param({rep}, init=-0.5)")


def test_rmsnorm_is_its_formula():
    x, y = results("Lorentz", "2*V + Scalar", "rmsnorm(x)")
    total = abs(x[:, :4] ** 2 @ MINKOWSKI) + abs(x[:, 4:8] ** 2 @ MINKOWSKI) + x[:, 8] ** 2
    assert relative(y, x / np.sqrt(total / 3)[:, None]) < 1e-14

    x, y = results("S(3) * SO(2)", "V + Scalar", "rmsnorm(x)")  # four fibres, and two forms but one length
    assert relative(y, x / np.sqrt((x * x).sum(1, keepdims=True) / 4)) < 1e-14

    x, y = results("Slow", "V", "rmsnorm(x)")
    assert relative(y, x / np.sqrt(abs(x**2 @ [1, -1 / 9]))[:, None]) < 1e-13

    x, y = results("O(2)", "V", "rmsnorm(x * tanh(norm(x)))")  # no longer in the data's units
    h = x * np.tanh(np.linalg.norm(x, axis=1, keepdims=True))
    assert relative(y, h / np.sqrt(1e-6 + (h * h).sum(1, keepdims=True))) < 1e-14


@pytest.mark.parametrize(
    ("body", "function", "slope"),
    [
        ("asinh(x)", np.arcsinh, lambda x: 1 / np.hypot(1, x)),
        ("erf(x)", special.erf, lambda x: 2 / np.sqrt(np.pi) * np.exp(-x * x)),
        ("erfc(x)", special.erfc, lambda x: -2 / np.sqrt(np.pi) * np.exp(-x * x)),
        ("log1p(x)", np.log1p, lambda x: 1 / (1 + x)),
        ("sign(x)", np.sign, np.zeros_like),
        ("clip(x, -0.5, 2)", lambda x: np.clip(x, -0.5, 2), lambda x: 1.0 * (abs(x - 0.75) <= 1.25)),
        ("x*stop_gradient(x)", np.square, lambda x: x),
    ],
)
def test_functions_and_their_slopes(body, function, slope):
    inputs = np.array([[-0.9, -0.5, 0, 1e-20, 0.3, 2, 9, 1e20]]).T
    x, y = results("Trivial(1)", "Scalar", f"concat({body}, grad({body}, x))", inputs)
    np.testing.assert_allclose(y, np.hstack([function(x), slope(x)]), rtol=1e-13)


@pytest.mark.parametrize("body", ["asinh(x)", "erf(x)", "sign(x)", "clip(x, -0.5, 0.5)"])
def test_odd_functions_take_signed_permutations(body):
    results("Signed", "2*V", body)


def test_a_jacobian_has_a_row_for_each_coordinate():
    x, y = results("O(2)", "V + Scalar", "grad(concat(x[2:]**2, x[:2]*x[2:]), x)")
    wanted = [[[0, 0, 2 * s], [s, 0, a], [0, s, b]] for a, b, s in x]
    assert relative(y, np.reshape(wanted, (3, 9))) < 1e-14


@pytest.mark.parametrize(
    ("group", "x", "y"),
    [("S(2) * GL(2)", "V + 2*V[1].T", "2*V[1] + V[0]"), ("Slow", "V*(2*Scalar)", "V.T + Scalar + V")],
)
def test_jacobians_with_sites_duals_and_units(group, x, y):
    assert results(group, x, f"grad(x |> emlp(typeof(x) + V*V.T) |> linear({y}), x)")[1].any()


def test_a_jacobian_by_the_elements_of_a_set():
    text = """model M over O(2) { set Atom  input position: Point(V) per Atom
      let arm = position - mean(position, Atom)
      let dipole = sum(arm*linear(sin(inner(arm)), Scalar), Atom)
      output born: V**2 per Atom = grad(dipole, position) }"""
    assert SetCase(text).interpreted_error() < 1e-12


@pytest.mark.parametrize(
    ("group", "x", "body", "code", "why", "mended"),
    [
        ("O(3)", "2*V", "x[:2]", Code.COPIES, "inside a copy", "x[:3]"),
        ("O(3)", "3*V", "split(x, V, V)[0]", Code.REP_MISMATCH, "last part `V`", "split(x, V, V, V)[0]"),
        ("O(3)", "V", "split(x, Scalar, 2*Scalar)[0]", Code.REP_MISMATCH, "linear(3*Scalar)", "x"),
        ("S(3)", "V", "linear(x, 2*Scalar, local=true)", Code.SITES, "`2*V`", "linear(x, 2*V, local=true)"),
        (
            "Z(5)",
            "V",
            "linear(x, V, local=true, support=3)",
            Code.SITES,
            "forbids",
            "linear(x, V, support=3)",
        ),
        ("O(2)", "V", "constant(V, [0, 1e-20])", Code.NOT_EQUIVARIANT, "default", "x"),
        ("Slow", "V", "constant(V**2, diag([1, -1]))", Code.NOT_EQUIVARIANT, "not an invariant", "x"),
        ("S(3)", "V", "constant(V, [1])", Code.BAD_VALUE, "one number for all", "constant(V, 1)"),
        ("Signed", "V", "param(V, init=1)", Code.NOT_EQUIVARIANT, "Unsigned", "param(V)"),
        ("Signed", "V", "clip(x, -1, 2)", Code.NOT_POINTWISE, "clip(x, -2, 2)", "clip(x, -2, 2)"),
        ("O(2)", "V", "clip(x, -1, 1)", Code.NOT_POINTWISE, "gate(V)", "linear(x, gated(V)) |> gate(V)"),
        ("S(2)", "V", "clip(x, 1, 0)", Code.BAD_VALUE, "clip(x, 0, 1)", "clip(x, 0, 1)"),
        ("Signed", "V", "erfc(x)", Code.NOT_POINTWISE, "flips signs", "tanh(x)"),
        (
            "Sp(1)",
            "2*V",
            "rmsnorm(x)",
            Code.NOT_ORTHOGONAL,
            "antisym",
            "x / sqrt(1 + linear(inner(x), Scalar)**2)",
        ),
        (
            "GL(2)",
            "V + Scalar",
            "rmsnorm(x)",
            Code.NOT_ORTHOGONAL,
            "no invariant",
            "rmsnorm(select(x, Scalar))",
        ),
        ("Lorentz", "V**2 + V", "rmsnorm(x)", Code.NOT_ORTHOGONAL, "3 invariant", "rmsnorm(select(x, V))"),
    ],
)
def test_a_use_with_no_equivariant_meaning_says_why(group, x, body, code, why, mended):
    found, words = only_error(source(group, x, body))
    assert found == code and why in words
    emlpc.compile_source(source(group, x, mended))


def test_a_param_that_could_only_be_zero_is_refused():
    code, text = only_error(source("O(3)", "V", "x + param(V + Harmonic(2))[:3]"))
    assert code is Code.NOT_EQUIVARIANT and "x * param(Scalar)" in text
    results("O(3)", "V + Scalar", "x * param(Scalar) + param(typeof(x))")


@pytest.mark.parametrize("body", ["product(x, x, 2*Regular + V*Regular + Scalar)", "couple(x, x, Regular)"])
def test_factors_without_sites_couple_to_a_permutation_rep(body):
    _, y = results("C(8)", "2*V", body)
    assert np.ptp(y[:, :8], axis=1).min() > 1e-3


def test_a_product_to_other_sites_has_a_hint_that_compiles():
    code, text = only_error(source("S(3)*C(8)", "V[0]*V[1]", "product(x, x, V[0]*Regular[1])"))
    on_sites, then = re.search(r"as `(.*)` is, then `(.*)`", text).groups()
    assert code is Code.SITES
    results("S(3)*C(8)", "V[0]*V[1]", f"product(x, x, {on_sites}) |> {then}")
