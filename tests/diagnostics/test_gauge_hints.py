"""Each way to break a local symmetry is an error, and the code in its hint makes a model that works."""

import re

import pytest

import emlpc
from emlpc.diagnostics import Code
from tests.compiler.interpreted import only_error
from tests.compiler.with_sets import SetCase

# Each model has a plain set, so that one harness serves all.
CELLS = """model M over Trivial(2) * SO(3) {
  set Spare  rep R = V[1]  let S = lattice(2, 4)
  input links: Connection(V[1]) per S
  input x: R per S
"""
EDGES = """model M over SO(3) * O(2) {
  set S  set Link from S to S  set Other from S to S  rep R = V[0]
  input links: Connection(V[0]) per Link
  input x: R per S
  input position: Point(V[1]) per S
  let q, k, v = [x, 2*x, 3*x]
"""
SHUFFLED = CELLS.replace("SO(3)", "S(3)")
GENERAL = CELLS.replace("SO(3)", "GL(2)").replace("R = V[1]", "R = V[1]*V[1].T")


def model(start, line, result="h"):
    return f"{start}  {line}\n  output y: typeof({result}) per S = {result}*linear(inner(x), Scalar)\n}}"


def pooled(start, layer):
    return model(start, f"let h = {layer}"), Code.NOT_LOCAL, "(x,", -1, "({},"


# The program and its error; then the text to replace, which of the hint's quotations to take, and its place.
MISTAKES = {
    "sum": pooled(CELLS, "sum(x, S)"),
    "mean over a set": pooled(EDGES, "mean(x, S)"),
    "mean of matrices": pooled(GENERAL, "mean(x, S)"),
    "max of permuted scalars": pooled(SHUFFLED, "max(x, S)"),
    "softmax of permuted scalars": pooled(SHUFFLED, "softmax(x, S)"),
    "layernorm of permuted scalars": pooled(SHUFFLED, "layernorm(x, S)"),
    "downsample": pooled(CELLS, "upsample(inner(downsample(x, 2)), 2)"),
    "convolve, of invariants": pooled(CELLS, "convolve(x, Scalar)"),
    "computed edges": pooled(EDGES, "sum(source(x, pairs(S)), pairs(S))"),
    "convolve": (model(CELLS, "let h = convolve(x, R)"), Code.NOT_LOCAL, "convolve(x, R)", 0, "{}"),
    "upsample": (
        model(CELLS, "let h = downsample(inner(upsample(x, 2)), 2)"),
        *(Code.NOT_LOCAL, "upsample(x,", 0, "upsample({},"),
    ),
    "attention on a lattice": (
        model(CELLS, "let h = attention(x, x, x, S)"),
        *(Code.NOT_LOCAL, "attention(x, x, x, S)", 0, "{}"),
    ),
    **{
        f"attention over {over}": (
            model(EDGES, f"let h = attention(q, k, v, {over})"),
            *(Code.NOT_LOCAL, f"attention(q, k, v, {over})", 0, "{}"),
        )
        for over in ("S", "Link", "Other", "pairs(S)")
    },
    "reverse": (
        model(EDGES, "set Pair = pairs(S)  let h = sum(reverse(target(x, Pair), Pair), Pair)"),
        *(Code.NOT_LOCAL, "target(x,", 0, "target({},"),
    ),
    "other listed edges": (
        model(EDGES, "let h = sum(source(x, Other), Other)"),
        *(Code.NOT_LOCAL, "let h", 0, "{}  let h"),
    ),
    "another lattice": (
        model(CELLS, "input z: R per lattice(1, 2)  let h = sum(inner(z, shift(z, 2)), lattice(1, 2))"),
        *(Code.NOT_LOCAL, "let h", 0, "{}  let h"),
    ),
    "an input per sample": (model(CELLS, "input z: R  let h = x + z"), Code.NOT_LOCAL, "z: R", 0, "z: R {}"),
    "param": (
        model(CELLS, "let s = norm(x)  let h = param(R*R) @ x"),
        *(Code.NOT_LOCAL, "param(R*R)", 1, "{}"),
    ),
    "constant": (
        model(CELLS, "let s = norm(x)  let h = constant(R*R, eye(3)) @ x"),
        *(Code.NOT_LOCAL, "constant(R*R, eye(3))", 2, "{}"),
    ),
    "noise": (
        model(EDGES, "let h = linear(x, R)  loss miss = inner(h - normal(R))"),
        *(Code.NOT_LOCAL, "normal(R)", 0, "{}"),
    ),
    "a loss": (
        model(CELLS, "let h = linear(x, R)  loss miss = linear(inner(mean(x, S)), Scalar)"),
        *(Code.NOT_LOCAL, "mean(x,", 0, "mean({},"),
    ),
    "inside a derivative": (
        model(CELLS, "let h = grad(inner(sum(x, S)), x)"),
        *(Code.NOT_LOCAL, "sum(x,", 0, "sum({},"),
    ),
    "links as a value": (model(CELLS, "let h = linear(links, R*R)"), Code.OPERAND, "(links,", 0, "({},"),
    "links in a product": (model(CELLS, "let h = links @ x"), Code.OPERAND, "links @", 0, "{} @"),
    "links joined to values": (
        model(CELLS, "let h = concat(links)"),
        *(Code.OPERAND, "concat(links)", 0, "concat({})"),
    ),
    "holonomy along edges": (
        model(EDGES, "let h = sum(holonomy(links, [1]), Link)"),
        *(Code.CONNECTION, "holonomy(links, [1])", 0, "{}"),
    ),
    "an open path": (model(CELLS, "let h = holonomy(links, [1, 2])"), Code.STEP, "[1, 2]", 0, "{}"),
    "a turned axis": (
        model(CELLS.replace("Trivial(2)", "D(2)"), "let h = shift(x, 1)"),
        *(Code.STEP, "over D(2) * SO(3)", 0, "{}"),
    ),
    "all the factors": (
        model(CELLS.replace("Connection(V[1])", "Connection(V)"), "let h = shift(x, 1)"),
        *(Code.CONNECTION, "Connection(V)", 0, "{}"),
    ),
    "too small a rep": (
        model(
            CELLS.replace("SO(3)", "C(4)").replace("(V[1]) per", "(Harmonic(2, V[1])) per"),
            "let h = shift(x, 1)",
        ),
        *(Code.CONNECTION, "Connection(Harmonic(2, V[1]))", 0, "{}"),
    ),
    "a connection per sample": (
        model(CELLS.replace("(V[1]) per S", "(V[1])").replace("(2, 4)", "(8, 8)"), "let h = shift(x, 1)"),
        *(Code.CONNECTION, "Connection(V[1])", 0, "Connection(V[1]) {}"),
    ),
    "a group that moves the cells": (
        model(CELLS.replace("Trivial(2) * SO(3)", "D(2)").replace("V[1]", "(V)"), "let h = x"),
        *(Code.CONNECTION, "over D(2)|(V)", 0, "{}|(V[1])"),
    ),
    "a lattice without inputs": (
        """model M over D(4) {
          set S  set Link from S to S  input links: Connection((V)) per Link  input x: (V) per S
          output cells: Scalar per lattice(2, 2) = source(x, Link) |> inner |> mean(Link) |> mean(S)
        }""",
        *(Code.CONNECTION, "over D(4)|(V)", 0, "{}|(V[1])"),
    ),
    "a point": (
        model(
            EDGES.replace("SO(3) * O(2)", "SO(3)").replace("V[1]", "V").replace("V[0]", "(V)"), "let h = x"
        ),
        *(Code.NOT_LOCAL, "over SO(3)|Point(V)|(V)", 0, "{}|Point(V[0])|(V[1])"),
    ),
    "a search": (
        model(EDGES, "set Near = neighbours(x, 1.0)  let h = count(Near)"),
        *(Code.NOT_LOCAL, "neighbours(x", 0, "neighbours(position"),
    ),
}


@pytest.mark.parametrize(("source", "code", "old", "quotation", "new"), MISTAKES.values(), ids=MISTAKES)
def test_the_hint_leads_to_a_model_with_the_local_symmetry(source, code, old, quotation, new):
    with pytest.raises(emlpc.CompileError) as raised:
        emlpc.compile_source(source)
    [error] = raised.value.diagnostics
    assert error.code == code
    quoted = re.findall("`(.*?)`", error.hint)[quotation]
    for before, after in zip(old.split("|"), new.split("|"), strict=True):
        head, _, tail = source.partition("  output")
        source = head.replace(before, after.format(quoted)) + "  output" + tail
    case = SetCase(source, (3,))
    assert {warning.code for warning in case.model.warnings} <= {Code.UNUSED_INPUT}
    assert case.symmetry_error() < 1e-10


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("let h = shift(x, 3)", "from 1 to 2"),
        ("let h = shift(x, 0)", "from 1 to 2"),
        ("let h = shift(count(Spare), 1)", "per lattice"),
        ("let h = holonomy(x, [1, -1])", "expected a connection"),
        ("let h = holonomy(links, [1.5])", "expected an integer"),
        ("input more: Connection(R) per S  let h = shift(x, 1)", "two connections"),
        ("input more: Connection(R) per S = eye(3)  let h = x", "no default"),
        ("input more: Connection(Scalar) per S  let h = x", "does not act"),
        ("input more: Connection(R**4) per S  let h = x", "at most 32 rows"),
        ("input more: 2*Connection(R) per S  let h = x", "`Connection` is a whole type"),
        ("output more: Connection(R) per S = x  let h = x", "only an input"),
        ("let unused = mean(x, S)  let h = x", "different sites"),
    ],
)
def test_other_mistakes_are_named(line, said):
    assert said in only_error(model(CELLS, line))[1]
