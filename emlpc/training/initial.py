"""A run's first weights, drawn without JAX. A seed gives both engines the same."""

import zlib

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph


def drawn_weights(graph: BlockGraph, seed: int, dtype: str) -> dict[str, Array]:
    """Those of the package's `init(jax.random.key(seed))`, whose key is (0, seed).

    The package's table states each scale to four digits.
    """
    drawn = {}
    for name, weight in graph.weights.items():
        normal = np.random.RandomState([zlib.crc32(name.encode()), 0, seed]).standard_normal(weight.shape)
        drawn[name] = (weight.mean + float(f"{weight.scale:.4g}") * normal).astype(dtype)
    return drawn
