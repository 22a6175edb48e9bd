"""Models that between them use every part of the format, and a way to change a file and sign it again."""

from functools import cache
from pathlib import Path

import jax
import numpy as np

import emlpc
from emlpc.backends.interface import interface_of
from emlpc.checkpoint.file import pack, unpack
from emlpc.ir.interpreter import interpret
from emlpc.ir.scalers import Scaler
from emlpc.ir.signature import REAL
from emlpc.lower.program import lower
from emlpc.model import with_network
from emlpc.samples.joining import arrays_of, samples_of

EXAMPLES = Path(__file__).parents[2] / "examples"
RELEASED = Path(__file__).with_name("format1")
FORMAT_2 = RELEASED.with_name("format2")

SOURCES = {
    "tensors": """
        model Tensors over SO(3) {
          input x: (Scalar + V)*(2*Scalar)
          let h = x |> emlp(2*Scalar + 2*V + V**2) |> layernorm |> dropout(0.1)
          output y: Scalar = concat(inner(h), norm(h)) |> linear(Scalar, relax=0.1)
          output dy: typeof(x) = grad(y, x)
          output z: V = fixed(linear(outer(x, x), V), 2*eye(3), V)
        }""",
    "sets": """
        model Sets(n = 5, width = 2) over S(n)*O(2) {
          input x: V[0] + V[0]*V[1]
          let h = differences(x) |> linear(width*V[0]**2 + width*V[0]*V[1])
          output y: V[0] + V[1] = concat(h, norm(h), inner(x)) |> linear(V[0] + V[1])
        }""",
    "images": """
        model Images(n = 9) over p4(n) {
          input x: V
          output y: 2*Scalar = x |> linear(V*Orientation, support=3) |> relu |> linear(2*Scalar)
        }""",
    "spinors": "model Spinors over SU(2) { input x: real(V) output y: real(V) = linear(x, real(V)) }",
    "links": """
        model Links over Trivial(1) * U(1) {
          input links: Connection(V[1]) per lattice(2)
          output y: Scalar per lattice(2) = holonomy(links, [1, 1]) |> linear(Scalar)
        }""",
    "motions": "model Motions over SE(2) { input x: V**2 output y: V = linear(x, V) }",
}


def random_weights(model):
    rng = np.random.default_rng(0)
    shapes = {name: weight.shape for name, weight in model.network.graph.weights.items()}
    return {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}


def outputs(model, params, x):
    """In float64. XLA's optimiser would take far longer than the one call does."""
    apply = jax.jit(model.apply, compiler_options={"xla_backend_optimization_level": 0})
    with jax.enable_x64():
        return np.asarray(apply({name: np.float64(value) for name, value in params.items()}, x))


def outputs_with_sets(model, params, samples):
    """In float64, and joined into one vector."""
    found = emlpc.predict(model, {name: np.float64(value) for name, value in params.items()}, samples)
    return np.concatenate([np.ravel(y[name]) for y in found for name in model.outputs])


def results(model, params, samples):
    """Each output, joined over the samples. The interpreter needs no time to compile."""
    graph = model.network.graph
    arrays = arrays_of(interface_of(graph), samples_of(interface_of(graph), samples))
    return interpret(lower(graph, model.network.scalers), params, {REAL: np.ones(len(samples)), **arrays})


@cache
def compiled(name):
    model = emlpc.compile_source(SOURCES[name])
    if name != "sets":
        return model
    x = Scaler(np.repeat([3.0, 0.0], [5, 10]), np.repeat([2.0, 0.5], [5, 10]))
    return with_network(
        model, scalers={"x": x, "y": Scaler(np.repeat([-4209.617, 0.0], [5, 2]), np.array(0.25))}
    )


def save(name, path):
    compiled(name).save(path, random_weights(compiled(name)))
    return path


def edit(path, change):
    """`change(description, arrays)` works in place. The checksum is made right again."""
    description, arrays, version = unpack(path)
    change(description, arrays)
    path.write_bytes(pack(description, arrays, version))
    return path
