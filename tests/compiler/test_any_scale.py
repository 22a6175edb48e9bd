"""No layer assumes a unit: lengths and normalisations hold at any scale that the type does."""

import jax
import numpy as np
import pytest

import emlpc
from emlpc.ir.interpreter import interpret
from emlpc.native import toolchain
from tests.compiler.harness import Case
from tests.compiler.interpreted import source

LENGTH = """model M over O(3) {
  input x: V
  output length: Scalar = norm(x)
  output direction: V = grad(length, x)
}"""
EXPONENTS = {"float32": [-36, -25, -15, -7, 0, 8, 20, 38], "float64": [-300, -170, -15, 0, 170, 307]}


@pytest.mark.parametrize("engine", ["jax", "native"])
@pytest.mark.parametrize("dtype", EXPONENTS)
def test_a_length_and_its_gradient_hold_at_any_scale(dtype, engine):
    if engine == "native" and not toolchain.find_compiler():
        pytest.skip("there is no C compiler")
    model = emlpc.compile_source(LENGTH)
    scales = np.append(10.0 ** np.array(EXPONENTS[dtype]), 0)[:, None]
    y = (model.native() if engine == "native" else model).apply({}, (scales * [1, -2, 2]).astype(dtype))
    assert y.dtype == dtype
    wanted = np.hstack([3 * scales, np.sign(scales) * [1 / 3, -2 / 3, 2 / 3]])
    np.testing.assert_allclose(y, wanted, rtol=8 * np.finfo(dtype).eps)


def test_second_derivatives_of_a_length_are_finite_wherever_they_fit():
    model = emlpc.compile_source(LENGTH)
    scales = np.float32([0, 1e-30, 1e-15, 1, 1e30])
    curvature = jax.grad(lambda x: model.apply({}, x)[:, 2].sum())(scales[:, None] * np.float32([1, 0, 0]))
    np.testing.assert_allclose(curvature[:, 1] * scales, [0, 1, 1, 1, 1], rtol=1e-5)
    np.testing.assert_array_equal(curvature[0], 0)


@pytest.mark.parametrize(
    ("group", "x", "body"),
    [
        ("O(3)", "3*V + 3*Scalar", "layernorm(x)"),
        ("S(3) * O(2)", "2*V + 2*V[0]", "layernorm(x, over=V[0])"),
        ("S(3) * O(2)", "V", "rmsnorm(differences(2*x))"),
        ("Lorentz", "2*V + Scalar", "rmsnorm(x)"),
        ("O(3)", "2*V + Scalar", "x / norm(x)"),
    ],
)
def test_normalised_data_is_the_same_in_any_unit(group, x, body):
    case = Case(source(group, x, body))
    wanted = case.oracle(case.params, case.x)
    for scale in 1e-33, 1e-12, 1e-3, 1, 1e33:
        found = interpret(case.program(), case.params, {"x": scale * case.x}, np.float32)["y"]
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


def test_equal_numbers_are_centred_to_exactly_zero():
    case = Case(source("O(3)", "7*Scalar + V", "layernorm(x)"))
    x = np.hstack([np.outer(np.linspace(0.1, 9, 30), np.ones(7)), np.zeros((30, 3))])
    weights = {name: np.full_like(w, "gain" in name) for name, w in case.params.items()}
    np.testing.assert_array_equal(interpret(case.program(), weights, {"x": x}, np.float32)["y"], 0)


def test_first_weights_suit_a_radial_basis_in_any_unit():
    sizes = []
    for cutoff in 5e-10, 5.0, 500.0:
        body = f"linear(bessel(x, 8, {cutoff})*envelope(x, {cutoff}), 4*Scalar, bias=false)"
        model = emlpc.compile_source(source("O(3)", "Scalar", body))
        sizes.append(model.apply(model.init(jax.random.key(0)), np.array([0.3 * cutoff])))
    np.testing.assert_allclose(sizes, [sizes[1]] * 3, rtol=1e-3)
