"""Each optimiser's own promises, and those that all share: both engines, resuming, freezing and decay."""

import numpy as np
import pytest

import emlpc
from emlpc.ir.signature import first_weights
from emlpc.training.optimizers import LATEST, optimizer_names
from tests.training.runs import run_in
from tests.training.samples import LINE, NOISY, PULLS, SPRING, compiled, lines, molecules, springs

WIDE = """
    model Wide over Trivial(1) {
      input x: 6*Scalar
      output y: 3*Scalar = linear(x, 3*Scalar)
    }"""
GROWTH = """
    model Growth over Trivial(1) {
      input x: Scalar
      output y: Scalar = exp(1000*linear(x, Scalar, bias=false))
    }"""


def correlated(rows, noise=0.0):
    """The inputs' covariance has a condition number of 10⁶, along axes that no scaler can reach."""
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(rows, 6))
    x = sources * np.logspace(0, -3, 6) @ np.linalg.qr(rng.normal(size=(6, 6))).Q
    return {"x": x, "y": sources @ rng.normal(size=(6, 3)) + noise * rng.normal(size=(rows, 3))}


def flat(weights):
    return np.concatenate([np.ravel(x) for x in weights.values()])


def test_soap_solves_an_ill_conditioned_problem_on_which_adam_stalls():
    data, errors = correlated(200), {}
    for name in "soap", "adam":
        model, params = emlpc.fit(compiled(WIDE), data, optimizer=name, lr=1.0, epochs=1000, batch=200)
        errors[name] = np.mean((emlpc.predict(model, params, data)["y"] - data["y"]) ** 2)
    assert errors["soap"] < 1e-6 * errors["adam"]


def test_lbfgs_reaches_least_squares_though_the_last_batch_is_short():
    data = correlated(50, noise=0.5)
    options = {"optimizer": "lbfgs", "batch": 16, "epochs": 150, "validation": 0, "dtype": "float64"}
    model, params = emlpc.fit(compiled(WIDE), data, **options)
    design = np.column_stack([data["x"], np.ones(50)])
    wanted = design @ np.linalg.lstsq(design, data["y"], rcond=None)[0]
    np.testing.assert_allclose(emlpc.predict(model, params, data)["y"], wanted, atol=1e-5)


def test_lbfgs_counts_the_penalty_once_however_many_batches_there_are():
    source = LINE.replace("linear(h, V)", "linear(h, V, relax=0.1)")
    data = lines(40) | {"y": lines(40)["x"] * [1, -2]}
    options = {"optimizer": "lbfgs", "epochs": 60, "validation": 0, "penalty": 0.3, "dtype": "float64"}
    found = [flat(emlpc.fit(compiled(source), data, batch=batch, **options)[1]) for batch in (40, 7)]
    np.testing.assert_allclose(*found, atol=1e-6)


def test_lbfgs_retreats_from_a_trial_that_overflows():
    x, model = np.linspace(-1, 1, 20), compiled(GROWTH)
    start = {name: np.zeros(weight.shape) for name, weight in model.network.graph.weights.items()}
    model, params = emlpc.fit(model, {"x": x, "y": np.exp(x)}, params=start, optimizer="lbfgs", epochs=30)
    np.testing.assert_allclose(flat(params), [1e-3], rtol=1e-4)


def test_lbfgs_refuses_what_needs_small_steps():
    with pytest.raises(emlpc.CompileError, match="`--weight-decay` has no meaning for `lbfgs`"):
        emlpc.fit(compiled(LINE), lines(9), optimizer="lbfgs", weight_decay=0.1)


@pytest.mark.parametrize("optimizer", ["soap", "lbfgs"])
def test_the_engines_agree_across_revisions(optimizer, tmp_path):
    options = {"optimizer": optimizer, "epochs": 10, "batch": 12, "dtype": "float64", "validation": 0}
    for engine in "native", "jax":
        emlpc.fit(compiled(WIDE), correlated(30, 0.5), engine=engine, checkpoint=tmp_path / engine, **options)
    native, other = (flat(run_in(tmp_path / engine).state[LATEST]) for engine in ("native", "jax"))
    np.testing.assert_allclose(native, other, atol=1e-5)


@pytest.mark.parametrize("optimizer", optimizer_names())
def test_a_run_that_is_stopped_resumes_with_its_optimiser_to_the_same_bits(optimizer, tmp_path):
    model, data, options = compiled(NOISY), springs(40), {"optimizer": optimizer, "epochs": 40, "batch": 7}
    emlpc.fit(model, data, checkpoint=tmp_path / "whole", **options)

    def stop(report):
        return emlpc.STOP if report.step > report.steps // 2 else None

    _, params = emlpc.fit(model, data, checkpoint=tmp_path / "parts", callback=stop, **options)
    last = run_in(tmp_path / "parts").history[-1]
    assert last.steps // 2 < last.step < last.steps
    np.testing.assert_equal(params, emlpc.load(tmp_path / "parts")[1])
    emlpc.fit(model, data, checkpoint=tmp_path / "parts", resume=True, optimizer="auto")
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize(
    ("optimizer", "pattern"),
    [("soap", "*/mlp0/*"), ("adam", "*/mlp0/linear0/bias/*"), ("lbfgs", "*/mlp0/linear0/Scalar->Scalar")],
)
def test_frozen_weights_keep_their_bits_in_a_standardised_layer(optimizer, pattern):
    model, data = compiled(SPRING), {name: springs(40)[name] for name in ("x", "energy")}
    options = {"optimizer": optimizer, "freeze": pattern, "epochs": 5, "dtype": "float64"}
    options |= {} if optimizer == "lbfgs" else {"weight_decay": 0.5, "average": 0.9}
    drawn = first_weights(model.network.graph.weights, 0, "float64")
    model, first = emlpc.fit(model, data, validation=0, **options)
    _, second = emlpc.fit(model, data, params=first, validation=0, **options)
    for name in drawn:
        is_frozen = pattern.strip("*") in name
        assert (
            np.array_equal(drawn[name], first[name]) == np.array_equal(first[name], second[name]) == is_frozen
        )


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("energy", r"(?s)freezes nothing.*write `--freeze 'energy/\*'`"),
        ("enrgy/*", r"did you mean `energy/\*`"),
        ("*", "leaves no weight of `Spring` to train"),
    ],
)
def test_a_pattern_must_freeze_some_weights_but_not_all(pattern, message):
    with pytest.raises(emlpc.CompileError, match=message):
        emlpc.fit(compiled(SPRING), springs(9), freeze=[pattern])


def test_decay_is_decoupled_from_the_gradient():
    """No sample has the label O, so its weight has no gradient, and shrinks by the rate alone."""
    data = [{"kind": ["H"] * len(one["x"]), "x": one["x"], "forces": one["forces"]} for one in molecules(8)]
    options = {"epochs": 1, "batch": 8, "lr": 0.1, "validation": 0, "average": 0.0}
    found = [flat(emlpc.fit(compiled(PULLS), data, weight_decay=x, **options)[1])[1] for x in (0, 2)]
    assert found[1] == pytest.approx(0.8 * found[0], rel=1e-5)


def test_patience_ends_a_run_for_good(tmp_path):
    reports, data = [], lines(30)
    options = {"validation": data | {"y": -data["y"]}, "checkpoint": tmp_path / "m", "resume": True}
    emlpc.fit(compiled(LINE), data, patience=3, lr=0.05, callback=reports.append, **options)
    assert np.argmin([report.validation for report in reports]) == len(reports) - 4
    assert reports[-1].step < reports[-1].steps
    emlpc.fit(compiled(LINE), data, **options)
    assert run_in(tmp_path / "m").history == tuple(reports)
    with pytest.raises(emlpc.CompileError, match="`--patience` needs validation data"):
        emlpc.fit(compiled(LINE), data, patience=3, validation=0)


@pytest.mark.parametrize("step", [0, 20])
def test_an_interrupt_has_the_weights_that_a_stop_returns(step):
    def stop(report):
        return emlpc.STOP if report.step >= step else None

    def interrupt(report):
        if stop(report):
            raise KeyboardInterrupt

    data = lines(30)
    wanted = emlpc.predict(*emlpc.fit(compiled(LINE), data, callback=stop), data)
    with pytest.raises(KeyboardInterrupt) as caught:
        emlpc.fit(compiled(LINE), data, callback=interrupt)
    np.testing.assert_equal(emlpc.predict(caught.value.model, caught.value.params, data), wanted)


@pytest.mark.parametrize(
    ("terminal", "progress", "shown"), [(1, None, 1), (1, False, 0), (0, None, 0), (0, True, 1)]
)
def test_progress_shows_in_a_terminal_or_when_asked(terminal, progress, shown, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: bool(terminal))
    emlpc.fit(compiled(LINE), lines(30), epochs=10, progress=progress)
    assert ("validation" in capsys.readouterr().err) == shown
