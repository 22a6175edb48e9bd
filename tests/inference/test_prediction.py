"""Running a model with sets, and writing what it gives."""

import csv
from pathlib import Path

import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main
from emlpc.inference import running
from emlpc.ir.scalers import Composition, Scaler
from emlpc.model import with_network
from tests.training.with_sets import CLOUD, GRAPH, PAIR, clouds, with_weights


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(source):
    model, params = with_weights(source)
    model.save("c", params)
    return model, params


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_results_keep_their_order_in_batches_of_any_size(monkeypatch):
    model, params = with_weights(GRAPH)
    rings = [
        {"size": np.arange(n) + 0.1, "Link": [[k, (k + 1) % n] for k in range(n)]}
        for n in (3, 0, 20, 5, 7, 1)
    ]
    at_once = emlpc.predict(model, params, rings)
    monkeypatch.setattr(running, "_MOST_ROWS", 8)
    for found in at_once, emlpc.predict(model, params, rings):
        assert [y["heard"][:, 0].tolist() for y in found] == [np.roll(x["size"], 1).tolist() for x in rings]


def test_offsets_for_each_label_are_added_in_float64():
    model, params = with_weights(CLOUD, np.float32)
    samples = clouds([3, 0, 5])
    offsets = {Composition("sum", "Dot", ("kind",)): np.array([[-1e9], [-1e6]])}
    shifted = with_network(model, scalers={"total": Scaler(np.zeros(1), np.array(2.0), offsets)})
    bare, found = (emlpc.predict(one, params, samples) for one in (model, shifted))
    for x, before, after in zip(samples, bare, found, strict=True):
        offset = np.where(x["kind"] == "a", -1e9, -1e6).sum()
        assert after["total"] - offset == pytest.approx(2 * before["total"], abs=1e-5)


def test_a_value_that_is_not_finite_is_traced(caplog):
    model, params = with_weights(GRAPH.replace("source(size,", "source(log(size),"))
    graphs = [{"size": [size, 1], "Link": [[0, 1]]} for size in (1, -1, 1)]
    found = emlpc.predict(model, params, graphs)
    assert [np.isfinite(y["heard"]).all() for y in found] == [True, False, True]
    assert "1 of 3 samples, first for the data, sample 1" in caplog.text and "log" in caplog.text
    assert "<source>:6" in caplog.text


def test_labels_are_written_by_name():
    model, params = saved(GRAPH)
    np.savez("d.npz", size=[-99, 99, 1], Node_count=[2, 1], Link=[[0, 1]], Link_count=[1, 0])
    logits = np.concatenate([y["topic"] for y in emlpc.predict(model, params, "d.npz")])
    names = np.array(["small", "=large"])[logits.argmax(1)].tolist()
    assert len(set(names)) == 2
    assert (
        main(["predict", "c", "d.npz", "-o", "y.npz"]) == main(["predict", "c", "d.npz", "-o", "y.csv"]) == 0
    )
    with np.load("y.npz") as found:
        assert found["topic"][:, 0].tolist() == names and np.array_equal(found["topic_logits"], logits)
        assert found["Node_count"].tolist() == [2, 1] and found["heard"].tolist() == [[0], [-99], [0]]
    rows = rows_of("y.csv")
    assert [row["topic"] for row in rows] == [name.replace("=", "'=") for name in names]
    assert [row["sample"] for row in rows] == ["0", "0", "1"]


def test_a_table_keeps_its_rows_and_its_names():
    model, params = saved(CLOUD)
    rows = [f"{name},a,{k},0,0,1,0,0" for k, name in enumerate(["q", "p", "q"])]
    Path("d.csv").write_text("\n".join(["id,kind,x_0,x_1,x_2,x_3,x_4,x_5", *rows]))
    q, p = emlpc.predict(model, params, "d.csv", sample="id")
    assert main(["predict", "c", "d.csv", "--sample", "id", "-o", "y.csv"]) == 0
    found = [(row["id"], float(row["total"]), float(row["part"])) for row in rows_of("y.csv")]
    assert found == [
        (name, y["total"], y["part"][k]) for name, y, k in [("q", q, 0), ("p", p, 0), ("q", q, 1)]
    ]
    assert main(["predict", "c", "d.csv", "--sample", "id", "-o", "y.csv", "--outputs", "total"]) == 0
    assert [list(row) for row in rows_of("y.csv")] == [["id", "total"]] * 2


def test_structures_are_written_with_their_results(capsys):
    ase_io = pytest.importorskip("ase.io")
    from ase.calculators.lj import LennardJones

    saved(PAIR)
    keys = 'Lattice="2 0 0 0 2.9 0 1 0 4" Properties=species:S:1:pos:R:3:force:R:3 Energy=5 name=kept'
    Path("d.xyz").write_text(f"2\n{keys}\nH 0 0 0 9 9 9\nAr 0 0.5 1 9 9 9\n" * 2)
    reference = ase_io.read("d.xyz")
    reference.calc = LennardJones()
    for name in "y.xyz.gz", "y.traj":
        assert main(["predict", "c", "d.xyz", "-o", name]) == 0
        _, atoms = ase_io.read(name, ":")
        assert atoms.info == {"name": "kept"} and "force" not in atoms.arrays
        for key in "energy", "energies", "forces", "stress":
            wanted = reference.calc.get_property(key, reference)
            np.testing.assert_allclose(atoms.calc.results[key], wanted, atol=1e-8)

    Path("y.cif").write_text("before")
    assert main(["predict", "c", "d.xyz", "-o", "y.cif"]) == 1
    assert "cannot hold" in capsys.readouterr().err and Path("y.cif").read_text() == "before"


def test_labels_and_defaults_without_sets():
    model, params = saved("""model Flat over O(2) {
      input metal: OneOf(["tin", "iron"]) = "iron"
      input x: V
      output grade: OneOf([5, 3]) = linear(concat(metal, inner(x)), 2*Scalar)
    }""")
    x = np.array([[0.5, 0], [1, 2]])
    named = emlpc.predict(model, params, {"metal": ["iron", "iron"], "x": x})["grade"]
    assert not np.allclose(named, emlpc.predict(model, params, {"metal": ["tin", "tin"], "x": x})["grade"])
    np.savez("d.npz", x=x)
    assert main(["predict", "c", "d.npz", "-o", "y.csv"]) == 0
    rows = rows_of("y.csv")
    assert [row["grade"] for row in rows] == [["5", "3"][k] for k in named.argmax(1)]
    assert [float(row["grade_logits_1"]) for row in rows] == named[:, 1].tolist()


def test_build_takes_some_outputs(capsys):
    saved(CLOUD)
    assert main(["build", "c", "-o", "cut", "--outputs", "part"]) == 0
    outputs = Path("cut/__init__.py").read_text().partition("OUTPUTS = {")[2].partition("}")[0]
    assert "part" in outputs and "total" not in outputs
    with pytest.raises(SystemExit):
        main(["build", "c", "-o", "cut", "--outputs", "parts"])
    message = capsys.readouterr().err
    assert "parts" in message and "total" in message
