"""Doing what a hint says removes the error, and one mistake draws one error."""

import random
import re
from pathlib import Path

import pytest

from emlpc.diagnostics import Code
from emlpc.elaborate import elaborate_all
from emlpc.pipeline import check
from emlpc.syntax import habits, text_source

EXAMPLES = Path(__file__).parents[2] / "examples"


def errors(text, run=check):
    found = run(text_source(str(EXAMPLES / "test.emlp"), text))
    return [diagnostic for diagnostic in found if diagnostic.severity == "error"]


def model(value, x="V", y="V", group="O(3)"):
    return f"model M over {group} {{\n  input x: {x}\n  output y: {y} = {value}\n}}\n"


def port(rep, group="O(3)"):
    return model("x", rep, "typeof(x)", group)


# `«old»` is replaced by a spelling from the hint, and `«old→a $ b»` by `a`, that spelling and `b`.
FIXES = [
    *(
        model("x |> linear(V)", f"«{rep}»")
        for rep in ("Vector", "16x0e + 8x1o + 2x2o", '"4x1o"', "5V", "V*5")
    ),
    *(port(f"«{rep}»") for rep in ("64", "Pseudovector", "Scaler", "(V + Scalar)*3", "V^2", "V²", "V ⊗ V")),
    *(port("V", f"«{group}»") for group in ("O13", "SO13p", "SO3", "SE_3", "lorentz", "D4h", "Oh")),
    *(model(f"x |> «{name}»", "Scalar", "Scalar") for name in ("ReLU", "swish", "sigmod", "batchnorm")),
    port("V + «3»"),
    port("«V**2.T»"),
    port("«V»", "SU(2)"),
    port("«Det»", "S(5) * O(3)"),
    port("«tensors(12)»", "S(5) * O(3)"),
    port("«Harmonic(2)»", "GL(2)"),
    model("x |> «tanh»"),
    model("x |> «relu»", "2*V + V**2", "2*V + V**2", "S(4) * O(2)"),
    model("x |> «relu»", group='PointGroup("mmm")'),
    model("x |> linear(Scalar) «»"),
    model("x |> «→$ |> »gate(V)"),
    model("x + («inner(x)→inner(x) |> $»)"),
    model("x + «1»"),
    model("«x.norm()»", y="Scalar"),
    model("x |> «norm»", y="Scalar", group="Lorentz"),
    model("x |> residual { linear(2*V) «→|> $» }"),
    model("x |> linear(V, «support=4»)", group="Z(8)"),
    model("x |> linear(V, «biass»=false)"),
    model("x |> linear(V, bias=«False»)"),
    model("x |> «dropout(10)»"),
    model("x |> «fixed(diag([1, 2, 3]), V)»"),
    model("grad(x |> bilinear, x) «»"),
    model("«leaky_relu(x)»", "Scalar", "Scalar"),
    "«→$\n»" + port("Velocity", "Quadruped"),
    "from «robot» import Quadruped",
    "from robots import «Quadrupd»",
    "let a = [i for i in «3»]",
    "let a = «sqrt(-1)»",
    "let a = «1.» / 2",
    "let a = «[[0, 1; 1, 0]]»",
    "group G on 2 { discrete mirror = -eye(2) rep R on 1 { «miror» = -1 } }",
    "group G on 2 { discrete [[-0.5, -0.866], [0.866, -0.5]] «» }\n"
    + model("linear(x, V)", "V**2", group="G"),
    model("x").replace("input", "«inputs»"),
]
HOLE = re.compile(r"«([^»→]*)(?:→([^»]*))?»")


@pytest.mark.parametrize("template", FIXES)
def test_a_spelling_in_the_hint_mends_the_program(template):
    (error,) = errors(HOLE.sub(r"\1", template))
    mended = (
        HOLE.sub(lambda hole, new=spelling: ("$" if hole[2] is None else hole[2]).replace("$", new), template)
        for spelling in re.findall(r"`([^`]+)`", error.hint)
    )
    assert any(not errors(text) for text in mended), str(error)


HABITS = {
    "// two words": "starts with `#`",
    '"""A docstring."""': "starts with `#`",
    "rep R = V'": "`V.T`",
    "let s = “a”": "plain quotes",
    'let s = "a': "close the string",
    "group G = PointGroup(m-3m)": "in quotes",
    "rep R = V^2": "`V**2`",
    "group G = SO(3) x S(5)": "`S(5) * O(3)`",
    "rep R = V ⊕ V": "direct sum",
    "layer f(x) -> V { return x }": "`return`",
    "rep R = V -> V": "`A >> B`",
    "let a = −1": "minus sign",
    "let a = [0, 1; 1, 0]": "list of rows",
    "let a = 1;": "no separator",
    "let a = 1 + \\\n 2": "several lines",
    "let a = true && false": "`and`",
    "let a = true || false": "`or`",
    "let f(x) = x | relu": "`x |> f`",
    "let a = !true": "`not`",
    "let a = 2i": "`2j`",
    "let a = [0 1]": "comma",
    "from emlp.reps import V": "no import",
    "import numpy as np": "no import",
    'from "robots.emlp" import Quadruped': "`-I DIR`",
    "from robots import (Quadruped)": "list the names",
    "import robots": "`from robots import Quadruped`",
    "def f(x):\n    pass": "`layer f(x)",
    "let f = lambda t: t": "`let f(t) = ...`",
    "layer f(x) = x": "`layer f(x)",
    "class Net:\n    pass": "`model Name",
    "from robots import Quadruped as Q": "`let New = Old`",
    "let a = [i for i, j in b]": "one name",
    "layer f(x) { for i in range(3) { } return x }": "`x |> repeat 3",
    "layer f(x) {\n if true { }\n return x }": "part of an expression",
    "layer f(x) {\n x += 1\n return x }": "never changes",
    "let f(n: int) = n": "remove the type",
    "let a = np.eye(3)": "`eye(...)`",
    "let f(x) = x.norm()": "`x |> norm`",
    "rep R = T(2)(G)": "from the model",
    "group G on 2 { discrete_generators = [] }": "`discrete [g1, g2]`",
    "group G on 2 { lie_algebra = [] }": "`lie [X1, X2]`",
    "let f(x) = x |> shared { relu }": "`let net = shared",
    "let f(x) = x |> residual { }": "at least one stage",
    "let f(x) = x |> residual { |> relu }": "first stage",
    "let f(x) = x |> repeat 2 { relu, relu }": "between the stages",
    "let f(x) = x |> repeat(2, relu)": "`x |> repeat 3 {",
    "group G on 2 { tolerance = 1e-3 }": "`tolerance` and then",
    "model over O(3) { }": "name the model",
    "model M over O(3) { input a, b: V }": "each input",
    "model M over O(3) { set Link from A -> B }": "`set Link from A to B`",
    "model M over O(3) { set Link(A, B) }": "`set Link from A to B`",
    "model M over O(3) { set Atom, Bond }": "each set",
    "model M over O(3) { input x per Atom: V }": "`input x: V per Atom`",
    "model M over O(3) { input x: V for each Atom }": "`per Atom`",
    "model M over O(3) { output y: V = x per Atom }": "before the `=`",
    "model M over O(3) { let h per Atom = x }": "only inputs and outputs",
    "layer f(x) { let (a, b) = x return a + b }": "without brackets",
    "layer f(x) {\n a, b = x\n return a + b }": "`let a, b = ...`",
    "layer f(x) { let both = x, x return both }": "`let both = [a, b]`",
    "layer f(x) { return (x, x) }": "`return a, b`",
    "let a, b = [1, 2] let c = a + b": "a `let` for each name",
    "from torch_geometric.nn import radius_graph": "no import",
    "model M over O(3) { output y: V }": "how to compute",
    "group G on 1 { discrete [[1]], [[-1]] }": "one list",
    "group G on 1 { rep R { } }": "its size",
}


@pytest.mark.parametrize("text", HABITS)
def test_a_habit_draws_one_error_with_its_hint(text):
    (error,) = errors(text)
    assert error.code == Code.SYNTAX
    assert HABITS[text] in error.hint


def test_no_habit_is_hidden_by_an_earlier_one():
    hints = {errors(text)[0].hint for text in HABITS}
    for template in habits._HABITS.values():
        pattern = r"[\w, ]+".join(map(re.escape, re.split(r"\\g<\w+>", template)))
        assert any(re.fullmatch(pattern, hint) for hint in hints), template


@pytest.mark.parametrize(
    "text",
    [
        model("x |> linear(x, V)"),
        port("Sym(V, 2)"),
        model("linear(x, Wide) |> linear(Wide) |> linear(V)"),
        model("x + h").replace("  output", "  let h = linear(x, 2*V)\n  let h = linear(h, V)\n  output"),
        model("f(x)").replace("  output", "  let f = linear(V)\n  output"),
        model("x |> repeat 5 { relu } |> emlp(V)"),
        model("f(x) + f(x)") + "layer f(x) { return relu(x) }",
        "group G on 1 { discrete [[-1]] } $\n" + port("V", "G"),
        "group G on 2 { discrete [[0.707, -0.707], [0.707, 0.707]] }\n"
        + model("x |> emlp(tensors(16)) |> linear(V)", group="G"),
    ],
)
def test_one_mistake_is_one_error(text):
    assert len(errors(text)) == 1


@pytest.mark.parametrize("name", ["cloud", "elastic", "harmonics", "masses", "mixed", "pendulum"])
def test_mistakes_in_different_statements_are_each_reported(name):
    """Three lines of an example are spoilt at once, each by a stray character or an unknown name."""
    lines = (EXAMPLES / f"{name}.emlp").read_text(encoding="utf-8").split("\n")
    statements = [
        k for k, line in enumerate(lines) if re.match(r" *(let|rep|input|output|return) .*[^{]$", line)
    ]
    for seed in range(15):
        rng, spoilt = random.Random(seed), list(lines)
        chosen = sorted(rng.sample(statements, 3))
        for k in chosen:
            uses = re.finditer(
                r"(?<=[=:(,] )[A-Za-z]\w*|(?<=\()[A-Za-z]\w*|(?<=\*)[A-Z]\w*|(?<=\* )\w+", lines[k]
            )
            start, end = rng.choice([use.span() for use in uses if use[0] != "shared"])
            spoilt[k] = lines[k][:start] + rng.choice(["?", f"absent{k}"]) + lines[k][end:]
        found = errors("\n".join(spoilt), lambda source: elaborate_all(source)[1])
        assert [error.as_json()["line"] - 1 for error in found] == chosen, "\n".join(spoilt)
