"""A model takes and refuses the same data with and without a set, in every form and by every way in."""

import numpy as np
import pytest

import emlpc
from emlpc.data.dataset import sample_weights
from emlpc.data.reading import Reading, read
from emlpc.inference.scoring import by_group, compare, scores
from tests.training.samples import compiled

ROWS = """model M over O(3) {
  input kind: OneOf(["H", "O"])
  input x: 2*V
  input gain: Scalar = 2
  output y: Scalar = linear(concat(kind, inner(x), gain), Scalar)
}"""
WITH_A_SET = ROWS.replace("input kind", "set Atom  input mass: Scalar per Atom  input kind")
X = np.arange(6.0).reshape(2, 3)
GOOD = {"kind": "O", "x": X, "gain": 5, "y": 1.5}
ABSENT = object()

# A change to a good sample, and the inputs that are then read or the words of the refusal.
CASES = {
    "as it is": ({}, {}),
    "a label among spaces": ({"kind": " H"}, {"kind": [0]}),
    "an atomic number": ({"kind": 1}, {"kind": [0]}),
    "an atomic number as a float": ({"kind": 8.0}, {}),
    "a label as bytes": ({"kind": b"H"}, {"kind": [0]}),
    "a flat array": ({"x": X.ravel()}, {}),
    "whole numbers": ({"x": X.astype(int)}, {}),
    "a name in another case": ({"gain": ABSENT, "GAIN": 7}, {"gain": [7]}),
    "a default": ({"gain": ABSENT}, {"gain": [2]}),
    "an unknown label": ({"kind": "C"}, "unknown label 'C'"),
    "a label in another case": ({"kind": "h"}, "unknown label 'h'"),
    "no label": ({"kind": ""}, "`kind` is missing"),
    "numbers as text": ({"gain": "5"}, "`gain` holds text"),
    "a complex number": ({"gain": 5j}, "`gain` holds complex numbers"),
    "a huge number": ({"gain": 1e200}, "too large"),
    "infinity": ({"gain": np.inf}, "not finite"),
    "NaN": ({"gain": np.nan}, "not finite"),
    "swapped axes": ({"x": X.T}, "in another order"),
    "too few numbers": ({"x": X[0]}, "has the shape"),
    "no input": ({"x": ABSENT}, "`x`"),
}


def sample(change):
    return {
        name: value for name, value in (GOOD | change | {"mass": [1.0, 2.0]}).items() if value is not ABSENT
    }


def as_arrays(one):
    return {name: np.array([value, value]) for name, value in one.items()}


def from_a_file(model, one, tmp_path):
    np.savez(tmp_path / "d.npz", **as_arrays(one))
    return read(tmp_path / "d.npz", model).whole.columns


WAYS = {
    "arrays": lambda model, one, _: read(as_arrays(one), model).whole.columns,
    "a list": lambda model, one, _: read([one, one], model).whole.columns,
    "a file": from_a_file,
    "a batch": lambda model, one, _: model.batch([one, one]).arrays,
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("way", WAYS)
def test_the_same_inputs_are_taken_and_refused_with_and_without_sets(way, case, tmp_path):
    change, outcome = CASES[case]
    for source in [WITH_A_SET] if way == "a batch" else [ROWS, WITH_A_SET]:
        if isinstance(outcome, str):
            with pytest.raises((emlpc.CompileError, ValueError), match=outcome):
                WAYS[way](compiled(source), sample(change), tmp_path)
            continue
        columns = WAYS[way](compiled(source), sample(change), tmp_path)
        wanted = {"kind": [1], "x": X.ravel().tolist(), "gain": [5]} | outcome
        assert {name: columns[name][1].tolist() for name in wanted} == wanted


@pytest.mark.parametrize("source", [ROWS, WITH_A_SET], ids=["rows", "sets"])
class TestOptions:
    def test_weights(self, source):
        model = compiled(source)
        data = [sample({"y": y, "config_weight": w, "mine": 3}) for y, w in [(1, 2), (np.nan, 0), (3, 1)]]
        data[2] |= {"config_y_weight": 0}
        found = read(data, model)
        assert found.size == 2 and "2 (counting" in found.where(1)
        np.testing.assert_array_equal(found.column("y")[:, 0], [1, np.nan])
        assert sample_weights(found.take(np.arange(2)), "y").tolist() == [2, 0]
        assert "`config_weight` as weights" in found.keys_note() and "ignoring" in found.keys_note()
        assert sample_weights(read(data[:1], model, Reading(weights="mine")).whole, "y").tolist() == [3]
        assert sample_weights(read(data[:1], model, use="testing").whole, "y") is None
        with pytest.raises(emlpc.CompileError, match="below 0"):
            read([sample({"config_weight": -1})], model)
        with pytest.raises(emlpc.CompileError, match="`lost`"):
            read(data[:1], model, Reading(weights="lost"))

    def test_scale(self, source):
        model, data = compiled(source), [sample({"y": ABSENT, "REF": 4})]
        for key in "y", "ref":
            assert read(data, model, Reading({"y": ["REF"]}, scale={key: -0.5})).column("y").item() == -2
        with pytest.raises(emlpc.CompileError, match="`--scale` names `kind`"):
            read(data, model, Reading(scale={"kind": 2}))

    def test_several_files_are_one_data_set(self, source, tmp_path):
        model, paths = compiled(source), [tmp_path / "a.npz", tmp_path / "b.npz"]
        np.savez(paths[0], **as_arrays(sample({"y": ABSENT, "gain": ABSENT, "config_type": "bulk"})))
        np.savez(paths[1], **as_arrays(sample({"config_type": "surface"})))
        found = read(paths, model)
        assert found.column("gain")[:, 0].tolist() == [2, 2, 5, 5] and found.known("y").tolist() == [
            0,
            0,
            1,
            1,
        ]
        assert "b.npz" in found.where(3) and " 1 (counting" in found.where(3)
        assert "default where there is no `gain`" in found.keys_note()
        weights = {name: np.zeros(weight.shape) for name, weight in model.network.graph.weights.items()}
        groups = by_group(compare(model, weights, found, "jax")["y"])
        assert {value: scores(own).get("mae") for value, own in groups.items()} == {
            "bulk": None,
            "surface": 1.5,
        }
