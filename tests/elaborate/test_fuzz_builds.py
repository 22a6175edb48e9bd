"""Mutated models, through `check` and `build`: a package or an error, and never a traceback."""

import random
import re
from pathlib import Path

import pytest

from emlpc import pipeline
from emlpc.diagnostics import CompileError
from emlpc.diagnostics.limits import Limit, limits
from emlpc.elaborate import elaborate_all
from emlpc.syntax import text_source

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = ["cloud", "elastic", "gcnn", "graph", "harmonics", "inertia", "masses", "mixed", "pendulum", "policy"]
TEXTS = (re.sub("#.*", "", (EXAMPLES / f"{name}.emlp").read_text(encoding="utf-8")) for name in NAMES)
SEEDS = [re.sub(r"\b(1000|64|32|28)\b", "4", re.sub(r"\b(384|128)\b", "18", text)) for text in TEXTS]
GROUPS = [
    *("O(3)", "SO(2)", "O(1)", "S(1)", "S(3)", "Z(1)", "Z(4)", "Trivial(2)", "GL(1)", "GL(2)", "SE(2)"),
    *("Sp(1)", "Lorentz", "D(3)", "C(1)", "p4(3)", "Scaling(2)", "S(3)*O(2)", "Z(3)*Z(2)"),
    *("wreath(C(2), 2)", "embed(O(2), 3)", "U(1)", "SU(2)", "A(3)"),
]
REPS = [
    *("V", "V", "V", "Scalar", "Scalar", "0*V", "2*V", "Det", "V.T", "V**2", "V**0", "V + Scalar"),
    *("Sym(2, V)", "Alt(2, V)", "Alt(5, V)", "Harmonic(2)", "Adjoint", "Regular", "real(V)", "V*(2*Scalar)"),
    *("V >> V", "V[0]", "V[1]*V[0]", "gated(V)", "rebase(V, 2*eye(size(V)))", "(V + Scalar)*(V + Det)"),
]
STAGES = [
    *("bilinear", "norm", "inner", "layernorm", "dropout(0.5)", "differences", "relu", "tanh", "sqrt"),
    *("sum(V)", "mean(V[0])", "linear($)", "linear($, bias=false)", "linear($, relax=0.1)"),
    *("linear($, support=3)", "emlp($)", "mlp(0)", "mlp(2)", "repeat 0 { relu }", "residual { bilinear }"),
    *("concat(param($))", "outer(param($))", "product(param(Scalar), $)"),
]
VALUES = [
    *("h", "concat(h, x)", "h * s", "h / s", "h - h", "0*h", "outer(h, x)", "inner(h, x)"),
    *("product(h, x, $)", "s**0.5", "1 / s", "grad(linear(h, Scalar), x)"),
    "grad(linear(inner(h), Scalar), h)",
]
NUMBERS = ["0", "1", "2", "3", "0.5", "1e-320", "1e300", "2**40", "10**30"]
SLOTS = {
    r"(?<=over )[^{]*": GROUPS,
    r"\b(V(\[\d\])?|Scalar|Hidden|Regular)(?![\w\[]| =)": ["$"],
    r"\|>": [f"|> {stage} |>" for stage in STAGES],
    r"(?<![\w\[.])\d+(\.\d+)?": NUMBERS,
    r"\|> \w+(\([^()]*\))?(?= *[|\n}])": [""],
}
TIGHT = {Limit.ELEMENTS: 500, Limit.TUPLES: 10**5, Limit.DENSE_BYTES: 2**22}


def mutated(rng):
    text = rng.choice(SEEDS)
    for pattern in rng.choices(list(SLOTS), k=rng.randint(1, 2)):
        if places := [found.span() for found in re.finditer(pattern, text)]:
            start, end = rng.choice(places)
            text = text[:start] + rng.choice(SLOTS[pattern]) + text[end:]
    return text


def invented(rng):
    first, second = ("".join(f" |> {stage}" for stage in rng.sample(STAGES, rng.randint(0, 2))) for _ in "12")
    body = f"input x: $ input s: Scalar let h = x{first} let z = {rng.choice(VALUES)}{second}"
    return f"model M over {rng.choice(GROUPS)} {{ {body} output y: typeof(z) = z }}"


def with_sets(rng):
    """A value per element, carried in a list, sliced, sent along edges and pooled."""
    edges = rng.choice(["= pairs(A)", "= pairs(A, loops=true)", "from A to A", "= nearest(x, 2)"])
    pool = rng.choice(["sum", "mean", "max", "softmax"])
    inputs = f"input x: $ per A input s: {rng.choice(['Scalar', 'Scalar = 2', 'OneOf(2) per A'])}"
    parts = f"let h, t = x |> {rng.choice(STAGES)}, concat(s, x)[:size(typeof(s))]"
    message = rng.choice(["source(h, E) - target(h, E)", "concat(source(h, E), target(t, E))"])
    result = f"let z = {pool}({message}, E) output y: typeof(z) per setof(z) = z"
    return f"model M over {rng.choice(GROUPS)} {{ set A {inputs} set E {edges} {parts} {result} }}"


def builds(text):
    graphs, found = elaborate_all(text_source(str(EXAMPLES / "mutant.emlp"), text))
    try:
        files = [pipeline.emit(pipeline.analyse(graph).blocks) for graph in graphs]
    except CompileError as error:
        files, found = [], error.diagnostics
    for package in files:
        compile(package["__init__.py"], "__init__.py", "exec")
    assert bool(files) != bool(found)
    return bool(files)


@pytest.mark.parametrize("make", [mutated, invented, with_sets])
@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.slow)])
def test_no_model_breaks_the_compiler(make, count):
    built = 0
    for seed in range(count):
        rng = random.Random(seed)
        text = re.sub(r"\$", lambda _, rng=rng: f"({rng.choice(REPS)})", make(rng))
        try:
            with limits(TIGHT):
                built += builds(text)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{text}")
            raise
    assert built > count // 8
