"""A value that is not finite is traced to the layer that first gave one, with the hint that fits it."""

import numpy as np
import pytest

import emlpc
from emlpc.diagnostics import Code
from emlpc.tracing.trace import explained, find_cause

SCALARS = "model M over S(1) {{ input x: Scalar  let h = x + 0*param(Scalar)  output y: Scalar = {} }}"
DEEP = """model M over O(3) {{
  input x: Scalar + V
  output y: V = x |> repeat 12 {{ {} |> linear(2*Scalar + 2*V) |> square }} |> linear(V)
}}
layer square(x) {{ return product(x, x, typeof(x)) }}
layer same(x) {{ return x }}"""


def traced(source, x, *, weight=1.0, dtype="float32", training=False):
    model = emlpc.compile_source(source)
    weights = {name: np.full(w.shape, weight) for name, w in model.network.graph.weights.items()}
    inputs = {"x": np.array(x, float).reshape(-1, model.input_rep.size)}
    cause = find_cause(model, weights, inputs, dtype, model.outputs, training=training)
    return cause and explained(model, cause, Code.NOT_FINITE, "bad")


@pytest.mark.parametrize(
    ("body", "x", "marked", "problem", "hint"),
    [
        ("log(x) |> tanh", [1, -2], "log(x)", "the logarithm of a negative number", "softplus"),
        ("sqrt(x + 3) + sqrt(x)", -2, "sqrt(x)", "a root of a negative number", "softplus"),
        ("x**2 + x**1.5", -2, "x**1.5", "a root of a negative number", "softplus"),
        ("log(relu(x))", -2, "log(relu(x))", "the logarithm of 0", "away from 0"),
        ("sin(x)/x", 0, "sin(x)/x", "divides by 0", "away from 0"),
        ("exp(-1/(x*x)) + log(x - 1)", 0, "log(x - 1)", "the logarithm of a negative", "softplus"),
        ("exp(x) - exp(2*x)", 60, "exp(2*x)", "overflows float32 in `exp`", "tanh"),
        ("x**3 |> sin", 1e20, "x**3", "overflows float32", "outlier"),
        ("x**3", 1e7, "x**3", "reaches 1e+21", "outlier"),
        ("tanh(x) + x", 1e100, "x", "an input that is not finite in float32", "float64"),
        ("grad(sqrt(x*x), x)", 0, "sqrt(x*x)", "a derivative that is not finite", "`norm`"),
        ("grad(grad(x**1.5, x), x)", 0, "x**1.5", "a derivative that is not finite", "away from 0"),
    ],
)
def test_each_cause_is_told_apart(body, x, marked, problem, hint):
    found = traced(SCALARS.format(body), x)
    assert found.span.text == marked
    assert problem in found.message
    assert hint in found.hint


@pytest.mark.parametrize(
    ("rep", "marked", "x", "problem"),
    [
        ("V*V", "inv(x)", [1, 2, 3, 2, 4, 6, 0, 0, 1], "singular"),
        ("V*V", "expm(x)", 1e3 * np.eye(3)[::-1], "above 100"),
        ("2*V", "orthonormalise(x)", [1, 2, 3, -0.3, -0.6, -0.9], "dependent"),
        ("Scalar", "acos(x)", 1.5, "outside [-1, 1]"),
    ],
)
def test_matrices_and_frames_that_do_not_exist(rep, marked, x, problem):
    found = traced(f"model M over O(3) {{ input x: {rep}  output y: {rep} = x + 2*{marked} }}", x)
    assert found.span.text == marked and problem in found.message


def test_the_run_s_own_dtype_decides():
    assert traced(SCALARS.format("exp(x)"), 100)
    assert not traced(SCALARS.format("exp(x)"), 100, dtype="float64")


@pytest.mark.parametrize(("weight", "problem"), [(np.nan, "the weight `y/linear0/"), (1e38, "overflows")])
def test_weights(weight, problem):
    found = traced(SCALARS.format("linear(x, Scalar)"), 10, weight=weight)
    assert problem in found.message and "--lr" in found.hint


@pytest.mark.parametrize(
    ("body", "x", "marked", "note"),
    [
        ("sqrt(x) + sqrt(h)", 0, "sqrt(h)", "infinitely steep"),  # no gradient passes the first root
        ("log(dropout(h, 0.5))", 1, "log(dropout(h, 0.5))", "dropout"),
    ],
)
def test_what_only_training_meets(body, x, marked, note):
    source = SCALARS.format(body).replace("0*param(Scalar)", "linear(x, Scalar, bias=false)")
    assert not traced(source, x)
    found = traced(source, x, training=True)
    assert found.span.text == marked and note in found.label


def test_growth_through_products_ends_when_the_hint_is_followed():
    found = traced(DEEP.format("same"), [1, 2, 3, 4])
    assert "products" in found.label and "`layernorm`" in found.hint
    assert [label.span.text for label in found.related] == ["square"]
    assert not traced(DEEP.format("layernorm"), [1, 2, 3, 4], training=True)


def test_self_pairs_are_offered_pairs():
    source = "model M over S(2)*O(1) { input x: V  output y: V[0]**2 = 1 / norm(differences(x)) }"
    assert "pairs(Atom)" in traced(source, [1, 2]).hint
