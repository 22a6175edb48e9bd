"""The layers against formulas written out here, which share nothing with the compiler or the oracle."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlpc
from emlpc.verify import perturbed
from tests.compiler.harness import quickly

ETA = np.diag([1.0, -1, -1, -1])


def compiled(group, rep, body, prelude=""):
    return emlpc.compile_source(
        f"model M over {group} {{ input x: {rep}  {prelude}  let h = {body}  output y: typeof(h) = h }}"
    )


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def layernorm(x):
    scalars, vectors = x[:3] - x[:3].mean(), x[3:]
    return [
        *(scalars / np.sqrt(np.mean(scalars**2))),
        *(vectors / np.sqrt(vectors @ vectors / 2)),
    ]


def pairs(x, metric, above):
    x = x.reshape(-1, len(metric))
    return (x @ metric @ x.T)[np.triu_indices(len(x), above)]


FORMULAS = [
    ("O(3)", "3*V", "inner(x)", lambda x: pairs(x, np.eye(3), 0)),
    ("Lorentz", "2*V", "inner(x)", lambda x: pairs(x, ETA, 0)),
    ("Sp(1)", "3*V", "inner(x)", lambda x: pairs(x, np.array([[0, 1], [-1, 0]]), 1)),
    ("GL(2)", "V + V.T", "inner(x)", lambda x: x[:2] @ x[2:]),
    ("O(2)", "2*V", "inner(x, 2*x)", lambda x: 2 * x.reshape(2, 2) @ x.reshape(2, 2).T),
    ("S(4) * O(3)", "V", "norm(x)", lambda x: np.linalg.norm(x.reshape(4, 3), axis=1)),
    ("S(4) * O(3)", "V[1]*V[0]", "norm(x)", lambda x: np.linalg.norm(x.reshape(3, 4), axis=0)),
    ("S(4) * O(3)", "V", "differences(x)", lambda x: x.reshape(4, 1, 3) - x.reshape(1, 4, 3)),
    ("S(4) * O(3)", "2*V", "sum(x, V[0])", lambda x: x.reshape(2, 4, 3).sum(1)),
    ("S(3)", "V**2", "mean(x, V)", lambda x: x.reshape(3, 3).mean(1)),
    ("O(2)", "V + Scalar + V", "outer(x, -x)", lambda x: -np.outer(x, x)),
    (
        "O(2)",
        "gated(V + Scalar + V)",
        "gate(x, V + Scalar + V)",
        lambda x: x[:5] * sigmoid(x[[5, 5, 2, 6, 6]]),
    ),
    ("O(2)", "3*Scalar + 2*V", "layernorm(x)", layernorm),
    ("O(2)", "V", "grad(sin(inner(x)), x)", lambda x: 2 * x * np.cos(x @ x)),
    ("Lorentz", "V", "grad(inner(x), x)", lambda x: 2 * ETA @ x),
    (
        "O(2)",
        "V**2",
        "fixed(x, [[1, 0, 0, 1], [2, 0, 0, 2]], 2*Scalar)",
        lambda x: (x[0] + x[3]) * np.r_[1, 2],
    ),
    ("O(2)", "2*V", "x / norm(x)", lambda x: x / np.repeat(np.linalg.norm(x.reshape(2, 2), axis=1), 2)),
    ("S(3)", "V", "2 - 1 / (x ** 2 + 1)", lambda x: 2 - 1 / (x**2 + 1)),
]


@pytest.mark.parametrize(
    ("group", "rep", "body", "formula"), FORMULAS, ids=[f"{f[2]} {f[0]}" for f in FORMULAS]
)
def test_layers_without_learned_maps(group, rep, body, formula):
    model = compiled(group, rep, body)
    x = np.random.default_rng(0).normal(size=model.input_rep.size)
    found = quickly(model.apply)(model.init(jax.random.key(0), float), x)
    assert_allclose(found, np.ravel(formula(x)), rtol=1e-12, atol=1e-14)


def test_a_set_layer_is_each_member_and_the_mean():
    model = compiled("S(5)", "V", "linear(x, V)")
    x, params = np.arange(5.0), {"h/linear0/V->V": np.reshape([2.0, 3], (1, 2, 1))}
    params["h/linear0/bias/V"] = np.full((1, 1, 1), 0.5)
    assert_allclose(quickly(model.apply)(params, x), 2 * x + 3 * x.mean() + 0.5)


def test_bilinear_is_a_tenth_of_each_product_with_the_first_copies():
    model = compiled("O(2)", "Scalar + 3*V", "bilinear(x)")
    rng = np.random.default_rng(0)
    params, x = perturbed(model, rng, float), rng.normal(size=7)
    scalar, vectors = x[0], x[1:].reshape(3, 2)
    partners = vectors[:2]  # as many as a partner has coordinates
    to_scalar = np.einsum("iko,ka,ia->o", params["h/bilinear0/V->Scalar"], partners, vectors)
    to_vectors = np.einsum("iko,ka->oa", params["h/bilinear0/Scalar->V"], partners) * scalar
    assert_allclose(quickly(model.apply)(params, x), 0.1 * np.r_[to_scalar, to_vectors.ravel()])


def test_the_product_of_two_vectors_into_a_third_is_the_cross_product():
    model = compiled("SO(3)", "V", "product(x, z, V)", "input z: V")
    rng = np.random.default_rng(0)
    x = rng.normal(size=6)
    ratios = quickly(model.apply)(perturbed(model, rng, float), x) / np.cross(x[:3], x[3:])
    assert_allclose(ratios, ratios[0])
    assert ratios[0] != 0


def test_support_confines_a_convolution_to_its_window():
    model = compiled("p4(7)", "V", "linear(x, V, support=3, bias=false)")
    response = quickly(model.apply)(perturbed(model, np.random.default_rng(0), float), np.eye(49)[0])
    window = np.zeros((7, 7), bool)
    window[np.ix_([-1, 0, 1], [-1, 0, 1])] = True
    assert np.array_equal(np.reshape(response, (7, 7)) != 0, window)


def test_shared_layers_have_one_set_of_weights():
    twice = "concat(net(x), net(x))"
    model = compiled("O(2)", "2*V", twice, "let net = shared { linear(3*V) }")
    params = model.init(jax.random.key(0), float)
    first, second = np.split(np.asarray(quickly(model.apply)(params, np.arange(4.0))), 2)
    assert len(params) == 1
    assert np.array_equal(first, second)
    assert len(compiled("O(2)", "2*V", "concat(linear(x, V), linear(x, V))").init(jax.random.key(0))) == 2


def test_the_penalty_is_the_squared_norm_of_the_unconstrained_map():
    model = compiled("O(2)", "V", "linear(x, V, relax=0.1, bias=false)")
    params = model.init(jax.random.key(0), float)
    free = quickly(model.apply)({**params, "h/linear0/V->V": np.zeros((1, 1, 1))}, np.eye(2))
    assert model.penalty(params) == pytest.approx(np.square(free).sum())
    assert model.penalty(params) > 0


def test_dropout_draws_once_for_each_copy_and_sample():
    model = compiled("S(3) * O(2)", "50*V", "dropout(x, 0.25)")
    apply, x = quickly(model.apply), np.ones((40, 300))
    assert np.array_equal(apply({}, x), x)
    dropped = np.asarray(apply({}, x, key=jax.random.key(0))).reshape(40, 50, 6)
    assert np.ptp(dropped, axis=2).max() == 0
    assert_allclose(np.unique(dropped), [0, 1 / 0.75])
    assert 0.2 < np.mean(dropped == 0) < 0.3
    assert np.ptp(dropped, axis=0).any() and np.ptp(dropped, axis=1).any()


def test_two_dropouts_draw_apart():
    model = compiled("O(2)", "99*V", "dropout(x, 0.5) - dropout(x, 0.5)")
    assert quickly(model.apply)({}, np.ones(198), key=jax.random.key(0)).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [0, 1e-30, 1e-13, 2e-12, 1e-9])
def test_norm_has_finite_derivatives_near_zero(size, dtype):
    model = compiled("O(3)", "V", "linear(norm(x), Scalar)")
    params = model.init(jax.random.key(0), dtype)

    def length(x):
        return model.apply(params, x)[0]

    found = quickly(lambda x: (jax.grad(length)(x), jax.hessian(length)(x)))(np.array([size, 0, 0], dtype))
    assert all(np.isfinite(part).all() for part in found)
