"""Work without rows is shared among the threads, and updates arrays in place."""

import numpy as np
import pytest

from emlpc.ir import build
from emlpc.ir.build import Formula
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import Interpreter
from emlpc.ir.sizes import BATCH
from emlpc.loops.cpu.scheduler import scheduled
from emlpc.loops.cpu.steps import Loop, Matmul
from emlpc.loops.plan.simplify import simplified
from emlpc.lower.reverse import gradients
from tests.native.checks import needs_a_compiler
from tests.native.tensor_programs import argument, called, compiled


def step(width):
    """A step with momentum and clipping, of a layer whose kernel is gathered, transposed and multiplied."""
    size = width * width
    weights, momentum, x = argument("weights", size), argument("momentum", size), argument("x", BATCH, width)
    square = build.gather(build.reshape(weights, [width, width]), 0, np.arange(width) // 2)
    kernel = build.einsum(
        "ij,kj->ik", square, build.transpose(build.reshape(weights, [width, width]), [1, 0])
    )
    loss = build.reduce(build.apply("sin", build.einsum("bi,ik->bk", x, kernel)), [0, 1])
    gradient = Formula(gradients(loss, [weights])[0])
    norm = Formula(build.reduce((gradient * gradient).tensor, [0])).apply("sqrt")
    velocity = 0.9 * Formula(momentum) + gradient / norm
    moved = Formula(weights) - 0.1 * velocity + 0.01 * Formula(momentum)
    a, b = argument("a", 40), argument("b", 40)
    turned = build.gather(a, 0, np.arange(40)[::-1])
    return {"loss": loss, "momentum": velocity.tensor, "weights": moved.tensor, "a": b, "b": turned}


@needs_a_compiler
@pytest.mark.parametrize("width", [5, 203])
def test_an_update_in_place_is_right_on_any_number_of_threads(width):
    results, rng = step(width), np.random.default_rng(0)
    shapes = {"weights": width * width, "momentum": width * width, "x": (1, width), "a": 40, "b": 40}
    given = {name: rng.normal(size=shape) / width for name, shape in shapes.items()}
    exact = Interpreter({}, given, sizes={BATCH: 1})
    exact.run(in_order(results.values()))
    function = compiled(results, {}, np.float64)
    weights = []
    for threads in 1, 2, 5, 5:
        state = {name: x.copy() for name, x in given.items()}
        found = state | {"loss": called(function, state, {BATCH: 1}, threads)["loss"]}
        for name, y in results.items():
            np.testing.assert_allclose(found[name], exact.values[y], rtol=1e-9, atol=1e-14, err_msg=name)
        weights.append(found["weights"].tobytes())
    assert weights[-1] == weights[-2]


def regions_without_rows(width):
    regions = scheduled(simplified(step(width), noisy=False), {}).regions
    return [region for region in regions if region.rows is None]


def test_all_large_steps_are_split_and_the_update_is_one_loop():
    regions = regions_without_rows(512)
    steps = {
        x: x in region.splits for region in regions for x in region.steps if isinstance(x, Loop | Matmul)
    }
    assert all(is_split for x, is_split in steps.items() if np.prod(x.sizes) >= 512 * 512)
    written = [{store.target.buffer.name for store in x.stores} for x in steps if isinstance(x, Loop)]
    assert {"weights", "momentum"} in written


def test_threads_do_not_meet_within_small_work():
    assert [region.splits for region in regions_without_rows(5)] == [{}, {}]
