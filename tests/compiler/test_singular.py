"""The warning for a singular function comes only where the model is not finite."""

import numpy as np
import pytest

import emlpc
from emlpc.verify import perturbed
from tests.compiler.harness import quickly


def pair_model(body, forces=False, n=3):
    return f"""
    model M over S({n}) * O(3) {{
      input x: V[0]*V[1]
      let r = differences(x)
      let d = norm(r)
      output energy: Scalar = linear({body}, Scalar)
      {"output force: V[0]*V[1] = -grad(energy, x)" if forces else ""}
    }}"""


def singularities(model):
    return [warning for warning in model.warnings if warning.code == "W0006"]


def is_finite(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, model.input_rep.size))
    return np.isfinite(quickly(model.apply)(perturbed(model, rng, float), x)).all()


@pytest.mark.parametrize(
    ("body", "forces", "marked"),
    [
        ("1 / d", True, "1 / d"),
        ("sin(d)/d", False, "sin(d)/d"),
        ("norm(r / d)", False, "r / d"),
        ("(2*d*exp(d) + d)**-6", False, "(2*d*exp(d) + d)**-6"),
        ("log(inner(r))", False, "log(inner(r))"),
        ("1 / (1 - exp(-d))", False, "1 / (1 - exp(-d))"),
        ("1 / concat(d + 1, d)", False, "1 / concat(d + 1, d)"),
        ("1 / norm(product(r, r, 2*V[0]**2))", False, "1 / norm(product(r, r, 2*V[0]**2))"),
        ("sqrt(inner(r))", True, "sqrt(inner(r))"),
        ("inner(r)**0.25", True, "inner(r)**0.25"),
    ],
)
def test_a_singular_function_of_self_pairs_is_marked(body, forces, marked):
    model = emlpc.compile_source(pair_model(body, forces))
    [warning] = singularities(model)
    assert warning.span.text == marked
    assert "pairs(Atom)" in warning.hint
    assert "norm(r" in body or not is_finite(model)  # `norm` hides a NaN


@pytest.mark.parametrize(
    ("body", "forces"),
    [
        ("1 / (d + 1e-3)", True),
        ("log(exp(-d) + d*d)", True),
        ("sqrt(inner(r))", False),
        ("inner(r)**1.5", True),
        ("1 / sum(d, V[0])", True),
        ("1 / linear(d, V[0]**2, bias=false)", False),
    ],
)
def test_a_function_that_stays_finite_draws_no_warning(body, forces):
    model = emlpc.compile_source(pair_model(body, forces))
    assert not singularities(model)
    assert is_finite(model)


def test_a_root_that_only_training_differentiates():
    assert singularities(emlpc.compile_source(pair_model("sqrt(inner(differences(linear(x, V))))")))


def test_one_atom_feels_no_force():
    model = emlpc.compile_source(pair_model("exp(-d)", forces=True, n=1))
    y = quickly(model.apply)(perturbed(model, np.random.default_rng(0), float), np.ones((1, 3)))
    assert np.isfinite(y[0, 0]) and y[0, 1:].tolist() == [0, 0, 0]
    [warning] = singularities(emlpc.compile_source(pair_model("1 / d", n=1)))
    assert "on every input" in warning.message
