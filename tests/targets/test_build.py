"""`emlpc build --target`, from source and from a checkpoint."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.backends.loader import import_package
from emlpc.backends.onnx import graph as onnx_graph
from emlpc.cli.main import main
from emlpc.ir.scalers import Scaler
from emlpc.model import with_network
from emlpc.syntax import read_source
from emlpc.system.timing import timed
from tests.targets.cases import case, imported, relative
from tests.targets.programs import EXAMPLES

POLICY = EXAMPLES / "policy.emlp"


def build(file, folder, target, *flags):
    if target == "onnx":
        pytest.importorskip("onnx")
    assert main(["build", str(file), "-o", str(folder), "--target", target, *flags]) == 0
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run(folder, target, x, monkeypatch):
    if target == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(folder / "model.onnx")
        return session.run(None, {"x": x.astype(np.float32)})[0]
    if target == "torch":
        pytest.importorskip("torch")
        return imported(folder, monkeypatch).Model()(x).detach().numpy()
    package = imported(folder, monkeypatch)
    return package.apply(package.trained(), x)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A checkpoint with scalers, some inputs, and their outputs, scaled here."""
    c, path = case("policy"), tmp_path_factory.mktemp("checkpoint") / "policy.safetensors"
    scalers = {
        "body": Scaler(np.zeros(6), np.repeat([3.0, 0.25], 3)),
        "value": Scaler(np.array([-7.0]), np.array([40.0])),
    }
    with_network(c.model, scalers=scalers).save(path, c.params)
    x, y = c.x.copy(), c.double[0].copy()
    x[:, 24:] *= scalers["body"].scale
    y[:, 12] = 40 * y[:, 12] - 7
    return path, x, y


@pytest.mark.parametrize("target", ["jax", "torch", "onnx"])
def test_a_checkpoint_brings_its_weights_and_scalers(saved, target, tmp_path, capsys, monkeypatch):
    path, x, wanted = saved
    build(path, folder := tmp_path / f"policy_in_{target}", target)
    y = run(folder, target, x, monkeypatch)
    assert relative(y[:, :12], wanted[:, :12]) < 1e-5 and relative(y[:, 12:], wanted[:, 12:]) < 1e-5
    assert capsys.readouterr().err == ""


def test_weights_go_from_torch_back_into_a_checkpoint(saved, tmp_path):
    torch, (path, x, before) = pytest.importorskip("torch"), saved
    net = import_package(build(path, tmp_path / "policy", "torch")).Model()
    net(x).square().mean().backward()
    torch.optim.Adam(net.parameters(), 1e-2).step()
    emlpc.load(path)[0].save(tmp_path / "tuned.safetensors", net.numpy_weights())
    model, params = emlpc.load(tmp_path / "tuned.safetensors")
    y = model.apply(params, x)
    assert relative(y, net(x).detach().numpy()) < 1e-5 < 1e-2 < relative(y, before)


def test_onnx_without_a_checkpoint_holds_the_weights_of_key_0_and_says_so(tmp_path, capsys, monkeypatch):
    files = build(POLICY, tmp_path / "policy", "onnx", "--json")
    printed = capsys.readouterr()
    assert "initial" in printed.err and json.loads(printed.out)["trained"] is False
    c = case("policy", full=True)
    y = run(tmp_path / "policy", "onnx", c.x, monkeypatch)
    assert relative(y, c.model.apply(c.model.init(jax.random.key(0)), c.x)) < 1e-5
    file = pytest.importorskip("onnx").load_from_string(files["model.onnx"])
    about = {entry.key: entry.value for entry in file.metadata_props}
    assert about["weights"] == "initial" and "initial weights" in file.doc_string
    assert json.loads(about["inputs"]) == [
        {"name": "joints", "rep": "2*V", "size": 24},
        {"name": "body", "rep": "Velocity + Spin", "size": 6},
    ]
    assert set(c.params) <= {array.name for array in file.graph.initializer}


def test_a_missing_extra_is_one_line_and_leaves_the_earlier_build(tmp_path, capsys, monkeypatch):
    folder = tmp_path / "policy"
    earlier = build(POLICY, folder, "jax")
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main(["build", str(POLICY), "-o", str(folder), "--target", "onnx"]) == 1
    [line] = capsys.readouterr().err.strip().splitlines()
    assert "pip install" in line and "[onnx]" in line
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == earlier


def test_a_model_too_large_for_an_onnx_file_is_refused(tmp_path, capsys, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.setattr(onnx_graph, "_LARGEST_FILE", 50_000)
    assert main(["build", str(POLICY), "-o", str(tmp_path / "policy"), "--target", "onnx"]) == 1
    assert "2 GiB" in capsys.readouterr().err and not any(tmp_path.iterdir())


@pytest.mark.parametrize("target", ["torch", "onnx"])
def test_another_process_builds_the_same_bytes_without_any_framework(target, tmp_path):
    here = build(EXAMPLES / "ethanol.emlp", tmp_path / "here", target)
    script = """
import sys
sys.modules.update(dict.fromkeys(["jax", "torch", "onnxruntime"]))
from emlpc.cli.main import main
sys.exit(main())
"""
    flags = ["build", EXAMPLES / "ethanol.emlp", "-o", tmp_path / "there", "--target", target]
    subprocess.run(
        [sys.executable, "-c", script, *flags], check=True, env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert {path.name: path.read_bytes() for path in (tmp_path / "there").iterdir()} == here


def test_the_pipeline_runs_a_whole_compile_and_times_its_stages(tmp_path, capsys):
    with timed() as seconds:
        files = pipeline.build(read_source(POLICY))
    analysis = ["parse and type-check", "solve and split", "prune", "warn"]
    assert list(seconds) == [*analysis, "lower", "print"]
    assert main(["build", str(POLICY), "-o", str(tmp_path / "policy"), "--timings"]) == 0
    assert [line.partition(":")[0] for line in capsys.readouterr().err.splitlines()] == list(seconds)
    assert files["__init__.py"] == (tmp_path / "policy" / "__init__.py").read_bytes()
