"""Each highlighter takes a word for a keyword exactly where the parser does."""

import json
import re
from pathlib import Path

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, Number, Operator, String

from emlpc.elaborate.functions import type_functions
from emlpc.syntax import parse, text_source, tree
from emlpc.syntax.allowances import ALLOW
from emlpc.syntax.highlight import _BUILTIN_REPS
from emlpc.syntax.parser import scan

ROOT = Path(__file__).parents[2]
AWKWARD = """
from lib import model, grid  # a "comment" with let
let input = [group*2, rep - 1, layer if over else on, 1_000, .5e-3j, 'a # b', x1, not true or false]
layer lie2(output, tolerance = 1e-3) { return output |> residual{ f } |> repeat (n) { g(V**2.T) } }
group Größe extends H { discrete -eye(2) lie [A for A in B if a and b] grid [2] tolerance 1e-3 }
model Sets(per = 2, to = [set, per]) over G {
  set Atom set Link from Atom to Atom
  set Near = nearest(to, per*2)
  input set: Point(V) per Atom
  let to, per = set - 1, f(set)
  input beam: 2*V per Atom = [1, 0]  # allow W0003, W0005 since "a" is let be
  let head, tail = set[:per], set[to:-1]  #allow W0001
  output y: OneOf(per) per lattice(to, to) = set |> per  # allow me, W0001
}
layer both(set, to) { return set, to }
"""
FILES = [*sorted(ROOT.glob("examples/*.emlp")), *sorted(ROOT.glob("stdlib_groups/*.emlp"))]
TEXT = AWKWARD + "".join(path.read_text(encoding="utf-8") for path in FILES)


def name_starts(node):
    if isinstance(node, tree.Name):
        yield node.span.start
    for child in node.children():
        yield from name_starts(child)


def assert_agrees_with_the_parser(kinds):
    """`kinds` has an entry for each character of the text."""
    source = text_source("all.emlp", TEXT)
    names = {start for declaration in parse(source).declarations for start in name_starts(declaration)}
    assert len(kinds) == len(TEXT)
    for word in scan(source):
        start, text = word.span.start, word.text
        wanted = "keyword" if text.isidentifier() and start not in names else "other"
        if re.match(r"\.?\d|[#'\"]", text):
            wanted = {"#": "comment", "'": "string", '"': "string"}.get(text[0], "number")
        expected = [wanted] * len(text)
        if wanted == "comment" and (found := ALLOW.match(text)):
            first = text.index("allow")
            expected[first : found.end()] = ["allow"] * (found.end() - first)
        assert kinds[start : word.span.end] == expected, (text, source.lines[source.position(start)[0] - 1])


def kind_of(name, table):
    return next((kind for prefix, kind in table.items() if name.startswith(prefix)), "other")


def test_the_pygments_lexer():
    table = {
        Keyword: "keyword",
        Operator.Word: "keyword",
        Comment.Preproc: "allow",
        Comment: "comment",
        String: "string",
        Number: "number",
    }
    table = {str(token): kind for token, kind in table.items()} | {"Token.Error": "error"}
    tokens = get_lexer_for_filename("a.emlp").get_tokens_unprocessed(TEXT)
    assert_agrees_with_the_parser([kind_of(str(token), table) for _, token, text in tokens for _ in text])


def test_the_textmate_grammar():
    """It has only `match` rules, in the part of Oniguruma's syntax that Python shares."""
    folder = ROOT / "editors" / "vscode"
    (entry,) = json.loads((folder / "package.json").read_text(encoding="utf-8"))["contributes"]["grammars"]
    grammar = json.loads((folder / entry["path"]).read_text(encoding="utf-8"))
    assert grammar["scopeName"] == entry["scopeName"]
    rules = [(re.compile(rule["match"]), rule) for rule in grammar["patterns"]]
    scopes = []
    while (at := len(scopes)) < len(TEXT):
        found, rule = next(
            ((m, rule) for pattern, rule in rules if (m := pattern.match(TEXT, at))), (None, {})
        )
        scopes += [rule.get("name", "")] * (len(found[0]) if found else 1)
        for group, capture in rule.get("captures", {}).items():
            scopes[slice(*found.span(int(group)))] = [capture["name"]] * len(found[int(group)])
    table = {"keyword.other.directive": "allow"} | dict.fromkeys(
        ("keyword.operator.word", "keyword.control", "keyword.other", "constant.language"), "keyword"
    )
    table |= {"comment": "comment", "string": "string", "constant.numeric": "number"}
    assert_agrees_with_the_parser([kind_of(scope, table) for scope in scopes])


def test_the_neovim_syntax(neovim, tmp_path):
    (tmp_path / "all.emlp").write_text(TEXT, encoding="utf-8")
    script = """
      local groups = {}
      for row, line in ipairs(vim.fn.getline(1, "$")) do
        for _, column in ipairs(vim.str_utf_pos(line .. "\\n")) do
          table.insert(groups, vim.fn.synIDattr(vim.fn.synID(row, column, 1), "name"))
        end
      end
      return groups
    """
    table = {f"emlp{kind.title()}": kind for kind in ("keyword", "comment", "allow", "string", "number")}
    groups = neovim("all.emlp", script)
    assert_agrees_with_the_parser([kind_of(group, table | {"emlpBoolean": "keyword"}) for group in groups])


def test_each_highlighter_marks_the_same_types():
    grammars = (ROOT / "editors" / path for path in ("neovim/syntax/emlp.vim", "vscode/emlp.tmLanguage.json"))
    for path in grammars:
        [listed] = re.findall(r"\bV[ |]Scalar[\w |]*", path.read_text(encoding="utf-8"))
        assert re.split("[ |]", listed) == [*_BUILTIN_REPS]
    assert {name for name in type_functions.FUNCTIONS if name[0].isupper()} <= {*_BUILTIN_REPS}
