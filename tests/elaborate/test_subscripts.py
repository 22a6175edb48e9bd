"""`x[i:j]` on a model's value means what it does on a Python list."""

import numpy as np
import pytest

import emlpc
from emlpc.diagnostics import Code
from tests.elaborate.programs import errors, model

REP = "2*V + 2*Scalar + V"  # copies start at 0, 3, 6, 7 and 8
SLICES = {
    **{":": slice(None), "3:": slice(3, None), ":-3": slice(None, -3), "-5:-4": slice(6, 7)},
    **{"3:7": slice(3, 7), "7:99": slice(7, None), "-99:3": slice(3), "6": slice(6, 7), "-4": slice(7, 8)},
}


def test_slices_take_the_coordinates_that_python_would(tmp_path):
    parts = f"concat({', '.join(f'x[{text}]' for text in SLICES)})"
    path = tmp_path / "slices.emlp"
    path.write_text(model(f"input x: {REP} output y: typeof({parts}) = {parts}"))
    x = np.arange(11, dtype=np.float32)
    found = emlpc.compile(path).apply({}, x[None])
    assert np.asarray(found)[0].tolist() == np.concatenate([x[part] for part in SLICES.values()]).tolist()


@pytest.mark.parametrize(
    ("rep", "subscript", "code"),
    [
        (REP, "1:", Code.COPIES),
        (REP, ":-1", Code.COPIES),
        ("V*(2*Scalar)", ":3", Code.COPIES),  # channels last: these are parts of both copies
        (REP, "6:3", Code.BAD_VALUE),
        (REP, "11", Code.BAD_VALUE),
        (REP, "::1", Code.OPERAND),
        (REP, ":, 0", Code.OPERAND),
        (REP, "0.5:", Code.OPERAND),
        (REP, "x", Code.OPERAND),
    ],
)
def test_a_bad_subscript_is_one_error(rep, subscript, code):
    text = model(f"input x: {rep} output y: V = linear(x[{subscript}], V)")
    assert errors(text) == [(code, f"x[{subscript}]")]
