"""A model with random weights and inputs, and what JAX makes of them."""

from functools import cache, cached_property
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emlpc import pipeline
from emlpc.backends.loader import import_package
from emlpc.verify import perturbed
from tests.targets.programs import MODELS, SOURCES, compiled

_QUICK = {"xla_backend_optimization_level": 0}
# These take long to compile, and the small programs hold all their ops.
_ONLY_IN_FULL = ("paper/", "eddies", "mixed", "pendulum", "quarks", "rubiks")

EVERY = [
    *(
        pytest.param(name, False, id=name)
        for name in [*MODELS, *SOURCES]
        if not name.startswith(_ONLY_IN_FULL)
    ),
    *(pytest.param(name, True, id=f"{name}-full", marks=pytest.mark.slow) for name in MODELS),
]


def relative(found, wanted):
    assert np.shape(found) == np.shape(wanted)
    return np.linalg.norm(np.asarray(found, float) - wanted) / (np.linalg.norm(wanted) or 1.0)


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def imported(folder, monkeypatch):
    """As a user would import it. The folder's name must be new to this process."""
    monkeypatch.syspath_prepend(folder.parent)
    return import_module(folder.name)


class Case:
    """Its numbers are float64, and exact in float32."""

    def __init__(self, model, full=False):
        self.model, self.full, rng = model, full, np.random.default_rng(0)
        self.params = {name: w.astype(float) for name, w in perturbed(model, rng, np.float32).items()}
        self.x = rng.normal(size=(5, model.input_rep.size)).astype(np.float32).astype(float)
        self.probe = rng.normal(size=(5, model.output_rep.size))

    def files(self, target):
        return pipeline.emit(self.model.network.graph, target, self.model.network.scalers, self.params)

    @cached_property
    def torch_package(self):
        return import_package(self.files("torch"))

    @cached_property
    def single(self):
        """The outputs in float32."""
        point = jax.tree.map(np.float32, (self.params, self.x))
        return np.asarray(jax.jit(self.model.apply, compiler_options=_QUICK)(*point))

    @cached_property
    def double(self):
        """In float64: the outputs, and the gradients of `probe · outputs` in the weights and the inputs."""

        def both(params, x):
            y, pullback = jax.vjp(self.model.apply, params, x)
            return y, *pullback(jnp.asarray(self.probe))

        with jax.enable_x64(True):
            return jax.device_get(jax.jit(both, compiler_options=_QUICK)(self.params, self.x))

    def error(self, y):
        """The worst of any output, against JAX in float64, and for a full model in float32 too."""
        ends = np.cumsum([rep.size for rep in self.model.outputs.values()])[:-1]
        references = [self.double[0], self.single] if self.full else [self.double[0]]
        parts = (zip(np.split(y, ends, 1), np.split(wanted, ends, 1), strict=True) for wanted in references)
        return np.max([relative(*pair) for pairs in parts for pair in pairs])


@cache
def case(name, full=False):
    return Case(compiled(name, full), full)


def session_of(files):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    onnx.checker.check_model(files["model.onnx"], full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(files["model.onnx"], options)
