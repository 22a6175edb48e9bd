"""The compact code of a brief job, which loops over a coupling's non-zeros."""

import jax
import pytest

import emlpc
from emlpc.loops.cpu import nests
from emlpc.native import network
from emlpc.native.jobs import effort_for
from tests.compiler.harness import EXAMPLES
from tests.compiler.with_sets import SetCase
from tests.native.checks import assert_agrees, needs_a_compiler

pytestmark = needs_a_compiler

COUPLED = """model M over O(3) {{
  set Node
  input position: Point(V) per Node
  set Pair = pairs(Node)
  let Y = harmonics(source(position, Pair) - target(position, Pair), 2)
  let h = linear(sum(Y, Pair), {0}*typeof(Y))
  output y: V per Node = linear(sum(couple(source(h, Pair), Y, V), Pair), V)
}}"""
CASES = {
    "across the rows": lambda: SetCase(COUPLED.format(3), sizes=(3,)),
    "along the channels": lambda: SetCase(COUPLED.format(19), sizes=(3,)),
    "mace": lambda: SetCase(EXAMPLES / "mace.emlp", sizes=(2,), width=13),
}


@pytest.mark.parametrize(
    "name",
    [name if name == "across the rows" else pytest.param(name, marks=pytest.mark.slow) for name in CASES],
)
def test_it_agrees_with_the_oracle(name, monkeypatch):
    listed, by_terms = [], nests.Nests._by_terms
    monkeypatch.setattr(nests.Nests, "_by_terms", lambda *args: listed.append(1) or by_terms(*args))
    monkeypatch.setattr(nests, "_FEW_TERMS", 2)
    monkeypatch.setitem(network.NativeNetwork.__init__.__kwdefaults__, "effort", "compact")
    with jax.enable_x64(True):
        assert_agrees(CASES[name]())
    assert listed


def test_only_a_short_job_with_many_terms_is_compact():
    few, many = (emlpc.compile(EXAMPLES / f"{name}.emlp").network.graph for name in ("policy", "mace"))
    assert [effort_for(few, numbers) for numbers in (1e6, 2e8)] == ["brief", "full"]
    assert [effort_for(many, numbers) for numbers in (1e6, 2e8, 1e10)] == ["compact", "compact", "full"]
