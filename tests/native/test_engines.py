"""`predict`, `Calculator` and `bind` give the same on both engines, and `auto` chooses between them."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import emlpc
from emlpc.model import with_network
from emlpc.native import function
from tests.native.engines import LABELLED, LINKED, RADIAL, ROWS, crystal, graphs, needs_compiler, scaled
from tests.training.with_sets import PAIR, with_weights

pytestmark = needs_compiler

ENGINES = "native", "jax"


@pytest.fixture(scope="module")
def rows():
    return scaled(ROWS, x=(0.0, 2.0), size=(5.0, 3.0))


@pytest.fixture(scope="module")
def radial():
    pytest.importorskip("vesin")
    model, params = with_weights(RADIAL, np.float32)
    return model, {name: weight / 3 for name, weight in params.items()}


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def assert_same(found, wanted, tolerance=1e-11):
    assert list(found) == list(wanted)
    for name, values in wanted.items():
        assert (found[name].shape, found[name].dtype) == (values.shape, values.dtype)
        np.testing.assert_allclose(found[name], values, rtol=tolerance, atol=tolerance)


def test_rows_in_several_batches(rows):
    assert_same(*(emlpc.predict(*rows, {"x": normal(2051, 4)}, engine=engine) for engine in ENGINES))


def test_samples_with_listed_edges_alone_and_together():
    model, params = scaled(LINKED, total=(1.0, 2.0), size=(3.0, 2.0))
    samples = graphs((3, 7), (0, 0), (5, 12), (2, 0))
    found, wanted = (emlpc.predict(model, params, samples, engine=engine) for engine in ENGINES)
    for sample, ours, theirs in zip(samples, found, wanted, strict=True):
        assert_same(ours, theirs)
        assert_same(emlpc.predict(model, params, [sample], engine="native")[0], theirs)


def test_the_same_warning_of_rows_that_are_not_finite(caplog):
    model, params = with_weights(LABELLED)
    data = {"kind": np.array(list("abcabca")), "x": np.array([1.0, 2, -1, 3, 0, 1, 1])}
    assert_same(*(emlpc.predict(model, params, data, engine=engine) for engine in ENGINES))
    ours, theirs = caplog.messages
    assert ours == theirs and "not finite for 2 of 7 rows" in ours


def test_rollouts_are_left_to_jax():
    model, params = with_weights("model M over O(2) { input x: V  output dx: V = linear(x, V) }")
    model = with_network(model, time_step=0.1)
    with pytest.raises(emlpc.CompileError, match="no solver for rollouts"):
        emlpc.predict(model, params, {"x": normal(3, 2, 2)}, engine="native")


def test_weights_that_change_in_place_are_noticed(rows):
    model, params = rows[0], {name: np.array(x, order="F") for name, x in rows[1].items()}
    data = {"x": normal(3, 4), "gain": normal(3, 1)}
    for weight in params.values():
        before = emlpc.predict(model, params, data)
        weight[(-1,) * weight.ndim] += 1
        assert_same(after := emlpc.predict(model, params, data), model.bind(params)(data))
        assert not all(np.array_equal(after[name], before[name]) for name in after)


def test_an_unknown_engine(rows):
    with pytest.raises(emlpc.CompileError, match="there is no engine 'C'"):
        emlpc.predict(*rows, {"x": normal(2, 4)}, engine="C")


def test_a_bound_model_is_apply(rows):
    model, params = rows
    x = normal(9, 5)
    wanted = emlpc.predict(model, params, {"x": x[:, :4], "gain": x[:, 4]}, engine="jax")
    flat, bound = np.concatenate(list(wanted.values()), 1), model.bind(params)
    assert_same(bound({"x": x[:, :4], "gain": x[:, 4:]}), wanted)
    np.testing.assert_allclose(bound(x.reshape(3, 3, 5)), flat.reshape(3, 3, 3), atol=1e-11)
    np.testing.assert_allclose([bound(row) for row in x], flat, atol=1e-11)  # no result is written over
    np.testing.assert_array_equal(bound(x[:1]), bound(x[0].tolist())[None])
    np.testing.assert_array_equal(bound({"x": x[0, :4]})["size"], bound(np.append(x[0, :4], 2))[2:])
    assert bound(x[:0]).shape == (0, 3)
    for wrong, message in (x[:, :4], "of size 5"), ({"y": x}, "the inputs are"), (x[0] * 1j, "real numbers"):
        with pytest.raises(ValueError, match=message):
            bound(wrong)
    with pytest.raises(ValueError, match="has sets"):
        with_weights(PAIR)[0].bind({})


FAR = """model Far over O(2) {
  input a: Point(V)
  input b: Point(V)
  input c: Point(V)
  output q: Point(V) = a + linear(b - c, V)*tanh(norm(b - a))
  output size: Scalar = norm(b - c)
}"""


@pytest.mark.parametrize(
    ("source", "scalers", "shift", "scale"),
    [
        (ROWS, {"gain": (1.7e9, 17.0), "size": (-3e6, 0.1)}, [0, 0, 0, 0, 1.7e9], 1),
        (ROWS, {"x": (0.0, 1e-27), "y": (0.0, 1e-46)}, 0, [1e-27] * 4 + [1]),
        (FAR, {}, [5e5, 4e6] * 3, 1),
    ],
    ids=["shifts", "scales", "points"],
)
def test_a_bound_model_keeps_the_digits_that_predict_does(source, scalers, shift, scale):
    model, params = scaled(source, np.float32, **scalers)
    x, bound = shift + scale * normal(20, model.input_rep.size), model.bind(params)
    ends = np.cumsum([rep.size for rep in model.inputs.values()])[:-1]
    data, exact = dict(zip(model.inputs, np.split(x, ends, 1), strict=True)), jax.tree.map(np.float64, params)
    wanted = np.hstack(list(emlpc.predict(model, exact, data, engine="jax").values()))
    for found in bound(x), np.array([bound(row) for row in x]):
        assert (np.abs(found - wanted) < 1e-5 * wanted.std(0)).all()


def test_a_bound_model_gives_nan_for_a_bad_label():
    model, params = with_weights(LABELLED)
    found = model.bind(params)([[0, 2], [3, 2], [2, 3], [0.5, 1], [np.nan, 1], [-1, 1], [1, 1]])
    assert np.isfinite(found).ravel().tolist() == [True, False, True, False, False, False, True]


def test_calls_from_several_python_threads(rows):
    model, params = rows
    bound, x = model.bind(params), normal(8, 500, 5)

    def work(part):
        predicted = emlpc.predict(model, params, {"x": part[:, :4], "gain": part[:, 4]}, engine="native")
        return np.concatenate([[bound(row) for row in part], bound(part), predicted["y"]], 1)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(work, x))
    np.testing.assert_array_equal(together, [work(part) for part in x])


def test_each_number_of_threads_gives_the_same_bits_every_time(radial, monkeypatch):
    monkeypatch.setattr(function, "_WORK_FOR_A_THREAD", 1)
    sample, first = crystal((5, 5, 6)), {}
    for threads in "1", "3", "2", "3", "2", "3", "1":
        monkeypatch.setenv("EMLPC_THREADS", threads)
        [found] = emlpc.predict(*radial, [sample], engine="native")
        assert_same(found, first.setdefault(threads, found), tolerance=0)
        assert_same(found, first["1"], tolerance=1e-4)
    assert not np.array_equal(first["1"]["forces"], first["3"]["forces"])  # they did share the sums


@pytest.mark.slow
@pytest.mark.parametrize(("cells", "origin"), [((67, 3, 3), 0), ((6, 6, 6), 1000)], ids=["long", "far away"])
def test_float32_positions_are_as_accurate_as_on_jax(radial, cells, origin):
    model, params = radial
    samples = [crystal(cells, origin)]
    [exact] = emlpc.predict(
        model, {name: w.astype(float) for name, w in params.items()}, samples, engine="jax"
    )
    [ours], [theirs] = (emlpc.predict(model, params, samples, engine=engine) for engine in ENGINES)
    assert np.std(ours["forces"] - exact["forces"]) < 1.2 * np.std(theirs["forces"] - exact["forces"])


def test_a_calculator_has_one_program_and_forgets_its_history():
    pytest.importorskip("vesin")
    atoms = pytest.importorskip("ase.build").bulk("Ar", "fcc", a=1.6, cubic=True).repeat(2)
    atoms.calc = calculator = emlpc.Calculator(*with_weights(PAIR), engine="native")
    for seed in range(5):
        atoms.rattle(0.01, seed=seed)
        atoms.get_potential_energy()
    fresh = emlpc.Calculator(*with_weights(PAIR), engine="native")
    np.testing.assert_array_equal(atoms.get_stress(), fresh.get_stress(atoms))
    np.testing.assert_array_equal(atoms.get_forces(), fresh.get_forces(atoms))
    assert len(calculator._members[0]._runners) == 1
    atoms.rattle(0.01)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(atoms)).get_forces(), atoms.get_forces())


WITHOUT_JAX = """
import json, sys
import ase, emlpc
from emlpc.cli.main import main

assert main(["predict", "rows.safetensors", "x.npz", "-o", "y.npz"]) == 0
energy = emlpc.Calculator("pair.safetensors").get_potential_energy(ase.Atoms("Ar2", [[0, 0, 0], [0, 0, 1]]))
print(json.dumps([energy, "jax" in sys.modules]))
"""


def test_auto_is_native_and_imports_no_jax(rows, tmp_path, monkeypatch):
    pytest.importorskip("ase")
    rows[0].save(tmp_path / "rows.safetensors", rows[1])
    with_weights(PAIR)[0].save(tmp_path / "pair.safetensors", {})
    np.savez(tmp_path / "x.npz", x=normal(20, 4))
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    done = subprocess.run([sys.executable, "-c", WITHOUT_JAX], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [pytest.approx(-4 * (3.0**-12 - 3.0**-6)), False]
    with np.load(tmp_path / "y.npz") as found:
        assert_same(dict(found), emlpc.predict(*rows, {"x": normal(20, 4)}, engine="jax"))
