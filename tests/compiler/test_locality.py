"""The locality check proves a model layer by layer, so each layer is tried alone, without knowing the rules.

Calls are made from the layers' signatures, with values of each kind on each set. Whatever compiles must be
equivariant under an element for each site.
"""

import re
from inspect import Parameter, signature
from itertools import product

import numpy as np
import pytest

from emlpc.diagnostics import Code, CompileError
from emlpc.elaborate import elaborate
from emlpc.layers.losses import given_to
from emlpc.layers.op import LAYERS
from emlpc.syntax import text_source
from tests.compiler.harness import slow_if
from tests.compiler.with_sets import SetCase

# The group after its first factor, and the rep of a charged value.
GAUGES = dict.fromkeys(["SO(2)", "S(3)", "O(1)", "GL(2)"], "V[1]")
GAUGES |= {"SU(2)": "real(V[1])", "U(1) * S(2)": "real(V[1])*V[2]"}
CELLS = """model M over Trivial(2) * GROUP {
  set Spare  let S = lattice(2, 4)  rep R = CHARGED  rep Square = real(LINK*LINK.T)
  input links: Connection(LINK) per S
  input x: R per S  input z: R per S  input m: Square per S  input s: Scalar per S  input c: Scalar
  let h = x*s  let e = sum(linear(concat(s, linear(outer(shift(m, 1), m), Scalar)), Scalar)*s, S)
"""
EDGES = """model M over O(2) * GROUP {
  set S  set Link from S to S  set Other from S to S  rep R = CHARGED  rep Square = real(LINK*LINK.T)
  input links: Connection(LINK) per Link
  input x: R per S  input z: R per Link  input m: Square per S  input s: Scalar per S  input c: Scalar
  input position: V[0] per S  set Near = neighbours(position, 1.0)
  let h = target(x, Near)*norm(offsets(Near))
  let along = sum(linear(outer(source(m, Link), target(m, Link)), Scalar), Link)
  let e = sum(along*s + sum(inner(offsets(Near)), Near), S)
"""
VALUES = ["x", "z", "h", "m", "s", "c", "e"]
SETS = {CELLS: ["S"], EDGES: ["S", "Link", "Other", "Near", "pairs(S)"]}
FORMS = [
    *(f"{a} {sign} {b}" for sign in "+*/@" for a, b in product("xmsc", repeat=2)),
    *("m.T", "x[:size(R)]", "holonomy(links, [2, 1, -2, -1])", "holonomy(links, [1, 1])"),
    *("concat(x, c)", "grad(e, m)", "divergence(m*e, m)", "stress(e, Near)", "gate(linear(x, gated(R)), R)"),
    *("emlp(m, R)", "mlp(s, 2)", "recursive_product(x, R)", "attention(x, source(x, Link), z, Link)"),
    *(f"egnn([s, {a}], {edges}, hidden=2)[1]" for a in ("x", "position") for edges in ("Link", "Near")),
    *(f"nequip({a}, z, count(S), {edges}, R, hidden=2)" for a in "xs" for edges in ("Link", "Other")),
]


def calls(name, sets):
    """All calls with at most two different values, of which a third argument repeats one."""
    words = {"Node": VALUES, "Rep": ["R", "Scalar"], "Elements": sets, "int": ["2", "-1"], "float": ["0.5"]}
    choices = []
    for parameter in [*signature(LAYERS[name]).parameters.values()][1:]:
        kinds = re.findall(r"\w+", str(parameter.annotation))
        if "Group" not in kinds and (parameter.default is Parameter.empty or "Elements" in kinds):
            choices.append([word for kind in kinds for word in words.get(kind, [])])
    for arguments in product(*choices):
        values = [x for x in arguments if x in VALUES]
        if len(values) < 3 or values[1] in (values[0], values[2]):
            yield f"{name}({', '.join(arguments)})"


def admitted(start, expressions):
    """The node of each expression that compiles, and the expressions that only the locality check refuses."""
    refused = []
    while True:
        lines = "".join(f"let v{k} = {text}\n" for k, text in enumerate(expressions))
        try:
            hidden = elaborate(text_source("<test>", f"{start}{lines}output y: Scalar = c }}")).hidden
        except CompileError as error:
            codes = {}
            for one in error.diagnostics:
                spans = [one.span, *(label.span for label in one.related)]
                rows = (span.source.position(span.start)[0] for span in spans if span.source.name == "<test>")
                codes[max(rows) - start.count("\n") - 1] = one.code
            assert min(codes) >= 0, error
            refused += [text for k, text in enumerate(expressions) if codes.get(k) == Code.NOT_LOCAL]
            expressions = [text for k, text in enumerate(expressions) if k not in codes]
        else:
            return {text: hidden[f"v{k}"] for k, text in enumerate(expressions) if f"v{k}" in hidden}, refused


def broken(start, nodes):
    """The expressions that are not equivariant, with their errors."""
    lines = (
        f"let v{k} = {text}  output y{k}: typeof(v{k}) {f'per setof(v{k})' * bool(node.per)} = v{k}\n"
        for k, (text, node) in enumerate(nodes.items())
    )
    with np.errstate(all="ignore"):
        errors = SetCase(f"{start}{''.join(lines)}}}", (3,)).symmetry_errors()
    return {text: error for text, error in zip(nodes, errors, strict=True) if error > 1e-8}


@pytest.mark.parametrize(
    "start", [pytest.param(CELLS, marks=pytest.mark.slow), EDGES], ids=["cells", "edges"]
)
@pytest.mark.parametrize("group", [pytest.param(k, marks=slow_if(k != "SO(2)")) for k in GAUGES])
def test_every_call_that_compiles_keeps_the_local_symmetry(group, start):
    expressions = [*FORMS, *(text for name in LAYERS for text in calls(name, SETS[start]))]
    start = start.replace("GROUP", group).replace("CHARGED", GAUGES[group]).replace("LINK", "V[1]")
    nodes, refused = {}, []
    for first in range(0, len(expressions), 90):  # a run stops at 100 errors
        more, others = admitted(start, expressions[first : first + 90])
        nodes |= {text: node for text, node in more.items() if node.rep.size and not given_to(node)}
        refused += others
    assert {"sum(x, S)", "mean(x, S)"} <= {*refused}
    assert {"grad(e, m)", "m @ x", "expm(m)", "emlp(m, R)"} <= {*nodes}
    assert broken(start, nodes) == {}


def test_the_sweep_would_see_a_hole(monkeypatch):
    monkeypatch.setattr("emlpc.layers.locality._leaving", lambda node: [])
    start = CELLS.replace("GROUP", "SO(2)").replace("CHARGED", "V[1]").replace("LINK", "V[1]")
    nodes, _ = admitted(start, ["convolve(x, R)", "convolve(s, R)", "inner(sum(x, S))"])
    assert [*broken(start, nodes)] == ["convolve(x, R)", "inner(sum(x, S))"]
