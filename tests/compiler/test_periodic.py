"""A model with a cell gives one result for all the spellings of a crystal, or is refused."""

import pytest

import emlpc
from emlpc.diagnostics import Code
from tests.compiler.interpreted import only_error


def model(lines, position="Point(V)"):
    return f"""model M over O(3) {{
      set Atom
      input position: {position} per Atom
      input cell: 3*V
      set Bond = neighbours(position, 3, cell)
      let pull = sum(offsets(Bond), Bond)
      {lines}
    }}"""


@pytest.mark.parametrize(
    ("value", "position"),
    [
        ("sum(source(position, Bond) - target(position, Bond), Bond)", "Point(V)"),
        ("position - mean(position, Atom)", "Point(V)"),
        ("(position + pull) - position", "Point(V)"),
        ("linear(concat(position, pull), V)", "V"),
        ("position*norm(pull)", "V"),
        ("pull - position", "V"),
    ],
)
def test_computing_with_periodic_positions_is_refused(value, position):
    code, text = only_error(model(f"output y: V per Atom = {value}", position))
    assert code is Code.PERIODIC and "offsets(Bond)" in text


def test_they_may_be_moved_and_differentiated_by():
    lines = """output moved: Point(V) per Atom = position + pull
      output energy: Scalar = sum(norm(pull), Atom)*volume(cell)
      output forces: V per Atom = -grad(energy, position)
      output strain: V**2 = stress(energy, Bond)"""
    assert not emlpc.compile_source(model(lines)).warnings
