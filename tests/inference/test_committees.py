"""A committee gives the mean and the standard deviation of what its members give alone."""

import pickle

import numpy as np
import pytest

import emlpc
from emlpc.cli.main import main
from tests.training.with_sets import CLOUD, GRAPH, PAIR, with_weights

FLAT = "model Flat over O(2) { input x: V  output y: V = linear(x, V) }"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_way_to_name_the_members():
    model, first = with_weights(FLAT)
    second, data = {name: 3 * x for name, x in first.items()}, {"x": [[1.0, -2]]}
    model.save("a", first)
    model.save("b", second)
    y = emlpc.predict("a", data)["y"]
    for members in (
        [["a", "b"]],
        [[(model, first), "b"]],
        [model, [first, second]],
        [[model] * 2, [first, second]],
    ):
        found = emlpc.predict(*members, data)
        np.testing.assert_allclose([found["y"], found["y_std"]], [2 * y, abs(y)])
    assert not emlpc.predict(["a"], data)["y_std"].any() and list(emlpc.predict(emlpc.load("a"), data)) == [
        "y"
    ]
    for members in [], [model], [5]:
        with pytest.raises(ValueError):
            emlpc.predict(members, data)


def test_potentials_of_different_cutoffs(caplog):
    ase_io = pytest.importorskip("ase.io")
    from ase.build import bulk

    atoms = bulk("Ar", "fcc", a=1.6).repeat((2, 1, 1))
    atoms.rattle(0.05)
    ase_io.write("d.traj", atoms)
    with_weights(PAIR)[0].save("a", {})
    with_weights(PAIR.replace("3.0", "1.5").replace("output energies: Scalar per Atom", "let energies"))[
        0
    ].save("b", {})
    assert main(["predict", "a", "b", "d.traj", "-o", "y.xyz"]) == 0
    assert "leaves out `energies`" in caplog.text
    written, committee = ase_io.read("y.xyz"), pickle.loads(pickle.dumps(emlpc.Calculator(["a", "b"])))
    members = emlpc.Calculator("a"), emlpc.Calculator("b")
    for name in "energy", "forces", "stress":
        each = [member.get_property(name, atoms) for member in members]
        for key, wanted in (name, np.mean(each, 0)), (f"{name}_std", np.std(each, 0)):
            np.testing.assert_allclose(committee.get_property(key, atoms), wanted, atol=1e-9, strict=True)
            np.testing.assert_allclose((written.info | written.arrays | written.calc.results)[key], wanted)


def test_labels_are_chosen_by_the_mean_of_the_logits():
    model, params = with_weights(GRAPH)
    model.save("a", params)
    model.save("b", {name: -3 * x for name, x in params.items()})
    np.savez("d.npz", size=[-99, 99], Node_count=[2], Link=[[0, 1]], Link_count=[1])
    assert main(["predict", "a", "b", "d.npz", "-o", "y.npz"]) == 0
    logits = emlpc.predict("a", "d.npz")[0]["topic"]
    with np.load("y.npz") as found:
        assert found["topic"][:, 0].tolist() == [["small", "=large"][k] for k in logits.argmin(1)]
        np.testing.assert_allclose(found["topic_std"], 2 * abs(logits))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (GRAPH, CLOUD, "in common"),
        (GRAPH, GRAPH.replace('"small", "=large"', '"=large", "small"'), "labels or set of `topic`"),
        (*[GRAPH.replace("output heard", "output topic_std")] * 2, "would be written over"),
    ],
)
def test_members_that_do_not_fit_together_are_refused(first, second, message):
    with pytest.raises(emlpc.CompileError, match=message):
        emlpc.predict([with_weights(first), with_weights(second)], [])
