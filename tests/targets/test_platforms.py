"""One package holds a form for GPUs and one for all else, and lowering picks between them."""

import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.jet import jet

import emlpc
from emlpc import pipeline
from emlpc.backends.jax import couplings as jax_couplings
from emlpc.backends.jax import gathers as jax_gathers
from emlpc.backends.jax import in_memory
from emlpc.backends.jax import platforms as jax_platforms
from emlpc.backends.loader import import_package
from emlpc.system.folders import write_package
from tests.compiler.harness import program, quickly, relative
from tests.compiler.test_gpu_form import slow_but
from tests.compiler.test_package import SOURCE, STANDALONE

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=3), RNG.normal(size=(2, 3))
KEY, ORDER = jax.random.key(2), np.array([2, 0, 1])


@pytest.fixture(autouse=True)
def float64_on_the_cpu():
    with jax.enable_x64(True), jax.default_device("cpu"):
        yield


def cpu_form(w, x, order, key):
    return {"y": jnp.sin(x * w)[:, order] * jax.random.key_data(key)[1], "z": x @ w}


def gpu_form(w, x, order, key):
    """Another function, so that any trace of it would show."""
    return {"y": jnp.exp(x + w), "z": jnp.tanh(x) @ w}


def loss(f):
    return lambda w, x: (f(w, x)["y"] ** 3).sum()


TRANSFORMS = {
    "value": lambda f: f,
    "gradient": lambda f: jax.grad(loss(f), (0, 1)),
    "forward over reverse": lambda f: jax.hessian(loss(f)),
    "reverse over reverse": lambda f: jax.grad(lambda w, x: (jax.grad(loss(f), 1)(w, x) ** 2).sum()),
    "vmap": lambda f: lambda w, x: jax.vmap(f, (1, None))(jnp.stack([w, 2 * w], 1), x),
    "scan": lambda f: jax.grad(
        lambda w, x: jax.lax.scan(lambda x, _: (f(w, x)["y"], 0), x, length=2)[0].sum()
    ),
    "checkpoint": lambda f: jax.grad(loss(jax.checkpoint(f))),
    "Taylor": lambda f: lambda w, x: jet(lambda x: f(w, x)["y"], (x,), ((x, 2 * x, -x),)),
}


each = pytest.mark.parametrize("name", slow_but(TRANSFORMS, "forward over reverse", "Taylor"))


def error(name, ours, plain):
    found, wanted = TRANSFORMS[name](ours), TRANSFORMS[name](plain)
    return relative(*quickly(lambda w, x: (found(w, x), wanted(w, x)))(W, X))


@each
@pytest.mark.parametrize("default_is_gpu", [False, True])
def test_a_cpu_runs_its_own_form_whichever_was_traced(name, default_is_gpu, monkeypatch):
    monkeypatch.setattr(jax_platforms, "_default_is_gpu", lambda: default_is_gpu)
    chosen = partial(jax_platforms.by_platform, cpu_form, gpu_form)
    assert error(name, lambda w, x: chosen(w, x, ORDER, KEY), lambda w, x: cpu_form(w, x, ORDER, KEY)) < 1e-14


# Only its form for GPUs has a dense matrix for the whole layer, from 2·3 + 2·9 numbers and a 1 to 3 + 2·9.
LAYER = program("O(3)", "2*V + 2*V**2", "V + 2*V**2", "linear(x, V + 2*V**2)")
DENSE, ROWS = "tensor<25x21xf", RNG.normal(size=(4, 24))


def test_the_form_for_gpus_is_compiled_only_when_code_is_lowered_for_one(monkeypatch):
    made, gpu_program = [], in_memory.gpu_program
    monkeypatch.setattr(in_memory, "gpu_program", lambda *args: made.append(args) or gpu_program(*args))
    model = emlpc.compile_source(LAYER)
    params = model.init(KEY)
    step = jax.jit(jax.grad(lambda params, x: model.apply(params, x).sum())).trace(params, ROWS)
    assert DENSE not in step.lower().as_text() and not made
    assert DENSE in step.lower(lowering_platforms=("cuda",)).as_text() and len(made) == 1


@pytest.mark.slow
def test_one_export_serves_both_kinds_of_device_at_any_batch_size():
    model = emlpc.compile_source(LAYER)
    params, rows = model.init(KEY, float), jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 24"), float)
    step = jax.jit(jax.grad(lambda params, x: (model.apply(params, x) ** 2).sum()))
    exported = jax.export.export(step, platforms=["cpu", "cuda"])(params, rows)
    assert DENSE in exported.mlir_module()
    assert relative(exported.call(params, ROWS), step(params, ROWS)) < 1e-13


@pytest.mark.parametrize("default_is_gpu", [False, True])
def test_without_jit_the_default_device_s_form_runs(default_is_gpu, monkeypatch):
    monkeypatch.setattr(jax_platforms, "_default_is_gpu", lambda: default_is_gpu)
    with jax.disable_jit():
        slope = jax.grad(lambda x: jax_platforms.by_platform(lambda x: 2 * x, lambda x: 3 * x, x))(
            jnp.ones(())
        )
    assert slope == 2 + default_is_gpu


def test_a_built_package_holds_both_forms_and_the_environment_can_force_one(monkeypatch):
    files, results = pipeline.emit(emlpc.compile_source(LAYER).network.graph), {}
    for form in "cpu", "gpu":
        monkeypatch.setenv("EMLPC_FORM", form)
        package = import_package(files)
        params = package.init(KEY, float)
        assert (DENSE in package.apply.lower(params, ROWS).as_text()) == (form == "gpu")
        results[form] = quickly(package.apply)(params, ROWS)
    assert relative(results["gpu"], results["cpu"]) < 1e-13
    monkeypatch.setenv("EMLPC_FORM", "tpu")
    with pytest.raises(ValueError, match="EMLPC_FORM must be `cpu`, `gpu`, `fused` or empty, not 'tpu'"):
        import_package(files)


@pytest.mark.slow
def test_the_form_for_gpus_runs_without_emlpc_and_sharded(tmp_path):
    write_package(tmp_path / "small", pipeline.emit(emlpc.compile_source(SOURCE).network.graph))
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "EMLPC_FORM": "gpu"}
    subprocess.run([sys.executable, "-c", STANDALONE], cwd=tmp_path, env=environment, check=True)


@each
def test_the_gathers_and_couplings_equal_jax_s_own(name):
    indices, places = np.array([2, 0, 2, 2]), np.array([4, 0, 3, 1])
    coefficients = RNG.normal(size=(3, 6, 3)) * (RNG.random((3, 6, 3)) < 0.3)

    def ours(w, x):
        picked = jax_gathers.pick(x * jax_gathers.end_to_end([w[:1], w[1:] ** 2]), indices, 1)
        y = jax_gathers.place(picked, places, 1, 6)
        return {"y": jax_couplings.couple(coefficients, y, jnp.sin(x), 1)}

    def plain(w, x):
        y = jnp.zeros((2, 6)).at[:, places].add((x * jnp.concatenate([w[:1], w[1:] ** 2]))[:, indices])
        return {"y": jnp.einsum("oij,bi,bj->bo", coefficients, y, jnp.sin(x))}

    assert error(name, ours, plain) < 1e-14
