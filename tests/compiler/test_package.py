"""The emitted JAX package, as its user meets it."""

import ast
import copy
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import emlpc
from emlpc import pipeline
from emlpc.backends.package import package_name
from emlpc.system.folders import write_package
from emlpc.verify import measure
from tests.compiler.harness import quickly

SOURCE = """model Small over O(2) {
  input mass: Scalar
  input position: 2*V
  let h = concat(mass, position) |> emlp(3*Scalar + 2*V)
  output energy: Scalar = linear(h, Scalar)
  output force: 2*V = -grad(energy, position)
}"""


@pytest.fixture(scope="module")
def model():
    return emlpc.compile_source(SOURCE)


@pytest.fixture
def params(model):
    return model.init(jax.random.key(0), float)


X = np.random.default_rng(0).normal(size=(6, 5))


def test_any_leading_axes_and_named_inputs(model, params):
    apply = quickly(model.apply)
    y = np.asarray(apply(params, X))
    assert_allclose(apply(params, X[0]), y[0])
    assert_allclose(apply(params, X.reshape(2, 3, 5)), y.reshape(2, 3, 5))
    assert apply(params, X[:0]).shape == (0, 5)
    named = apply(params, {"position": X[:, 1:], "mass": X[:, :1]})
    assert_allclose(np.hstack([named["energy"], named["force"]]), y)


def test_it_composes_with_vmap_over_inputs_and_weights(model, params):
    doubled = jax.tree.map(lambda w: np.stack([w, 2 * np.asarray(w)]), params)
    mapped = quickly(jax.vmap(jax.vmap(model.apply, (None, 0)), (0, None)))(doubled, X)
    for k, found in enumerate(mapped):
        assert_allclose(found, quickly(model.apply)({name: w[k] for name, w in doubled.items()}, X))


def test_forward_and_reverse_jacobians_agree_and_forces_have_a_symmetric_one(model, params):
    def jacobians(x):
        return [mode(model.apply, 1)(params, x) for mode in (jax.jacfwd, jax.jacrev)]

    forward, reverse = map(np.asarray, quickly(jacobians)(X[0]))
    assert_allclose(forward, reverse, atol=1e-14)
    assert_allclose(forward[1:, 1:], forward[1:, 1:].T, atol=1e-14)
    assert abs(forward[1:, 1:]).max() > 1e-4


def test_every_other_platform_gets_plain_full_precision_products(model, params):
    exported = jax.export.export(model.apply, platforms=["cuda"])(params, X).mlir_module()
    products = [line for line in exported.splitlines() if "dot_general" in line and "stablehlo" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert "inlineable" not in exported


def test_it_trains_with_optax_and_stays_equivariant(model, params):
    optimiser, target = optax.adam(0.03), np.square(X[:, 1:3]).sum(1) * X[:, 0]

    def step(state, _):
        params, moments = state
        loss, gradient = jax.value_and_grad(lambda p: jnp.mean((model.apply(p, X)[:, 0] - target) ** 2))(
            params
        )
        updates, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(params, updates), moments), loss

    (trained, _), losses = quickly(lambda p: jax.lax.scan(step, (p, optimiser.init(p)), length=200))(params)
    assert losses[-1] < 0.02 * losses[0]
    assert measure(model, trained).error < 1e-10


def test_it_computes_in_the_dtype_of_its_weights(model):
    for dtype in jnp.float32, jnp.bfloat16:
        assert jax.eval_shape(model.apply, model.init(jax.random.key(0), dtype), X).dtype == dtype
    assert model.init(jax.random.key(0))["h/emlp0/linear0/V->V"].dtype == jnp.float32
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        model.init(jax.random.key(0), jnp.float64)


def test_init_can_be_traced(model):
    with jax.enable_x64(False):
        traced, plain = quickly(model.init)(jax.random.key(3)), model.init(jax.random.key(3))
    assert all(np.array_equal(traced[name], plain[name]) for name in plain)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X[:, :4], r"`Scalar \+ 2\*V`, of size 5.*\(6, 4\)"),
        ({"mass": X[:, :1], "position": X}, r"'position' is `2\*V`, of size 4"),
        ({"mass": X[:, :1]}, "the inputs are"),
    ],
)
def test_a_wrong_input_names_the_rep_and_the_size(model, params, x, message):
    with pytest.raises(ValueError, match=message):
        model.apply(params, x)


def test_missing_weights_are_named(model):
    with pytest.raises(ValueError, match="h/emlp0/linear0"):
        model.apply({}, X)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_model_works(model, params, clone):
    y = quickly(model.apply)(params, X)
    assert np.array_equal(quickly(clone(model).apply)(params, X), y)


STANDALONE = """
import sys
sys.modules["emlpc"] = None
import jax, numpy as np, small
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

jax.config.update("jax_disable_most_optimizations", True)
params, x = small.init(jax.random.key(0)), np.random.default_rng(0).normal(size=(4, 5)).astype("f")
slope = jax.jit(jax.grad(lambda params, x: (small.apply(params, x) ** 2).sum()))
wanted = slope(params, x)
for kind in [AxisType.Auto, AxisType.Explicit][: 1 + (jax.__version_info__ >= (0, 10, 2))]:
    mesh = jax.make_mesh((2,), ("batch",), axis_types=(kind,))
    with jax.set_mesh(mesh):
        found = slope(params, jax.device_put(x, NamedSharding(mesh, P("batch"))))
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-3, atol=1e-6)
"""


def test_it_runs_without_emlpc_and_sharded(model, tmp_path):
    write_package(tmp_path / "small", pipeline.emit(model.network.graph))
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", STANDALONE], cwd=tmp_path, env=environment, check=True)


def test_it_imports_only_jax_numpy_and_the_standard_library(model):
    imported = set()
    for name, text in pipeline.emit(model.network.graph).items():
        for node in ast.walk(ast.parse(text)) if name.endswith(".py") else ():
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            if isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"jax", "numpy"}


def test_names_and_strings_stay_text():
    source = """
    group Odd(label) on 2 { discrete perm([1, 0]) }
    layer einsum(x) { return linear(x, 2*V) }
    model jax over Odd("'''; $title {0} raise SystemExit #") {  # \"\"\"
      input class: V  input jnp: V  input w: V  input run: V  input rt: V
      let network = concat(class, jnp, w, run, rt) |> einsum
      output apply: V = linear(network, V)  output lambda: V = linear(network, V)
    }"""
    model = emlpc.compile_source(source)
    named = quickly(model.apply)(model.init(jax.random.key(0)), dict.fromkeys(model.inputs, X[:, :2]))
    assert set(named) == {"apply", "lambda"}
    names = {"jax": "jax_", "Class": "class_", "GraphNet": "graph_net", "MLPModel": "mlp_model"}
    assert {name: package_name(name) for name in names} == names
