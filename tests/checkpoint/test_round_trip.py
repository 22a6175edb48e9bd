import copy
import json
import os
import pickle
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import emlpc
from emlpc import pipeline, solve
from emlpc.backends.loader import import_package
from emlpc.checkpoint import resize
from emlpc.checkpoint.file import unpack
from emlpc.cli.main import main
from emlpc.ir import bases as factors
from emlpc.ir import blocks
from tests.checkpoint.saved import EXAMPLES, SOURCES, compiled, random_weights, save

FIRST_VERSION = Path(__file__).with_name("version1.safetensors")


def assert_same_model(loaded, model):
    assert pipeline.emit(loaded.network.graph, "jax", loaded.network.scalers) == pipeline.emit(
        model.network.graph, "jax", model.network.scalers
    )
    assert (loaded.group, loaded.network.origin) == (model.group, model.network.origin)
    g = model.group.sample(np.random.default_rng(0))
    for a, b in (loaded.input_rep, model.input_rep), (loaded.output_rep, model.output_rep):
        x = np.random.default_rng(1).normal(size=b.size)
        assert (a, str(a)) == (b, str(b))
        np.testing.assert_array_equal(a.act(g, x), b.act(g, x))


@pytest.mark.parametrize("name", SOURCES)
def test_a_loaded_model_emits_the_same_code_and_saves_the_same_bytes(name, tmp_path):
    model, params = emlpc.load(save(name, tmp_path / "a.safetensors"))
    assert_same_model(model, compiled(name))
    np.testing.assert_equal(params, random_weights(model))
    model.save(tmp_path / "b.safetensors", params)
    assert (tmp_path / "a.safetensors").read_bytes() == (tmp_path / "b.safetensors").read_bytes()


@pytest.mark.parametrize(
    "path", sorted(set(EXAMPLES.glob("*.emlp")) - {EXAMPLES / "robots.emlp"}), ids=lambda p: p.stem
)
def test_every_example_passes_validation(path, tmp_path):
    model = emlpc.compile(path)
    model.save(tmp_path / "m", random_weights(model))
    loaded, _ = emlpc.load(tmp_path / "m")
    assert [block.shape for block in loaded.network.graph.blocks] == [
        block.shape for block in model.network.graph.blocks
    ]


WITH_SETS = """model M over D(4) {
  set Atom
  input position: Point(V) per Atom
  input cell: 2*V
  input image: Regular per lattice(4, 4)
  set Bond = neighbours(position, 2.0, cell)
  let pull = sum(reverse(offsets(Bond), Bond), Bond)
  output spread: Scalar = det(outer(pull, pull) |> sum(Atom)) + divergence(pull, position)
  output heard: V per Atom = attention(pull, pull, pull, Atom)
  output seen: Scalar per lattice(2, 2) = image |> convolve(Regular) |> downsample(2) |> max(Regular)
  loss near = inner(heard - data(heard) + normal(V, Atom))
}"""


def test_the_samples_use_every_op_and_factor_with_all_their_fields(tmp_path):
    stored = {}

    def visit(data):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            if isinstance(value, dict):
                stored[key] = list(value)
            if isinstance(value, dict | list):
                visit(value)

    for name in SOURCES:
        visit(unpack(save(name, tmp_path / name))[0])
    model = emlpc.compile_source(WITH_SETS)
    model.save(tmp_path / "with_sets", random_weights(model))
    visit(unpack(tmp_path / "with_sets")[0])
    for kind in (*blocks.BlockOp.__args__, *factors.MapFactor.__args__, blocks.Slot):
        assert stored[kind.__name__] == [field.name for field in fields(kind)]
    assert {"sparse", "layout"} <= stored.keys()


def test_loading_solves_nothing_and_reads_no_source(tmp_path, monkeypatch):
    path = save("tensors", tmp_path / "m.safetensors")
    for module, name in (solve, "maps"), (solve, "couplings"), (resize, "elaborate_origin"):
        monkeypatch.setattr(module, name, None)
    assert_same_model(emlpc.load(path)[0], compiled("tensors"))


def test_the_file_is_plain_safetensors_with_weights_under_their_names(tmp_path):
    with safe_open(save("sets", tmp_path / "m.safetensors"), "numpy") as file:
        [header] = map(json.loads, file.metadata().values())
        assert header["version"] == 3
        assert header["model"]["origin"]["source"]["text"] == SOURCES["sets"]
        for name, value in random_weights(compiled("sets")).items():
            np.testing.assert_array_equal(file.get_tensor(f"weights/{name}"), value)


def test_weights_keep_their_values_in_any_layout_and_float64(tmp_path):
    model = compiled("tensors")
    params = {name: np.asfortranarray(value / np.float64(3)) for name, value in random_weights(model).items()}
    model.save(tmp_path / "m", params)
    np.testing.assert_equal(emlpc.load(tmp_path / "m")[1], params)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda params, name: params.pop(name), "params has none"),
        (lambda params, name: params.update({name: np.zeros(3)}), r"params has \(3,\)"),
        (lambda params, name: params[name].fill(np.nan), "not real and finite"),
        (lambda params, name: params.update(other=np.zeros(3)), "no weight 'other'"),
    ],
)
def test_wrong_weights_are_refused_and_leave_the_file(change, message, tmp_path):
    before = save("motions", tmp_path / "m").read_bytes()
    params = random_weights(compiled("motions"))
    change(params, next(iter(params)))
    with pytest.raises(ValueError, match=message):
        compiled("motions").save(tmp_path / "m", params)
    assert (tmp_path / "m").read_bytes() == before


def test_a_loaded_model_can_be_pickled_and_copied(tmp_path):
    model, _ = emlpc.load(save("tensors", tmp_path / "m"))
    assert_same_model(pickle.loads(pickle.dumps(model)), model)
    assert_same_model(copy.deepcopy(model), model)


def test_another_process_with_other_seeds_gives_the_same_bits(tmp_path):
    model = emlpc.compile(EXAMPLES / "invariant.emlp", width=24, G="O(2)")
    params, x = random_weights(model), np.linspace(-1, 1, 8).reshape(2, 4)
    model.save(tmp_path / "m", params)
    script = f"""
import sys, numpy as np, emlpc
from emlpc.cli.main import main
np.random.seed(7)
assert main(["build", "m", "-o", "built"]) == 0 and "jax" not in sys.modules
model, params = emlpc.load("m")
np.save("y", model.apply(params, np.array({x.tolist()})))
"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env={**os.environ, "PYTHONHASHSEED": "9"}, check=True
    )
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), model.apply(params, x))


def test_build_and_verify_take_the_weights_and_scalers(tmp_path, capsys):
    path, model = str(save("sets", tmp_path / "m.safetensors")), compiled("sets")
    assert main(["build", path, "-o", str(tmp_path / "built")]) == 0
    package = import_package({file.name: file.read_bytes() for file in (tmp_path / "built").iterdir()})
    x = np.random.default_rng(0).normal(size=(3, 15))
    np.testing.assert_array_equal(
        package.apply(random_weights(model), x), model.apply(random_weights(model), x)
    )
    with np.load(tmp_path / "built" / "weights.npz") as stored:
        np.testing.assert_equal(list(stored.values()), list(random_weights(model).values()))
    capsys.readouterr()
    assert main(["verify", path, "--json", "-D", "n=7"]) == 0
    assert json.loads(capsys.readouterr().out)["error"] < 1e-10
    assert main(["build", path, "--model", "Other"]) == 1
    assert "holds the model `Sets`" in capsys.readouterr().err


def test_a_file_of_the_first_version_still_gives_its_predictions():
    """It was trained once, and is never written again."""
    model, params = emlpc.load(FIRST_VERSION)
    with np.load(FIRST_VERSION.with_suffix(".npz")) as stored:
        for name, values in emlpc.predict(model, params, stored).items():
            np.testing.assert_allclose(values, stored[name], rtol=0, atol=1e-5)
    assert emlpc.load(FIRST_VERSION, n=6)[0].input_rep.size == 18
