import logging
import os
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import lark
import pytest

from emlpc.diagnostics import Code, CompileError
from emlpc.syntax import parse, parse_expression, parse_leniently, read_source, text_source, tree
from emlpc.syntax.mistakes import RESERVED
from emlpc.syntax.parser import scan

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.emlp"))
GRAMMAR = files("emlpc.grammar").joinpath("emlp.lark").read_text(encoding="utf-8")


def module(text):
    return parse(text_source("test.emlp", text))


def grouped(node):
    """The expression with every grouping written out."""
    match node:
        case tree.Chain(operands, operators):
            rest = "".join(f" {o.text} {grouped(x)}" for o, x in zip(operators, operands[1:], strict=True))
            return f"({grouped(operands[0])}{rest})"
        case tree.Unary(operator, operand):
            return f"({operator.text} {grouped(operand)})"
        case tree.Attribute(base, name):
            return f"({grouped(base)}.{name.text})"
        case tree.Pipeline(head, stages):
            return "(" + " |> ".join(map(grouped, (head, *stages))) + ")"
    return node.span.text


def walk(node):
    yield node
    for child in node.children():
        yield from walk(child)


def test_the_grammar_has_no_conflicts(caplog):
    with caplog.at_level(logging.DEBUG, logger="lark"):
        lark.Lark(GRAMMAR, parser="lalr", lexer="basic", start=["module", "expression", "aside"], debug=True)
    assert "conflict" not in caplog.text.lower()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + b*c - d", "(a + (b * c) - d)"),
        ("-a**-b**c", "(- (a ** (- (b ** c))))"),
        ("V**2.T", "(V ** (2.T))"),
        ("a + b >> c*d", "((a + b) >> (c * d))"),
        ("not a < b and c not in d or e", "(((not (a < b)) and (c not in d)) or e)"),
        ("a + b |> f |> g(c)", "((a + b) |> f |> g(c))"),
        ("a//b % c @ d", "(a // b % c @ d)"),
    ],
)
def test_precedence(text, expected):
    assert grouped(parse_expression(text_source("test", text))) == expected


@pytest.mark.parametrize(
    ("text", "value"),
    [("1_000", 1000), ("007", 7), ("1e3", 1e3), (".5", 0.5), ("2.5E-1j", 0.25j), ("'a\\\"'", 'a\\"')],
)
def test_literals(text, value):
    found = parse_expression(text_source("test", text)).value
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_spans_nest_and_layout_means_nothing(path):
    parsed = parse(read_source(path))
    for node in (node for declaration in parsed.declarations for node in walk(declaration)):
        assert all(node.span.start <= c.span.start < c.span.end <= node.span.end for c in node.children())
        assert not isinstance(node, tree.Name) or node.span.text == node.text
    bare = " ".join(line.partition("#")[0] for line in parsed.source.lines)
    assert module(" ".join(bare.split())) == parsed


def test_comments_are_kept_in_order():
    parsed = module('# one\nlet a = "#" # two\n#three')
    assert [span.text for span in parsed.comments] == ["# one", "# two", "#three"]


def test_only_reserved_words_cannot_be_names():
    keywords = {t.pattern.value for t in lark.Lark(GRAMMAR, start="module").terminals}
    for word in filter(str.isidentifier, keywords):
        text = (
            f"model M over G {{ input {word}: V let {word}s = {word} output y: {word} = f({word}={word}) }}"
        )
        assert bool(parse_leniently(text_source("test", text))[1]) == (word in RESERVED), word


def test_set_per_and_to_are_keywords_only_where_a_name_could_not_stand():
    text = """model M over G {
      set set  set to from set to set  set per = per
      input set: per per per  input to: to = to  input per: set
      let set, to = per, set  let per = to
      output to: set per to = set[per:to] |> per |> to(set=per)
      set x
    }"""
    body = module(text).declarations[0].body
    assert [member.span.text for member in body] == re.split(r"\s\s+", text)[1:-1]
    assert (body[1].source.text, body[1].target.text, body[2].value.text) == ("set", "set", "per")
    assert [(m.per is None, m.value is None) for m in body[3:6]] == [
        (False, True),
        (True, False),
        (True, True),
    ]


def test_commas_bind_looser_than_pipelines():
    (result,) = module("layer f(x) { return x |> g, x + 1 }").declarations[0].body
    assert [grouped(item) for item in result.value.items] == ["(x |> g)", "(x + 1)"]


def test_a_long_sum_is_a_flat_tree():
    (declaration,) = module("let a = " + " + ".join(["1"] * 5000)).declarations
    assert len(declaration.value.operands) == 5000


@pytest.mark.parametrize("name", ["x²", "ﬁx", "ｘ"])
def test_a_name_that_python_would_refuse_or_merge_is_refused(name):
    with pytest.raises(CompileError) as raised:
        module(f"let {name} = 1")
    assert raised.value.diagnostics[0].code == Code.SYNTAX


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("  ", "\t").replace("= ", "=\u00a0").rstrip().encode(),
        lambda text: ("# ψ ⊗ 慣性\n" + text).encode(),
    ],
)
def test_a_file_as_people_save_it(save, tmp_path):
    clean = read_source(EXAMPLES[0])
    (tmp_path / "saved.emlp").write_bytes(save(clean.text))
    assert parse(read_source(tmp_path / "saved.emlp")) == parse(clean)


def test_parsing_goes_on_after_an_error():
    text = "let a = 1 +\nlet b = 2\nmodel M over G {\n  input x V\n  input y: V\n}\nlet c = (3"
    parsed, errors = parse_leniently(text_source("test", text))
    assert [error.as_json()["line"] for error in errors] == [2, 4, 7]
    assert [type(d) for d in parsed.declarations] == [tree.Broken, tree.Alias, tree.Model, tree.Broken]
    assert [type(member) for member in parsed.declarations[2].body] == [tree.Broken, tree.Input]


def test_the_cache_of_tables_may_be_damaged_or_unwritable(tmp_path):
    (tmp_path / "grammar.tables").write_bytes(b"damaged\n\x80\x04")
    (tmp_path / "file").touch()
    script = "from emlpc.syntax import *; print(len(parse(text_source('t', 'let a = 1')).declarations))"
    for folder in (tmp_path, tmp_path, tmp_path / "file" / "cache"):
        environment = os.environ | {"EMLPC_CACHE_DIR": str(folder), "LC_ALL": "C", "PYTHONUTF8": "0"}
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        assert (done.stdout, done.stderr) == ("1\n", "")
    assert (tmp_path / "grammar.tables").stat().st_size > 1000


def test_a_long_list_of_numbers_reads_as_it_does_token_by_token():
    """A comment inside the list keeps it from being one token."""

    def places(node):
        return [(node.span.start, node.span.end), *(place for c in node.children() for place in places(c))]

    numbers = ", ".join(["0", "-1", "2.50", "-3e-2\n", "007", "12345678901234567890"] * 3)
    for ending in ("", ","):
        fast, slow = (text_source("t", f"let a = [{numbers}{ending} {gap}\n][1]") for gap in " #")
        assert parse(fast) == parse(slow)
        assert places(parse(fast).declarations[0]) == places(parse(slow).declarations[0])
        assert [word.text for word in scan(fast)] == [word.text for word in scan(slow) if word.text != "#"]
