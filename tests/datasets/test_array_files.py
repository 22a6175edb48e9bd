"""Named arrays, in a dict or an `.npz` file, and lists of dicts."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pytest

from emlpc import CompileError
from emlpc.data import formats
from emlpc.data.formats import registry
from emlpc.data.formats.chunks import Field
from tests.datasets.reading import POTENTIAL, columns_of, refusal, saved

FIELDS = {"mass": Field(1, required=True), "x": Field(2, required=True), "y": Field(2)}
ARRAYS = {"mass": [[1.5], [6]], "x": [[2, 3], [7, -0.8]], "y": [[4, 5], [9, 10]]}
GRAPH = {"size": Field(1, "Node", required=True), "Link": Field(2, "Link", required=True)}


@pytest.fixture(autouse=True, params=[16, 2**21], ids=["small chunks", "one chunk"])
def _in_a_folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in "arrays", "lists":
        monkeypatch.setattr(f"emlpc.data.formats.{module}.CHUNK_BYTES", request.param)


def archive(arrays):
    np.savez("d.npz", **{name: values for name, values in arrays.items() if values is not None})
    return "d.npz"


def as_list(arrays):
    return [dict(zip(arrays, sample, strict=True)) for sample in zip(*arrays.values(), strict=True)]


@pytest.mark.parametrize("form", [dict, archive, as_list])
def test_names_match_in_any_case_and_may_lie_side_by_side(form):
    assert columns_of(form({name.upper(): x for name, x in ARRAYS.items()}), FIELDS) == ARRAYS
    found = columns_of(form(ARRAYS | {"a": [0, 1]}), FIELDS, columns={"x": ["A", "mass"]})
    assert found["x"] == [[0, 1.5], [1, 6]]
    assert list(columns_of(form({"M": [1]}), {"M": Field(1), "m": Field(1)})) == ["M"]
    assert "`b`" in refusal(columns_of, form(ARRAYS), FIELDS, columns={"y": ["b"]})
    assert "`MASS`" in refusal(columns_of, form({"Mass": [1], "MASS": [2]}), {"mass": Field(1)})


def test_arrays_may_have_any_order_and_number_type():
    x = np.asfortranarray(np.array([[[2], [3]], [[7], [8]]], ">f4"))
    assert columns_of(archive({"mass": [1, 6], "x": x}), FIELDS) == {
        "mass": [[1], [6]],
        "x": [[2, 3], [7, 8]],
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None}, "there is no array `x`"),
        ({"y": np.zeros((3, 2))}, "`mass` has 2, `x` has 2, `y` has 3"),
        ({"mass": np.zeros((0, 1))}, "`mass` has no rows"),
        ({"mass": 1.0}, "`mass` has no rows"),
        ({"mass": np.array([{}, None])}, "Python objects"),
    ],
)
def test_bad_arrays_are_named(change, message):
    found = refusal(columns_of, archive(ARRAYS | change), FIELDS)
    assert "error[E0401]: `d.npz`" in found and message in found


def test_joined_and_rectangular_arrays_are_the_same_samples():
    fields = {"kind": Field(1, "Dot", text=True), "x": Field(2, "Dot"), "total": Field(1)}
    joined = {
        "kind": ["a", "b", "b"],
        "x": [[1, 2], [3, 4], [5, 6]],
        "total": [0, 1, 2],
        "Dot_count": [2, 0, 1],
    }
    kind, x = np.full((3, 4), ""), np.full((3, 4, 2), np.nan)
    real = np.arange(4) < np.array([[2], [0], [1]])
    kind[real], x[real] = joined["kind"], joined["x"]
    expected = joined | {"kind": [["a"], ["b"], ["b"]], "total": [[0], [1], [2]]}
    for arrays in joined, joined | {"kind": kind, "x": x}:
        assert columns_of(arrays, fields) == columns_of(archive(arrays), fields) == expected


@pytest.mark.parametrize("frames", [2, 3])
def test_the_frames_of_a_trajectory_share_their_species(frames):
    positions = np.arange(frames * 9.0).reshape(frames, 3, 3)
    data = archive({"z": [8, 1, 1], "R": positions, "E": np.arange(frames), "F": -positions, "name": "water"})
    found = columns_of(
        data, POTENTIAL, columns={"species": "z", "position": "R", "energy": "E", "forces": "F"}
    )
    assert found["species"] == [[8], [1], [1]] * frames and found["Atom_count"] == [3] * frames
    assert found["position"] == positions.reshape(-1, 3).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Node_count": [2, 2]}, "`size` has the shape (3,), but `Node_count` adds up to 4"),
        ({"Node_count": [4, -1]}, "`Node_count` is -1 for sample 1"),
        ({"Node_count": [2, 3], "size": np.ones((2, 2))}, "`Node_count` is 3 for sample 1"),
        ({"Link_count": [2]}, "the numbers of samples differ"),
        ({"Node_count": None, "Link_count": None}, "each sample's size in `Node_count`"),
        ({"size": None}, "there is no array `size`"),
    ],
)
def test_bad_counts_are_named(change, message):
    arrays = {"Node_count": [2, 1], "Link_count": [1, 1], "size": [1, 2, 3], "Link": [[0, 1], [0, 0]]}
    assert message in refusal(columns_of, archive(arrays | change), GRAPH)


def test_rectangular_arrays_must_agree_on_their_elements():
    arrays = {"species": [8, 1], "position": np.ones((4, 3, 3))}
    assert "`position` has the shape (4, 3, 3), not (4, 2, 3)" in refusal(columns_of, arrays, POTENTIAL)


def test_a_damaged_archive_gives_its_data_or_a_message(request):
    np.savez_compressed("d.npz", **ARRAYS)
    content, rng, refused = Path("d.npz").read_bytes(), np.random.default_rng(0), 0
    for place in range("one" in request.node.name, len(content), 2):
        changed = bytearray(content[: place if place % 10 == 0 else None])
        changed[place : place + 1] = rng.bytes(1)
        try:
            assert columns_of(saved("d.npz", bytes(changed)), FIELDS)["x"] == ARRAYS["x"]
        except CompileError:
            refused += 1
    assert refused > len(content) / 6


def test_other_data_is_refused():
    assert "cannot read `none.csv`" in refusal(columns_of, "none.csv", FIELDS)
    assert ".csv, .tsv, .txt, .npz" in refusal(columns_of, saved("d.xlsx", ""), FIELDS)
    assert "not known" in refusal(columns_of, saved("d.npz.gz", ""), FIELDS)
    assert "there are no samples" in refusal(columns_of, [], FIELDS)
    assert "sample 1 (counting from 0): a sample is a dict" in refusal(
        columns_of, [as_list(ARRAYS)[0], 5], FIELDS
    )
    assert "--sample" in refusal(columns_of, ARRAYS, FIELDS, sample="id")


def test_a_new_format_is_one_new_file(tmp_path, monkeypatch):
    saved(
        "json_lines.py",
        """import json
from emlpc.data.formats.compression import open_text
from emlpc.data.formats.lists import read_list
SUFFIXES = (".jsonl",)
COMPRESSIBLE = True
def read(path, request):
    with open_text(path) as file:
        yield from read_list(f"`{path}`", map(json.loads, file), request)
""",
    )
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    monkeypatch.setattr(formats, "modules_by_suffix", registry.modules_by_suffix.__wrapped__)
    found = columns_of(saved("d.jsonl.gz", gzip.compress(b'{"Mass": 1, "x": [2, 3]}')), FIELDS)
    del sys.modules["emlpc.data.formats.json_lines"]
    assert found == {"mass": [[1]], "x": [[2, 3]]}
