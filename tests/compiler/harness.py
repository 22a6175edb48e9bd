"""Comparing a model's emitted code with the oracle."""

import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from emlpc.backends.jax.printer import CpuDialect, GpuDialect, files
from emlpc.backends.jax.target import CPU, GPU
from emlpc.backends.loader import import_package
from emlpc.elaborate import elaborate
from emlpc.ir.graphs import in_order
from emlpc.ir.interpreter import interpret
from emlpc.layers.derivatives import Grad
from emlpc.lower.program import lower
from emlpc.model import from_typed
from emlpc.oracle import Oracle
from emlpc.syntax import read_source, text_source
from emlpc.verify import perturbed

EXAMPLES = Path(__file__).parents[2] / "examples"
WITH_SETS = [path.stem for path in sorted(EXAMPLES.glob("*.emlp")) if "\n  set " in path.read_text("utf-8")]


@cache
def _quick_options():
    """XLA's older emitter, where it still has one, compiles small programs several times faster."""
    options = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    older = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
    try:
        jax.jit(jnp.sin, compiler_options=older)(0.0)
    except jax.errors.JaxRuntimeError:
        return options
    return options | older


def quickly(function):
    """Jitted, for the shortest wait rather than the fastest code."""
    return jax.jit(function, compiler_options=_quick_options())


def with_passes(*tensor_passes, **others):
    """The keyword that lowers a `Case` as for JAX on a CPU, but with these passes."""
    return {"lowering": replace(CPU, tensor_passes=tensor_passes, **others)}


def slow_if(condition):
    """The marks of a `pytest.param`."""
    return [pytest.mark.slow] if condition else []


def program(group, x, y, body):
    return f"model M over {group} {{ input x: {x}  output y: {y} = {body} }}\n"


def relative(found, wanted):
    found, wanted = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(side)]) for side in (found, wanted))
    return np.linalg.norm(found - wanted) / (np.linalg.norm(wanted) or 1.0)


class Case:
    """A program, with every weight random, and some inputs. Use it with 64-bit JAX."""

    def __init__(self, source, samples=3, **defines):
        source = text_source("<test>", source) if isinstance(source, str) else read_source(source)
        typed = elaborate(source, defines=defines)
        self.model = from_typed(typed)
        self.typed = replace(typed, outputs={name: typed.outputs[name] for name in self.model.outputs})
        self.rng = np.random.default_rng(0)
        self.params = perturbed(self.model, self.rng, float)
        self.x = self.rng.normal(size=(samples, self.model.input_rep.size))

    def program(self, lowering=CPU, **costs):
        return lower(
            self.model.network.graph, None, replace(lowering, costs=replace(lowering.costs, **costs))
        )

    def package(self, lowering=CPU, **costs):
        dialect = GpuDialect() if lowering is GPU else CpuDialect()
        return import_package(files(self.program(lowering, **costs), dialect=dialect))

    def emitted(self, **costs):
        return self.package(**costs).apply

    def whole_weights(self, params, xp):
        """The weights that the compiler dropped get random values, which must not matter."""

        def weight(name, shape):
            whole = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape) / np.sqrt(
                shape[0] * shape[1]
            )
            if name not in params:
                return whole
            runs = self.model.network.graph.weights[name].kept
            kept = np.concatenate([np.arange(start, start + count) for start, count in runs])
            order = np.arange(shape[1])
            order[kept] = shape[1] + np.arange(len(kept))
            return xp.concatenate([whole, params[name]], 1)[:, order]

        return weight

    def oracle(self, params, x, xp=np):
        """On a batch."""
        weight = self.whole_weights(params, xp)

        def one(sample):
            ends = np.cumsum([rep.size for rep in self.model.inputs.values()])[:-1]
            inputs = dict(zip(self.model.inputs, xp.split(sample, ends), strict=True))
            oracle = Oracle(self.typed, weight) if xp is np else Oracle(self.typed, weight, jnp, jax.grad)
            return xp.concatenate(list(oracle(inputs).values()))

        if xp is np and self._nests_gradients():  # complex steps do not nest
            return np.asarray(quickly(lambda *point: self.oracle(*point, jnp))(params, x))
        return np.stack([one(sample) for sample in x]) if xp is np else jax.vmap(one)(x)

    def _nests_gradients(self):
        gradients = [node for node in self.typed.nodes if isinstance(node.op, Grad)]
        return any(set(gradients) & set(in_order(node.inputs[:1])) for node in gradients)

    def value_error(self, **costs):
        return relative(quickly(self.emitted(**costs))(self.params, self.x), self.oracle(self.params, self.x))

    def interpreted_error(self, **costs):
        """As `value_error`, of the tensor program in NumPy, which is much quicker."""
        ends = np.cumsum([rep.size for rep in self.model.inputs.values()])[:-1]
        inputs = dict(zip(self.model.inputs, np.split(self.x, ends, 1), strict=True))
        outputs = interpret(self.program(**costs), self.params, inputs)
        found = np.concatenate([outputs[name] for name in self.model.outputs], 1)
        return relative(found, self.oracle(self.params, self.x))

    def derivative_errors(self, **costs):
        """Of the value, the gradient and a Hessian-vector product, in the weights and the inputs together."""
        point = self.params, self.x
        direction = jax.tree.map(lambda leaf: self.rng.normal(size=leaf.shape) * leaf.std(), point)
        probe = self.rng.normal(size=(len(self.x), self.model.output_rep.size))

        def derivatives(function):
            def loss(point):
                y = function(*point)
                return jnp.sum(probe * y), y

            def everything(point):
                gradient, curvature, y = jax.jvp(
                    jax.grad(loss, has_aux=True), (point,), (direction,), has_aux=True
                )
                return y, gradient, curvature

            return quickly(everything)(point)

        found, wanted = (
            derivatives(self.emitted(**costs)),
            derivatives(lambda *point: self.oracle(*point, jnp)),
        )
        errors = [relative(*pair) for pair in zip(found, wanted, strict=True)]
        assert np.isfinite(errors).all()
        return errors
