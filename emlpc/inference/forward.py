"""A model's forward pass on either engine, without its scalers. JAX is imported only if it is the engine."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from types import ModuleType
from typing import TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.ir.blocks import BlockGraph
from emlpc.native.choice import Engine
from emlpc.native.jobs import Effort
from emlpc.native.network import NativeNetwork
from emlpc.samples.joining import Batch

Arrays: TypeAlias = Mapping[str, Array]

# From a batch's arrays to the outputs, in float64. Only JAX takes padding.
Forward: TypeAlias = Callable[[Arrays], dict[str, Array]]


def forward(
    graph: BlockGraph, weights: Arrays, dtype: str, engine: Engine, effort: Effort = "full"
) -> Forward:
    """A function from a batch to its outputs. `effort` is that of native code."""
    if engine == "jax":
        return _in_jax(graph, weights, dtype)
    return partial(natively, _for_any_weights(graph, dtype, effort).given(weights))


def natively(network: NativeNetwork, arrays: Arrays) -> dict[str, Array]:
    return _in_float64(network.graph, network(arrays))


@lru_cache(maxsize=4)
def unscaled(graph: BlockGraph) -> ModuleType:
    """The model's JAX package without scalers. They are applied outside it, in float64."""
    from emlpc.backends.jax.in_memory import jax_package

    return jax_package(graph)


@lru_cache(maxsize=4)
def _for_any_weights(graph: BlockGraph, dtype: str, effort: Effort) -> NativeNetwork:
    return NativeNetwork(graph, dtype, effort=effort)


def _in_jax(graph: BlockGraph, weights: Arrays, dtype: str) -> Forward:
    import jax

    apply, with_sets = unscaled(graph).apply, bool(interface_of(graph).sets)
    with jax.enable_x64(dtype == "float64"):
        placed = jax.device_put({name: value.astype(dtype) for name, value in weights.items()})

    def run(arrays: Arrays) -> dict[str, Array]:
        with jax.enable_x64(dtype == "float64"):
            return _in_float64(graph, apply(placed, Batch(dict(arrays)) if with_sets else arrays))

    return run


def _in_float64(graph: BlockGraph, found: Arrays) -> dict[str, Array]:
    return {name: np.asarray(found[name], np.float64) for name in graph.outputs}
