"""Built packages keep the digits of long sums and of far points, and refuse what they cannot compute."""

from functools import cache, partial

import jax
import numpy as np
import pytest

import emlpc
from emlpc import pipeline
from emlpc.backends.jax.segments import gather, segment_sum
from emlpc.backends.loader import import_package
from emlpc.diagnostics import Fault
from emlpc.ir.scalers import Scaler
from emlpc.model import with_network
from tests.targets.cases import session_of

torch = pytest.importorskip("torch")

MANY, FAR = 200_000, np.array([450_000, 5_400_000, 300.0])
KEY = jax.random.key(0)

SUMS = """model M over Trivial(1) {
  set Node
  set Link from Node to Node
  input x: Scalar per Node
  output average: Scalar = mean(x, Node)
  output hub: Scalar per Node = sum(source(x, Link), Link)
}"""
TWO_POINTS = """model M over O(3) {
  input a: Point(V)
  input b: Point(V)
  output length: Scalar = norm(a - b)*param(Scalar, init=1)
  output beyond: Point(V) = a + (a - b)
}"""
CLOUD = """model M over O(3) {
  set Body
  input position: Point(V) per Body
  output radius: Scalar per Body = norm(position - mean(position, Body))
  output centre: Point(V) = mean(position, Body)
}"""


@cache
def built(source, target):
    files = pipeline.emit(emlpc.compile_source(source).network.graph, target)
    return session_of(files) if target == "onnx" else import_package(files)


@pytest.mark.parametrize("target", ["jax", "torch", "onnx"])
def test_a_mean_and_a_hub_of_many_terms(target):
    sample = {"x": np.full(MANY, 0.1, "f"), "Link": np.stack([np.arange(MANY), np.zeros(MANY, int)], 1)}
    joined = built(SUMS, "torch").batch([sample])
    if target == "jax":
        found = built(SUMS, target).apply({}, built(SUMS, target).batch([sample]))
    elif target == "torch":
        found = built(SUMS, target).Model()(joined)
    else:
        names, feed = ["average", "hub"], {name: x.numpy() for name, x in joined.items()}
        found = dict(zip(names, built(SUMS, target).run(names, feed), strict=True))
    assert float(found["average"][0, 0]) == pytest.approx(0.1, rel=1e-6)
    assert float(found["hub"][0, 0]) == pytest.approx(0.1 * MANY, rel=1e-6)


@pytest.mark.parametrize("columns", [1, 16])
def test_jax_keeps_them_in_the_derivative_of_a_gather_and_under_vmap(columns):
    index, tenths = np.zeros((2, 20_000), np.int32), np.full((2, 20_000, columns), 0.1, "f")
    total = jax.jit(jax.vmap(lambda x, index: segment_sum(x, index, 0, 3)))(tenths, index)
    gradient = jax.jit(jax.grad(lambda y, index: 0.1 * gather(y, index, 0).sum()))(total[0], index[0])
    np.testing.assert_allclose([total[1, :, 0], gradient[:, 0]], [[2000, 0, 0]] * 2, rtol=1e-6)


def test_torch_keeps_them_in_the_derivative_of_a_gather():
    x, index = torch.ones(2, requires_grad=True), torch.zeros(2, MANY, dtype=torch.long)
    (0.1 * built(SUMS, "torch").Model()({"x": x, "Link_index": index})["hub"]).sum().backward()
    assert x.grad.tolist() == pytest.approx([0.1 * MANY, 0], rel=1e-6)


@pytest.mark.parametrize("target", ["jax", "torch"])
def test_far_points_without_sets(target):
    package, a, b = built(TWO_POINTS, target), FAR + np.array([0.03, 0.04, 0]), np.tile(FAR, (2, 1))
    run = package.Model() if target == "torch" else partial(package.apply, package.init(KEY))
    with torch.no_grad():
        flat, named = run(np.hstack([[a, a], b])), run({"a": a, "b": b})
    for length, beyond in (flat[:, :1], flat[:, 1:]), (named["length"], named["beyond"]):
        np.testing.assert_allclose(length, [[0.05]] * 2, rtol=1e-6)
        np.testing.assert_allclose(beyond, 2 * a - b, rtol=2e-7)
        assert np.asarray(beyond).dtype == np.float32


def test_apply_is_still_exported_as_a_jitted_function():
    package = built(TWO_POINTS, "jax")
    given = package.init(KEY), np.arange(6, dtype="f")
    assert jax.export.export(package.apply)(*given).call(*given)[0] == pytest.approx(27**0.5)


@pytest.mark.parametrize("target", ["jax", "torch"])
def test_far_points_of_each_sample(target):
    package, near = built(CLOUD, target), np.random.default_rng(0).uniform(size=(5, 3))
    origins = FAR, 0 * FAR, -FAR
    batch = package.batch([{"position": near + origin} for origin in origins])
    found = batch.split(package.Model()(batch) if target == "torch" else package.apply({}, batch))
    for y, origin in zip(found, origins, strict=True):
        np.testing.assert_allclose(y["radius"][:, 0], np.linalg.norm(near - near.mean(0), axis=1), rtol=1e-5)
        np.testing.assert_allclose(y["centre"], near.mean(0) + origin, rtol=1e-6)


def test_scalers_that_float32_cannot_apply_are_refused_in_it():
    model = emlpc.compile_source(
        "model M over Trivial(1) { input t: Scalar  output y: Scalar = linear(t, Scalar) }"
    )
    graph, scalers = model.network.graph, {"t": Scaler(np.array([1.7e9]), np.array([60.0]))}
    params = {name: np.ones(weight.shape) for name, weight in graph.weights.items()}
    package, t = import_package(pipeline.emit(graph, "torch", scalers, params)), np.array([[1.7e9 + 6]])
    with pytest.raises(ValueError, match=r"`t`.*float64"):
        package.Model()(t)
    with pytest.raises(ValueError, match=r"`t`.*float64"):
        with_network(model, scalers=scalers).apply(params, t)
    with pytest.raises(Fault, match=r"`t`.*float32"):
        pipeline.emit(graph, "onnx", scalers, params)
    net = package.Model(dtype=torch.float64)
    assert (net(t) - net(t - 6)).item() == pytest.approx(0.1)
