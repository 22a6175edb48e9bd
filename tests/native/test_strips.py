"""Rows with many sites, which are taken in strips and partly computed again, against the interpreter."""

import numpy as np
import pytest

from emlpc.backends.c import lowering
from emlpc.loops.cpu import scheduler, strips, unroll
from emlpc.loops.cpu.steps import Strips
from emlpc.loops.plan import sites
from emlpc.native.network import NativeNetwork
from tests.compiler.harness import EXAMPLES, Case, slow_if
from tests.compiler.random_programs import GROUPS, random_program
from tests.native.checks import interpreted, needs_a_compiler, random_batch, run, with_gradients, worst

pytestmark = needs_a_compiler

PERMUTED = {
    "S(5)": GROUPS["S(3)"],
    "S(5) * O(2)": GROUPS["S(3) * O(2)"],
    "S(5) * S(3)": GROUPS["Z(3) * S(2)"],
}


@pytest.fixture
def walks(monkeypatch):
    """The walks over strips that are scheduled."""
    found = []

    def in_strips(*args):
        steps = strips.in_strips(*args)
        found.extend(step for step in steps if isinstance(step, Strips))
        return steps

    monkeypatch.setattr(scheduler, "in_strips", in_strips)
    return found


def error(case):
    batch = random_batch(case, 3)
    native = NativeNetwork(case.model.network.graph, np.float64, results=with_gradients)
    return worst(run(native, case, batch, 2), interpreted(case, batch))


@pytest.mark.parametrize(
    ("name", "n"),
    [
        ("graph", 35),
        ("sets", 1100),  # its sums have blocks and a tail
        *(
            pytest.param(*one, marks=slow_if(True))
            for one in [("graph", 64), ("sets", 2048), ("cloud", 1100)]
        ),
    ],
)
def test_a_wide_row_keeps_its_values(name, n, walks):
    assert error(Case(EXAMPLES / f"{name}.emlp", samples=1, n=n)) < 1e-9
    assert any(walk.local for walk in walks)


@pytest.mark.parametrize("seed", [pytest.param(k, marks=slow_if(k != 3)) for k in range(8)])
@pytest.mark.parametrize("group", PERMUTED)
def test_random_programs_in_strips_of_two_sites(group, seed, monkeypatch, walks):
    monkeypatch.setitem(vars(lowering.NATIVE.costs), "many_sites", 3)
    monkeypatch.setattr(lowering, "_MANY_SITES", 3)
    monkeypatch.setattr("emlpc.native.network.FEW_ROWS", 0)
    for module, name in (sites, "_FEWEST_SITES"), (strips, "MOST_LANES"):
        monkeypatch.setattr(module, name, 2)
    for module, name in (sites, "_LEAST_ROW"), (strips, "_STRIP"), (unroll, "_LEAST_SPLIT"):
        monkeypatch.setattr(module, name, 1)
    assert error(Case(random_program(group, seed, summands=PERMUTED[group]), samples=1)) < 1e-8
    assert walks or seed != 3
