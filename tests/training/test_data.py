import numpy as np
import pytest

from emlpc import CompileError
from emlpc.training.data import read_data
from emlpc.training.fields import Field

FIELDS = {"mass": Field("Scalar", 1, True), "x": Field("V", 2, True), "y": Field("V", 2, False)}
CLEAN = "mass,x_0,x_1,y_0,y_1\n1.5,2,3,4,5\n6,7,-8e-1,9,10\n"
ARRAYS = {"mass": [[1.5], [6]], "x": [[2, 3], [7, -0.8]], "y": [[4, 5], [9, 10]]}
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
        (CLEAN.replace(",", ";").replace(".", ","), "(?s)`1,5` is not a number.*decimal point"),
        (CLEAN.replace(".", ","), "row 2 has 6 fields, but the header has 5"),
        (CLEAN + "1,2\n", "row 4 has 2 fields"),
        ('mass,x_0,x_1,note\n1,2,3,"open\n4,5,6,b\n', "row 2"),
        (CLEAN.partition("\n")[0], "no rows"),
        (CLEAN.partition("\n")[2], "there is no column `mass`"),
        ("name,mass,x_0,x_1\na,1,2,3\nb,1,2,3\nTotal,2,4,6\n", "row 4 is a total"),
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
