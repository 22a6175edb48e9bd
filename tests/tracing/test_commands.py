"""`train`, `predict` and `verify` name the layer and the line, from a source or from a checkpoint alone."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main
from emlpc.model import with_network

ROOT = """model M over S(1) {
  input x: Scalar
  output label: 2*Scalar = sqrt(x + 2) |> linear(2*Scalar)
}"""
LABELS = {"loss": {"label": "cross_entropy"}, "epochs": 2, "batch": 8}
PLACE = "`label/sqrt0` takes a root of a negative number"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.emlp").write_text(ROOT)


def rows(bad=None):
    x = np.linspace(0, 1, 400)
    if bad is not None:
        x[bad] = -9
    return {"x": x, "label": np.zeros(400)}


def test_a_row_that_is_not_finite_is_wrong_and_is_traced_from_the_checkpoint(capsys, caplog):
    np.savez("train.npz", **rows())
    np.savez("test.npz", x=[0.5, -9], label=[0, 0])
    train = (
        "train m.emlp train.npz --test test.npz -o c --loss label=cross_entropy --epochs 9 --lr 0.3 --json"
    )
    assert main(train.split()) == 0
    assert json.loads(capsys.readouterr().out)["test"] == {"label": {"accuracy": 0.5}}
    Path("m.emlp").unlink()
    assert main(["predict", "c", "test.npz", "-o", "y.csv"]) == 0
    [tested, predicted] = [message for message in caplog.messages if "W0008" in message]
    for message in tested, predicted:
        assert re.search(r"for 1 of 2 rows, first for (`test.npz`, )?row 1", message)
        assert PLACE in message and "m.emlp:3:28" in message


@pytest.mark.parametrize(("bad", "start"), [(0, "at the initial weights"), (399, "diverged by step")])
def test_one_bad_training_row_is_found_in_whichever_batch(bad, start):
    with pytest.raises(emlpc.CompileError, match=f"(?s){start}.*{PLACE}.*m.emlp:3:28"):
        emlpc.fit(emlpc.compile("m.emlp"), rows(bad), validation=0, **LABELS)


def test_a_bad_validation_row_draws_one_warning(caplog):
    emlpc.fit(emlpc.compile("m.emlp"), rows(), validation=rows(399), **LABELS)
    [message] = caplog.messages
    assert "the validation loss is not finite" in message and PLACE in message


def test_a_gradient_that_is_not_finite_where_the_loss_is():
    body = "sqrt(inner(linear(x, V))) |> linear(Scalar)"
    model = emlpc.compile_source(f"model M over O(2) {{ input x: V  output y: Scalar = {body} }}")
    x = np.random.default_rng(0).normal(size=(100, 2))
    x[57] = 0
    with pytest.raises(
        emlpc.CompileError, match=r"(?s)`y/sqrt0` has a derivative that is not finite.*`norm`"
    ):
        emlpc.fit(model, {"x": x, "y": np.hypot(*x.T)}, batch=8, epochs=2, validation=0)


def test_verify_names_the_layer_of_a_source_and_of_a_checkpoint(capsys):
    Path("m.emlp").write_text(ROOT.replace("x + 2", "-1 - x*x"))
    model = emlpc.compile("m.emlp")
    model.save("c", {name: np.ones(weight.shape) for name, weight in model.network.graph.weights.items()})
    for file in "m.emlp", "c":
        assert main(["verify", file]) == 1
        errors = capsys.readouterr().err
        assert "E0404" in errors and PLACE in errors and "m.emlp:3:28" in errors


def test_a_rollout_that_blows_up_spoils_only_its_row(caplog):
    model = emlpc.compile_source("model M over S(1) { input x: Scalar  output dx: Scalar = x*x }")
    found = emlpc.predict(with_network(model, time_step=1.0), {}, {"x": [-1.0, 1.0]}, steps=2)
    np.testing.assert_allclose(found["x"][0, :, 0], [-1, -1 / 2, -1 / 3], rtol=1e-4)
    assert "first for the data, row 1" in caplog.text and "--steps" in caplog.text
