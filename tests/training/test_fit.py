from itertools import pairwise

import jax
import numpy as np
import optax
import pytest

import emlpc
from emlpc.training.update import learning_rates
from tests.training.samples import LINE, NOISY, SPRING, compiled, lines, relative, springs


def test_energies_and_forces_in_awkward_units(tmp_path):
    model, params = emlpc.fit(compiled(SPRING), springs(200), epochs=500, lr=0.03, checkpoint=tmp_path / "m")
    test = springs(1500, seed=1)  # more than one batch, and not a multiple of one
    found = emlpc.predict(*emlpc.load(tmp_path / "m"), test)
    assert np.std(test["energy"]) < np.spacing(np.float32(4209.6))
    assert max(relative(found[name], test[name]) for name in ("energy", "force")) < 0.05
    force = model.apply(params, test["x"].reshape(-1, 4))[:, 1:]
    assert relative(np.asarray(force), found["force"]) < 1e-5


def test_a_run_is_clipped_adam_on_the_weighted_loss_and_the_penalty():
    model = emlpc.compile_source(LINE.replace("linear(h, V)", "linear(h, V, relax=1)"))
    data, reports = lines(16), []
    options = {"weight": {"y": 7.0}, "loss": {"size": "mae"}, "penalty": 0.3, "validation": 0, "lr": 0.05}
    options["optimizer"] = "adam"
    with jax.enable_x64():
        params = model.init(jax.random.key(0), "float64")
        model, found = emlpc.fit(
            model, data, params=params, epochs=40, dtype="float64", callback=reports.append, **options
        )

        def loss(params):
            out = model.apply(params, {"mass": data["mass"][:, None], "x": data["x"]})
            errors = abs(out["size"][:, 0] - data["size"]).mean() + 7 * ((out["y"] - data["y"]) ** 2).mean()
            return errors + 0.3 * model.penalty(params)

        rates = jax.numpy.asarray(learning_rates(np.arange(40), 40, 0.05))
        optimiser = optax.chain(
            optax.clip_by_global_norm(1), optax.adam(rates.__getitem__, b2=0.99, eps=1e-12)
        )

        def step(carry, _):
            updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
            return (optax.apply_updates(carry[0], updates), state), None

        (wanted, _), _ = jax.lax.scan(step, (params, optimiser.init(params)), length=40)
    for name, value in wanted.items():
        np.testing.assert_allclose(found[name], value, rtol=0, atol=1e-10)
    assert [report.step for report in reports] == list(range(41))


def test_the_rate_warms_up_and_decays():
    rates = learning_rates(np.arange(1000), 1000, 2.0)
    assert rates[[0, 49, 525]] == pytest.approx([0.04, 2.0, 1.0])
    assert 0 < rates[-1] < 1e-4
    assert all(a >= b for a, b in pairwise(rates[49:]))


def test_the_weights_that_validated_best_are_kept():
    data, reports = lines(20), []
    held_out = {**lines(50, seed=1), "y": -lines(50, seed=1)["x"]}  # passed on the way to -2
    start = {name: np.zeros(w.shape, np.float32) for name, w in compiled(LINE).network.graph.weights.items()}
    options = {"params": start, "weight": {"size": 0}, "epochs": 200, "lr": 0.03}
    model, params = emlpc.fit(compiled(LINE), data, validation=held_out, callback=reports.append, **options)
    losses = [report.validation for report in reports]
    assert min(losses) < losses[-1] / 10
    kept = np.mean((emlpc.predict(model, params, held_out)["y"] - held_out["y"]) ** 2)
    assert kept == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.parametrize("labels", ["one for each site", "one among the sites"])
def test_classes_on_sites_follow_the_group(labels):
    x = np.random.default_rng(0).normal(size=(300, 4))
    each = labels == "one for each site"
    rep, y = ("V*(2*Scalar)", x > x.mean(1, keepdims=True)) if each else ("V", x.argmax(1))
    model = emlpc.compile_source(f"model M over S(4) {{ input x: V output y: {rep} = linear(x, {rep}) }}")
    options = {"loss": {"y": "cross_entropy"}, "augment": True, "epochs": 60, "lr": 0.1}
    logits = emlpc.predict(*emlpc.fit(model, {"x": x, "y": y}, **options), {"x": x})["y"]
    assert np.mean((logits.reshape(-1, 4, 2) if each else logits).argmax(-1) == y) > 0.98


def test_augmentation_teaches_an_unconstrained_map_the_symmetry():
    model = emlpc.compile_source("model M over O(2) { input x: V output y: V = linear(x, V, relax=1) }")
    x = np.outer(np.linspace(-1, 1, 32), [1, 0])
    options = {"penalty": 0, "epochs": 300, "lr": 0.05, "validation": 0}
    errors = []
    for augment in False, True:
        trained = emlpc.fit(model, {"x": x, "y": 3 * x}, augment=augment, **options)
        errors.append(np.abs(emlpc.predict(*trained, {"x": [[0, 1]]})["y"] - [0, 3]).max())
    assert errors[1] < 0.01 < 0.5 < errors[0]


def test_dropout_acts_in_training_and_not_in_validation():
    data, reports = springs(32), []
    emlpc.fit(compiled(NOISY), data, validation=data, epochs=10, lr=1e-30, callback=reports.append)
    assert len({report.validation for report in reports}) == 1
    assert len({round(report.training, 4) for report in reports}) == len(reports) == 11


def test_an_output_without_data_is_left_alone(caplog):
    data = {name: values for name, values in lines(1).items() if name != "size"}
    _, params = emlpc.fit(compiled(LINE), data, epochs=3, init=0.5)
    start = {name: value / 2 for name, value in compiled(LINE).init(jax.random.key(0)).items()}
    assert {name[0] for name in params if not np.array_equal(params[name], start[name])} == {"y"}
    assert "`size` has no data" in caplog.text


@pytest.mark.parametrize(("optimizer", "lr"), [("adam", 1e3), ("soap", 1e5), ("adam", 1e38), ("soap", 1e38)])
def test_a_loss_that_diverges_stops_and_keeps_the_best_weights(optimizer, lr, tmp_path):
    with pytest.raises(emlpc.CompileError, match=r"(?s)diverged by step .*best weights.*--lr") as raised:
        emlpc.fit(
            compiled(LINE), lines(50), optimizer=optimizer, lr=lr, epochs=1000, checkpoint=tmp_path / "m"
        )
    np.testing.assert_equal(emlpc.load(tmp_path / "m")[1], raised.value.params)
    assert relative(emlpc.predict(*emlpc.load(tmp_path / "m"), lines(50))["y"], lines(50)["y"]) < 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": {"z": "mae"}}, "`--loss` names `z`, which is no output"),
        ({"weight": {"y": 0, "size": 0}}, "no data for any output that has a weight"),
        ({"loss": {"y": "cross_entropy"}}, "one logit for each class"),
        ({"columns": {"z": ["x"]}}, "`--columns` names `z`"),
        ({"ode": 0.1}, "has no time axis"),
        ({"validation": {"mass": [1], "x": [[1, 2]]}}, "no data for any output"),
    ],
)
def test_settings_that_do_not_fit_the_model(options, message):
    with pytest.raises(emlpc.CompileError, match=message):
        emlpc.fit(compiled(LINE), lines(5), **options)


@pytest.mark.parametrize(
    "options",
    [{"epochs": 0}, {"batch": 2.5}, {"lr": np.nan}, {"validation": 1}, {"loss": "mae"}, {"resume": True}],
)
def test_impossible_settings(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        emlpc.fit(compiled(LINE), lines(5), **options)


@pytest.mark.parametrize(("text", "message"), [("x", "no weights"), ("linear(log(x), Scalar)", "not finite")])
def test_models_that_cannot_be_trained(text, message):
    model = emlpc.compile_source(f"model M over O(2) {{ input x: Scalar output y: Scalar = {text} }}")
    with pytest.raises(emlpc.CompileError, match=message):
        emlpc.fit(model, {"x": [-1, 1], "y": [0, 1]})


FEATURES = """
    model M over S(3)*O(2) {
      input x: V[0]*V[1]
      output y: V[0]**2 = exp(-norm(differences(x))/1000) |> linear(V[0]**2 + 2*Scalar) |> linear(V[0]**2)
    }"""


def test_features_that_are_nearly_constant_are_learned_from_and_fine_tuned():
    x = np.random.default_rng(0).normal(size=(100, 3, 2))
    data = {"x": x, "y": np.linalg.norm(x[:, :, None] - x[:, None], axis=-1)}
    model, params = emlpc.fit(compiled(FEATURES), data, epochs=400, lr=0.03)
    found = emlpc.predict(model, params, data)["y"]
    assert relative(found, data["y"]) < 0.02
    _, again = emlpc.fit(model, data, params=params, epochs=1, lr=1e-12)
    assert relative(emlpc.predict(model, again, data)["y"], found) < 2e-3


def test_a_deep_stack_of_products_starts_small_enough_to_learn():
    body = "x*10 |> repeat 5 { square } |> linear(Scalar)"
    model = emlpc.compile_source(f"""
    layer square(x) {{ return linear(x, 4*Scalar)*linear(x, 4*Scalar)*3 }}
    model M over O(2) {{ input x: Scalar output y: Scalar = {body} }}""")
    x = np.random.default_rng(0).uniform(-1, 1, (64, 1))

    def first_loss(**options):
        reports = []
        emlpc.fit(model, {"x": x, "y": x**2}, epochs=1, optimizer="adam", callback=reports.append, **options)
        return reports[0].training

    assert first_loss() < 10 < 1e6 < first_loss(init=1)
