"""`# allow W0001` silences that warning on its line, and nothing else."""

import pytest

from emlpc.pipeline import check
from emlpc.syntax import text_source
from emlpc.syntax.formatter import format_source

MODEL = """layer inverse(d) {{
  return 1 / d  {layer}
}}
model M over S(3) {{
  input x: V
  input idle: Scalar  {idle}
  output y: V**2 = inverse(differences(x))  {call}
  output spread: V = param(V)  {spread}
}}"""
ALL = {"W0001", "W0003", "W0006"}


def codes(text):
    return {diagnostic.code for diagnostic in check(text_source("m.emlp", text))}


@pytest.mark.parametrize(
    ("comments", "silenced"),
    [
        ({}, set()),
        ({"spread": "# allow W0001"}, {"W0001"}),
        ({"spread": "#allow W0002, W0001: it is learned"}, {"W0001"}),
        ({"idle": "# for later  # allow W0001 W0003"}, {"W0003"}),
        ({"layer": "# allow W0006"}, {"W0006"}),
        ({"call": "# allow W0006, W0001"}, {"W0006"}),
        ({"spread": "# never allow W0001"}, set()),
        ({"spread": "# allow W00011"}, set()),
        ({"spread": 'let note = "# allow W0001"'}, set()),
    ],
)
def test_only_the_named_warnings_of_that_line_are_silenced(comments, silenced):
    blank = dict.fromkeys(("layer", "idle", "call", "spread"), "")
    assert codes(MODEL.format(**blank | comments)) == ALL - silenced


def test_an_error_cannot_be_allowed():
    assert codes("model M over O(2) { input x: V output y: V = relu(x) }  # allow E0302") == {"E0302"}


def test_formatting_a_long_line_keeps_its_warning_allowed():
    stages = " |> linear(V)" * 12
    text = f"model M over S(3) {{\n  input x: V\n  output y: V = param(V){stages}  # allow W0001\n}}"
    formatted = format_source(text_source("m.emlp", text))
    assert formatted.count("\n") > 4
    assert codes(formatted) == set()
