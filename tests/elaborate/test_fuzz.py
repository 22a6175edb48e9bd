"""Mutated programs give a graph or diagnostics: never a traceback, a warning or a silent nothing."""

import random
import re
from pathlib import Path

import pytest

from emlpc.diagnostics.limits import Limit, limits
from emlpc.elaborate import Index, elaborate_all
from emlpc.elaborate.names.lookup import BUILTINS
from emlpc.syntax import text_source
from tests.elaborate.programs import model
from tests.elaborate.test_groups import BIPED

ROOT = Path(__file__).parents[2]
PATTERNS = ("examples/*.emlp", "stdlib_groups/*.emlp", "tests/diagnostics/cases/E0[123]*.emlp")
SEEDS = [BIPED, *(path.read_text(encoding="utf-8") for p in PATTERNS for path in sorted(ROOT.glob(p)))]
NUMBERS = ["0", "1", "2", "3", "-1", "70", "0.5", "1e308", "1e-320", "1j", "2**64", "2**4000", "true"]
JUNK = [*"()[]{},:=.+-*/@%^\"'#\n\t\0é⊗\u202e", "|>", "**", ">>", "let", "model", "if", "shared", "repeat"]
JUNK += [" set ", " per ", " from ", " to ", " return "]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "@", ">>", "==", "<", "in", "and"]
LEAVES = [
    *(*NUMBERS, '"a"', "[]", "[1, 0]", "[[]]", "[[0, 1], [1, 0]]", "[[1, 2], 3]", "range(2)", "eye(3)"),
    *(
        "eye(70)",
        "zeros(70)",
        "ones(2, 3)",
        "[eye(2)]",
        "x",
        "x",
        "s",
        "V",
        "V",
        "Scalar",
        "0*V",
        "V[0]",
        "Det",
    ),
    *("V*(2*Scalar)", "Scalar + V", "Position", "O(2)", "Biped", "Trivial(1)"),
    *("Atom", "Atom", "Link", "Bond", "p", "p", "z", "[x, s]", "[p, z]", "x[1:]", "Point(V)", "OneOf(2)"),
]
# The names that `LEAVES` uses, beside `x` and `s`.
SETS = """set Atom set Link from Atom to Atom input p: Point(V) per Atom input z: OneOf(["a", "b"]) per Atom
set Bond = nearest(p, 2)
"""
SWAP = "layer swap(both) { let a, b = both return b, a }\n"
GROUPS = ["O(3)", "S(3) * O(2)", "SU(2)", "Biped", "embed(Biped, 5)", "GL(1)", "Trivial(1)", "Z(70)", "SE(2)"]
TIGHT = {Limit.STEPS: 300_000, Limit.ELEMENTS: 500, Limit.TUPLES: 10**5, Limit.DENSE_BYTES: 2**22}


def mutated(rng):
    """A seed with a few tokens changed, often for ones of the same sort, so that it still parses."""
    tokens = re.findall(r"\w+|\s+|\|>|\*\*|.", re.sub("#.*", "", rng.choice(SEEDS)))
    words = [token for token in tokens if token.isidentifier()]
    for _ in range(rng.randint(1, 3)):
        k, chance = rng.randrange(len(tokens)), rng.random()
        if chance < 0.1:
            tokens[k : k + rng.randint(1, 8)] = [""]
        elif chance < 0.2:
            tokens.insert(k, rng.choice(JUNK))
        elif chance < 0.25:
            tokens[k:k] = tokens[(start := rng.randrange(len(tokens))) : start + 20]
        elif tokens[k].isidentifier():
            tokens[k] = rng.choice(rng.choice([words, list(BUILTINS), LEAVES]))
        elif tokens[k].isdigit():
            tokens[k] = rng.choice(NUMBERS)
        elif tokens[k] in OPERATORS:
            tokens[k] = f" {rng.choice(OPERATORS)} "
    return "".join(tokens)


def expression(rng, depth):
    if depth == 0:
        return f"({rng.choice(LEAVES)})"
    a, b, c = (expression(rng, rng.randrange(depth)) for _ in range(3))
    builtin = rng.choice(list(BUILTINS.values()))
    count = rng.choice([count for count in range(6) if builtin.accepts(count)])
    call = f"{builtin.name}({', '.join([a, b, c, a, b][:count])})"
    others = [f"{a}[{b}]", f"{a}[{b}:, {c}]", f"{a}.T", f"(-{a})", f"[{a}, {b}]", f"[{a} for x in {b}]"]
    others += [f"{a}[{b}:{c}]", f"({a} |> residual {{ repeat 2 {{ swap }} }})"]
    return rng.choice([call, call, call, f"({a} {rng.choice(OPERATORS)} {b})", rng.choice(others)])


def invented(rng):
    """Well-formed text that puts values of every kind in every kind of place."""
    a, b, c = (expression(rng, rng.randrange(3)) for _ in range(3))
    lines = "".join(f"let v{k} = {expression(rng, rng.randint(1, 2))}\n" for k in range(12))
    lines += f"let u, _, w = {rng.choice([a, f'{a}, {b}, {c}'])}\n"
    lines += rng.choice(
        [f"set S = {a}", f"set S from {b} to {c}", f"input t: {b} per {c}", f"input t: {b} = {a}"]
    )
    lines += f"\nrep F on 1 from g = {a}"
    body = f"input x: V input s: Scalar\n{SETS}{lines}\noutput y: {b} = x |> linear({b})"
    group = f"group G on 2 {{ {rng.choice(['lie', 'discrete'])} m = {c}  rep R on 2 {{ m = {a} }} }}"
    return model(body, rng.choice(GROUPS), BIPED + SWAP + group)


def survives(text):
    source = text_source(str(ROOT / "examples" / "mutant.emlp"), text)
    index = Index(source)
    with limits(TIGHT):
        graphs, errors = elaborate_all(source, index=index)
    assert errors or len(graphs) >= len(re.findall(r"^model \w+", re.sub("#.*", "", text), re.M))
    for error in errors:
        assert error.message in str(error) or len(error.message) > 500 or not error.message.isprintable()
        assert error.span is not None
    index.hover(len(text) // 2)


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (mutated, 125),
        (invented, 40),
        pytest.param(mutated, 20_000, marks=pytest.mark.slow),
        pytest.param(invented, 10_000, marks=pytest.mark.slow),
    ],
)
def test_no_input_breaks_the_front_end(make, count):
    for seed in range(count):
        text = make(random.Random(seed))
        try:
            survives(text)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{text}")
            raise
