import numpy as np
import pytest

from emlpc import CompileError
from emlpc.training.data import read_data
from emlpc.training.fields import Field
from tests.training.samples import compiled

FIELDS = {"mass": Field("Scalar", 1, True), "x": Field("V", 2, True), "y": Field("V", 2, False)}
CLEAN = "mass,x_0,x_1,y_0,y_1\n1.5,2,3,4,5\n6,7,-8e-1,9,10\n"
ARRAYS = {"mass": [[1.5], [6]], "x": [[2, 3], [7, -0.8]], "y": [[4, 5], [9, 10]]}
MASS = {"mass": FIELDS["mass"]}
LABELS = {"label": Field("3*Scalar", 3, True, classes=np.arange(3)[None])}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(content, fields=FIELDS, **columns):
    with open("d.csv", "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return {name: values.tolist() for name, values in read_data("d.csv", fields, columns).items()}


def archive(fields=FIELDS, columns=None, **arrays):
    np.savez("d.npz", **{name: values for name, values in (ARRAYS | arrays).items() if values is not None})
    return read_data("d.npz", fields, columns or {})


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("-8e-1", "\u22128D-1"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        "# " + CLEAN,
        "Measured mass, by day\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("\n", ",\n"),
        'y_1,note,x_1,x_0,"mass",y_0\n5,"a, ""b""\nc",3,2,"1.5",4\n10,,-0.8,7,6,9\n',
        "name,mass,x_0,x_1,y_0,y_1\nRené,1.5,2,3,4,5\nZoë,6,7,-.8,9,10\n".encode("cp1252"),
    ],
)
def test_a_table_as_people_save_it(content):
    assert table(content) == ARRAYS


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("x_0;x_1\n0,25;-1,5\n3;1,125\n", [0.25, -1.5, 3, 1.125]),
        ("x_0;x_1\n1.125;2.500,5\n", [1125, 2500.5]),
        ('x_0,x_1\n"1,125","2,500.5"\n', [1125, 2500.5]),
        ("x_0;x_1\n1\u202f125;2 500,5\n", [1125, 2500.5]),
        ("x_0;x_1\n1.125;2.500\n", [1.125, 2.5]),
        ("x_0;x_1\n" + "1,125;1\n" * 40_000 + "0,5;1\n", [1.125, 1] * 40_000 + [0.5, 1]),
    ],
    ids=range(6),
)
def test_one_cell_settles_the_decimal_mark_of_all(content, numbers):
    assert np.ravel(table(content, {"x": FIELDS["x"]})["x"]).tolist() == numbers


def test_a_lone_column_may_have_decimal_commas():
    assert table("mass\n0,25\n3\n", MASS) == {"mass": [[0.25], [3]]}


@pytest.mark.parametrize(
    "content",
    [
        'note\tmass\nok\t1\n"ditto\t2\nok\t3\nok\t4\n5" disk\t5\nok\t6\n',
        'note,mass\nok,1\n",2\n",3\nok,4\n',
        'mass,note\n1,ok\n2,"\n3,"\n4,ok\n',
        'mass,note\n1,ok\n2,"open\n3,ok',
        'note,mass\nok,1\n"open,2\n"a, b",3\nok,4\n',
        'mass,note\n1,ok\n2,"open\n' + "3,ok\n" * 40_000,
    ],
    ids=range(6),
)
def test_a_stray_quote_swallows_no_rows(content):
    with pytest.raises(CompileError, match="row 3 opens a quote that runs on over row 4"):
        table(content, MASS)


@pytest.mark.parametrize("content", ['note,mass\n"a,\nb, c",1\nd,2\n', 'mass,note\n1,"a\nb, c\n"\n2,d\n'])
def test_a_note_may_hold_line_breaks(content):
    assert table(content, MASS) == {"mass": [[1], [2]]}


def test_a_last_row_that_says_total_is_read_with_a_warning(caplog):
    assert table("eclipse,mass\npartial,1\nTotal,2\n", MASS) == {"mass": [[1], [2]]}
    assert "row 3 says `total`" in caplog.text


def test_two_fields_share_a_column_only_when_told_to():
    fields = {"x": FIELDS["x"], "x_0": FIELDS["mass"]}
    with pytest.raises(CompileError, match="`x_0` could belong to `x` or to `x_0`"):
        table("x_0,x_1\n1,2\n", fields)
    assert table("x_0,x_1\n1,2\n", fields, x_0=["x_0"]) == {"x": [[1, 2]], "x_0": [[1]]}
    assert table("x_0,x\n1,2\n", fields | {"x": FIELDS["mass"]}) == {"x": [[2]], "x_0": [[1]]}


def test_columns_by_name_and_outputs_without_data():
    assert table("b,a,m\n1,2,3\n", x=["a", "b"], mass=["m"]) == {"mass": [[3]], "x": [[2, 1]]}


def test_names_that_differ_only_in_case_are_kept_apart():
    fields = {"m": Field("Scalar", 1, True), "M": Field("Scalar", 1, True)}
    assert table("M,m\n1,2\n", fields) == {"m": [[2]], "M": [[1]]}


def test_a_long_table_is_read_whole_and_its_rows_are_numbered():
    rows = "".join(f"{k},0,1\n" for k in range(40_000))
    assert table("mass,x_0,x_1\n" + rows)["mass"] == [[k] for k in range(40_000)]
    with pytest.raises(CompileError, match="row 40002, column `x_0`"):
        table("mass,x_0,x_1\n" + rows + "1,?,1")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("mass", "weight"), "there is no column `mass`"),
        (CLEAN.replace("y_1", "z"), "there is no column `y_1`"),
        (CLEAN.replace("y_0", "x_2"), "`x` needs 2 columns for `V`, but has 3"),
        ("mass,x_1,x_2\n1,2,3\n", "there is no column `x_0`"),
        ("mass,mass,x_0,x_1\n1,2,3,4\n", "there are 2 columns named `mass`"),
        (CLEAN.replace("7", "seven"), "in row 3, column `x_0`, `seven` is not a number"),
        ("title\n\n" + CLEAN.replace("7", "NaN"), "in row 5, column `x_0`, nan is not a finite number"),
        (CLEAN.replace("9", "1e999"), "in row 3, column `y_0`, inf is not a finite number"),
        (CLEAN.replace("7", ""), "in row 3, column `x_0`, the value is missing"),
        ("mass;x_0;x_1\n1,125;2;3\n", "in row 2, column `mass`, `1,125` could be 1.125 or 1125"),
        ("mass;x_0;x_1\n0,5;2;3\n1;1.125;3\n", "in row 3, column `x_0`, `1.125` could be 1.125 or 1125"),
        ("mass;x_0;x_1\n0.5;2;1,125\n", "`1,125` could be"),
        ("mass;x_0;x_1\n0.5;2;3\n1;2;0,5\n", r"`0.5` \(row 2.* decimal point, but `0,5` \(row 3"),
        ("mass;x_0;x_1\n0,5;2;1,2,3\n", "`1,2,3` is not a number"),
        (CLEAN.replace(".", ","), "row 2 has 6 fields, but the header has 5"),
        (CLEAN + "1,2\n", "row 4 has 2 fields"),
        ('mass,x_0,x_1,note\n1,2,3,"open\n4,5,6,b\n', "row 2"),
        (CLEAN.partition("\n")[0], "no rows"),
        (CLEAN.partition("\n")[2], "there is no column `mass`"),
        ("", "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_named_by_file_row_and_column(content, message):
    with pytest.raises(CompileError, match=message) as raised:
        table(content)
    assert "error[E0401]: `d.csv`" in str(raised.value)


def test_arrays_may_have_any_trailing_shape_order_and_number_type():
    found = archive(mass=np.array([1, 6]), x=np.asfortranarray(np.float32([[[2], [3]], [[7], [8]]])), y=None)
    np.testing.assert_equal(found, {"mass": [[1], [6]], "x": [[2, 3], [7, 8]]})
    np.testing.assert_equal(archive(columns={"x": ["a", "mass"]}, a=[0, 1])["x"], [[0, 1.5], [1, 6]])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": None}, "(?s)there is no array `x`.*it has `mass`, `y`"),
        ({"x": np.zeros((2, 3))}, r"`x` has the shape \(2, 3\), but `V` needs 2 numbers a row"),
        ({"x": np.zeros((2, 5, 2))}, "--ode DT"),
        ({"y": [0, 1]}, "--loss y=cross_entropy"),
        ({"y": np.zeros((3, 2))}, "`mass` has 2, `x` has 2, `y` has 3"),
        ({"y": [[0, 1], [np.nan, 3]]}, r"in `y`, row 1, column 0 \(counting from 0\), nan is not a finite"),
        ({"y": [[0, 1e200], [0, 0]]}, "row 0, column 1 .* too large"),
        ({"mass": np.zeros((0, 1))}, "`mass` has no rows"),
        ({"mass": 1.0}, "`mass` has no rows"),
        ({"mass": ["a", "b"]}, "`mass` holds text"),
        ({"mass": [1j, 2]}, "`mass` holds complex numbers"),
        ({"mass": np.array([{}, None])}, "Python objects"),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    with pytest.raises(CompileError, match=message) as raised:
        archive(**arrays)
    assert "error[E0401]: `d.npz`" in str(raised.value)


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
def test_an_array_with_the_rep_s_axes_in_another_order_is_refused(rep, in_order, reordered, times):
    model = compiled(f"model M over S(9)*O(3) {{ input x: {rep} output y: {rep} = x }}")
    fields = {"x": Field.of(model.inputs["x"], required=True, timed=bool(times))}
    for shape in in_order:
        assert read_data({"x": np.ones((2, *times, *shape))}, fields, {})["x"].shape[-1] == np.prod(shape)
    for shape in reordered:
        with pytest.raises(CompileError, match="in another order"):
            read_data({"x": np.ones((2, *times, *shape))}, fields, {})


@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_labels_are_whole_numbers_below_the_number_of_classes(label):
    with pytest.raises(CompileError, match=r"row 3, column `label`, .* is not a class label from 0 to 2"):
        table(f"label\n2\n{label}\n", LABELS)


def test_a_damaged_archive_gives_its_data_or_a_message(tmp_path):
    np.savez_compressed("d.npz", **ARRAYS)
    content, rng, refused = (tmp_path / "d.npz").read_bytes(), np.random.default_rng(0), 0
    for place in range(len(content)):
        changed = bytearray(content[: place if place % 10 == 0 else None])
        changed[place : place + 1] = rng.bytes(1)
        (tmp_path / "d.npz").write_bytes(changed)
        try:
            assert read_data("d.npz", FIELDS, {})["x"].tolist() == ARRAYS["x"]
        except CompileError:
            refused += 1
    assert refused > len(content) / 3


@pytest.mark.parametrize(("name", "message"), [("none.csv", "cannot read"), ("d.xlsx", "`.npz` and `.csv`")])
def test_other_files(name, message, tmp_path):
    (tmp_path / "d.xlsx").touch()
    with pytest.raises(CompileError, match=message):
        read_data(name, FIELDS, {})
