"""Several files, samples' weights and groups of errors, with and without sets; and a released run's data."""

import json
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main
from emlpc.data.reading import read
from emlpc.training.resuming import data_digest
from tests.training.samples import compiled

ROWS = """
    model Rows over Trivial(1) {
      input x: Scalar
      input g: Scalar = 2
      output y: Scalar = linear(concat(x, g), Scalar)
    }"""
SETS = ROWS.replace("input x: Scalar", "set S input s: Scalar per S").replace("(x,", "(sum(s, S),")
both = pytest.mark.parametrize("source", [ROWS, SETS], ids=["rows", "sets"])


def table(x, **more):
    return {"x": x, "s": x, "S_count": np.ones(len(x), int), "y": 3 * x + 1} | more


@both
def test_a_weight_multiplies_the_loss_of_its_sample(source):
    rng, reports = np.random.default_rng(0), []
    x, y, w, own = rng.normal(size=6), rng.normal(size=6), np.array([1, 0, 2, 5, 1, 1]), rng.uniform(1, 2, 6)
    data = table(x, y=y, w=w, config_y_weight=own)
    options = {"epochs": 1, "lr": 1e-200, "dtype": "float64", "callback": reports.append}
    model, params = emlpc.fit(compiled(source), data, validation=data, weights="w", **options)
    found = emlpc.predict(model, params, data)
    found = found["y"] if source == ROWS else np.array([sample["y"] for sample in found])
    squares = ((found.ravel() - y) / model.network.scalers["y"].scale) ** 2
    wanted = np.mean((w * own * squares)[w > 0])
    assert [reports[1].training, reports[1].validation] == pytest.approx([wanted, wanted], rel=1e-12)


@both
def test_several_files_and_errors_by_group(source, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.emlp").write_text(source)
    x = np.linspace(0, 1, 20)
    np.savez("a.npz", **table(x, note=x))
    np.savez("junk.npz", **table(x, y=-50 * x, config_weight=0 * x))
    np.savez("near.npz", **table(x, config_type=np.where(x < 0.5, "low", "high")))
    np.savez(
        "off.npz", **table(x, y=3 * x + np.where(x < 0.5, 1, 5), config_type=np.where(x < 0.5, "low", "high"))
    )
    line = "train m.emlp a.npz junk.npz --test near.npz --test off.npz -o m --epochs 300 --lr 0.05 --json"
    assert main(line.split()) == 0
    out, said = capsys.readouterr()
    report = json.loads(out)
    errors = {name: own["y"]["mae"] for name, own in report["test"].items()}
    assert errors == pytest.approx({"near.npz": 0, "off.npz": 2}, abs=0.01)
    errors = {name: own["y"]["mae"] for name, own in report["by"]["test"]["off.npz"].items()}
    assert report["by"]["key"] == "config_type" and errors == pytest.approx({"low": 0, "high": 4}, abs=0.01)
    [note] = [line for line in said.splitlines() if line.startswith("reading")]
    assert "`config_weight` as weights" in note and "`note`" in note and "there is no `g`" in note


def test_features_on_edges_are_standardised():
    model = compiled("""
        model M over O(2) {
          set Atom
          input x: Point(V) per Atom
          set Bond = pairs(Atom)
          let length = exp(-norm(source(x, Bond) - target(x, Bond))/1000) |> linear(2*Scalar)
          output y: Scalar per Atom = linear(mean(length, Bond), Scalar)
        }""")
    x = np.random.default_rng(0).normal(size=(40, 3, 2))
    y = np.linalg.norm(x[:, :, None] - x[:, None], axis=-1).sum(2)
    data = [{"x": points, "y": sums} for points, sums in zip(x, y, strict=True)]
    found = emlpc.predict(*emlpc.fit(model, data, epochs=400, lr=0.03), data)
    assert np.std([sample["y"][:, 0] for sample in found] - y) < 0.02 * y.std()


@pytest.mark.parametrize(
    ("source", "data", "digest"),
    [
        (
            """model M over O(2) { input k: OneOf(["a", "b"]) input x: V
               output y: Scalar = linear(concat(k, inner(x)), Scalar) }""",
            {"k": ["a", "b", "a"], "x": np.arange(6, dtype="float32").reshape(3, 2), "y": [1, 2, 4]},
            "0100de110e6f18ea4a2e9f75e25b8598ab52f7381e58724f66b034cd44b5a735",
        ),
        (
            """model G over Trivial(1) { set N set L from N to N input s: Scalar per N
               output y: Scalar per N = linear(sum(source(s, L), L), Scalar)
               output t: Scalar = sum(y, N) }""",
            [
                {"s": [1.0, 2.0], "L": [[0, 1], [1, 1]], "y": [3.0, 4.0]},
                {"s": [5.0], "L": [[0, 0]], "y": [6.0], "t": 7.0},
            ],
            "b2f2d049638a74001de398d57c34cd95cb433f265bfd4a57acdf7a214ad48032",
        ),
    ],
    ids=["labels", "edges"],
)
def test_data_has_the_digest_that_a_checkpoint_of_format_2_holds(source, data, digest):
    assert data_digest([read(data, compiled(source), use="testing")], legacy=True) == digest
