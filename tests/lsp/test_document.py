import random

import pytest

pytest.importorskip("pygls")

from lsprotocol import types
from pygls.workspace import PositionCodec

from emlpc.diagnostics import Code
from emlpc.diagnostics.limits import limits
from emlpc.elaborate.names.lookup import BUILTINS
from emlpc.lsp.completion import completions
from emlpc.lsp.descriptions import BUILTIN_LINES, WARNING_LINES
from emlpc.lsp.document import Document, Settings
from tests.elaborate.test_fuzz import ROOT, TIGHT, mutated


def test_every_builtin_is_described():
    assert BUILTIN_LINES.keys() == BUILTINS.keys()


@pytest.mark.parametrize("count", [50, pytest.param(3000, marks=pytest.mark.slow)])
def test_every_request_has_an_answer_anywhere_in_any_text(count):
    path = ROOT / "examples" / "mutant.emlp"
    for seed in range(count):
        rng = random.Random(seed)
        text = mutated(rng)[: rng.choice([None, rng.randrange(300)])]
        document = Document(path.as_uri(), str(path), text, PositionCodec(), Settings({}, []))
        with limits(TIGHT):
            places = [found.range for found in document.converted(document.errors)]
            places += [symbol.range for symbol in document.symbols()]
        for _ in range(4):
            position = types.Position(rng.randrange(text.count("\n") + 2), rng.randrange(60))
            places += [found.range for found in [document.hover(position)] if found]
            document.definition(position)
            completions(document, position)
        assert all(place.start <= place.end and place.end.line <= text.count("\n") for place in places), seed


MOLECULE = """model M over O(3) {
  set Atom
  input species: OneOf(["H", "C"]) per Atom
  input position: Point(V) per Atom
  set Bond = neighbours(position, 2.0)
  let arm, kind = offsets(Bond), source(species, Bond)
  input field: 2*V = [1, 0, 0, 0, 1, 0]  # allow W0003, W0005
  let near, far = halves(concat(arm, arm), Bond)
  output y: V per Atom = sum(arm, Bond)
}
layer halves(x, Edges) { return sum(x[:3], Edges), x[3:] }
"""


def molecule(marked):
    """The document, and the position of the `^` in a piece of its text."""
    before = MOLECULE[: MOLECULE.index(marked.replace("^", "")) + marked.index("^")].split("\n")
    document = Document("file:///m.emlp", "m.emlp", MOLECULE, PositionCodec(), Settings({}, []))
    return document, types.Position(len(before) - 1, len(before[-1]))


@pytest.mark.parametrize(
    ("marked", "shown"),
    [
        ("input ^species", 'a value of `OneOf(["H", "C"]) per Atom`'),
        ("neighbours(^position", "a value of `Point(V) per Atom`"),
        ("let ^arm", "a value of `V per Bond`"),
        ("arm, ^kind", 'a value of `OneOf(["H", "C"]) per Bond`'),
        ("sum(arm, ^Bond", "the set `Bond`"),
        ("^Point", "the type `Point(V)`"),
        ("input ^field", "a value of `2*V`"),
        ("let ^near", "a value of `V per Atom`"),
        ("= ^halves", "a list of values: `V per Atom`, `V per Bond`"),
        ("halves(^x", "a value of `2*V per Bond`"),
        ("(x, ^Edges", "the set `Bond`"),
        ("x[3^:]", "a value of `V per Bond`"),
        ("W0003, W0^005", "Silences W0005. Some summands"),
    ],
)
def test_hover_spells_a_type_as_a_declaration_does(marked, shown):
    document, position = molecule(marked)
    assert shown in document.hover(position).contents.value


@pytest.mark.parametrize(
    ("use", "declaration"),
    [("V per ^Atom", "set ^Atom"), ("offsets(^Bond", "set ^Bond"), ("sum(^arm", "let ^arm")],
)
def test_sets_and_unpacked_names_lead_to_their_declarations(use, declaration):
    document, position = molecule(use)
    assert document.definition(position).range.start == molecule(declaration)[1]


def test_only_sets_are_offered_after_per():
    offered = {item.label for item in completions(*molecule("Point(V) per ^"))}
    assert {"Atom", "pairs"} <= offered
    assert not offered & {"Bond", "species", "linear", "V"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("set Link ", ["from"]),
        ("set Link from Atom t", ["to"]),
        ("let y = x  # allow ", list(WARNING_LINES)),
        ("let y = x  # allow W0001, W0", list(WARNING_LINES)),
        ("let y = x  # allow W0001 since ", []),
        ('let y = "# allow ', []),
    ],
)
def test_only_one_kind_of_word_can_follow(typed, offered):
    text = f"model M over O(3) {{\n  set Atom\n{typed}\n}}"
    document = Document("file:///m.emlp", "m.emlp", text, PositionCodec(), Settings({}, []))
    assert [item.label for item in completions(document, types.Position(2, len(typed)))] == offered


def test_every_warning_about_a_line_is_described():
    about_runs = {Code.NOT_FINITE_ROWS, Code.CHANGED_PARAMETER}
    assert set(WARNING_LINES) == {code for code in Code if code.startswith("W")} - about_runs


def test_the_outline_has_sets_and_unpacked_names():
    model, _ = molecule("^model")[0].symbols()
    later = "field", "near", "far", "y"
    assert [s.name for s in model.children] == ["Atom", "species", "position", "Bond", "arm", "kind", *later]
