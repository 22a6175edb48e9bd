from pathlib import Path

import pytest

pytest.importorskip("pygls")

from lsprotocol import types
from pygls.uris import to_fs_path

from tests.lsp.editor import Editor, covered, edited

ROOT = Path(__file__).parents[2]
INERTIA = (ROOT / "examples" / "inertia.emlp").read_text(encoding="utf-8")
POLICY = (ROOT / "examples" / "policy.emlp").read_text(encoding="utf-8")
ACTOR = "model Actor over SO(2) {\n  input state: 2*V\n  output thrust: V = state |> linear(V) |> tanh\n}\n"
CONSTANT = "model M over O(3) {\n  input x: V\n  output y: Scalar = x |> linear(Scalar)\n}\n"


@pytest.fixture(scope="module")
def server():
    editor = Editor("--stdio", "-I", str(ROOT / "examples"), "-D", "copies=7", "--max-layers", "500")
    yield editor
    assert editor.quit() == (0, "")


@pytest.fixture
def editor(server):
    yield server
    for uri in list(server.texts):
        server.close(uri)


@pytest.fixture
def uri(tmp_path):
    return (tmp_path / "my modèle.emlp").as_uri()


def target(location):
    path = Path(to_fs_path(location.uri))
    return path.name, covered(path.read_text(encoding="utf-8"), location.range)


def test_an_error_comes_and_goes_as_the_text_is_typed(editor, uri):
    (error,) = editor.diagnostics(editor.write(uri, ACTOR), "E0302")
    assert covered(ACTOR, error.range) == "tanh"
    assert error.severity == types.DiagnosticSeverity.Error
    assert "hint: write `linear(gated(V)) |> gate(V)`" in error.message
    fixed = ACTOR.replace("tanh", "linear(gated(V)) |> gate(V)")
    for end in range(len(fixed) + 1):
        editor.write(uri, fixed[:end])
    editor.diagnostics(uri)


def test_warnings_are_live_and_go_with_the_file(editor, uri):
    (warning,) = editor.diagnostics(editor.write(uri, CONSTANT), "W0001")
    assert (warning.severity, covered(CONSTANT, warning.range)) == (types.DiagnosticSeverity.Warning, "y")
    editor.close(uri)
    editor.diagnostics(uri)


def test_a_comment_allows_a_warning(editor, uri):
    text = "model M over O(3) {\n input x: V\n output y: Scalar = linear(x, Scalar)  # allow W0001\n"
    text += " input idle: V\n output z: V = x\n}"
    editor.diagnostics(editor.write(uri, text), "W0003")


def test_a_slow_solve_delays_neither_errors_nor_requests_nor_the_next_text(editor, uri):
    slow = "model M over SE(3) { input x: V**5 output y: V**4 = linear(x, V**4) }\nlet a = 1 / 0"
    editor.diagnostics(editor.write(uri, slow), "E0106")
    assert "of size 1024" in editor.hover(uri, "x, V").contents.value
    editor.diagnostics(editor.write(uri, CONSTANT), "W0001")


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_places_count_utf16_units_whatever_the_line_ends(editor, uri, start, line_end):
    text = start + 'let a = len("😀é") + absent\n# 😀\nlet b = len("😀") + a\n'.replace("\n", line_end)
    (error,) = editor.diagnostics(editor.write(uri, text), "E0101")
    assert covered(text, error.range) == "absent"
    assert editor.definition(uri, '") + ‸a' + line_end).range.start == types.Position(0, 4 + len(start))


def test_a_fault_in_an_import_shows_at_the_call_until_it_is_saved_mended(editor, uri, tmp_path):
    library = tmp_path / "blocks.emlp"
    library.write_text("layer block(x) { return x |> relu }")
    text = "from blocks import block\nmodel M over O(3) { input x: V output y: V = block(x) }"
    (error,) = editor.diagnostics(editor.write(uri, text), "E0302")
    assert covered(text, error.range) == "block(x)"
    assert [target(note.location) for note in error.related_information] == [("blocks.emlp", "relu")]
    library.write_text("layer block(x) { return x }\nlet broken = ^")
    editor.save(uri)
    (error,) = editor.diagnostics(uri, "E0002")
    assert covered(text, error.range) == "blocks"
    library.write_text("layer block(x) { return x }")
    editor.save(uri)
    editor.diagnostics(uri)


def test_the_flags_hold_for_the_files_that_they_fit(editor, uri):
    text = "model M(copies) over O(3) { input x: copies*V output y: V = x |> repeat 501 { linear(V) } }"
    editor.diagnostics(editor.write(uri, text), "E0004")
    assert "`7*V`" in editor.hover(uri, "x |>").contents.value
    editor.diagnostics(editor.write(uri, POLICY))


def test_hover_gives_the_inferred_rep_and_its_size(editor, uri):
    editor.write(uri, INERTIA)
    joined = editor.hover(uri, "concat")
    assert covered(INERTIA, joined.range) == "concat(mass, position)"
    assert "`5*Scalar + 5*V` under O(3), of size 20" in joined.contents.value
    block = editor.hover(uri, "emlp").contents.value
    assert all(part in block for part in ("`emlp(x, R)`", "of size 384", "The EMLP block"))
    assert editor.hover(uri, "moment") is None
    editor.write(uri, "# A turn.\nlet turn(t) = t")
    assert editor.hover(uri, "turn(").contents.value == "`turn(t)`\n\nA turn."


def test_definitions_lead_to_this_file_to_imports_and_into_the_stdlib(editor, uri):
    editor.write(uri, POLICY)
    local = editor.definition(uri, "features |> linear(V)")
    assert (local.uri, local.range.start) == (uri, types.Position(5, 6))
    assert target(editor.definition(uri, "Spin")) == ("robots.emlp", "Spin")
    assert target(editor.definition(uri, "import ‸Quadruped")) == ("robots.emlp", "Quadruped")
    assert target(editor.definition(uri, "robots")) == ("robots.emlp", "")
    assert editor.definition(uri, "silu") is None
    editor.write(uri, INERTIA)
    assert target(editor.definition(uri, "emlp")) == ("layers.emlp", "emlp")
    assert target(editor.definition(uri, "O(3)")) == ("orthogonal.emlp", "O")


def test_completion_fits_the_place_in_unfinished_text(editor, uri):
    editor.write(uri, POLICY.replace("|> tanh", "|> ").replace("linear(Scalar)", "linear(Vel  # a note"))
    stages = editor.completion(uri, "linear(V) |> ‸")
    assert {"gate", "emlp", "repeat"} <= stages.keys()
    assert not {"V", "joints", "eye"} & stages.keys()
    assert stages["gate"].detail == "gate(x, R)"
    assert {"Velocity", "features", "Harmonic", "bias="} <= editor.completion(uri, "(Vel‸").keys()
    groups = editor.completion(uri, "over ‸")
    assert {"Quadruped", "SO", "wreath"} <= groups.keys()
    assert "linear" not in groups
    assert editor.completion(uri, "a no‸te") == {}
    assert editor.completion(uri, "import ‸").keys() == {"Quadruped"}


def test_formatting_replaces_the_text_once(editor, uri):
    untidy = "\ufeff" + INERTIA.replace("  ", "\t").replace(": ", "  :").replace("\n", "\r\n")
    (edit,) = editor.formatting(editor.write(uri, untidy))
    assert edited(untidy, edit) == "\ufeff" + INERTIA
    assert not editor.formatting(editor.write(uri, INERTIA))
    assert editor.formatting(editor.write(uri, "model {")) is None


def test_a_quick_fix_mends_a_misspelt_name_or_a_habit(editor, uri):
    text = INERTIA.replace("linear", "linaer").replace("5*V", "5*Vector").replace("O(3)", "O3")
    for remaining in (3, 2, 1):
        error = editor.diagnostics(editor.write(uri, text), *["E0101"] * remaining)[0]
        context = types.CodeActionContext([error])
        (action,) = editor.ask(
            types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionParams, uri, error.range, context
        )
        text = edited(text, action.edit.changes[uri][0])
    assert text == INERTIA


def test_the_outline_nests_statements_in_declarations(editor):
    uri = editor.write("untitled:Untitled-1", INERTIA)
    (model,) = editor.ask(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, types.DocumentSymbolParams, uri)
    assert [model.name, *(child.name for child in model.children)] == [
        "Inertia",
        "mass",
        "position",
        "inertia",
    ]
    editor.diagnostics(uri)
