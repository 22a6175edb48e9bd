"""The choices made for PyTorch and ONNX Runtime keep the function, and ONNX's sums lose no term."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.backends.onnx import target
from emlpc.ir import tensors as t
from emlpc.ir.sizes import BATCH, Part, symbols
from emlpc.lower.contractions import ONNX_RUNTIME
from emlpc.lower.costs import Layout
from emlpc.lower.couplings import every_form, with_forms
from emlpc.lower.eager.choices import eager_lowering
from emlpc.lower.program import Lowering, lower
from tests.compiler import test_sets, test_tiles
from tests.compiler.harness import Case, program
from tests.compiler.random_programs import GROUPS, random_program, random_program_with_sets
from tests.compiler.test_gpu_form import slow_but
from tests.compiler.with_sets import SetCase
from tests.targets.cases import session_of

WITH_SETS = test_sets.MODELS | test_tiles.MODELS
# Short loops are dear and transposes nearly free, so most tensors get their rows last.
KEEN = eager_lowering(replace(ONNX_RUNTIME, start=0, loop=1000, strided_copy=0.01))

SUMS = """model M(n = 1) over Trivial(1) {
  set Node
  set Link from Node to Node
  input x: n*Scalar per Link
  output total: n*Scalar per Node = sum(x, Link)
  output largest: n*Scalar per Node = max(x, Link)
}"""
MESSAGES = """model M over O(3) {
  set Node
  set Link from Node to Node
  input h: 32*Scalar per Node
  input r: V per Link
  output y: 32*V per Node = sum(couple(source(h, Link), r, V), Link)
}"""


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("form", range(4))
def test_each_form_of_a_coupling_and_of_its_gradient_keeps_the_function(form):
    def in_that_form(program, costs):
        return with_forms(program, lambda z: every_form(z)[form % len(every_form(z))])

    body = "grad(linear(inner(product(x, linear(x, typeof(x)), Adjoint)), Scalar), x)"
    case = Case(program("SU(3)", "2*Adjoint", "2*Adjoint", body))
    for layout in Layout.batch_first, Layout.batch_last:
        assert case.interpreted_error(lowering=Lowering(layout=layout, tensor_passes=(in_that_form,))) < 1e-12


def has_rows_last(program):
    products = (s.tensor for s in program.statements if s.tensor.op.is_product and len(s.tensor.shape) > 1)
    return any(symbols(y.shape[-1:]) and not symbols(y.shape[:1]) for y in products)


@pytest.mark.parametrize(("copies", "is_last"), [(2, True), (256, False)])
def test_the_batch_comes_last_where_copies_are_few(copies, is_last):
    case = Case(
        program("O(3)", "2*V", "V", f"x |> linear(gated({copies}*V)) |> gate({copies}*V) |> linear(V)")
    )
    products = [s.tensor for s in case.program(target.LOWERING).on_data if isinstance(s.tensor.op, t.Einsum)]
    assert all((y.shape[-1] == BATCH) == is_last for y in products)
    assert case.interpreted_error(lowering=target.LOWERING) < 1e-12


@pytest.mark.parametrize("name", slow_but(WITH_SETS, "stress through offsets"))
def test_rows_that_move_last_keep_their_values(name):
    case = SetCase(WITH_SETS[name], sizes=(2, 0, 3))
    assert name != "stress through offsets" or has_rows_last(case.program(KEEN))
    assert case.interpreted_error(lowering=KEEN) < 1e-10
    in_tiles = replace(target.LOWERING, tensor_passes=KEEN.tensor_passes)
    assert case.interpreted_error(lowering=in_tiles, tiled_from=0) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("group", GROUPS)
def test_random_programs(group):
    for seed in range(3):
        assert Case(source := random_program(group, seed)).interpreted_error(lowering=KEEN) < 1e-10, source
        source = random_program_with_sets(group, seed)
        assert SetCase(source, sizes=(3, 0, 1)).interpreted_error(lowering=KEEN) < 1e-9, source


@pytest.mark.parametrize("name", slow_but(WITH_SETS, "stress through offsets"))
def test_onnx_in_tiles_agrees_with_the_oracle(name, monkeypatch):
    monkeypatch.setattr(target, "LOWERING", replace(target.LOWERING, costs=replace(KEEN.costs, tiled_from=0)))
    case = SetCase(WITH_SETS[name], sizes=(4, 0, 1, 3))
    session = session_of(pipeline.emit(case.graph, "onnx", trained=case.params))
    torch_sets = pytest.importorskip("tests.targets.test_sets")
    batch = torch_sets.import_package(pipeline.emit(case.graph, "torch")).batch(
        [torch_sets.as_given(case.graph, x) for x in case.samples]
    )
    names = list(case.graph.outputs)
    found = dict(zip(names, session.run(names, torch_sets.single(batch)), strict=True))
    assert np.max(case.compared(found)) < 1e-4


@cache
def on_threads(source, **defines):
    runtime = pytest.importorskip("onnxruntime")
    graph, options = emlpc.compile_source(source, **defines).network.graph, runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 4, 4
    session = runtime.InferenceSession(pipeline.emit(graph, "onnx")["model.onnx"], options)

    def run(nodes, ends, **inputs):
        structure = {
            "Link_index": np.int64(ends),
            "Node_batch": np.zeros(nodes, int),
            "num_graphs": np.array(1),
        }
        return session.run(None, structure | {name: np.float32(x) for name, x in inputs.items()})

    return run


def targets(kind, nodes, rng):
    edges = {"none": 0, "even": 3000, "dense": 20_000, "hub": 3000}[kind]
    found = rng.integers(1, nodes, edges)  # in no order, and none to the first node
    return np.where(rng.random(edges) < 0.9, 7, found) if kind == "hub" else found


@pytest.mark.parametrize("columns", [3, 16])
@pytest.mark.parametrize("kind", ["none", "even", "dense", "hub"])
def test_repeated_indices_on_several_threads_lose_nothing_and_a_nan_stays_in_its_place(kind, columns):
    rng = np.random.default_rng(0)
    ends = targets(kind, 100, rng)
    x = rng.integers(-9, 0, (len(ends), columns)).astype(float)
    x[:1, 0] = np.nan
    total, largest = on_threads(SUMS, n=columns)(100, [ends, ends], x=x)
    np.testing.assert_array_equal(total, [x[ends == k].sum(0) for k in range(100)])
    wanted = [x[ends == k, 1:].max(0) if k in ends else np.zeros(columns - 1) for k in range(100)]
    np.testing.assert_array_equal(largest[:, 1:], wanted)


@pytest.mark.parametrize("kind", ["none", "even", "dense", "hub"])
def test_tiles_hold_every_edge_once_and_refuse_an_end_that_is_no_element(kind):
    lowered = lower(emlpc.compile_source(MESSAGES).network.graph, lowering=target.LOWERING)
    assert any(Part.TILE.of("Link") in s.tensor.shape for s in lowered.statements)
    rng, run = np.random.default_rng(0), on_threads(MESSAGES)
    ends = targets(kind, 100, rng)
    sources, h, r = rng.permutation(ends), rng.normal(size=(100, 32)), rng.normal(size=(len(ends), 3))
    wanted = np.zeros((100, 32, 3))
    np.add.at(wanted, ends, h[sources, :, None] * r[:, None])
    np.testing.assert_allclose(run(100, [sources, ends], h=h, r=r)[0], wanted.reshape(100, -1), atol=2e-4)
    for wrong in [[100], [0]], [[0], [100]], [[-1], [0]]:
        with pytest.raises(Exception, match="out of"):
            run(100, wrong, h=h, r=np.ones((1, 3)))
