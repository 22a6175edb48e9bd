"""The tensor program itself: its interpreter, its verifier, and derivatives by data and by weights."""

from dataclasses import replace

import numpy as np
import pytest

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.build import Formula
from emlpc.ir.functions import FUNCTIONS, lookup
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter, interpret
from emlpc.ir.sizes import BATCH, Symbol, symbols
from emlpc.ir.tensors import DType, Tensor
from emlpc.ir.verifier import verify_program, verify_tensor
from emlpc.lower import named
from emlpc.lower.regroup import fold_products
from emlpc.lower.reverse import gradients
from tests.compiler.harness import Case, relative, with_passes
from tests.compiler.test_lowerings import LOWERINGS

NODES, EDGES = Symbol("nodes"), Symbol("edges")
ON_NODES = Tensor(t.Argument("on_nodes"), (), (2, NODES))
ON_EDGES = Tensor(t.Argument("on_edges"), (), (2, EDGES))
TARGET = Tensor(t.Argument("target"), (), (EDGES,), DType.INDEX)
GRAPH = {
    "on_nodes": np.array([[1.0, 2, 3], [-4, -5, -6]]),
    "on_edges": np.array([[1.0, 7, 7, 9, 100], [-1, -2, -3, -4, 100]]),
    "target": np.array([0, 0, 0, 2, 3]),  # node 1 has no edge, and the last edge is padding
}


def value(y, arguments, weights=None):
    tensors = in_order([y])
    for tensor in tensors:
        verify_tensor(tensor)
    machine = Interpreter(weights or {}, arguments, sizes={NODES: 3, EDGES: 5})
    machine.run(tensors)
    return machine.values[y]


def central_difference(function, point, direction, step=1e-5):
    moved = ({k: x + sign * step * direction.get(k, 0) for k, x in point.items()} for sign in (1, -1))
    above, below = map(function, moved)
    return (above - below) / (2 * step)


@pytest.mark.parametrize("name", [name for name in LOWERINGS if name != "a gradient of a gradient"])
def test_the_interpreter_agrees_with_the_oracle_and_weights_have_their_gradients(name):
    source, costs, _ = LOWERINGS[name]
    case = Case(source)
    wanted = case.oracle(case.params, case.x)
    for passes in {}, with_passes(fold_products):
        program = case.program(**costs | passes)
        assert relative(interpret(program, case.params, {"x": case.x})["y"], wanted) < 1e-10

    loss = build.apply("sin", program.outputs["y"])
    weights = [s.tensor for s in program.on_weights if isinstance(s.tensor.op, t.Parameter)]
    direction = {w.op.name: case.rng.normal(size=w.shape) * case.params[w.op.name].std() for w in weights}
    found = sum(
        np.sum(value(slope, {"x": case.x}, case.params) * direction[w.op.name])
        for w, slope in zip(weights, gradients(loss, weights), strict=True)
    )
    measured = central_difference(lambda w: value(loss, {"x": case.x}, w).sum(), case.params, direction)
    assert found == pytest.approx(measured, rel=1e-6, abs=1e-9)


def test_a_coupling_stays_one_op_through_differentiation():
    body = "grad(linear(inner(product(x, x, 2*Harmonic(2))), Scalar), x)"
    case = Case(f"model M over SO(3) {{ input x: 2*V  output y: 2*V = {body} }}")
    whole, expanded = (case.program(**passes).statements for passes in (with_passes(), {}))
    assert sum(isinstance(s.tensor.op, t.Coupling) for s in whole) == 5  # one forwards, and two back for each
    assert not any(isinstance(s.tensor.op, t.Coupling) for s in expanded)


def test_the_work_on_weights_is_apart_from_that_on_data():
    source, costs, _ = LOWERINGS["dense kernel"]
    program = Case(source).program(**costs)
    assert any(isinstance(s.tensor.op, t.Einsum) for s in program.on_weights)
    assert not any(symbols(s.tensor.shape) for s in program.on_weights)
    assert all(symbols(s.tensor.shape) for s in program.on_data)


@pytest.mark.parametrize(
    ("y", "wanted"),
    [
        (build.gather(ON_NODES, 1, TARGET), [[1, 1, 1, 3, 0], [-4, -4, -4, -6, 0]]),
        (build.segment(ON_EDGES, 1, TARGET, NODES), [[15, 0, 9], [-6, 0, -4]]),
        (build.segment(ON_EDGES, 1, TARGET, NODES, "max"), [[7, 0, 9], [-1, 0, -4]]),
        (build.reduce(ON_NODES, [1], "mean"), [2, -5]),
        (build.reduce(ON_NODES, [0], "max"), [1, 2, 3]),
    ],
)
def test_gathers_and_reductions_have_their_values_and_two_derivatives(y, wanted):
    np.testing.assert_array_equal(value(y, GRAPH), wanted)
    rng = np.random.default_rng(0)
    [x] = {ON_NODES, ON_EDGES} & set(in_order([y]))
    point = GRAPH | {x.op.name: rng.normal(size=GRAPH[x.op.name].shape)}
    direction = {x.op.name: rng.normal(size=point[x.op.name].shape)}
    for _ in range(2):
        loss = build.apply("sin", y)
        [y] = gradients(loss, [x])
        measured = central_difference(lambda at, loss=loss: value(loss, at).sum(), point, direction)
        assert np.sum(value(y, point) * direction[x.op.name]) == pytest.approx(measured, rel=1e-7)


def test_a_selection_ignores_what_it_does_not_choose_in_value_and_derivative():
    x, at = Formula(ON_NODES), {"on_nodes": np.array([[1.0, 2, np.nan], [-4, 0, 3]])}
    first_row = Formula(build.part(ON_NODES, 0, 0, 1))
    for chosen, wanted, derivative in [
        ((x < 2).where(3 * x, 7), [[3, 7, 7], [-12, 0, 7]], [[3, 0, 0], [3, 3, 0]]),
        ((x >= 2).where(first_row, -1), [[-1, 2, -1], [-1, -1, np.nan]], [[0, 1, 1], [0, 0, 0]]),
        (x.equals(x).where(x / 2, 0), [[0.5, 1, 0], [-2, 0, 1.5]], [[0.5, 0.5, 0], [0.5, 0.5, 0.5]]),
    ]:
        np.testing.assert_array_equal(value(chosen.tensor, at), wanted)
        np.testing.assert_array_equal(value(gradients(chosen.tensor, [ON_NODES])[0], at), derivative)


def test_ties_share_the_derivative_of_a_maximum():
    [slope] = gradients(build.segment(ON_EDGES, 1, TARGET, NODES, "max"), [ON_EDGES])
    np.testing.assert_array_equal(value(slope, GRAPH), [[0, 0.5, 0.5, 1, 0], [1, 0, 0, 1, 0]])
    [slope] = gradients(build.reduce(ON_EDGES, [0], "max"), [ON_EDGES])
    np.testing.assert_array_equal(value(slope, GRAPH), [[1, 1, 1, 1, 0.5], [0, 0, 0, 0, 0.5]])


@pytest.mark.parametrize(
    ("name", "exponent"),
    [
        *((name, 0.0) for name in FUNCTIONS if name not in ("stop_gradient", "deviation")),
        ("power", -1.5),
        ("guarded_power", 0.5),
        ("at_least", 0.5),
        ("at_most", 0.5),
    ],
)
def test_each_row_of_the_table_of_functions_is_true(name, exponent):
    function = lookup(name, exponent)
    x = Tensor(t.Argument("x"), (), (BATCH,))
    with np.errstate(all="ignore"):
        points = np.linspace(-3.1, 3.1, 20)
        points = points[np.isfinite(function.value(np, points))]
        assert function.odd == np.allclose(function.value(np, -points), -function.value(np, points))
        assert function.keeps_zero == (function.value(np, np.zeros(1)) == 0).all()
    [slope] = gradients(build.apply(name, x, exponent), [x])
    measured = central_difference(lambda at: function.value(np, at["x"]), {"x": points}, {"x": 1})
    np.testing.assert_allclose(value(slope, {"x": points}), measured, rtol=1e-6, atol=1e-9)
    if function.mean_square != 1:
        z, weights = np.polynomial.hermite_e.hermegauss(150)
        assert np.average(function.value(np, z) ** 2, weights=weights) == pytest.approx(
            function.mean_square, abs=2e-3
        )


@pytest.mark.parametrize(
    "wrong",
    [
        Tensor(t.Reshape(), (ON_NODES,), (NODES, 2)),
        Tensor(t.Reshape(), (ON_NODES,), (2, EDGES)),
        Tensor(t.Add(), (ON_NODES, ON_EDGES), (2, NODES)),
        Tensor(t.Gather(1), (ON_NODES, ON_EDGES), (2, 2, EDGES)),
        Tensor(t.Gather(0), (ON_NODES, build.indices([2])), (1, NODES)),
        Tensor(t.Scale(2.0), (TARGET,), (EDGES,)),
        Tensor(t.Map("nonesuch"), (ON_NODES,), (2, NODES)),
        Tensor(t.Einsum("an,an->n"), (ON_NODES, ON_EDGES), (NODES,)),
    ],
)
def test_the_verifier_refuses(wrong):
    with pytest.raises(AssertionError, match="cannot come from"):
        verify_tensor(wrong)


def test_the_verifier_refuses_a_program_out_of_order():
    program = Case(LOWERINGS["copies"][0]).program()
    with pytest.raises(AssertionError, match="before an input"):
        verify_program(replace(program, statements=program.statements[::-1]))


def test_a_matrix_may_take_a_named_axis_to_itself():
    axis, matrix = named.Axis("copy", 2, (0,)), np.array([[1.0, 2], [3, 4]])
    y = named.transform(named.Named.of(np.array([5.0, 7]), [axis]), matrix, [axis], [axis])
    machine = Interpreter({}, {})
    machine.run(in_order([y.tensor]))
    assert y.axes == (axis,) and machine.values[y.tensor].tolist() == [19, 43]
    with pytest.raises(AssertionError, match="named twice"):
        named.Named.of(matrix, [axis, axis])
