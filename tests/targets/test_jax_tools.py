"""The JAX package works with JAX's other tools: export, Taylor mode, cloudpickle, and a GPU's compiler."""

import re
import subprocess
import sys
from itertools import product

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.jet import jet

import emlpc
from emlpc.backends.jax import runtime as jax_runtime
from emlpc.backends.jax.einsums import einsum
from tests.compiler.harness import quickly, relative
from tests.targets.cases import Case, case

DROPOUT = """model M over O(2) {
  input x: 2*V
  output y: Scalar = x |> linear(2*V) |> dropout(0.5) |> inner |> linear(Scalar)
}"""


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def some(quick, slow):
    return [*quick, *(pytest.param(name, marks=pytest.mark.slow) for name in slow)]


def convolved_by_definition(x, kernel):
    window = kernel.shape[:-2]
    cells = tuple(range(-1 - len(window), -1))
    places = product(*map(range, window))
    return sum(np.roll(x, np.array(window) // 2 - place, cells) @ kernel[place] for place in places)


def test_a_grid_of_many_axes_gives_a_gpu_at_most_three_at_a_time():
    function, grid, rng = jax_runtime.convolve_spectral, (2, 3, 4, 2, 3), np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, *grid, 2)), rng.normal(size=(*grid, 2, 3))
    assert relative(quickly(function)(x, kernel), convolved_by_definition(x, kernel)) < 1e-13

    gradient = jax.jit(jax.grad(lambda x, kernel: (function(x, kernel) ** 2).sum(), (0, 1)))
    text = jax.export.export(gradient, platforms=["cuda"])(x, kernel).mlir_module()
    transforms = re.findall(r"stablehlo.fft.*?length = \[(.*?)\]", text)
    assert max(len(re.findall(r"\d+", axes)) for axes in transforms) == 3


def test_apply_goes_through_cloudpickle_to_another_process():
    c = case("padding")
    wanted = c.double[2]  # the function has been used before it is pickled
    script = """
import pickle, sys
sys.modules["emlpc"] = None
import jax
apply, params, x, probe = pickle.load(sys.stdin.buffer)
slope = jax.jit(jax.grad(lambda x: (probe * apply(params, x)).sum()))(x)
from jax.experimental.jet import jet
jax.eval_shape(lambda x: jet(lambda x: apply(params, x), (x,), ((x,),)), x)
pickle.dump(jax.device_get(slope), sys.stdout.buffer)
"""
    sent = cloudpickle.dumps((c.model.apply, c.params, c.x, c.probe))
    done = subprocess.run([sys.executable, "-c", script], input=sent, stdout=subprocess.PIPE, check=True)
    assert relative(cloudpickle.loads(done.stdout), wanted) < 1e-5


@pytest.mark.parametrize("name", some(["padding"], ["functions", "norms", "line", "scatter"]))
def test_taylor_mode_equals_nested_forward_mode(name):
    c = case(name)
    direction = np.random.default_rng(1).normal(size=c.x.shape)

    def along(t):  # a curve, so that no derivative is zero
        return c.model.apply(c.params, c.x + jnp.sin(t) * direction)

    def derivative(function):
        return lambda t: jax.jvp(function, (t,), (1.0,))[1]

    _, found = quickly(lambda t: jet(along, (t,), ((1.0, 0.0),)))(0.3)
    wanted = quickly(lambda t: [derivative(along)(t), derivative(derivative(along))(t)])(0.3)
    assert all(relative(a, b) < 1e-10 for a, b in zip(found, wanted, strict=True))


@pytest.mark.parametrize("name", some(["dropout"], ["norms", "line", "scatter", "4-D grid", "mixed"]))
def test_a_gradient_with_dropout_exports_with_a_symbolic_batch(name):
    c = Case(emlpc.compile_source(DROPOUT)) if name == "dropout" else case(name)
    key = jax.random.key(0)
    step = jax.value_and_grad(lambda params, x, key: (c.model.apply(params, x, key=key) ** 2).sum())
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"batch, {c.x.shape[1]}"), c.x.dtype)
    exported = jax.export.export(jax.jit(step))(c.params, rows, key)
    assert relative(quickly(exported.call)(c.params, c.x, key), quickly(step)(c.params, c.x, key)) < 1e-12


@pytest.mark.parametrize("spec", ["aei,io->aeo", "aei,aej->aij", "ifea,fea->iea"])
def test_einsum_and_its_gradient_take_several_symbolic_sizes(spec):
    sides = spec.split("->")[0].split(",")
    atoms, edges = jax.export.symbolic_shape("atoms, edges")
    sizes = {"a": 4, "e": 5, "i": 3, "j": 2, "o": 6, "f": 2}
    symbolic = sizes | {"a": atoms, "e": edges}
    arrays = [np.random.default_rng(0).normal(size=[sizes[k] for k in side]) for side in sides]
    shapes = [jax.ShapeDtypeStruct([symbolic[k] for k in side], np.float64) for side in sides]

    def step(contract):
        return quickly(jax.value_and_grad(lambda a, b: (contract(spec, a, b) ** 2).sum(), (0, 1)))

    exported = jax.export.export(step(einsum))(*shapes)
    assert relative(quickly(exported.call)(*arrays), step(jnp.einsum)(*arrays)) < 1e-13


@pytest.mark.parametrize("name", ["relu", "softplus"])
def test_activations_without_custom_derivatives_equal_jax_s_own_at_zero_and_in_the_tails(name):
    x = np.array([-800.0, -40, -1, 0, 1, 40, 800])

    def derivatives(f):
        return quickly(jax.vmap(lambda x: (f(x), jax.grad(f)(x), jax.grad(jax.grad(f))(x))))(x)

    found, wanted = derivatives(getattr(jax_runtime, name)), derivatives(getattr(jax.nn, name))
    np.testing.assert_allclose(found[:2], wanted[:2], rtol=1e-13)
    np.testing.assert_allclose(found[2], wanted[2], atol=1e-15)
