"""`model.native()` computes what the JAX package does, under JAX's transformations."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emlpc.lower import tables
from emlpc.native import xla_call
from tests.native.engines import LABELLED, LINKED, RADIAL, ROWS, crystal, graphs, needs_compiler, scaled
from tests.training.with_sets import with_weights

pytestmark = needs_compiler

ATTENDING = """
    model Attending over Trivial(1) {
      set Token
      input x: 2*Scalar per Token
      output y: 2*Scalar per Token = attention(x, x, linear(x, 2*Scalar), Token)
    }"""
KEY = 7


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def rows():
    return scaled(ROWS, x=(0.0, 2.0), size=(5.0, 3.0))


def assert_agree(function, model, tolerance=1e-11):
    """`function` takes an `apply`. Each array is compared relative to its largest entry."""
    found, wanted = function(model.native().apply), function(model.apply)
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        size = np.nanmax(np.abs(theirs), initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * size)


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def loss(outputs):
    return sum(jnp.sin(y + 1).sum() for y in jax.tree.leaves(outputs))


def test_flat_arrays_and_dicts_with_any_leading_axes(rows, x64):
    model, params = rows
    assert_agree(lambda apply: apply(params, normal(3, 3, 5)), model)
    assert_agree(lambda apply: apply(params, {"x": normal(4)}), model)
    assert "emlpc_native" in str(jax.make_jaxpr(model.native().only("y").apply)(params, normal(9, 5)))
    assert pickle.loads(pickle.dumps(model.native())).network.native
    with pytest.raises(ValueError, match="of size 5, but x has the shape"):
        model.native().apply(params, normal(9, 4))


def test_gradients_by_weights_and_inputs_with_the_same_dropout(rows, x64):
    model, params = rows

    def gradients(apply):
        return jax.value_and_grad(lambda *args: loss(apply(*args, key=jax.random.key(KEY))), (0, 1))

    assert_agree(lambda apply: jax.jit(gradients(apply))(params, normal(9, 5)), model)


WIDE = """model M over O(2) {
  input x: 2*V
  let h = x |> linear(gated(65*V)) |> gate(65*V) |> linear(66*V) |> norm |> linear(66*Scalar) |> tanh
  output y: V = linear(x, V)*linear(h, Scalar)
}"""


def test_a_gradient_reads_the_products_of_the_forward_pass(x64, monkeypatch):
    functions, registered = [], xla_call._registered
    monkeypatch.setattr(xla_call, "_registered", lambda one: functions.append(one.program) or registered(one))
    model, params = with_weights(WIDE)
    assert_agree(lambda apply: jax.value_and_grad(lambda w: loss(apply(w, normal(9, 4))))(params), model)
    forward, backward = functions
    assert backward.work["batch"] < 2.5 * forward.work["batch"]


@pytest.mark.slow
def test_residuals_under_further_transformations(x64):
    model, params = with_weights(WIDE)
    x = normal(9, 4)

    def by_x(apply):
        return jax.grad(lambda w, x: loss(apply(w, x)), 1)

    assert_agree(lambda apply: jax.grad(lambda w: loss(by_x(apply)(w, x)))(params), model)
    assert_agree(lambda apply: jax.hessian(lambda x: loss(apply(params, x)))(x), model)
    assert_agree(lambda apply: jax.jvp(apply, (params, x), (params, x)), model)
    assert_agree(lambda apply: jax.vmap(by_x(apply), (None, 0))(params, normal(3, 9, 4)), model)
    assert_agree(lambda apply: by_x(jax.checkpoint(apply))(params, x), model)


def test_vmap_over_rows_is_one_call_and_over_weights_a_loop(rows, x64):
    model, params = rows
    x, ensemble = normal(3, 2, 5), {name: np.stack([w, 2 * w], -1) for name, w in params.items()}
    assert_agree(lambda apply: jax.vmap(apply, (None, 1))(params, x.repeat(3, 0)), model)
    assert_agree(lambda apply: jax.vmap(apply, (3, None))(ensemble, normal(9, 5)), model)
    mapped = jax.vmap(model.native().apply, (None, 0))
    assert "scan" not in str(jax.make_jaxpr(jax.grad(lambda w: mapped(w, x).sum()))(params))


@pytest.mark.slow
def test_higher_derivatives_and_forward_mode(rows, x64):
    model, params = rows
    x = normal(2, 5)

    def penalty(apply):
        return lambda w: loss(jax.grad(lambda x: loss(apply(w, x)))(x))

    assert_agree(lambda apply: jax.grad(penalty(apply))(params), model)
    assert_agree(lambda apply: jax.hessian(lambda x: loss(apply(params, x)))(x), model)
    assert_agree(lambda apply: jax.jvp(apply, (params, x), (params, x)), model)
    assert_agree(lambda apply: jax.vmap(jax.grad(lambda *a: loss(apply(*a))), (None, 0))(params, x), model)


def test_a_bad_label_gives_nan_in_float32():
    model, params = with_weights(LABELLED, np.float32)
    x = np.array([[0, 2], [3, 2], [2, 3], [0.5, 1]], np.float32)
    assert_agree(lambda apply: apply(params, x), model, 1e-6)
    assert np.isnan(model.native().apply(params, x)).ravel().tolist() == [False, True, False, True]


def test_a_padded_batch_of_unsorted_edges_and_its_gradients(x64):
    model, params = scaled(LINKED, total=(1.0, 2.0))
    batch = model.batch(graphs((3, 7), (0, 0), (5, 12)))

    def gradients(apply):
        def objective(weights, length):
            outputs = apply(weights, type(batch)(batch.arrays | {"length": length}), key=jax.random.key(KEY))
            return loss(outputs), outputs

        return jax.grad(objective, (0, 1), has_aux=True)(params, batch.arrays["length"])

    assert_agree(gradients, model)

    for name, row, value in ("Link.source", 0, -1), ("Link.source", 0, 2**32), ("batch.real", 1, 0):
        spoilt = batch.arrays[name].astype(int if name != "batch.real" else float)
        spoilt[row] = value
        with pytest.raises(Exception, match="native code needs a batch as"):
            arrays = batch.arrays | {name: spoilt}
            jax.block_until_ready(model.native().apply(params, type(batch)(arrays), key=jax.random.key(KEY)))


def test_attention_within_padded_samples(x64):
    model, params = with_weights(ATTENDING)
    batch = model.batch([{"x": normal(count, 2)} for count in (3, 0, 8, 1, 2)])
    assert_agree(lambda apply: apply(params, batch), model)


@pytest.mark.slow
@pytest.mark.parametrize("steepness", [1, 300], ids=["tables pass", "tables fail"])
def test_a_potential_with_tables_and_its_gradients(steepness):
    pytest.importorskip("vesin")
    model, params = with_weights(RADIAL, np.float32)
    assert tables.tabulated_blocks(model.network.graph)
    params = {name: steepness * w if w.shape[-1] == 32 else w for name, w in params.items()}
    batch = model.batch([crystal((3, 3, 3)), crystal((2, 3, 4)), crystal((1, 1, 1))])

    def error(apply, weights, position):
        found = apply(weights, type(batch)(batch.arrays | {"position": position}))
        return (found["forces"] ** 2).sum() + found["energy"].sum()

    position = batch.arrays["position"]
    assert_agree(lambda apply: apply(params, batch), model, 1e-4)
    assert_agree(lambda apply: jax.grad(error, 1)(apply, params, position), model, 1e-3)
    assert_agree(lambda apply: jax.grad(error, 2)(apply, params, position), model, 1e-3)


SHARDED = """
import jax, numpy as np
from emlpc.native import xla_call
from tests.native.engines import ROWS, scaled

model, params = scaled(ROWS, np.float32)
x, rows = np.random.default_rng(0).normal(size=(16, 5)).astype(np.float32), jax.P("rows")
mesh = jax.sharding.Mesh(jax.devices(), "rows")
apply, specs = model.native().apply, {"mesh": mesh, "in_specs": (jax.P(), rows)}
loss = lambda apply: lambda *args: (apply(*args) ** 2).sum()
summed = lambda *args: jax.lax.psum(loss(apply)(*args), "rows")
outside = jax.grad(loss(jax.shard_map(apply, out_specs=rows, **specs)), (0, 1))
inside = jax.shard_map(jax.grad(summed, (0, 1)), out_specs=(jax.P(), rows), **specs)
wanted = jax.jit(jax.grad(loss(model.apply), (0, 1)))(params, x)
for gradient in outside, inside:
    found = jax.jit(gradient)(params, x)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), found, wanted)
"""


def test_under_shard_map_the_gradient_of_shared_weights_is_summed_over_the_shards():
    environment, root = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", SHARDED], cwd=root, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_it_refuses_to_be_lowered_for_a_gpu(rows):
    model, params = rows
    with pytest.raises(NotImplementedError, match="runs only on a CPU"):
        model.native().apply.trace(params, normal(9, 5)).lower(lowering_platforms=("cuda",))


RARE = {
    "lattice": """model M over C(4) {
      set Pixel = lattice(4, 4)
      input x: Scalar per Pixel
      let h = convolve(x, 2*Regular, 3) |> tanh |> dropout(0.3)
      output y: Scalar per Pixel = linear(h, Scalar)
      output z: Scalar = linear(mean(h, Pixel), Scalar)
    }""",
    "constant": "model M over O(2) { input x: V  output y: 2*Scalar = tanh(param(2*Scalar, init=0.3)) }",
    "unused input": "model M over O(2) { input x: V  input w: V  output y: V = 2*x  output z: V = 2*x }",
    "many sites": """model M over S(40) {
      input x: 2*V
      output y: V = x |> linear(3*V) |> tanh |> dropout(0.3) |> linear(V)
    }""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RARE)
def test_rarer_shapes_of_model(name, x64):
    model, params = with_weights(RARE[name])

    def gradients(apply):
        return jax.value_and_grad(lambda *args: loss(apply(*args, key=jax.random.key(KEY))), (0, 1))

    for count in 9, 1, 0:
        x = normal(count, model.input_rep.size)
        assert_agree(lambda apply, x=x: gradients(apply)(params, x), model)
        np.testing.assert_allclose(model.bind(params)(x), model.apply(params, x), atol=1e-5)


@pytest.mark.slow
def test_half_precision_and_no_jit(rows):
    model, params = rows
    half = {name: jnp.asarray(w, jnp.bfloat16) for name, w in params.items()}
    assert model.native().apply(half, normal(9, 5)).dtype == jnp.bfloat16
    with jax.disable_jit():
        assert_agree(lambda apply: apply(params, normal(9, 5)), model, 1e-5)
