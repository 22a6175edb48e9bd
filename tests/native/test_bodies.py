"""Long loops on edges, which are reordered, cut into parts and summed in runs, against the interpreter."""

import numpy as np
import pytest

from emlpc.ir import build
from emlpc.loops.cpu import paths
from emlpc.native.network import NativeNetwork
from tests.compiler.harness import slow_if
from tests.compiler.with_sets import SetCase
from tests.native.checks import interpreted, needs_a_compiler, random_batch, run, with_gradients, worst
from tests.native.tensor_programs import argument, called, compiled

pytestmark = needs_a_compiler

MESSAGES = """model M(C = 16) over O(3) { set Atom
  input position: Point(V) per Atom  input h: C*Scalar + C*V per Atom
  set Bond = pairs(Atom)
  let apart = source(position, Bond) - target(position, Bond)
  let paths = couple(source(linear(h, typeof(h)), Bond), harmonics(apart, 2), Scalar + V + Harmonic(2))
  let heard = sum(paths*linear(sin(inner(apart)), copies(paths)*Scalar), Bond)
  output y: Scalar = sum(linear(inner(heard), Scalar), Atom)/1000 }"""


@pytest.mark.parametrize("copies", [16, *(pytest.param(k, marks=slow_if(True)) for k in (4, 8, 20))])
def test_a_loop_that_is_cut_between_its_paths_keeps_its_values(copies, monkeypatch):
    monkeypatch.setattr(paths, "_MOST_VALUES", 150)
    monkeypatch.setattr(paths, "_MOST_SUMS", 7)
    case = SetCase(MESSAGES, sizes=(2,), C=copies)
    batch = random_batch(case, (40, 1, 3))  # a run of edges may be longer than a tile, or empty
    wanted = interpreted(case, batch)
    for dtype, tolerance in [(np.float64, 1e-9), *[(np.float32, 1e-2)] * (copies == 8)]:
        native = NativeNetwork(case.model.network.graph, dtype, results=with_gradients, tables=False)
        assert worst(run(native, case, batch, 2), wanted) < tolerance


def test_a_slice_is_transposed_from_its_own_start():
    matrix = build.reshape(build.part(argument("x", 300), 0, 100, 300), [10, 20])
    function = compiled({"y": build.transpose(matrix, [1, 0])}, {}, np.float64)
    x = np.arange(300.0)
    np.testing.assert_array_equal(called(function, {"x": x}, {})["y"], x[100:].reshape(10, 20).T)
