"""`fit` and `train` with sets, labels and missing values."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main
from emlpc.training import clock
from tests.training.runs import run_in
from tests.training.samples import LINE, PULLS, compiled, lines, molecules, save_molecules


def test_train_fits_a_potential_on_raw_energies(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.emlp").write_text(PULLS)
    save_molecules("train.npz", molecules(60))
    save_molecules("test.npz", test := molecules(10, seed=1))
    line = "train m.emlp train.npz --test test.npz -o m.safetensors --epochs 250 --lr 0.02 --json"
    plot = ["--parity", "parity.svg"] if find_spec("matplotlib") else []
    assert main([*line.split(), *plot]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["validation_errors"]["forces"]["rmse"] < 1e-5
    if plot:
        assert "energy per Atom" in (tmp_path / "parity.svg").read_text()

    model, params = emlpc.load("m.safetensors")
    found = emlpc.predict(model, params, test)
    misses = np.array([abs(y["energy"][0] - x["energy"]) for y, x in zip(found, test, strict=True)])
    assert misses.max() < 1e-4  # one step of float32 is 8e-3 here
    per_atom = misses / [len(sample["x"]) for sample in test]
    assert report["test"]["energy"]["mae_per_element"] == pytest.approx(per_atom.mean(), rel=1e-3)
    batch = model.batch(test)
    for built, wanted in zip(batch.split(model.apply(params, batch)), found, strict=True):
        np.testing.assert_allclose(built["energy"], wanted["energy"], rtol=3e-7)


def test_the_loss_is_a_mean_over_what_has_data(caplog):
    """So padding, missing keys and skipped values count for nothing."""
    model, data = compiled(PULLS), molecules(9)
    del data[0]["energy"], data[1]["forces"]
    data[2]["forces"][0] = np.nan
    params = {name: np.full(w.shape, 0.3) for name, w in model.network.graph.weights.items()}
    data = [sample | {"energy": 0.5} if "energy" in sample else sample for sample in data]
    reports = []
    options = {"batch": 4, "epochs": 1, "lr": 1e-200, "dtype": "float64", "delta": 0.2, "skip_missing": True}
    model, params = emlpc.fit(model, data, params=params, validation=data, callback=reports.append, **options)

    def huber(errors):
        return np.nanmean(np.where(errors < 0.2, errors**2 / 0.4, errors - 0.1))

    pairs = list(zip(emlpc.predict(model, params, data), data, strict=True))
    energies = np.array([abs(y["energy"][0] - x["energy"]) / len(x["x"]) for y, x in pairs if "energy" in x])
    forces = np.concatenate([y["forces"] - x["forces"] for y, x in pairs if "forces" in x])
    wanted = 4 * huber(energies) + huber(np.sqrt(np.mean(forces**2, 1)))
    assert reports[0].validation == pytest.approx(wanted, rel=1e-12)
    assert np.mean([report.training for report in reports[1:]]) == pytest.approx(wanted, rel=1e-12)
    assert "1 of the 9 samples lack `energy`" in caplog.text
    assert "values of `forces` are missing" in caplog.text


@pytest.mark.slow
def test_a_resumed_run_has_the_same_bits(tmp_path):
    model, data = compiled(PULLS), molecules(20)
    options = {"epochs": 4, "batch": 4, "augment": True}

    def interrupt(report):
        if report.step > 7:
            raise KeyboardInterrupt

    whole = emlpc.fit(model, data, **options)[1]
    with pytest.raises(KeyboardInterrupt):
        emlpc.fit(model, data, checkpoint=tmp_path / "m", callback=interrupt, **options)
    with pytest.raises(emlpc.CompileError, match="other data"):
        emlpc.fit(model, data[1:], checkpoint=tmp_path / "m", resume=True)
    resumed = emlpc.fit(model, data, checkpoint=tmp_path / "m", resume=True)[1]
    np.testing.assert_equal(resumed, whole)


def test_a_time_limit_plans_the_steps_and_resumes(tmp_path, monkeypatch):
    """Here a step takes a tenth of a second."""
    now, reports = [0.0], []
    plan = clock.Clock.planned_steps

    def after_a_round(self, steps, planned):
        now[0] += 0.1 * len(steps)
        return plan(self, steps, planned)

    def interrupt(report):
        if report.step > 200:
            raise KeyboardInterrupt

    monkeypatch.setattr(clock, "monotonic", lambda: now[0])
    monkeypatch.setattr(clock.Clock, "planned_steps", after_a_round)
    arguments, path = (compiled(LINE), lines(40)), tmp_path / "m"
    with pytest.raises(KeyboardInterrupt):
        emlpc.fit(*arguments, minutes=1, checkpoint=path, callback=interrupt)
    now[0] += 1000
    emlpc.fit(*arguments, checkpoint=path, resume=True, callback=reports.append)
    assert 598 <= reports[-1].step == reports[-1].steps <= 600
    assert run_in(path).seconds == pytest.approx(60, abs=0.3)


@pytest.mark.slow
def test_one_graph_is_validated_on_some_of_its_nodes():
    model = compiled("""
        model Nodes over Trivial(1) {
          set Node
          set Link from Node to Node
          input word: Scalar per Node
          output topic: OneOf(["low", "high"]) per Node = linear(sum(source(word, Link), Link), 2*Scalar)
        }""")
    word = np.random.default_rng(0).normal(size=80)
    topic = np.where(np.roll(word, 1) > 0, "high", "low")
    graph = {"word": word, "Link": np.column_stack([range(80), np.roll(range(80), -1)])}
    given = [None if k % 4 == 0 else label for k, label in enumerate(topic)]
    reports = []
    fitted = emlpc.fit(
        model, [graph | {"topic": given}], skip_missing=True, lr=0.1, epochs=100, callback=reports.append
    )
    assert reports[-1].validation < reports[0].validation / 2
    assert np.mean(emlpc.predict(*fitted, [graph])[0]["topic"].argmax(1) == (topic == "high")) > 0.9


def test_labels_and_missing_values_without_sets():
    model = compiled("""
        model Rows over O(2) {
          input kind: OneOf(["a", "b", "c"])
          input x: V
          output size: 2*Scalar = linear(concat(kind, inner(x)), 2*Scalar, bias=false)
          output sort: OneOf(["first", "rest"]) = linear(kind, 2*Scalar)
        }""")
    rng = np.random.default_rng(0)
    kind, x = rng.integers(3, size=60), rng.normal(size=(60, 2))
    size = np.array([[1e6, 2], [-3e6, 5], [7, 4e6]])[kind] + (x**2).sum(1, keepdims=True)
    inputs = {"kind": np.array(["a", "b", "c"])[kind], "x": x}
    sparse = np.where(np.arange(120).reshape(60, 2) % 4 % 3 == 0, np.nan, size)  # no row is whole
    data = inputs | {
        "size": sparse,
        "sort": np.where(rng.random(60) < 0.3, "", np.where(kind, "rest", "first")),
    }
    found = emlpc.predict(*emlpc.fit(model, data, skip_missing=True, lr=0.03, augment=True), inputs)
    np.testing.assert_allclose(found["size"], size, rtol=0, atol=1e-2)
    assert (found["sort"].argmax(1) == (kind > 0)).all()


@pytest.mark.slow
def test_lattices_train_on_flat_arrays():
    model = compiled("""
        model Cells over C(4) {
          input image: 2*Scalar per lattice(3, 3)
          output level: 2*Scalar per lattice(3, 3) = linear(image, 2*Scalar)
          output mask: OneOf(2) per lattice(3, 3) = linear(exp(linear(image, Scalar)/9) - 1, 2*Scalar)
          output bright: Scalar = sum(linear(inner(image), Scalar), lattice(3, 3))
        }""")
    image = np.random.default_rng(0).normal(size=(40, 3, 3, 2))
    data = {"image": image, "level": [1e6, 5] + image * [1, 100], "mask": image[..., 0] > 0}
    data["bright"] = 1e5 + (image**2).sum((1, 2, 3))
    found = emlpc.predict(*emlpc.fit(model, data, lr=0.05), data)
    np.testing.assert_allclose(found["level"], data["level"].reshape(40, -1), rtol=0, atol=0.1)
    np.testing.assert_allclose(found["bright"][:, 0], data["bright"], rtol=0, atol=0.1)
    assert np.mean(found["mask"].reshape(40, 3, 3, 2).argmax(-1) == data["mask"]) > 0.95
    with pytest.raises(emlpc.CompileError, match="cannot move the cells"):
        emlpc.fit(model, data, augment=True)


def test_a_loss_that_is_not_finite_is_traced():
    model = compiled(PULLS.replace("exp(-inner(offsets(Bond)))", "log(1 - inner(offsets(Bond)))"))
    with pytest.raises(emlpc.CompileError, match="log"):
        emlpc.fit(model, molecules(8), batch=3, validation=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ode": 0.1}, "needs a model without sets"),
        ({"loss": {"energy": "cross_entropy"}}, "one logit for each class"),
        ({"weight": {"energy": 0}}, "no data for any output"),
        ({"weight": {"forces": 2}}, "no sample has `forces`"),
    ],
)
def test_refusals(options, message):
    data = [{name: sample[name] for name in ("kind", "x", "energy")} for sample in molecules(3)]
    with pytest.raises(emlpc.CompileError, match=message):
        emlpc.fit(compiled(PULLS), data, **options)
