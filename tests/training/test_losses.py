"""A model's own losses mean what is written, in the data's units, and are no part of anything else."""

import json
import subprocess
import sys

import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.cli.main import main
from emlpc.elaborate import elaborate
from emlpc.ir.interpreter import interpret
from emlpc.layers.losses import Given
from emlpc.lower.program import lower
from emlpc.model import from_typed, with_losses
from emlpc.oracle import Oracle
from emlpc.passes.losses import joined
from emlpc.syntax import text_source
from tests.training.runs import run_in
from tests.training.test_devices import assert_same_weights, hosts

FAR = """model M(n = 3) over O(n) {  # allow W0004
  input x: 2*Scalar
  input w: Scalar
  let h = x |> linear(8*Scalar) |> silu
  output y: 2*Scalar = linear(h, 2*Scalar)
  output z: Scalar = linear(h, Scalar)
  LOSS
}
"""

ATOMS = """model M over O(2) {
  set Atom
  input species: OneOf(["H", "C"]) per Atom
  input position: Point(V) per Atom
  set Pair = pairs(Atom)
  let d = inner(source(position, Pair) - target(position, Pair))
  let e = concat(species, sum(exp(-d), Pair)) |> linear(4*Scalar) |> tanh |> linear(Scalar)
  output energy: Scalar = sum(e, Atom)
  output forces: V per Atom = -grad(energy, position)
  loss each = ((energy - data(energy))/count(Atom))**2
  loss pulls = inner(forces - data(forces))
}
"""

FLOW = """model Flow over O(2) {
  input position: V
  input time: Scalar
  let field = shared { repeat 2 { emlp(4*V + 16*Scalar) } |> linear(V) }
  output drift: V = field(concat(position, time, inner(position)))
  let start = normal(V)
  let t = uniform()
  let between = start + t*(position - start)
  loss matching = inner(field(concat(between, t, inner(between))) - (position - start))
}
"""

NOISY_SETS = """model M over O(2) {
  set Atom
  input position: Point(V) per Atom
  let net = shared { linear(V) }
  output back: V per Atom = net(position - mean(position, Atom))
  let noise = normal(V, Atom)
  let error = inner(net(position - mean(position, Atom) + noise) - noise)
  loss denoising = uniform(pairs(Atom))*source(error, pairs(Atom))
}
"""


def far(count=40):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(count, 2)), rng.random((count, 1))
    y = np.stack([3e4 + 10 * x.sum(1), 1e-2 * x[:, 0]], 1)
    return {"x": [500, 0] + x * [20, 1e-3], "w": 100 * w, "y": y, "z": 7 + 5 * x[:, 1:]}


def molecules(count=24):
    rng, found = np.random.default_rng(0), []
    for size in rng.integers(2, 5, count):
        species, position = rng.integers(2, size=size), rng.normal(size=(size, 2))
        energy = np.array([-13.6, -1e3])[species].sum() + rng.normal()
        forces = 3 * rng.normal(size=(size, 2))
        names = np.array(["H", "C"])[species]
        found.append({"species": names, "position": position, "energy": energy, "forces": forces})
    return found


def fitted(source, data, **settings):
    """The model, its weights and the least validation loss, which is on the data itself."""
    reports = []
    settings = {"epochs": 3, "validation": data, "dtype": "float64", "optimizer": "adam", **settings}
    model = emlpc.compile_source(source) if isinstance(source, str) else source
    model, params = emlpc.fit(model, data, callback=reports.append, **settings)
    return model, params, min(report.validation for report in reports)


def test_losses_are_in_the_units_of_the_data():
    losses = "loss a = abs(y - data(y))*w  loss b = concat(log(1 + z**2), sin(x[0]), tanh(h[0]))"
    data = far()
    data["y"][::4, 1] = np.nan
    model, params, loss = fitted(
        FAR.replace("LOSS", losses), data, weight={"b": 3, "z": 0}, skip_missing=True
    )
    found = emlpc.predict(model.only("y", "z", "h"), params, {"x": data["x"]})
    whole = ~np.isnan(data["y"]).any(1)
    a = (np.abs(found["y"] - data["y"]) * data["w"])[whole]
    b = np.hstack([np.log(1 + found["z"] ** 2), np.sin(data["x"][:, :1]), np.tanh(found["h"][:, :1])])
    assert loss == pytest.approx(a.mean() + 3 * b.mean(), rel=1e-9)
    assert model.network.scalers["y"].shift[0] == pytest.approx(3e4, rel=1e-3)
    assert model.network.scalers["x"].shift[0] == pytest.approx(500, rel=0.1)


@pytest.mark.slow
def test_a_loss_may_take_derivatives():
    data = far()
    source = FAR.replace("LOSS", "loss slope = (grad(z, x) - 1)**2  let slopes = grad(z, x)")
    model, params, loss = fitted(source, data, weight={"y": 0, "z": 0})
    found = emlpc.predict(model.only("z", "slopes"), params, data)
    moved = emlpc.predict(model, params, {**data, "x": data["x"] + [1e-6, 0]})
    np.testing.assert_allclose(found["slopes"][:, :1], (moved["z"] - found["z"]) / 1e-6, rtol=1e-3, atol=1e-6)
    assert loss == pytest.approx(np.mean((found["slopes"] - 1) ** 2), rel=1e-9)


def test_a_loss_on_energies_keeps_their_zeros_and_their_digits():
    data = molecules()
    model, params, loss = fitted(ATOMS, data, dtype="float32", weight={"each": 50})
    found = emlpc.predict(model.only("energy", "forces", "e"), params, data)
    each = [(x["energy"] - y["energy"]) / len(y["species"]) for x, y in zip(found, data, strict=True)]
    pulls = np.concatenate([x["forces"] - y["forces"] for x, y in zip(found, data, strict=True)])
    assert np.abs(each).max() < 5
    assert loss == pytest.approx(50 * np.mean(np.square(each)) + 2 * np.mean(pulls**2), rel=2e-6)
    np.testing.assert_allclose([x["e"].sum() for x in found], [x["energy"][0] for x in found], rtol=1e-6)


def test_labels_are_one_hot_and_a_gap_costs_only_its_element():
    source = """model M over O(2) {
      set Node
      input x: V per Node
      output kind: OneOf(["a", "b", "c"]) per Node = x |> inner |> linear(3*Scalar)
      loss brier = (softmax(kind) - data(kind))**2
    }"""
    data = [{"x": np.random.default_rng(0).normal(size=(4, 2)), "kind": ["a", "", "c", "b"]}]
    model, params, loss = fitted(source, data, skip_missing=True)
    odds = np.exp(emlpc.predict(model, params, data)[0]["kind"][[0, 3, 2]])
    assert loss == pytest.approx(np.mean((odds / odds.sum(1, keepdims=True) - np.eye(3)) ** 2), rel=1e-9)


def test_the_compiled_loss_is_the_oracles():
    typed = elaborate(text_source("<test>", FLOW.replace("emlp(4*V + 16*Scalar)", "residual { rmsnorm }")))
    graph, rng = with_losses(from_typed(typed)).network.graph, np.random.default_rng(0)
    params = {name: rng.normal(size=weight.shape) for name, weight in graph.weights.items()}
    inputs = {"position": rng.normal(size=2), "time": rng.random(1)}
    noise = {"normal": rng.normal(size=2), "uniform": rng.random(1)}
    given = {node: noise[node.op.what] for node in typed.nodes if isinstance(node.op, Given)}
    wanted = Oracle(typed, lambda name, shape: params.get(name, np.ones(shape)), given=given)(inputs)
    whole, supplies = joined(graph, {}, ["matching"])
    arrays = inputs | {key: noise[supply.what] for key, supply in supplies.items()}
    found = interpret(lower(whole), params, {name: x[None] for name, x in arrays.items()})
    np.testing.assert_allclose(found["matching"][0], wanted["matching"], rtol=1e-10)


def test_flow_matching_carries_noise_to_a_ring():
    rng = np.random.default_rng(0)
    angles = 2 * np.pi * rng.random(2048)
    ring = 3 * np.stack([np.cos(angles), np.sin(angles)], 1)
    model, params = emlpc.fit(emlpc.compile_source(FLOW), {"position": ring}, epochs=100)
    x = rng.normal(size=(256, 2))
    for t in np.arange(40) / 40:
        x = x + emlpc.predict(model, params, {"position": x, "time": np.full((256, 1), t)})["drift"] / 40
    assert np.median(np.abs(np.linalg.norm(x, axis=1) - 3)) < 0.2  # 1.8 at the start


def test_noise_depends_on_the_seed_and_the_step_alone(tmp_path):
    """So the engines agree, and a resumed run is the same run."""
    data, model = [{"position": x["position"]} for x in molecules(20)], emlpc.compile_source(NOISY_SETS)
    settings = {"epochs": 4, "batch": 6, "dtype": "float64", "optimizer": "adam"}
    _, wanted = emlpc.fit(model, data, **settings, checkpoint=tmp_path / "whole")

    def stop(report):
        return emlpc.STOP if report.step == 4 else None

    emlpc.fit(model, data, **settings, engine="jax", checkpoint=tmp_path / "parts", callback=stop)
    assert run_in(tmp_path / "parts").history[-1].step == 4
    _, found = emlpc.fit(model, data, checkpoint=tmp_path / "parts", resume=True)
    for name, value in wanted.items():
        np.testing.assert_allclose(found[name], value, atol=1e-10)

    reports = []
    emlpc.fit(model, data, **{**settings, "batch": 18, "lr": 1e-200}, callback=reports.append)
    assert len({report.validation for report in reports}) == 1
    assert len({report.training for report in reports}) == len(reports)


def test_a_checkpoint_keeps_its_losses_and_nothing_else_has_them(tmp_path):
    source, data = FAR.replace("LOSS", "loss a = abs(y - data(y))*w"), far()
    model, params, loss = fitted(source, data)
    model.save(tmp_path / "m", params)
    model, params = emlpc.load(tmp_path / "m", n=4)
    assert list(model.outputs) == list(emlpc.predict(model, params, {"x": data["x"]})) == ["y", "z"]
    assert fitted(model, data, params=params, epochs=30)[2] < loss
    for target in "jax", "c":
        files = pipeline.build(text_source("m.emlp", source), target)
        assert not any(b"a/subtract0" in text or b"data(y)" in text for text in files.values())


def test_an_input_that_nothing_trained_reads_needs_no_data():
    source = FAR.replace("LOSS", "output other: Scalar = linear(w, Scalar)")
    data = {name: x for name, x in far().items() if name != "w"}
    fitted(source, data, epochs=1)
    fitted(source, {**data, "other": data["z"]}, epochs=1, weight={"other": 0})
    with pytest.raises(emlpc.CompileError, match="`w`"):
        fitted(source, {**data, "other": data["z"]})


@pytest.mark.parametrize(
    ("settings", "lacking", "message"),
    [
        ({}, "y", "no sample has `y`, which the loss `a` reads"),
        ({}, "w", "`w`"),
        ({"weight": {"y": 2}}, "", "`y` has no loss of its own"),
        ({"loss": {"a": "mae"}}, "", "is a loss and no output"),
        ({"weight": {"a": 0, "z": 0}}, "", "no data for any output that has a weight"),
    ],
)
def test_refusals(settings, lacking, message):
    data = {name: x for name, x in far().items() if name != lacking}
    with pytest.raises(emlpc.CompileError, match=message):
        fitted(FAR.replace("LOSS", "loss a = abs(y - data(y))*w"), data, **settings)


def test_no_word_is_reserved():
    model = emlpc.compile_source("""
    layer normal(x) { return 2*x }
    model M over O(3) {
      input data: V
      let loss = normal(data)
      output uniform: V = linear(loss, V)
      loss losses = inner(uniform - data(uniform))
    }""")
    assert with_losses(model).network.graph.losses == ("losses",)


@pytest.mark.slow
def test_the_command_reports_each_loss(tmp_path, capsys):
    data, path = far(), str(tmp_path / "d.npz")
    np.savez(path, **data)
    (tmp_path / "m.emlp").write_text(FAR.replace("LOSS", "loss a = abs(y - data(y))*w"))
    flags = ["-o", str(tmp_path / "m"), "--test", path, "--epochs", "2", "--weight", "a=5", "--json"]
    assert main(["train", str(tmp_path / "m.emlp"), path, *flags]) == 0
    errors = np.abs(emlpc.predict(*emlpc.load(tmp_path / "m"), data)["y"] - data["y"])
    report = json.loads(capsys.readouterr().out)["test"]
    assert report["a"] == {"mean": pytest.approx(np.mean(errors * data["w"]), rel=1e-4)}


@pytest.mark.slow
def test_two_hosts_draw_the_noise_of_one(tmp_path):
    data = [x["position"] for x in molecules(30)]
    np.savez(tmp_path / "noisy.npz", position=np.concatenate(data), Atom_count=[*map(len, data)])
    (tmp_path / "noisy.emlp").write_text(NOISY_SETS)
    command = [sys.executable, "-m", "emlpc", "train", "noisy.emlp", "noisy.npz", "-o", "m", "--epochs", "3"]
    command += ["--batch", "6", "--dtype", "float64", "--optimizer", "adam"]
    processes = [subprocess.Popen([*command, *own], cwd=tmp_path) for own in hosts([], [])]
    assert [process.wait(280) for process in processes] == [0, 0]
    settings = {"epochs": 3, "batch": 6, "dtype": "float64", "optimizer": "adam"}
    _, wanted = emlpc.fit(emlpc.compile_source(NOISY_SETS), tmp_path / "noisy.npz", **settings)
    assert_same_weights(tmp_path / "m", wanted)
