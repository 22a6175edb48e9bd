"""No string, comment or file name becomes code in an emitted package."""

import ast

import pytest

from emlpc import pipeline
from emlpc.elaborate import elaborate
from emlpc.syntax import text_source

# A string reaches the package in the name of a group, of a rep, and of a weight.
PROGRAM = """# $
group G(s) on 2 { discrete m = diag([1, -1]) rep R(s) on 1 { m = -1 } }
model M(s = $) over G(s) {
  input x: R(s) + rebase(V,  # $
    eye(2) + len($)*unit(0, 1, size=2))
  output y: R(s) + V = x |> emlp(2*R(s) + Scalar + V) |> linear(R(s) + V)
}"""
STRINGS = [
    *('\'"""+MARK+"""\'', "\"'''+MARK+'''\"", "\"'+MARK+'\"", "'\\\"+MARK+\"\\'", '"\\N{MARK} {MARK} \\"'),
    *('"a\fMARK\u2028MARK\x85MARK\x0bMARK"', '"MARK\0"', '"${MARK} $MARK"', '"MARK\ud800"'),
]


@pytest.mark.parametrize("target", ["jax", "torch"])
@pytest.mark.parametrize("string", STRINGS, ids=range(len(STRINGS)))
def test_a_string_is_only_ever_a_constant(string, target):
    typed = elaborate(text_source(f"{string}.emlp", PROGRAM.replace("$", string)))
    files = pipeline.emit(pipeline.analyse(typed).blocks, target)
    nodes = [node for name in files if name.endswith(".py") for node in ast.walk(ast.parse(files[name]))]
    assert any(isinstance(node, ast.Constant) and "MARK" in str(node.value) for node in nodes)
    assert not any(isinstance(node, ast.Name) and "MARK" in node.id for node in nodes)
