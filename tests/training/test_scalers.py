"""Scalers standardise what they can, and change neither the symmetry nor what a model can express."""

import jax
import numpy as np
import pytest

import emlpc
from emlpc.model import with_network
from emlpc.training.scalers import IDENTITY, choose_scalers, moments, standardised
from emlpc.verify import measure, perturbed
from tests.training.samples import SPRING, compiled, springs


def scaled(model, data=None, logits=()):
    """By default, on data in which each coordinate has another mean and spread."""
    rng = np.random.default_rng(0)
    reps = {**model.inputs, **model.outputs}
    data = data or {
        name: rng.normal(rng.uniform(3, 9, rep.size), rng.uniform(2, 5, rep.size), (50, rep.size))
        for name, rep in reps.items()
    }
    seen = {
        name: moments(np.reshape(x, (50, -1)), np.arange(50))
        for name, x in data.items()
        if name not in logits
    }
    return with_network(model, scalers=choose_scalers(model, seen, logits))


def body(text, group="O(2)"):
    return emlpc.compile_source(f"model M over {group} {{ {text} }}")


def changes(scaler):
    scales = len(set(np.round(scaler.scale, 9).ravel()))
    return "shift " * bool(scaler.shift.any()) + (
        "scales" if scales > 1 else "scale" * bool((scaler.scale != 1).any())
    )


@pytest.mark.parametrize(
    ("text", "x", "y"),
    [
        ("x |> mlp(3) |> linear(2*Scalar)", "shift scales", "shift scales"),
        ("linear(x, 2*Scalar, bias=false)", "scales", "scales"),
        ("x*x |> linear(2*Scalar)", "scale", "shift scales"),
        ("log(x) |> linear(2*Scalar)", "", "shift scales"),
        ("(1 - x)*x |> linear(2*Scalar)", "", "shift scales"),
        ("linear(x, 2*Scalar) |> tanh", "shift scales", ""),
        ("linear(x, 2*Scalar) |> softplus", "shift scales", "scale"),
        ("linear(x, 2*Scalar)*x", "scale", "scale"),
        ("linear(x, 2*Scalar)*0.5 + exp(x)", "", "shift "),
    ],
)
def test_only_what_the_weights_could_undo(text, x, y):
    scalers = scaled(body(f"input x: 2*Scalar output y: 2*Scalar = {text}")).network.scalers
    assert [changes(scalers.get(name, IDENTITY)) for name in "xy"] == [x, y]


@pytest.mark.parametrize(
    "text",
    [
        "input a: V input b: V output y: Scalar = norm(a - b) |> mlp(3) |> linear(Scalar)",
        "input a: V output b: V = a + linear(a, V)",
        "input a: V input b: V let f = shared { inner |> mlp(3) } output y: 3*Scalar = f(a)*f(b)",
        "input x: V output a: Scalar = linear(inner(x), Scalar) output b: Scalar = 2*a",
    ],
)
def test_values_that_meet_share_a_scale_and_do_not_shift(text):
    scalers = scaled(body(text)).network.scalers
    assert changes(scalers["a"]) == changes(scalers["b"]) == "scale"
    assert scalers["a"].scale == pytest.approx(scalers["b"].scale, rel=1e-12)


def test_free_ports_are_standardised_and_only_invariant_parts_shift():
    model = body("input x: 2*Scalar + V + V**2 output y: Scalar = x |> emlp(Scalar + V) |> linear(Scalar)")
    x = np.random.default_rng(0).normal([1e6, 7, 5, 5, 3, 1, 1, 9], [1e-3, 0, 2, 2, 1, 1, 1, 1], (50, 8))
    scaler = scaled(model, {"x": x}).network.scalers["x"]
    trace = x[:, [4, 7]].mean()
    np.testing.assert_allclose(scaler.shift, [x[:, 0].mean(), 7, 0, 0, trace, 0, 0, trace], atol=1e-9)
    z = standardised(x, np.arange(50), scaler, "float32")
    squares = [np.mean(part**2) for part in np.split(z, [1, 2, 4], 1)]
    np.testing.assert_allclose(squares, [1, 0, 1, 1], atol=1e-5)


@pytest.mark.parametrize("group", ["SO(3)*S(3)", "Lorentz", "SE(2)", "D(3)"])
def test_a_scaled_model_is_equivariant(group):
    model = scaled(body("input x: Scalar + V + T(1, 1) output y: typeof(x) = linear(x, typeof(x))", group))
    assert changes(model.network.scalers["x"]) == changes(model.network.scalers["y"]) == "shift scales"
    assert measure(model, elements=3).error < 1e-10


@pytest.mark.parametrize("missing", [None, "energy", "force"])
def test_forces_stay_the_exact_gradient_of_the_energy(missing):
    data = {name: values for name, values in springs(50).items() if name != missing}
    model = scaled(compiled(SPRING), data)
    params, x = perturbed(model, np.random.default_rng(0), float), data["x"][0].ravel()
    with jax.enable_x64():
        gradient = jax.grad(lambda x: model.apply(params, x)[0])(x)
        np.testing.assert_allclose(model.apply(params, x)[1:], -gradient, rtol=1e-10)
    assert 300 < model.network.scalers["x"].scale < 3000


def test_a_stress_that_is_zero_at_rest_stays_so():
    text = """input x: Scalar + V**2
        let density = shared { mlp(4) |> linear(Scalar) }
        let rest = 0*x
        output y: typeof(x) = grad(density(x), x) - grad(density(rest), rest)
        output energy: Scalar = density(x) - density(rest)"""
    model = scaled(body(text))
    params = perturbed(model, np.random.default_rng(0), np.float32)
    np.testing.assert_allclose(model.apply(params, np.zeros(5)), 0, atol=1e-6)
    assert changes(model.network.scalers["x"]) == "scale"


def test_logits_keep_their_units():
    assert (
        "y"
        not in scaled(
            body("input x: Scalar output y: 3*Scalar = linear(x, 3*Scalar)"), logits=["y"]
        ).network.scalers
    )
