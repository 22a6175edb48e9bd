import pickle

from emlpc.diagnostics import Code, Diagnostic, Fault, Label, Source, Span


def rendered(text, part, **fields):
    start = text.index(part)
    span = Span(Source("t.emlp", text), start, start + len(part))
    return str(Diagnostic(Code.SYNTAX, "message", span, **fields)).split("\n")


def test_marks_line_up_under_tabs_and_wide_or_combining_characters():
    assert rendered("\t慣性 e\u0301 = bad", "bad")[3:] == [
        " 1 |     慣性 e\u0301 = bad",
        "   |" + " " * 14 + "^^^",
    ]
    assert rendered("a 慣性", "慣性")[4] == "   |   ^^^^"


def test_control_characters_cannot_reach_the_terminal():
    lines = rendered("\x1b[2J\u202e bad", "bad", label="\x07", hint="\x1b")
    assert all(line.isprintable() for line in lines)
    assert lines[3].index("bad") == lines[4].index("^^^")


def test_a_long_line_is_cut_around_the_span():
    lines = rendered("1, " * 10**5 + "bad" + ", 1" * 10**5, "bad")
    assert lines[1] == "  --> t.emlp:1:300001"
    assert lines[3].index("bad") == lines[4].index("^^^")
    assert max(map(len, lines)) < 130
    assert lines[3].count("…") == 2


def test_a_span_of_several_lines_shows_both_ends():
    assert rendered("x = f(\n  1,\n  2) + y", "f(\n  1,\n  2)", label="here")[3:] == [
        " 1 | x = f(",
        "   |     ^^",
        "...",
        " 3 |   2) + y",
        "   |   ^^ here",
    ]


def test_the_gutter_grows_with_the_line_number():
    assert rendered("\n" * 999 + "bad", "bad", hint="fix")[1:] == [
        "    --> t.emlp:1000:1",
        "     |",
        "1000 | bad",
        "     | ^^^",
        "     = hint: fix",
    ]


def test_a_long_chain_of_calls_keeps_its_ends():
    source = Source("t.emlp", "f\n" * 50)
    chain = tuple(Label(Span(source, 2 * k, 2 * k + 1), f"call {k}") for k in range(50))
    text = str(Diagnostic(Code.SYNTAX, "message", related=chain))
    assert [k for k in range(50) if f"call {k}\n" in text] == [0, 1, 2, 3, 46, 47, 48, 49]
    assert "42 more places" in text


def test_an_error_survives_pickling():
    fault = Fault(Code.DATA, "message", "hint")
    assert str(pickle.loads(pickle.dumps(fault))) == str(fault)
