import csv

import numpy as np
import pytest

from emlpc import CompileError
from emlpc.training.data import read_data
from emlpc.training.fields import Field
from emlpc.training.table_output import write_table

ONE, TWO = np.array([[-1.0]]), np.array([[-2.0, 3.0]])


@pytest.mark.parametrize(
    ("arrays", "columns", "time_step", "name"),
    [
        ({"y": TWO, "y_0": ONE}, {}, None, "y_0"),
        ({"y": TWO}, {"y": ["a", "a"]}, None, "a"),
        ({"time": ONE[None]}, {}, 0.1, "time"),
    ],
)
def test_two_columns_of_one_name_are_refused(arrays, columns, time_step, name, tmp_path):
    with pytest.raises(CompileError, match=f"two columns would be named `{name}`"):
        write_table(tmp_path / "y.csv", arrays, columns, time_step)


def test_a_name_is_no_formula_and_is_read_back(tmp_path):
    path, columns = tmp_path / "y.csv", {"y": ["=1+1", "@SUM(A1)"], "z": ["\x1b[2J"]}
    write_table(path, {"y": TWO, "z": ONE}, columns, None)
    header, row = csv.reader(path.read_text().splitlines())
    assert header == ["'=1+1", "'@SUM(A1)", "\\x1b[2J"]
    assert row == ["-2.0", "3.0", "-1.0"]
    assert read_data(path, {"y": Field("V", 2, True)}, columns)["y"].tolist() == TWO.tolist()
