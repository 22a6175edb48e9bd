"""Checking one expression through the NumPy interpreter, which compiles nothing and so is quick."""

import numpy as np
import pytest

import emlpc
from emlpc.ir.interpreter import interpret
from tests.compiler.harness import Case, relative

# `Slow` has boosts and a mirror in (t, x), where light has the speed 3.
GROUPS = """group Signed on 2 { discrete perm([1, 0], signs=[-1, -1]) }
group Slow on 2 { lie [[0, 1/9], [1, 0]]  discrete diag([1, -1]) }
"""


def source(group, x, body):
    return f"{GROUPS}model M over {group} {{ input x: {x}  let h = {body}  output y: typeof(h) = h }}"


def interpreted(case, params, x):
    return interpret(case.program(), params, {"x": x})["y"]


def results(group, x, body, inputs=None, prelude=""):
    """The inputs and the outputs, which are first checked against the oracle and under the group."""
    case = Case(prelude + source(group, x, body))
    if inputs is not None:
        case.x = np.array(inputs, float)
    y = interpreted(case, case.params, case.x)
    assert relative(y, case.oracle(case.params, case.x)) < 1e-11
    for g in (case.model.group.sample(case.rng) for _ in range(3)):
        moved = interpreted(case, case.params, case.model.input_rep.act(g, case.x))
        assert relative(moved, case.model.output_rep.act(g, y)) < 1e-9
    return case.x, y


def only_error(text):
    """The code of a program's one error, and all that it says."""
    with pytest.raises(emlpc.CompileError) as raised:
        emlpc.compile_source(text)
    [error] = raised.value.diagnostics
    return error.code, f"{error.message} {error.label} {error.hint}"
