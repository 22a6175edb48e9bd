"""`only` gives the values of a model's `let`s, in the data's units, also from a checkpoint."""

import numpy as np
import pytest

import emlpc
from emlpc.data.reading import read
from emlpc.ir.signature import first_weights
from emlpc.training.scalers import calibrate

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
    ("name", "message"), [("unused", "always 0"), ("noise", "only in training"), ("twice", "the `let`s")]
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
