"""What the checker makes of shapes, labels, gaps and edges, and how it names the place of a fault."""

from pathlib import Path

import numpy as np
import pytest

from emlpc import CompileError
from emlpc.data.reading import Reading, read
from emlpc.data.units import in_network_units
from tests.training.samples import LINE, compiled
from tests.training.with_sets import CLOUD, GRAPH, PAIR

XYZ = """\
2
Lattice="4 0 0 1 5 0 0 0 -6" Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5
H 0 0 0 1 2 3
Ar 0 0 1.25 4 5 6
1
Lattice="2 0 0 0 2 0 0 0 9" pbc="T T F" stress="1 2 3 4 5 6"
Ar 1 2 3
"""
TABLE = """\
id,kind,x_0,x_1,x_2,x_3,x_4,x_5,gain,total,part
first,a,0.5,1,2,3,4,5,7,10,1
second,b,1.5,1,2,3,4,5,,20,2
first,b,2.5,1,2,3,4,5,7,,3
"""
ROWS = "title\nmass,x_0,x_1,y_0,y_1\n1.5,2,3,4,5\n6,7,-8e-1,9,10\n"
CLASSES = "model M over S(2) { input x: V  output y: 3*V = linear(x, 3*V) }"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def file(name, text):
    Path(name).write_text(text)
    return name


def refusal(data, source, **options):
    with pytest.raises(CompileError) as raised:
        read(data, compiled(source), Reading(**options))
    return str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Ar 1 2 3", "He 1 2 3", "sample 1 (counting from 0; line 5): `species` has the unknown label 'He'"),
        ("1.25", "nan", "not finite at element 1"),
        ("1.25", "-6", "elements 0 and 1 are at one place (in a periodic image)"),
        ("0 0 -6", "5 5 0", "sample 0 (counting from 0; line 1): the cell's lattice vectors are linearly"),
        ("0 0 -6", "0 0 1e-7", "--max-edges"),
        ("4 5 6\n", "4 nan 6\n", "`forces` is missing, or is not finite at element 1"),
        ('Lattice="2 0 0 0 2 0 0 0 9"', "", "sample 1 (counting from 0; line 5): its `pbc` says that it"),
        ('Lattice="2', 'cell="2', "it has no such vector"),
        ("-1.5", "high", "`energy` holds text"),
    ],
)
def test_a_bad_structure_is_named(old, new, message):
    found = refusal(file("a.xyz", XYZ.replace(old, new)), PAIR)
    assert "`a.xyz`" in found and message in found


@pytest.mark.parametrize(
    ("text", "source", "message"),
    [
        (ROWS.replace("7", "NaN"), LINE, "row 4, column `x_0`: `x` is missing"),
        (ROWS.replace("10", "1e999"), LINE, "row 4, column `y_1`: `y` is inf, which is not finite"),
        (ROWS.replace("4", ""), LINE, "--skip-missing"),
        (
            TABLE.replace("second,b", "second,c"),
            CLOUD,
            "row 3, column `kind`: `kind` has the unknown label 'c'",
        ),
        (TABLE.replace("20,2", "20,"), CLOUD, "row 3, column `part`: `part` is missing"),
        (TABLE.replace("20,2", ",2"), CLOUD, "sample `second`: `total` is missing"),
    ],
)
def test_a_bad_cell_is_named(text, source, message):
    assert message in refusal(file("a.csv", text), source, sample="id" if source is CLOUD else None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((2, 3))}, "`x` is `V`, of the shape (2,), but has the shape (3,)"),
        ({"x": np.zeros((2, 5, 2))}, "--ode DT"),
        ({"y": [0, 1]}, "--loss y=cross_entropy"),
        ({"y": [[0, 1], [np.nan, 3]]}, "row 1, column 0 (counting from 0): `y` is missing"),
        ({"y": [[0, 1e200], [0, 0]]}, "row 0, column 1 (counting from 0): `y` is 1e+200, which is too large"),
    ],
)
def test_a_bad_row_is_named(change, message):
    assert message in refusal({"mass": [1, 2], "x": np.ones((2, 2))} | change, LINE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Link": [[0, 1], [2, 2]]}, "sample 1 (counting from 0): edge 0 of `Link` has the source 2"),
        ({"topic": ["small", "huge", "small"]}, "unknown label 'huge' at element 1"),
        ({"topic": ["small", "", "small"]}, "--skip-missing"),
    ],
)
def test_a_bad_graph_is_named(change, message):
    arrays = {"Node_count": [2, 1], "Link_count": [1, 1], "size": [1, 2, 3], "Link": [[0, 1], [0, 0]]}
    assert message in refusal(arrays | change, GRAPH)


@pytest.mark.parametrize(
    ("rep", "in_order", "reordered"),
    [
        (
            "4*V",
            [(108,), (4, 27), (36, 3), (4, 9, 3), (4, 3, 3, 3), (1, 4, 27)],
            [(27, 4), (9, 3, 4), (9, 12)],
        ),
        ("V", [(9, 3), (3, 3, 3)], [(3, 9)]),
        ("V*(4*Scalar)", [(27, 4), (9, 3, 4), (9, 12)], [(4, 27), (4, 9, 3)]),
        ("4*V[0]", [(4, 3, 3), (6, 6)], [(3, 3, 4), (9, 4)]),
        ("V[0]*(Scalar + V[1])", [(9, 4)], [(4, 9)]),
        ("5*(Scalar + V[1])", [(5, 4)], [(4, 5)]),
        ("3*Scalar + V[1]", [(2, 3), (3, 2)], []),
    ],
)
@pytest.mark.parametrize("times", [(), (7,)])
def test_an_array_with_the_reps_axes_in_another_order_is_refused(rep, in_order, reordered, times):
    model = compiled(f"model M over S(9)*O(3) {{ input x: {rep} output y: {rep} = x }}")
    for shape in in_order:
        found = read({"x": np.ones((2, *times, *shape))}, model, timed=bool(times))
        assert found.column("x").shape == (2, *times, np.prod(shape))
    for shape in reordered:
        with pytest.raises(CompileError, match="in another order"):
            read({"x": np.ones((2, *times, *shape))}, model, timed=bool(times))


def test_a_lattice_has_its_channels_last():
    source = """model Image over C(4) {
      set Pixel = lattice(4, 4)
      input flow: 3*V per Pixel
      output y: V per Pixel = linear(flow, V)
    }"""
    flow = np.arange(5 * 96.0).reshape(5, 4, 4, 6)
    assert np.array_equal(read({"flow": flow}, compiled(source)).column("flow"), flow.reshape(5, 96))
    assert "in another order" in refusal({"flow": np.moveaxis(flow, -1, 1)}, source)


def test_classes_are_one_for_each_site_or_one_in_all():
    def classes(labels):
        return read({"x": np.ones((1, 2)), "y": [labels]}, compiled(CLASSES), classes=["y"])

    assert classes([2, 0]).logits["y"].tolist() == [[0, 2, 4], [1, 3, 5]]
    assert classes([5]).logits["y"].tolist() == [[0, 1, 2, 3, 4, 5]]
    for label in 3, -1, 0.5:
        with pytest.raises(CompileError, match=r"column 1 .* is not a class label from 0 to 2"):
            classes([0, label])


def test_symbols_serve_for_atomic_numbers_and_data_without_a_cell_is_not_periodic():
    model = compiled(PAIR.replace('["H", "Ar"]', "[18, 1]"))
    found = read([{"species": ["H", "Ar"], "position": [[0, 0, 0], [0, 0, 1]]}], model)
    assert found.column("species").tolist() == [[1], [0]] and not found.column("cell").any()
    assert found.counts("Bond").tolist() == [2]


def test_a_slab_trains_on_the_stress_of_its_box():
    found = read(file("a.xyz", XYZ), compiled(PAIR))
    assert found.known("stress").tolist() == [0, 9] and found.column("cell")[1, 8] == 0
    assert in_network_units(compiled(PAIR), found.whole, "float32").columns["cell"][:, 8].tolist() == [-6, 9]


@pytest.mark.parametrize(
    ("pbc", "lengths"),
    [
        ([[True, True, False], [False] * 3], [[2, 2, 0], [0, 0, 0]]),
        ([1, 0, 1], [[2, 0, 2]] * 2),
        ([["T T F"], ["F"]], [[2, 2, 0], [0, 0, 0]]),
        (False, [[0, 0, 0]] * 2),
    ],
)
def test_a_key_pbc_says_where_a_cell_repeats(pbc, lengths):
    model, one = compiled(PAIR), {"species": ["H"], "position": [[0, 0, 0]], "cell": 2 * np.eye(3)}
    arrays = {name: [value] * 2 for name, value in one.items()} | {"PBC": pbc}
    np.savez("d.npz", **arrays)
    samples = [one | {"pbc": own} for own in (pbc if np.ndim(pbc) == 2 else [pbc] * 2)]
    for data in arrays, "d.npz", samples:
        assert read(data, model).column("cell")[:, ::4].tolist() == lengths
    assert model.batch(samples).arrays["cell"][:, ::4].tolist() == lengths
    assert "could be for each sample" in refusal(arrays | {"PBC": [True, False]}, PAIR)
    assert "sample 1" in refusal([one | {"pbc": "T"}, one | {"pbc": "maybe"}], PAIR)
    assert "no such vector" in refusal([one | {"pbc": True, "cell": None}], PAIR)


def test_a_masked_entry_is_missing():
    mass = np.ma.masked_equal([1, -999], -999)
    assert "row 1, column 0 (counting from 0): `mass` is missing" in refusal(
        {"mass": mass, "x": np.eye(2)}, LINE
    )


def test_missing_outputs():
    graph = {"size": [1, 2], "Link": [], "heard": [np.nan, 1], "topic": [None, "=large"]}
    found = read([graph, graph | {"heard": None}], compiled(GRAPH), Reading(skip_missing=True))
    np.testing.assert_array_equal(found.column("heard")[:, 0], [np.nan, 1, np.nan, np.nan])
    np.testing.assert_array_equal(found.column("topic")[:, 0], [np.nan, 1, np.nan, 1])
    assert "not finite" in refusal([graph | {"heard": [np.inf, 1]}], GRAPH, skip_missing=True)


def test_a_default_fills_the_samples_that_a_table_leaves_empty():
    assert read(file("a.csv", TABLE), compiled(CLOUD), Reading(sample="id")).column("gain").tolist() == [
        [7],
        [2],
    ]


def test_a_target_on_computed_edges_is_matched_by_its_edges():
    source = """model Gaps over O(1) {
      set Dot
      input x: V per Dot
      set Pair = pairs(Dot)
      output gap: V per Pair = source(x, Pair) - target(x, Pair)
    }"""
    one = {"x": [0, 5], "gap": [-5, 5], "Pair": [[0, 1], [1, 0]]}
    found = read([one, {"x": [0, 5], "gap": [5, -5], "Pair": [[1, 0], [0, 1]]}], compiled(source))
    assert np.array_equal(
        found.column("gap")[:, 0], 5 * (found.column("Pair.source") - found.column("Pair.target"))
    )
    assert "there is no `Pair`" in refusal([one | {"Pair": None}], source)
    assert "sample 1 (counting from 0): `Pair` lacks" in refusal([one, one | {"Pair": [[0, 1]] * 2}], source)


def test_a_digest_is_of_the_numbers_whatever_their_form():
    model, arrays = compiled(LINE), {"mass": [1.5, 6], "x": [[2, 3], [7, -0.8]], "y": [[4, 5], [9, 10]]}
    assert read(file("a.csv", ROWS), model).digest() == read(arrays, model).digest()
    assert read(arrays | {"mass": [1.5, 7]}, model).digest() != read(arrays, model).digest()


def test_initial_values_serve_only_an_input_per_atom():
    ase = pytest.importorskip("ase")
    model = compiled("""model M over O(3) {
      set Atom
      input charge: Scalar = 7
      input charges: Scalar per Atom
      output magmoms: Scalar per Atom = charge*charges
    }""")
    atoms = ase.Atoms("H2", charges=[1, -1], magmoms=[2, 2])
    found = read([atoms], model)
    assert found.column("charges").tolist() == [[1], [-1]] and found.column("charge") == 7
    assert not found.targets and read([atoms], model, Reading({"magmoms": ["initial_magmoms"]})).targets
