"""Tables as people save them give the same columns, or a message that names the cause."""

import gzip
import subprocess
import sys

import numpy as np
import pytest

from emlpc import CompileError
from emlpc.data.formats import read
from emlpc.data.formats.chunks import Field, Request
from tests.datasets.reading import columns_of, refusal, saved

FIELDS = {"mass": Field(1, required=True), "x": Field(2, required=True), "y": Field(2)}
CLEAN = "mass,x_0,x_1,y_0,y_1\n1.5,2,3,4,5\n6,7,-8e-1,9,10\n"
ARRAYS = {"mass": [[1.5], [6]], "x": [[2, 3], [7, -0.8]], "y": [[4, 5], [9, 10]]}
MASS = {"mass": FIELDS["mass"]}
CLOUD = {
    "kind": Field(1, "Dot", required=True, text=True),
    "x": Field(1, "Dot", required=True),
    "gain": Field(1, default=(9,)),
    "name": Field(1, text=True, default=("zzzzz",)),
}
DOTS = "id,kind,x,gain,name\nfirst,a,0.5,7,\nsecond, b ,1.5,8,007\nfirst,b,2.5,7,F\n"


@pytest.fixture(autouse=True, params=[16, 2**21], ids=["small blocks", "one block"])
def _in_a_folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("emlpc.data.formats.tables.cells.CHUNK_BYTES", request.param)


def table(content, fields=FIELDS, **columns):
    return columns_of(saved("d.csv", content), fields, columns=columns)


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
        CLEAN.replace("\n", ", ,\n").replace(", ,", "", 1),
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
        ("x_0;x_1\n" + "1,125;1\n" * 200 + "0,5;1\n", [1.125, 1] * 200 + [0.5, 1]),
    ],
    ids=range(6),
)
def test_one_cell_settles_the_decimal_mark_of_all(content, numbers):
    assert np.ravel(table(content, {"x": FIELDS["x"]})["x"]).tolist() == numbers


def test_a_lone_column_may_have_decimal_commas():
    assert table("mass\n0,25\n3\n", MASS) == {"mass": [[0.25], [3]]}
    assert table("mass;\n1,5\n2,7\n", MASS) == table('mass\n"1,5"\n"2,7"\n', MASS) == {"mass": [[1.5], [2.7]]}
    assert "row 2 has 2 fields, but the header has 1" in refusal(table, "mass\n1,5\n2,7\n", MASS)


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


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1\nb,2\nTotal,3\n", "row 4 says `Total`"),
        ("a,1\nb,2\nSUM:,3\n", "row 4 says `SUM:`"),
        ("a,1\nb,2\n\nTotal,3\nMean,1.5\n", "row 5 says `Total`"),
        ("a,1\nb,2\nAverage (n=2),1.5\nc,7\n", "row 4 says `Average"),
        ("a,1\nb,2\nSubtotal,3\nc,4\nSubtotal,4\nd,1\n", "row 4 says `Subtotal`"),
        ("a,1\nb,2\nGrand total,99\n", "row 4 says `Grand total`"),
        ("Total,3\na,1\nb,2\n", "row 2 says `Total`"),
        ("a,1\nb,2\n,Total\n", "row 4, column `mass`, `Total` is not a number"),
    ],
)
def test_a_row_that_sums_up_others_is_refused(rows, message):
    assert message in refusal(table, "name,mass\n" + rows, MASS)


@pytest.mark.parametrize(
    "names", ["partial total annular total", "mean mean mean mean", "a b c summer", "a b total total"]
)
def test_such_a_word_may_also_be_data(names):
    rows = "".join(f"{name},{k * k}\n" for k, name in enumerate(names.split()))
    assert table("kind,mass\n" + rows, MASS) == {"mass": [[0], [1], [4], [9]]}


def test_an_empty_cell_keeps_its_row():
    assert "in row 3, the value is missing" in refusal(table, "mass\n1\n\n3\n", MASS)
    assert table("mass\n1\n" + "\n" * 40, MASS) == {"mass": [[1]]}
    np.testing.assert_equal(
        table("x_0;x_1\n0,5;\nNA;2\n", {"x": FIELDS["x"]})["x"], [[0.5, np.nan], [np.nan, 2]]
    )


def test_two_fields_share_a_column_only_when_told_to():
    fields = {"x": FIELDS["x"], "x_0": FIELDS["mass"]}
    with pytest.raises(CompileError, match="`x_0` could belong to `x` or to `x_0`"):
        table("x_0,x_1\n1,2\n", fields)
    assert table("x_0,x_1\n1,2\n", fields, x_0=["x_0"]) == {"x": [[1, 2]], "x_0": [[1]]}
    assert table("x_0,x\n1,2\n", fields | {"x": FIELDS["mass"]}) == {"x": [[2]], "x_0": [[1]]}


def test_columns_by_name_and_outputs_without_data():
    assert table("b,a,m\n1,2,3\n", x=["a", "b"], mass=["m"]) == {"mass": [[3]], "x": [[2, 1]]}


def test_names_that_differ_only_in_case_are_kept_apart():
    fields = {"m": Field(1, required=True), "M": Field(1, required=True)}
    assert table("M,m\n1,2\n", fields) == {"m": [[2]], "M": [[1]]}
    assert table("M\n1\n", fields | {"m": Field(1)}) == {"M": [[1]]}


def test_a_long_table_is_read_whole_and_its_rows_are_numbered():
    rows = "".join(f"{k},0,1\n" for k in range(200))
    assert table("mass,x_0,x_1\n" + rows)["mass"] == [[k] for k in range(200)]
    with pytest.raises(CompileError, match="row 202, column `x_0`"):
        table("mass,x_0,x_1\n" + rows + "1,?,1")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("mass", "weight"), "there is no column `mass`"),
        (CLEAN.replace("y_1", "z"), "there is no column `y_1`"),
        (CLEAN.replace("y_0", "x_2"), "`x` needs 2 columns, but has 3"),
        ("mass,x_1,x_2\n1,2,3\n", "there is no column `x_0`"),
        ("mass,mass,x_0,x_1\n1,2,3,4\n", "there are 2 columns named `mass`"),
        (CLEAN.replace("7", "seven"), "in row 3, column `x_0`, `seven` is not a number"),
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


def test_a_row_is_named_by_its_line():
    saved("d.csv", 'title\nnote,mass\n"a\nb",1\n\n , \nc,2\n')
    chunks = read("d.csv", Request(MASS))
    places = [chunk.place(k, name="mass") for chunk in chunks for k in range(chunk.size)]
    assert places == ["`d.csv`, row 3, column `mass`", "`d.csv`, row 7, column `mass`"]


def test_a_compressed_table():
    assert columns_of(saved("d.CSV.gz", gzip.compress(CLEAN.encode())), FIELDS) == ARRAYS


@pytest.mark.parametrize(
    "respelt", [lambda text: text, lambda text: "Title\r\n" + text.replace(",", ";").replace(".", ",")]
)
def test_a_row_for_each_element(respelt):
    text = respelt(DOTS + "third,a,3,,\n")
    assert columns_of(saved("d.csv", text), CLOUD, sample="ID") == {
        "kind": [["a"], ["b"], ["b"], ["a"]],
        "x": [[0.5], [2.5], [1.5], [3]],
        "gain": [[7], [8], [9]],
        "name": [["F"], ["007"], ["zzzzz"]],
        "Dot_count": [2, 1, 1],
    }


@pytest.mark.parametrize(
    ("old", "new", "sample", "message"),
    [
        ("7,F", "8,F", "id", "sample `first`: `gain` is one value for the sample, but rows 2 and 4 differ"),
        ("second,", ",", "id", "row 3, column `id`: the name is missing"),
        ("first,b", "Total,b", "id", "row 4 says `Total`"),
        ("id,", "key,", "id", "there is no column `id`"),
        ("", "", None, "--sample"),
    ],
)
def test_bad_tables_of_elements(old, new, sample, message):
    assert message in refusal(columns_of, saved("d.csv", DOTS.replace(old, new)), CLOUD, sample=sample)


def test_a_data_frame_is_the_table_that_it_would_write():
    pandas = pytest.importorskip("pandas")
    assert columns_of(pandas.read_csv(saved("d.csv", CLEAN.upper())), FIELDS) == ARRAYS
    odd = pandas.DataFrame({"kind": [True, 'a,"b"', None], "mass": pandas.array([0.1 / 3, None, 1e300])})
    odd.to_csv("odd.csv")
    fields = MASS | {"kind": Field(1, text=True)}
    np.testing.assert_equal(columns_of(odd, fields), columns_of("odd.csv", fields))
    dots = pandas.read_csv(saved("d.csv", DOTS), index_col="id", dtype={"name": str})
    assert columns_of(dots, CLOUD, sample="id") == columns_of("d.csv", CLOUD, sample="id")


@pytest.mark.slow
def test_a_table_is_read_without_importing_pandas():
    saved("d.csv", DOTS.replace(",", ";").replace(".", ",") + "\n;;\n")
    code = f"""import sys
from emlpc.data.formats import read
from emlpc.data.formats.chunks import Field, Request
assert list(read("d.csv", Request({CLOUD!r}, ["Dot"], "Dot", sample="id"))) and "pandas" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
