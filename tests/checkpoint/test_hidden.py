"""`only` gives the values of a model's `let`s, in the data's units, also from a checkpoint."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc.data.reading import read
from emlpc.ir.interpreter import interpret
from emlpc.ir.signature import first_weights
from emlpc.lower.program import lower
from emlpc.samples.joining import arrays_of
from emlpc.training.scalers import calibrate, choose
from emlpc.verify import perturbed
from tests.training.test_harmless_scalers import random_program

TABLE = """model M over O(2) {
  input x: V + 2*Scalar
  input q: V
  let size = norm(x)
  let joined = concat(x, q)
  let h = concat(x, inner(q)) |> linear(2*V + 4*Scalar)
  let last = h |> linear(V + 2*Scalar)
  let arrow, first, second = split(last, V, Scalar, Scalar)
  let log_spread = select(h, Scalar) |> linear(Scalar)
  let twice = shared { linear(V) }
  let once = twice(q)
  let again = twice(2*q)
  let unused = linear(q, V)
  output v: V = arrow
  output a: Scalar = first
  output b: Scalar = second
  output spread: Scalar = exp(log_spread)
  output turned: V = once
  let square = a*b
  let slope = grad(a, x)
  let noise = normal(V)
}
"""


@pytest.fixture(scope="module")
def scaled():
    """The model with the scalers of data that is far from 0 and from 1, drawn weights, and that data."""
    rng, model = np.random.default_rng(0), emlpc.compile_source(TABLE)
    sizes = {"x": [5, 5, 100, 0.1], "q": [30] * 2, "v": [1e3] * 2, "a": [1e-2], "b": [40], "turned": [3] * 2}
    data = {name: rng.normal(size=(50, len(size))) * size for name, size in sizes.items()}
    data |= {"a": data["a"] + 9, "b": data["b"] - 700, "spread": 1e4 * rng.random((50, 1))}
    model = calibrate(model, read(data, model)).source
    assert model.network.scalers.keys() == data.keys()
    return model, first_weights(model.network.graph.weights, 0), data


def test_hidden_values_keep_the_identities_of_the_source(scaled):
    model, params, data = scaled
    wanted = emlpc.predict(model, params, data)
    names = "size", "joined", "last", "log_spread", "again", "square", "slope"
    found = emlpc.predict(model.only(*names, "b"), params, data)
    step = emlpc.predict(model, params, {**data, "x": data["x"] + [0, 0, 1, 0]})["a"] - wanted["a"]
    for value, expected in [
        (found["size"][:, 0], np.linalg.norm(data["x"][:, :2], axis=1)),
        (found["joined"], np.hstack([data["x"], data["q"]])),
        (found["last"], np.hstack([wanted[name] for name in "vab"])),
        (np.exp(found["log_spread"]), wanted["spread"]),
        (found["again"], 2 * wanted["turned"]),
        (found["square"], wanted["a"] * wanted["b"]),
        (found["slope"][:, 2:3], step),
        (found["b"], wanted["b"]),
    ]:
        np.testing.assert_allclose(value, expected, rtol=1e-7)


def test_an_inputs_shift_is_put_back():
    source = "model M over O(2) { input x: V + Scalar  let z = 2*x  output y: Scalar = linear(x, Scalar) }"
    model, x = emlpc.compile_source(source), np.random.default_rng(0).normal([0, 0, 50], size=(9, 3))
    model = calibrate(model, read({"x": x, "y": x[:, 2:]}, model)).source
    assert model.network.scalers["x"].shift.any()
    found = emlpc.predict(model.only("z"), first_weights(model.network.graph.weights, 0), {"x": x})
    np.testing.assert_allclose(found["z"], 2 * x)


@pytest.mark.parametrize(
    ("name", "message"), [("unused", "always 0"), ("noise", "only in training"), ("twice", "and `let`s")]
)
def test_refusals(scaled, name, message):
    with pytest.raises(ValueError, match=message):
        scaled[0].only(name)
    with pytest.raises(ValueError, match="cut away"):
        scaled[0].only("turned").only("h")


def test_a_model_displays_as_its_layers(scaled):
    model = scaled[0]
    assert ["h/linear0", "2*V", "+", "4*Scalar", "18"] in [line.split() for line in repr(model).splitlines()]
    assert "h/linear0" in model._repr_html_() and "unused" not in repr(model)


def with_checks(source):
    """The source with a second `let` for each that has no weights. No output reads those."""
    steps = re.findall(r"let (v\d) = (.*)", source)
    free = [
        (name, step)
        for name, step in steps
        if not re.search(r"linear|f\(|param|product|emlp|layernorm", step)
    ]
    lines = "".join(f"let same_{name} = {step}\n" for name, step in free)
    return f"{source[:-1]}\n{lines}}}", [name for name, _ in free]


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 120), marks=pytest.mark.slow)])
def test_random_programs(seeds, monkeypatch):
    """A value is the same whether it is the network's, converted, or is computed from converted ones."""
    monkeypatch.setattr(choose, "_NEAR", np.inf)
    for seed in seeds:
        source, free = with_checks(random_program(seed))
        model, rng = emlpc.compile_source(source), np.random.default_rng(seed)
        reps = {**model.inputs, **model.outputs}
        data = {k: rng.normal(*rng.uniform(0.3, 0.9, (2, x.size)), (9, x.size)) for k, x in reps.items()}
        data |= {name: 20 * data[name] for name in model.outputs}
        model, params = calibrate(model, read(data, model)).source, perturbed(model, rng, float)
        pairs = [(f"y{name[3:]}", name) for name in model.outputs] + [(x, f"same_{x}") for x in free]
        for pair in pairs:
            try:
                network = model.only(*pair).network
            except ValueError as error:
                assert "always 0" in str(error), source
                continue
            first, second = interpret(lower(network.graph, network.scalers), params, data).values()
            np.testing.assert_allclose(first, second, atol=1e-8 * (1 + np.abs(first).max()), err_msg=source)


def test_a_released_potentials_atomic_energies_add_up():
    path = Path(__file__).parent / "format2" / "mace.safetensors"
    wanted, (model, params) = json.loads(path.with_suffix(".json").read_text("utf-8")), emlpc.load(path)
    model = model.only("energies")
    samples = read(wanted["samples"][:1], model, use="predicting")
    arrays = arrays_of(samples.interface, samples.whole)
    found = interpret(lower(model.network.graph), params, arrays)["energies"]
    np.testing.assert_allclose(found.sum(), wanted["outputs"][0]["energy"], rtol=1e-6)
