import random
from pathlib import Path

import pytest

from emlpc.syntax import parse, text_source
from emlpc.syntax.formatter import LINE_WIDTH, format_source
from emlpc.syntax.parser import scan
from tests.elaborate.test_fuzz import invented

ROOT = Path(__file__).parents[2]
SHIPPED = sorted([*ROOT.glob("stdlib_groups/*.emlp"), *ROOT.glob("examples/**/*.emlp")])
EVERYTHING = """
from robots import Quadruped, Biped
let f() = [] let g(a, b = [1, -2,],) = not a not in b[:, 1:][::2] or - -a**-b.T
rep R on 2 from g = g ** 2
group Empty on 1 {}
model M() over Empty { rep Q on 1 {} let s = shared { f |> residual { g() |> repeat 2 * 3 { h } } } }
layer two(x) { let a, _, b = x, x[1:] |> f, [x] return a + 1, b }
model Sets over G {
  set A set L from A to (A) set P = pairs(A) input x: Point(V) per A input y: 2*V per lattice(n, n) = [1, 0]
  output z: OneOf(["a", "b"]) per A = x |> f
}
"""


def formatted(text):
    return format_source(text_source("test.emlp", text))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_the_stdlib_and_the_examples_are_formatted(path):
    text = path.read_text(encoding="utf-8")
    assert formatted(text) == text, f"run `emlpc fmt {path.relative_to(ROOT)}`"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        ("\n\n  # alone  \n\n", "# alone\n"),
        ("let  f( a,b=2, )=g( a , k = - b )[ 0 , 1 : ] .T", "let f(a, b = 2) = g(a, k=-b)[0, 1:].T\n"),
        ("let a=1+2*3 -4 *5<V ** 2>>V", "let a = 1 + 2*3 - 4 * 5 < V**2 >> V\n"),
        ("let a = [1,2,3] let b = [1,2, 3,4]", "let a = [1, 2, 3]\nlet b = [1,2, 3,4]\n"),
        ("let a = [1,2, 3]", "let a = [1, 2, 3]\n"),
        ("let a = [[1, 0],\n         [0, 1]]", "let a = [\n  [1, 0],\n  [0, 1],\n]\n"),
        ("let a = x |> f |>\ng |> h", "let a = x\n  |> f\n  |> g\n  |> h\n"),
        ("let a =\nx\n|> f", "let a =\n  x\n  |> f\n"),
        ("let a = (b +\nc\n)", "let a = (\n  b\n  + c\n)\n"),
        ("let a = x |> repeat 2{f\n|>g}", "let a = x |> repeat 2 {\n  f\n  |> g\n}\n"),
        ("let\na\n= f\n(\n)", "let a = f()\n"),
        ("layer f(x){return x}", "layer f(x) { return x }\n"),
        ("group G on 1\n{\n}", "group G on 1 {}\n"),
        (
            "let a = 1 model M over G{\n\n\tinput x:V\n\n\n\noutput y:V=x\n\n}# end\n# b\nlet b = 2",
            "let a = 1\n\nmodel M over G {\n  input x: V\n\n  output y: V = x\n}  # end\n\n# b\nlet b = 2\n",
        ),
        ("let a = [1 # one\n, 2 # two\n# end\n]", "let a = [\n  1,  # one\n  2,  # two\n  # end\n]\n"),
        ("let a = x |> # why\nf", "let a = x  # why\n  |> f\n"),
        (
            "model M over G{set  A\nset L\nfrom A\nto A input x:V\nper(A)=[0,1]set P=pairs (A)}",
            "model M over G {\n  set A\n  set L from A to A\n  input x: V per (A) = [0, 1]\n"
            "  set P = pairs(A)\n}\n",
        ),
        ("layer f(x){let a ,b=x return b ,a}", "layer f(x) {\n  let a, b = x\n  return b, a\n}\n"),
        ("layer f(x) { return x # one\n, x }", "layer f(x) {\n  return x,  # one\n    x\n}\n"),
        ("let # why\na = 1", "let  # why\n  a = 1\n"),
        ("group G on 1 { # empty\n}", "group G on 1 {  # empty\n}\n"),
    ],
)
def test_style(text, expected):
    assert formatted(text) == expected
    assert formatted(expected) == expected


def test_long_lines_break_at_the_outermost_place():
    stages = " |> linear(128*Scalar + 32*V) |> silu" * 3
    assert formatted(f"let a = x{stages}") == "let a = x" + stages.replace(" |>", "\n  |>") + "\n"
    numbers = formatted(f"let a = perm({list(range(1000))})").splitlines()
    assert (numbers[0], numbers[-1]) == ("let a = perm([", "])")
    assert all(LINE_WIDTH - 5 < len(line) <= LINE_WIDTH for line in numbers[1:-2])
    terms = formatted("let a = " + " + ".join(["12*f(x, y)"] * 500)).splitlines()
    assert all(line.startswith("  + 12*f") and len(line) <= LINE_WIDTH for line in terms[1:])


def test_the_deepest_nesting():
    text = "let a = " + "[1 + -f(x |> g, " * 33 + "1" + ")]" * 33
    assert formatted(formatted(text)) == formatted(text)


def scrambled(rng, text):
    """The same tokens, with white space and comments anywhere."""
    rate = rng.choice([0, 0.01, 0.1, 0.5])
    words = [word.text for word in scan(text_source("test.emlp", text)) if word.text[0] != "#"]
    pieces = []
    for k, word in enumerate(words):
        spaces = ["\n", "\n\n\n", "\t ", f" # {k}\n", f"\n# {k}, ) \n", f"#{k}\n\n#{k}'\n\n"]
        tight = word in "()[]{},:*" and rng.random() < 0.5
        pieces += [word, rng.choice(spaces) if rng.random() < rate else "" if tight else " "]
    return "".join(pieces)


@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.slow)])
def test_any_layout_keeps_its_tree_and_comments_and_settles_at_once(count):
    texts = [path.read_text(encoding="utf-8") for path in SHIPPED]
    for seed in range(count):
        rng = random.Random(seed)
        text = scrambled(rng, rng.choice([EVERYTHING, invented(rng), rng.choice(texts)]))
        once = formatted(text)
        before, after = (parse(text_source("test.emlp", t)) for t in (text, once))
        assert after == before, seed
        assert [c.text for c in after.comments] == [c.text.rstrip() for c in before.comments], seed
        assert formatted(once) == once, seed
        assert "\n\n\n" not in once and " \n" not in once, seed


def test_a_loss_is_laid_out_as_an_output_is():
    written = "model M over O(3){input loss:V output y:V=loss loss a=\ninner(y-data(y))}"
    lines = format_source(text_source("m.emlp", written)).splitlines()
    assert lines[1:5] == ["  input loss: V", "  output y: V = loss", "  loss a =", "    inner(y - data(y))"]
