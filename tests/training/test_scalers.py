"""Scalers standardise what they can, and change neither the symmetry nor what a model can express."""

import jax
import numpy as np
import pytest

import emlpc
from emlpc.ir.scalers import IDENTITY
from emlpc.samples.scaling import to_data, to_network
from emlpc.training.scalers import calibrate
from emlpc.verify import measure, perturbed
from tests.training.samples import SPRING, compiled, relative, springs
from tests.training.source_weights import dataset


def scaled(model, data=None, logits=()):
    """By default, on data in which each coordinate has another mean and spread."""
    rng = np.random.default_rng(0)
    reps = {**model.inputs, **model.outputs}
    data = data or {
        name: rng.normal(rng.uniform(3, 9, rep.size), rng.uniform(2, 5, rep.size), (50, rep.size))
        for name, rep in reps.items()
    }
    data = {name: np.reshape(x, (50, -1)) for name, x in data.items()}
    classes = {name: rng.integers(3, size=50) for name in logits}
    return calibrate(model, dataset(model, data | classes, classes=logits)).source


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
        ("linear(x, 2*Scalar) |> softplus", "shift scales", ""),
        ("linear(x, 2*Scalar) |> exp", "shift scales", "scale"),
        ("linear(x, 2*Scalar) |> relu", "shift scales", "scale"),
        ("concat(linear(x, Scalar), tanh(linear(x, Scalar)))", "shift scales", "shift "),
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
        "input x: V output a: Scalar = linear(inner(x), Scalar) output b: Scalar = relu(a)",
    ],
)
def test_values_that_meet_share_a_scale_and_do_not_shift(text):
    scalers = scaled(body(text)).network.scalers
    assert changes(scalers["a"]) == changes(scalers["b"]) == "scale"
    assert scalers["a"].scale == pytest.approx(scalers["b"].scale, rel=1e-12)


def test_free_ports_are_standardised_and_only_invariant_parts_shift():
    model = body("input x: 2*Scalar + V + V**2 output y: Scalar = x |> emlp(Scalar + V) |> linear(Scalar)")
    x = np.random.default_rng(0).normal([1e6, 7, 5, 5, 3, 1, 1, 9], [1e-3, 0, 2, 2, 1, 1, 1, 1], (50, 8))
    scaler = scaled(model, {"x": x, "y": x[:, 2]}).network.scalers["x"]
    trace = x[:, [4, 7]].mean()
    np.testing.assert_allclose(scaler.shift, [x[:, 0].mean(), 7, 0, 0, trace, 0, 0, trace], atol=1e-9)
    z = to_network(model.network.graph, {"x": scaler}, "x", x, None)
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


def test_a_bias_that_cancels_to_rounding_makes_no_shift():
    text = """input x: V
        let h = linear(x, Scalar)
        output y: Scalar = 0.1*h + 0.2*h - 0.3*h + linear(x, Scalar, bias=false)"""
    assert changes(scaled(body(text, "S(3)")).network.scalers["y"]) == "scale"


def test_a_softmax_sums_to_one_and_a_variance_is_the_exponential_of_its_logarithm():
    text = """input x: V
        let h = linear(x, V)
        output p: V = exp(h)/sum(exp(h), V)
        output logvar: Scalar = linear(x, Scalar)
        output var: Scalar = exp(logvar)"""
    x = np.random.default_rng(0).normal(size=(100, 4))
    logvar = 3 + x.mean(1)  # further from 0 than Adam could move a bias in this run
    data = {"x": x, "p": np.exp(x) / np.exp(x).sum(1, keepdims=True), "logvar": logvar, "var": np.exp(logvar)}
    found = emlpc.predict(*emlpc.fit(body(text, "S(4)"), data, epochs=500, lr=0.01), data)
    np.testing.assert_allclose(found["p"].sum(1), 1, rtol=1e-6)
    np.testing.assert_allclose(found["var"], np.exp(found["logvar"]), rtol=1e-5)
    assert max(relative(found[name], data[name]) for name in found) < 0.05


CLUSTERS = """
    model Clusters(n = 5) over S(n)*O(2) {
      rep Atoms = V[0]
      input present: Atoms
      input x: Atoms*V[1]
      let atomic = linear(inner(x)*present, Atoms)
      output energy: Scalar = %s
      output force: Atoms*V[1] = -grad(energy, x)
    }"""


def clusters(n=5, padded=True):
    """-3,460 eV for each atom, and a signal that float32 could not resolve beside that."""
    rng = np.random.default_rng(n)
    sizes = rng.integers(2, n + 1, (200, 1)) if padded else np.full((200, 1), n)
    present = (np.arange(n) < sizes).astype(float)
    x = rng.normal(size=(200, n, 2))
    atomic = -3460 + 1e-4 * (x**2).sum(-1)
    energy = (atomic * present).sum(1, keepdims=True)
    return {"present": present, "x": x.reshape(200, -1), "energy": energy}


def test_an_offset_for_each_atom_that_is_present_is_kept_in_float64(tmp_path, caplog):
    model = compiled(CLUSTERS % "sum(atomic*present, Atoms)")
    emlpc.fit(model, clusters(), epochs=400, lr=0.05, checkpoint=tmp_path / "m")
    model, params = emlpc.load(tmp_path / "m")
    found = emlpc.predict(model, params, data := clusters())["energy"]
    assert np.abs(found - data["energy"]).max() < 1e-5 < np.spacing(np.float32(7000)) / 10
    assert "offset" not in caplog.text
    with jax.enable_x64():
        wide = {name: value.astype(float) for name, value in params.items()}
        applied = model.apply(wide, {name: data[name] for name in model.inputs})["energy"]
    np.testing.assert_allclose(applied, found, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("energy", "growth"),
    [("sum(atomic, Atoms)", 8 / 5), ("sum(atomic*present, Atoms)", 8 / 5), ("mean(atomic, Atoms)", 1)],
)
def test_at_another_size_an_offset_grows_as_its_bias_would_make_it(energy, growth, tmp_path):
    model, data = compiled(CLUSTERS % energy), clusters(padded=False)
    model = calibrate(model, dataset(model, data)).source
    model.save(tmp_path / "m", perturbed(model, np.random.default_rng(0), np.float32))
    large, _ = emlpc.load(tmp_path / "m", n=8)
    first = dataset(large, clusters(8, padded=False)).take(np.arange(1))
    offset = to_data(large.network.graph, large.network.scalers, "energy", np.zeros((1, 1)), first)
    assert offset.item() == pytest.approx(growth * data["energy"].mean(), rel=1e-12)


@pytest.mark.parametrize(
    ("energy", "padded", "warning"),
    [
        ("sum(silu(atomic), Atoms)", False, "far from 0 beside its spread"),
        ("sum(silu(atomic)*present, Atoms) |> linear(Scalar)", True, "an offset for each site in `present`"),
        ("sum(atomic, Atoms)", False, None),
    ],
)
def test_an_offset_that_no_bias_can_hold_draws_a_warning(energy, padded, warning, caplog):
    model = compiled(CLUSTERS % energy)
    calibrate(model, dataset(model, clusters(padded=padded)))
    assert [warning in line for line in caplog.messages if "offset" in line] == [True] * bool(warning)


X = np.random.default_rng(0).normal(size=(300, 2))
LENGTHS = np.linalg.norm(X, axis=1, keepdims=True)


def fit_of_lengths(function, y, **options):
    model = body(f"input x: V output y: Scalar = norm(x) |> mlp(16) |> linear(Scalar) |> {function}")
    return emlpc.fit(model, {"x": X, "y": y}, **{"epochs": 150, "lr": 0.02} | options)


def error_over_spread(fitted, y):
    return np.sqrt(np.mean((emlpc.predict(*fitted, {"x": X})["y"] - y) ** 2)) / y.std()


@pytest.mark.parametrize(
    ("function", "unit", "offset"),
    [("softplus", 2e-4, 0), ("softplus", 1e4, 0), ("tanh", 1e-4, 0), ("tanh", 1e-4, 0.5)],
)
def test_an_output_of_a_fixed_unit_fits_data_of_any_size(function, unit, offset):
    y = offset + unit * LENGTHS
    assert error_over_spread(fit_of_lengths(function, y), y) < 0.03


def test_noisy_data_of_a_fixed_unit_is_fitted_and_its_run_resumes(tmp_path):
    def stop_halfway(report):
        if 2 * report.step > report.steps:
            raise KeyboardInterrupt

    noisy = 1e-4 * np.random.default_rng(1).normal(LENGTHS, 0.3 * LENGTHS.std())
    fitted = fit_of_lengths("tanh", noisy, epochs=40)
    assert error_over_spread(fitted, 1e-4 * LENGTHS) < 0.3  # nearer to the truth than the data is
    with pytest.raises(KeyboardInterrupt):
        fit_of_lengths("tanh", noisy, epochs=40, checkpoint=tmp_path / "m", callback=stop_halfway)
    np.testing.assert_equal(
        fit_of_lengths("tanh", noisy, checkpoint=tmp_path / "m", resume=True, epochs=40)[1], fitted[1]
    )


def test_data_that_the_output_cannot_reach_is_refused_before_the_run():
    with pytest.raises(emlpc.CompileError, match="no weights make that output nearly so large"):
        fit_of_lengths("tanh", 1e4 * LENGTHS, callback=pytest.fail)
    model = body("input x: Scalar output y: Scalar = tanh(linear(x, Scalar))")
    calibrate(model, dataset(model, {"x": LENGTHS, "y": 1e4 * LENGTHS}), ignored=["y"])


def test_a_softplus_whose_argument_is_an_output_too_keeps_its_unit():
    model = body("input x: Scalar output h: Scalar = linear(x, Scalar) output y: Scalar = softplus(h)")
    y = calibrate(
        model, dataset(model, {"x": np.arange(30), "y": 1e4 * np.arange(30)})
    ).source.network.scalers["y"]
    assert y.scale == 1 and y.spread > 1e4


def test_a_learned_factor_frees_an_outputs_unit():
    freed = body("input x: Scalar output y: Scalar = tanh(linear(x, Scalar))*exp(param(Scalar))")
    assert changes(scaled(freed).network.scalers["y"]) == "scale"


def test_a_small_coordinate_is_learned_as_well_as_a_large_one():
    text = """rep R = rebase(V, diag([1e-9, 1]))
        input x: 2*R
        output y: R + R**2 = linear(x, R + R**2)"""
    model = body(text, "SO(2)")
    rng = np.random.default_rng(0)
    x = model.input_rep.to_written(rng.normal(size=(64, 4)))
    with jax.enable_x64():
        data = {"x": x, "y": np.asarray(model.apply(perturbed(model, rng, float), 1e3 * x))}
    found = emlpc.predict(*emlpc.fit(model, data, epochs=400, lr=0.05), data)["y"]
    assert (np.abs(found - data["y"]).max(0) <= 1e-3 * np.abs(data["y"]).max(0)).all()
