"""Data with sets: every layout gives the same samples, and bad data is named by its place."""

import bz2
import gzip
import sys
from pathlib import Path

import numpy as np
import pytest

from emlpc import CompileError
from emlpc.diagnostics.limits import Limit, limits
from emlpc.training.data import read_data
from emlpc.training.samples.dataset import read_samples
from emlpc.training.settings import input_fields
from tests.training.samples import compiled
from tests.training.with_sets import CLOUD, GRAPH, PAIR, clouds

ase = pytest.importorskip("ase")

XYZ = """\
2
Lattice="4 0 0 1 5 0 0 0 -6" Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5 stress="1 6 5 6 2 4 5 4 3"
H 0 0 0 1 2 3
Ar 0 0 1.25 4 5 6
1
Properties=species:S:1:pos:R:3 energy=-0.5 pbc="F F F" Lattice="9 0 0 0 9 0 0 0 9"
Ar 1 2 3
"""
STRESS = 'stress="1 6 5 6 2 4 5 4 3"'
TABLE = """\
id,kind,x_0,x_1,x_2,x_3,x_4,x_5,gain,total,part
first,a,0.5,1,2,3,4,5,7,10,1
second,b,1.5,1,2,3,4,5,,20,2
first,b,2.5,1,2,3,4,5,7,,3
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, content, source=PAIR, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_samples(name, compiled(source), **options)


def plain(dataset):
    pairs = zip(dataset.samples, dataset.targets, strict=True)
    return [{name: rows.tolist() for name, rows in {**sample.inputs, **y}.items()} for sample, y in pairs]


def refusal(function, *arguments, **options):
    with pytest.raises(CompileError) as raised:
        function(*arguments, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.xyz", XYZ, {}),
        ("mysql@1.extxyz.gz", gzip.compress(XYZ.encode()), {}),
        ("a.XYZ.bz2", bz2.compress(XYZ.encode()), {}),
        ("a.xyz", "\ufeff" + XYZ.replace("\n", "\r\n"), {}),
        ("a.xyz", "\n" + XYZ.replace("6\n1\n", "6\n\n \n1\n") + "\n\n", {}),
        ("a.xyz", XYZ.replace("Lattice", "lattice").replace("Properties", "PROPERTIES"), {}),
        ("a.xyz", XYZ.replace("energy", "ENERGY").replace("pos", "Pos").replace("pbc", "PBC"), {}),
        ("a.xyz", XYZ.replace("forces", "Force"), {}),
        ("a.xyz", XYZ.replace(STRESS, 'stress="1 2 3 4 5 6"'), {}),
        ("a.xyz", XYZ.replace(STRESS, 'virial="-120 -720 -600 -720 -240 -480 -600 -480 -360"'), {}),
        ("a.xyz", XYZ.replace(STRESS, 'W="-120 -720 -600 -720 -240 -480 -600 -480 -360"'), {"virial": ["w"]}),
        ("a.xyz", XYZ.replace(STRESS, 'virial="1 0 0 0 1 0 0 0 1" ' + STRESS), {}),
        ("a.xyz", XYZ.replace("energy", "energy=7 REF_energy"), {"energy": ["REF_energy"]}),
        ("a.xyz", XYZ.replace("forces:R:3", "fx:R:1:fy:R:1:fz:R:1"), {"forces": ["fx", "fy", "fz"]}),
    ],
    ids=range(14),
)
def test_xyz_as_programs_write_it(name, content, columns):
    first, second = plain(read(name, content, columns=columns))
    assert first.pop("stress")[0] == pytest.approx([1, 6, 5, 6, 2, 4, 5, 4, 3], rel=1e-14)
    assert first == {
        "species": [[0], [1]],
        "position": [[0, 0, 0], [0, 0, 1.25]],
        "cell": [[4, 0, 0, 1, 5, 0, 0, 0, -6]],
        "energy": [[-1.5]],
        "forces": [[1, 2, 3], [4, 5, 6]],
    }
    assert second == {"species": [[1]], "position": [[1, 2, 3]], "cell": [[0] * 9], "energy": [[-0.5]]}


@pytest.mark.parametrize("comment", ["", "energy -3.2", "step=3 energy -3.2 under stress"])
def test_words_in_a_plain_comment_are_no_values(comment):
    assert read("a.xyz", f"1\n{comment}\nH 0 0 0\n").targets == [{}]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Ar 1 2 3", "He 1 2 3", "sample 1 (counting from 0; line 5): `species` has the unknown label 'He'"),
        ("Ar 0 0", "Qq 0 0", "atom 1 (line 4) is `Qq`, no chemical element"),
        ("1.25 4 5 6", "1.25 4 5", "atom 1 (line 4), `Ar 0 0 1.25 4 5`, does not fit"),
        ("1.25", "1,25", "atom 1 (line 4)"),
        ("1.25", "nan", "`position` is not finite at element 1"),
        ("1.25", "-6", "elements 0 and 1 are at one place (in a periodic image)"),
        ("0 0 -6", "5 5 0", "sample 0 (counting from 0; line 1): the cell's lattice vectors are linearly"),
        ("0 0 -6", "0 0 1e-7", "--max-edges"),
        ("0 0 -6", "0 0", "cannot read the keys on line 2"),
        ("4 5 6", "4 nan 6", "`forces` has no value at element 1"),
        ("-1.5", "high", "`energy` is not an array of numbers"),
        ("energy=-1.5", "Energy=-1.5 ENERGY=3", "two different values for `energy`"),
        (STRESS, 'virial="1 2 3 4 5 6"', "programs differ in their order"),
        (
            "2\nL",
            "1\nL",
            "(counting from 0; line 4): it starts with `Ar 0 0 1.25 4 5 6`, not with its number",
        ),
        ("6\n1\n", "6\n999999999999\n", "but the file ends after 1"),
        ("pos:R:3:", "where:R:3:", "no column `pos`"),
        (XYZ, "\n", "there are no samples"),
    ],
)
def test_bad_xyz_is_named_by_its_place(old, new, message):
    found = refusal(read, "a.xyz", XYZ.replace(old, new))
    assert "`a.xyz`" in found and message in found


def test_a_stress_whose_sign_contradicts_the_virial(caplog):
    text = XYZ.replace(STRESS, STRESS + ' virial="120 720 600 720 240 480 600 480 360"')
    assert read("a.xyz", text, columns={"virial": ["virial"]}).targets[0]["stress"][0, 0] == pytest.approx(-1)
    assert not caplog.text
    assert read("a.xyz", text).targets[0]["stress"][0, 0] == 1
    assert "+virial/volume" in caplog.text


def test_files_that_cannot_be_read(monkeypatch):
    assert "not UTF-8" in refusal(read, "a.xyz", XYZ.encode("utf-16"))
    assert "ASE cannot read it" in refusal(read, "a.xyz.gz", gzip.compress(XYZ.encode())[:-20])
    assert "not known" in refusal(read, "a.docx", "text")
    assert "cannot read `absent.xyz`" in refusal(read_samples, "absent.xyz", compiled(PAIR))
    assert "no sample has `REF`" in refusal(read, "a.xyz", XYZ, columns={"energy": ["REF"]})
    monkeypatch.setitem(sys.modules, "ase.io", None)
    assert '".[ase]"' in refusal(read, "a.xyz", XYZ)


def test_a_shared_calculator_is_not_taken_for_each_structures_own():
    from ase.calculators.lj import LennardJones

    shared = LennardJones()
    dimers = [ase.Atoms("H2", [[0, 0, 0], [0, 0, d]], calculator=shared) for d in (1, 2)]
    energies = [atoms.get_potential_energy() for atoms in dimers]
    assert read_samples(dimers[1:], compiled(PAIR)).targets[0]["energy"] == energies[1]
    assert "differs in its positions" in refusal(read_samples, dimers, compiled(PAIR))


@pytest.mark.parametrize(("side", "warns"), [(4, True), (50, False)])
def test_a_crystal_draws_a_warning_from_a_model_without_a_cell(side, warns, caplog):
    crystal = ase.Atoms("H2", [[0, 0, 0], [0, 0, 1.5]], cell=[side] * 3, pbc=True)
    source = PAIR.replace(", cell)", ")").replace("output stress: V**2 = stress(energy, Bond)", "")
    read_samples([crystal], compiled(source))
    assert ("no atom sees an image" in caplog.text) == warns


def test_the_limit_on_edges_counts_all_samples():
    dimer = ase.Atoms("H2", [[0, 0, 0], [0, 0, 1]])
    with limits({Limit.EDGES: 20}):
        assert len(read_samples([dimer] * 10, compiled(PAIR)).samples) == 10
        assert "up to sample 10" in refusal(read_samples, [dimer] * 11, compiled(PAIR))
        assert "sample 0" in refusal(read_samples, [dimer] * 1000, compiled(PAIR))


def test_joined_and_rectangular_arrays_are_the_same_samples():
    samples = [cloud | {"total": k} for k, cloud in enumerate(clouds([2, 0, 1]))]
    shared = {"Dot_count": [2, 0, 1], "total": [0, 1, 2]}
    np.savez("joined.npz", **shared, **{k: np.concatenate([s[k] for s in samples]) for k in ("kind", "x")})
    kind, x = np.full((3, 4), ""), np.full((3, 4, 6), np.nan)
    for k, sample in enumerate(samples):
        kind[k, : len(sample["x"])], x[k, : len(sample["x"])] = sample["kind"], sample["x"].reshape(-1, 6)
    np.savez("padded.npz", **shared, kind=kind, x=x)

    expected = plain(read_samples(samples, compiled(CLOUD)))
    assert expected[2]["x"] == [samples[2]["x"].ravel().tolist()] and expected[1]["gain"] == [[2]]
    for name in "joined.npz", "padded.npz":
        assert plain(read_samples(name, compiled(CLOUD))) == expected
    frames = read_samples({"kind": ["a", "b"], "x": np.ones((5, 2, 3, 2))}, compiled(CLOUD))
    assert [sample.inputs["kind"].tolist() for sample in frames.samples] == [[[0], [1]]] * 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Node_count": [2, 2]}, "`size` has the shape (3,), but `Node_count` adds up to 4"),
        ({"Node_count": [4, -1]}, "`Node_count` is -1 for sample 1"),
        ({"Link_count": [2]}, "the numbers of samples differ"),
        ({"Node_count": None, "Link_count": None}, "each sample's size in `Node_count`"),
        ({"Link": [[0, 1], [2, 2]]}, "sample 1 (counting from 0): edge 0 of `Link` has the source 2"),
        ({"topic": ["small", "huge", "small"]}, "unknown label 'huge' at element 1"),
        ({"topic": ["small", "", "small"]}, "--skip-missing"),
        ({"size": None}, "there is no array `size`"),
    ],
)
def test_bad_arrays_are_named_by_their_place(change, message):
    arrays = {"Node_count": [2, 1], "Link_count": [1, 1], "size": [1, 2, 3], "Link": [[0, 1], [0, 0]]}
    np.savez("a.npz", **{name: value for name, value in (arrays | change).items() if value is not None})
    found = refusal(read_samples, "a.npz", compiled(GRAPH))
    assert "`a.npz`" in found and message in found


def test_axes_in_another_order_are_refused():
    [cloud] = clouds([4])
    swapped = cloud | {"x": cloud["x"].swapaxes(1, 2)}
    assert "sample 1 (counting from 0): `x` has the shape (4, 2, 3), but the axes" in refusal(
        read_samples, [cloud, swapped], compiled(CLOUD)
    )


def test_missing_outputs():
    graph = {"size": [1, 2], "Link": [], "heard": [np.nan, 1], "topic": [None, "=large"]}
    [found, none] = read_samples([graph, graph | {"heard": None}], compiled(GRAPH), skip_missing=True).targets
    np.testing.assert_array_equal(found["heard"], [[np.nan], [1]])
    np.testing.assert_array_equal(found["topic"], [[np.nan], [1]])
    assert list(none) == ["topic"]
    assert "too large" in refusal(
        read_samples, [graph | {"heard": [np.inf, 1]}], compiled(GRAPH), skip_missing=True
    )


def test_a_target_on_computed_edges_is_matched_by_its_edges():
    model = compiled("""model Gaps over O(1) {
      set Dot
      input x: V per Dot
      set Pair = pairs(Dot)
      output gap: V per Pair = source(x, Pair) - target(x, Pair)
    }""")
    sample = {"x": [0, 5], "gap": [-5, 5]}
    dataset = read_samples([sample | {"Pair": [[0, 1], [1, 0]]}], model)
    edges = dataset.samples[0].edges["Pair"]
    assert dataset.targets[0]["gap"][:, 0].tolist() == (5 * (edges.source - edges.target)).tolist()
    assert "there is no `Pair`" in refusal(read_samples, [sample], model)


@pytest.mark.parametrize("text", [TABLE, "\ufeffTitle\r\n" + TABLE.replace(",", ";").replace(".", ",")])
def test_a_table_with_a_row_for_each_element(text):
    first, second = plain(read("a.csv", text, CLOUD, sample_column="ID"))
    x = [[start, 1, 2, 3, 4, 5] for start in (0.5, 1.5, 2.5)]
    assert first == {"kind": [[0], [1]], "x": x[::2], "gain": [[7]], "total": [[10]], "part": [[1], [3]]}
    assert second == {"kind": [[1]], "x": x[1:2], "gain": [[2]], "total": [[20]], "part": [[2]]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7,,3", "8,,3", "sample `first`: `gain` is one value for the sample"),
        ("second,b", "second,c", "row 3, column `kind`, `c` is none of the labels `a`, `b`"),
        ("second,", ",", "row 3, column `id`, the name is missing"),
        ("20,2", "20,", "row 3, column `part`, the value is missing"),
        ("20,2", ",2", "sample `second`: `total` has no value"),
        ("id,", "name,", "there is no column `id`"),
    ],
)
def test_bad_tables_are_named_by_their_place(old, new, message):
    assert message in refusal(read, "a.csv", TABLE.replace(old, new), CLOUD, sample_column="id")


def test_a_table_needs_its_sample_column_and_may_skip_empty_cells():
    assert "--sample" in refusal(read, "a.csv", TABLE, CLOUD)
    found = read("a.csv", TABLE.replace("20,2", "NA,"), CLOUD, sample_column="id", skip_missing=True).targets
    assert np.isnan(found[1]["total"]).all() and np.isnan(found[1]["part"]).all() and found[0]["total"] == 10


def test_labels_and_defaults_without_sets():
    model = compiled("""model Flat over O(2) {
      input metal: OneOf(["tin", "iron"])
      input grade: OneOf([5, 3])
      input up: V = [0, 1]
      output y: Scalar = linear(concat(metal, grade, inner(up)), Scalar)
    }""")
    fields = input_fields(model, timed=False)
    arrays = {"metal": ["iron", "tin"], "grade": [3.0, 5.0]}
    np.savez("a.npz", **arrays)
    Path("a.csv").write_text("metal,grade\n iron,3\ntin,5.0\n")
    for data in arrays, "a.npz", "a.csv":
        found = {name: values.tolist() for name, values in read_data(data, fields, {}).items()}
        assert found == {"metal": [[1], [0]], "grade": [[1], [0]], "up": [[0, 1], [0, 1]]}
    assert read_data(arrays | {"up": np.ones((2, 2))}, fields, {})["up"].tolist() == [[1, 1], [1, 1]]
    assert "row 1 (counting from 0), `0` is none" in refusal(
        read_data, arrays | {"grade": [3, 0]}, fields, {}
    )


def test_a_lattice_has_its_channels_last():
    model = compiled("""model Image over C(4) {
      set Pixel = lattice(4, 4)
      input flow: 3*V per Pixel
      output y: V per Pixel = linear(flow, V)
    }""")
    fields = input_fields(model, timed=False)
    flow = np.arange(5 * 96.0).reshape(5, 4, 4, 6)
    assert np.array_equal(read_data({"flow": flow}, fields, {})["flow"], flow.reshape(5, 96))
    assert "in another order" in refusal(read_data, {"flow": np.moveaxis(flow, -1, 1)}, fields, {})
